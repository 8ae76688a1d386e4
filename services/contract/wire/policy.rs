//! `PolicyInfo` to and from the wire.

use std::time::Duration;

use super::{duration, micros, millis, pb};
use crate::contract::{KeepAliveCost, KeepAliveMode, PolicyInfo, WarmRange};

pub fn encode(info: PolicyInfo) -> pb::PolicyInfo {
    let keep_alive = match info.keep_alive {
        KeepAliveMode::Fixed => pb::KeepAliveMode::Fixed,
        KeepAliveMode::Learned => pb::KeepAliveMode::Learned,
        KeepAliveMode::Specified => pb::KeepAliveMode::Specified,
    };
    let range = |it: &WarmRange| pb::WarmRange { from_millis: Some(millis(it.from)), to_millis: Some(millis(it.to)) };
    let cost = |it: KeepAliveCost| pb::KeepAliveCost {
        cold_starts: Some(it.cold_starts),
        idle_millis: Some(millis(it.idle_time)),
    };
    pb::PolicyInfo {
        waits_for_slots: Some(info.waits_for_slots),
        run_time_micros: info.run_time.map(micros),
        start_time_micros: info.start_time.map(micros),
        provisioned_pods: Some(info.provisioned_pods),
        keep_alive: Some(keep_alive.into()),
        idle_timeout_millis: Some(millis(info.idle_timeout)),
        warm_ranges: info.warm_ranges.iter().map(range).collect(),
        learned_cost: Some(cost(info.learned_cost)),
        fixed_cost: Some(cost(info.fixed_cost)),
    }
}

pub fn decode(info: &pb::PolicyInfo) -> PolicyInfo {
    let range = |it: &pb::WarmRange| WarmRange { from: duration(it.from_millis()), to: duration(it.to_millis()) };
    let cost = |it: pb::KeepAliveCost| KeepAliveCost {
        cold_starts: it.cold_starts(),
        idle_time: Duration::from_millis(it.idle_millis()),
    };
    PolicyInfo {
        waits_for_slots: info.waits_for_slots(),
        run_time: info.run_time_micros.map(Duration::from_micros),
        start_time: info.start_time_micros.map(Duration::from_micros),
        provisioned_pods: info.provisioned_pods(),
        keep_alive: match info.keep_alive() {
            pb::KeepAliveMode::Unspecified | pb::KeepAliveMode::Fixed => KeepAliveMode::Fixed,
            pb::KeepAliveMode::Learned => KeepAliveMode::Learned,
            pb::KeepAliveMode::Specified => KeepAliveMode::Specified,
        },
        idle_timeout: duration(info.idle_timeout_millis()),
        warm_ranges: info.warm_ranges.iter().map(range).collect(),
        learned_cost: info.learned_cost.map(cost).unwrap_or_default(),
        fixed_cost: info.fixed_cost.map(cost).unwrap_or_default(),
    }
}
