//! Simulated pods. They record the requests that really reach them, for the invariant checks.

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    executor::index_of,
    world::{Event, World, millis},
};
use crate::{
    contract::{FunctionConfig, FunctionKind, LeaseId, PodName},
    executor::backend::Endpoint,
};

pub struct Pod {
    pub config: Arc<FunctionConfig>,
    /// The running requests, each with the time at which it passes the function timeout.
    pub running: BTreeMap<usize, Instant>,
    /// Every lease that it has been granted to.
    pub leases: Vec<LeaseId>,
    /// Every request that has reached it.
    pub history: Vec<usize>,
    /// When it became ready, or last began a request.
    pub last_progress: Instant,
    pub last_answer: Instant,
    /// One of its leases was recalled, or a holder was disconnected, so it may be on its way out.
    pub may_be_draining: bool,
    /// It has been deleted, and is in its grace period or past it.
    pub is_retired: bool,
    /// A replica that the ledger has let go with no request on it.
    pub is_drained: bool,
    pub is_dead: bool,
    is_hung: bool,
}

impl Pod {
    fn new(config: Arc<FunctionConfig>, now: Instant) -> Self {
        Self {
            config,
            running: BTreeMap::new(),
            leases: Vec::new(),
            history: Vec::new(),
            last_progress: now,
            last_answer: now,
            may_be_draining: false,
            is_retired: false,
            is_drained: false,
            is_dead: false,
            is_hung: false,
        }
    }

    pub fn is_running(&self) -> bool {
        !self.is_retired && !self.is_dead
    }

    pub fn is_replica(&self) -> bool {
        matches!(self.config.limits.kind, FunctionKind::Replicated { .. })
    }
}

pub fn endpoint() -> Endpoint {
    SocketAddr::from(([127, 0, 0, 1], 1)).into()
}

impl World {
    pub fn add_pod(&mut self, config: Arc<FunctionConfig>) -> PodName {
        let name = PodName::new(format!("pod-{}", self.pods.len())).unwrap();
        self.pods.insert(name.clone(), Pod::new(config, self.now));
        name
    }

    pub fn random_pod(&mut self) -> Option<PodName> {
        let living: Vec<_> = self.pods.iter().filter(|(_, pod)| !pod.is_dead).map(|(name, _)| name.clone()).collect();
        self.rng.choice(living)
    }

    /// Returns false if the connection is refused.
    pub fn call_pod(&mut self, name: &PodName, request: usize) -> bool {
        if self.pods[name].is_dead {
            return false;
        }
        self.check_arrival(name, request);
        let pod = self.pods.get_mut(name).unwrap();
        pod.running.insert(request, self.now + pod.config.limits.function_timeout);
        pod.history.push(request);
        pod.last_progress = self.now;
        self.requests[request].has_run = true;
        if !pod.is_hung {
            self.after(self.requests[request].work, Event::Done(request));
        }
        true
    }

    pub fn done(&mut self, request: usize) {
        if let Some(pod) = self.pods.values_mut().find(|pod| !pod.is_hung && pod.running.contains_key(&request)) {
            pod.running.remove(&request);
            pod.last_answer = self.now;
            self.after(Duration::from_micros(100), Event::Reply(request));
        }
    }

    pub fn hang_pod(&mut self, name: &PodName) {
        self.pods.get_mut(name).unwrap().is_hung = true;
    }

    pub fn retire_pod(&mut self, name: &PodName, grace: Duration) {
        if self.pods[name].is_replica() { self.retire_replica(name, grace) } else { self.retire_after(name, grace) }
    }

    pub fn retire_after(&mut self, name: &PodName, grace: Duration) {
        self.check_retirement(name, grace);
        self.pods.get_mut(name).unwrap().is_retired = true;
        self.after(grace, Event::Kill(name.clone()));
    }

    pub fn kill_pod(&mut self, name: &PodName) {
        let pod = self.pods.get_mut(name).unwrap();
        pod.is_dead = true;
        let function = index_of(pod.config.meta.key());
        for request in std::mem::take(&mut pod.running).into_keys() {
            self.after(millis(1), Event::Reply(request));
        }
        let lag = millis(self.pick([1, 50, 2000]));
        self.after(lag, Event::PodGone(name.clone()));
        self.after(lag, Event::Reconcile(function));
    }
}
