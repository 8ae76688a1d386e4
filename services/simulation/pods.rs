//! Pods, which see what really reaches them.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use super::world::{Event, World, millis};
use crate::contract::{FunctionRoute, LeaseId, PodName};

pub struct Pod {
    pub route: Arc<FunctionRoute>,
    /// With the end of each one's time.
    pub running: BTreeMap<usize, Instant>,
    /// Every lease that it has been lent to.
    pub leases: Vec<LeaseId>,
    pub served: u32,
    /// One of its leases was recalled, or a holder was out of touch, so it may be on its way out.
    pub is_in_doubt: bool,
    pub is_retired: bool,
    pub is_dead: bool,
    is_hung: bool,
}

impl Pod {
    pub fn new(route: Arc<FunctionRoute>) -> Self {
        let (running, leases) = Default::default();
        Self {
            route,
            running,
            leases,
            served: 0,
            is_in_doubt: false,
            is_retired: false,
            is_dead: false,
            is_hung: false,
        }
    }

    pub fn stays(&self) -> bool {
        !self.is_retired && !self.is_dead
    }

    pub fn outlive_executor(&mut self) {
        self.is_in_doubt = true;
    }
}

impl World {
    pub fn any_pod(&mut self) -> Option<PodName> {
        let living: Vec<_> = self.pods.iter().filter(|(_, pod)| !pod.is_dead).map(|(name, _)| name.clone()).collect();
        self.rng.choice(living)
    }

    /// False if the connection is refused.
    pub fn call_pod(&mut self, name: &PodName, request: usize) -> bool {
        if self.pods[name].is_dead {
            return false;
        }
        self.judge_arrival(name, request);
        let pod = self.pods.get_mut(name).unwrap();
        pod.running.insert(request, self.now + pod.route.limits.function_timeout);
        pod.served += 1;
        self.requests[request].has_run = true;
        if !pod.is_hung {
            self.after(self.requests[request].work, Event::Done(request));
        }
        true
    }

    pub fn done(&mut self, request: usize) {
        if self.pods.values_mut().any(|pod| !pod.is_hung && pod.running.remove(&request).is_some()) {
            self.after(Duration::from_micros(100), Event::Reply(request));
        }
    }

    pub fn hang_pod(&mut self, name: &PodName) {
        self.pods.get_mut(name).unwrap().is_hung = true;
    }

    pub fn retire_pod(&mut self, name: &PodName, grace: Duration) {
        self.judge_retirement(name, grace);
        self.pods.get_mut(name).unwrap().is_retired = true;
        self.after(grace, Event::Kill(name.clone()));
    }

    pub fn kill_pod(&mut self, name: &PodName) {
        let pod = self.pods.get_mut(name).unwrap();
        pod.is_dead = true;
        for request in std::mem::take(&mut pod.running).into_keys() {
            self.after(millis(1), Event::Reply(request));
        }
        let lag = millis(self.pick([1, 50, 2000]));
        self.after(lag, Event::PodGone(name.clone()));
    }
}
