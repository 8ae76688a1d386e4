//! Gives the ledger each function's policies, and follows the windows of provisioned concurrency on the wall clock.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use tokio::time::timeout;

use super::{
    Executor,
    driver::{Driver, Provisioning, State},
    ledger::FunctionSettings,
    policy::{Policies, PolicyDefaults},
};
use crate::{
    catalog::{Function, Provisioned, ProvisionedStatus},
    contract::{KeepAliveMode, Key},
};

/// The windows are looked at this often even if none is due, since the wall clock can be set.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);

impl Provisioning {
    fn new(spec: Arc<Provisioned>, now: Timestamp) -> Self {
        let (target, next_change) = spec.target_at(now);
        Self { spec, target, next_change }
    }

    fn pods(&self, defaults: &PolicyDefaults) -> usize {
        self.target.min(defaults.max_provisioned_pods) as usize
    }
}

impl Driver {
    /// Also begins or ends following the function's windows.
    pub fn settings_of(&self, state: &mut State, function: &Function) -> FunctionSettings {
        let key = function.config.meta.key();
        let chosen = &function.pod_policy;
        let defaults = &state.policy_defaults;
        let keep_alive = if chosen.has_idle_timeout {
            KeepAliveMode::Specified
        } else if chosen.learns_keep_alive.unwrap_or(defaults.learns_keep_alive) {
            KeepAliveMode::Learned
        } else {
            KeepAliveMode::Fixed
        };
        let waits_for_slots = chosen.waits_for_slots.unwrap_or(defaults.waits_for_slots);
        let policies = Policies { waits_for_slots, keep_alive, cold_start_cost: defaults.cold_start_cost };

        let unchanged = state.provisioning.remove(key).filter(|old| Some(&old.spec) == chosen.provisioned.as_ref());
        let provisioning = unchanged.or_else(|| Some(Provisioning::new(chosen.provisioned.clone()?, Timestamp::now())));
        let provisioned = provisioning.as_ref().map_or(0, |it| it.pods(defaults));
        if provisioning.as_ref().is_some_and(|it| it.next_change.is_some()) {
            self.windows_changed.notify_one();
        }
        state.provisioning.extend(provisioning.map(|it| (key.clone(), it)));
        let environment = function.code.as_ref().ok().map(|code| code.environment.key.clone());
        FunctionSettings { environment, policies, provisioned }
    }

    pub async fn follow_windows(self: &Arc<Self>) -> Infallible {
        loop {
            let next_change = self.update(|state, now| state.open_and_close_windows(now, Timestamp::now()));
            let until_then =
                next_change.map(|at| Duration::try_from(at.duration_since(Timestamp::now())).unwrap_or_default());
            let _ =
                timeout(until_then.unwrap_or(LONGEST_SLEEP).min(LONGEST_SLEEP), self.windows_changed.notified()).await;
        }
    }
}

impl State {
    /// Returns when a window next opens or closes.
    fn open_and_close_windows(&mut self, now: Instant, date: Timestamp) -> Option<Timestamp> {
        for (key, provisioning) in &mut self.provisioning {
            if provisioning.next_change.is_some_and(|at| at <= date) {
                *provisioning = Provisioning::new(provisioning.spec.clone(), date);
                self.ledger.set_provisioned(now, key, provisioning.pods(&self.policy_defaults));
            }
        }
        self.provisioning.values().filter_map(|it| it.next_change).min()
    }
}

impl Executor {
    /// The status of each function that has provisioned concurrency.
    pub fn provisioned_status(&self) -> HashMap<Key, ProvisionedStatus> {
        let state = self.driver.state.lock();
        let status = |(key, provisioning): (&Key, &Provisioning)| {
            let (ready, target) = state.ledger.provisioned_pods(key)?;
            Some((
                key.clone(),
                ProvisionedStatus { ready, target, spec_target: provisioning.spec.target, wanted: provisioning.target },
            ))
        };
        state.provisioning.iter().filter_map(status).collect()
    }
}
