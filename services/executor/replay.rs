//! Replays recorded calls through the real ledger and its policies on a virtual clock, to compare ways of keeping pods.
//!
//! The ledger gets each call as a direct client's acquire when it is due, so no policy can see the future.

use std::{
    collections::{BTreeMap, HashMap},
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::{Duration, Instant},
};

use super::ledger::{Command, FunctionSettings, Ledger, StartId};
use crate::contract::{Acquire, FunctionConfig, InvalidField, LeaseEvent, LeaseId, PodName};

pub(crate) struct Replay<'a> {
    pub config: Arc<FunctionConfig>,
    pub settings: FunctionSettings,
    /// When each call arrives, in order.
    pub calls: &'a [Duration],
    pub run_time: Duration,
    pub start_time: Duration,
    /// Nothing is counted after this.
    pub length: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Outcome {
    /// Pods that a call had to wait for.
    pub cold_starts: u64,
    /// Those and the ones that were started ahead of a call.
    pub starts: u64,
    /// The time for which pods started or existed without a request, summed over pods.
    pub idle_time: Duration,
}

enum Event {
    Started(StartId),
    Finished(LeaseId),
}

impl Replay<'_> {
    /// Each pod is taken to have one slot.
    pub fn run(self) -> Result<Outcome, InvalidField> {
        let began = Instant::now();
        let end = began + self.length;
        let key = self.config.meta.key();
        let mut ledger = Ledger::new(began);
        ledger.set_function(began, self.config.clone(), self.settings);
        let mut calls = self.calls.iter().map(|at| began + *at).peekable();
        let mut events = BTreeMap::new();
        let mut scheduled = 0_u64;
        let mut starts = HashMap::new();
        let mut outcome = Outcome::default();
        let mut idle_pods = 0_u32;
        let mut now = began;
        loop {
            let next_event = events.first_key_value().map(|((at, _), _)| *at);
            let next = [next_event, calls.peek().copied(), ledger.next_deadline()].into_iter().flatten().min();
            let next = next.unwrap_or(end).clamp(now, end);
            outcome.idle_time += (next - now) * idle_pods;
            now = next;
            if now == end {
                return Ok(outcome);
            }

            let mut new_pod = None;
            if let Some(event) = events.first_entry().filter(|entry| entry.key().0 == now) {
                match event.remove() {
                    Event::Started(id) => {
                        starts.remove(&id);
                        let pod = new_pod.insert(PodName::new(id.to_string())?).clone();
                        ledger.pod_started(now, key, id, pod, SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into());
                    }
                    Event::Finished(lease) => {
                        idle_pods += 1;
                        ledger.release(now, &lease, Duration::ZERO);
                    }
                }
            } else if calls.next_if_eq(&now).is_some() {
                // A call that finds the queue full is dropped, as it would be.
                let _ = ledger.acquire(now, Acquire::direct(self.config.meta.clone()), None);
            } else {
                ledger.tick(now);
            }

            for command in ledger.take_commands() {
                scheduled += 1;
                match command {
                    Command::Start(start) => {
                        ledger.start_took_pod(key, start.id);
                        starts.insert(start.id, (now + self.start_time, scheduled));
                        events.insert((now + self.start_time, scheduled), Event::Started(start.id));
                        outcome.starts += 1;
                        idle_pods += 1;
                    }
                    Command::Lease(lease, LeaseEvent::Granted(grant)) => {
                        events.insert((now + self.run_time, scheduled), Event::Finished(lease));
                        outcome.cold_starts += u64::from(new_pod.as_ref() == Some(&grant.pod));
                        idle_pods -= 1;
                    }
                    Command::CancelStart(id) => {
                        idle_pods -= u32::from(starts.remove(&id).and_then(|at| events.remove(&at)).is_some())
                    }
                    Command::Retire { .. } => idle_pods -= 1,
                    _ => {}
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        contract::KeepAliveMode,
        testing::{config, limits},
    };

    fn hourly(keep_alive: KeepAliveMode) -> Outcome {
        let mut settings = FunctionSettings::default();
        settings.policies.keep_alive = keep_alive;
        let calls: Vec<_> = (0..24).map(|hour| Duration::from_secs(hour * 3600)).collect();
        let second = Duration::from_secs(1);
        let config = config("f", 1, limits(5, 1));
        Replay { config, settings, calls: &calls, run_time: second, start_time: second, length: second * 86_400 }
            .run()
            .unwrap()
    }

    #[test]
    fn with_the_fixed_time_each_hourly_call_is_cold_and_costs_a_start_and_two_idle_minutes() {
        let idle_time = Duration::from_secs(24 * 121);
        assert_eq!(hourly(KeepAliveMode::Fixed), Outcome { cold_starts: 24, starts: 24, idle_time });
        assert_eq!(hourly(KeepAliveMode::Specified), hourly(KeepAliveMode::Fixed));
    }

    #[test]
    fn the_learned_policy_has_a_pod_ready_for_hourly_calls_after_a_few() {
        let outcome = hourly(KeepAliveMode::Learned);
        assert!(outcome.cold_starts <= 4 && outcome.idle_time < Duration::from_secs(24 * 1200), "{outcome:?}");
    }
}
