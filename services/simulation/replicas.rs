//! Plays the Deployment and the autoscaler of a replicated function, which go on working whichever executor leads.

use std::{sync::Arc, time::Duration};

use super::{
    executor::index_of,
    pods::{Pod, endpoint},
    world::{Event, World, millis},
};
use crate::{
    contract::{FunctionConfig, FunctionKind, PodName},
    executor::backend::StartError,
};

/// The grace period that tells the back end that no request runs on a replica.
const DRAINED_GRACE: Duration = Duration::from_secs(2);
/// A terminating replica lasts this much longer than a request may, for the time that the news takes to reach routers.
const GRACE_MARGIN: Duration = Duration::from_secs(5);

pub struct Deployment {
    config: Arc<FunctionConfig>,
    size: u32,
    starting: u32,
}

impl World {
    /// Writes the function's Deployment as the executor wants it, or deletes it, and watches its replicas anew.
    pub fn apply_deployment(&mut self, executor: usize, function: usize) {
        let state = &mut self.executors[executor];
        let route = state.routes[function].clone();
        let deployment = &mut self.deployments[function];
        match route.as_ref().map(|config| (config, config.limits.kind)) {
            Some((config, FunctionKind::Replicated { min_scale })) => {
                let old = deployment.take();
                let size = old.as_ref().map_or(0, |old| old.size);
                let size = match state.is_awake[function] {
                    None => size.max(min_scale),
                    Some(true) => size.max(min_scale).max(1),
                    Some(false) => min_scale,
                };
                *deployment =
                    Some(Deployment { config: config.clone(), size, starting: old.map_or(0, |old| old.starting) });
            }
            _ => {
                *deployment = None;
                state.is_awake[function] = None;
            }
        }
        let lag = self.delay();
        self.after(lag, Event::Reconcile(function));
        self.after(lag, Event::WatchReplicas(function));
    }

    pub fn scale(&mut self, executor: usize, function: usize, is_awake: bool) {
        assert!(self.executors[executor].is_leading(), "exact: an expired term scales a function");
        self.executors[executor].is_awake[function] = Some(is_awake);
        self.apply_deployment(executor, function);
    }

    /// An autoscaler leaves a Deployment at zero alone, and picks its victims whatever runs on them.
    pub fn autoscale(&mut self, function: usize, wanted: u32) {
        if let Some(deployment) = self.deployments[function].as_mut().filter(|deployment| deployment.size > 0) {
            deployment.size = wanted.max(deployment.config.limits.kind.pool_limits().retain_pods);
            self.reconcile(function);
        }
    }

    fn replicas(&self, function: usize) -> Vec<PodName> {
        let is_replica =
            |pod: &Pod| pod.is_replica() && pod.is_running() && index_of(pod.config.meta.key()) == function;
        self.pods.iter().filter(|(_, pod)| is_replica(pod)).map(|(name, _)| name.clone()).collect()
    }

    pub fn reconcile(&mut self, function: usize) {
        let wanted = self.deployments[function].as_ref().map(|it| (it.config.revision.clone(), it.size));
        let mut kept = 0;
        let mut replicas = self.replicas(function);
        self.rng.shuffle(&mut replicas);
        for name in replicas {
            if wanted
                .as_ref()
                .is_some_and(|(revision, size)| *revision == self.pods[&name].config.revision && kept < *size)
            {
                kept += 1;
            } else {
                self.terminate_replica(&name);
            }
        }
        while let Some(deployment) = self.deployments[function].as_mut().filter(|it| kept + it.starting < it.size) {
            deployment.starting += 1;
            let duration = self.start_time();
            self.after(duration, Event::ReplicaStarted(function));
        }
    }

    pub fn replica_started(&mut self, function: usize) {
        let running = self.replicas(function).len() as u32;
        let Some(deployment) = self.deployments[function].as_mut().filter(|it| it.starting > 0) else { return };
        deployment.starting -= 1;
        let config = deployment.config.clone();
        if running < deployment.size && !self.is_broken(&config) {
            self.add_pod(config);
        }
        self.after(Duration::ZERO, Event::WatchReplicas(function));
    }

    /// Reports the function's ready replicas to the executor, or that its code does not load.
    pub fn watch_replicas(&mut self, executor: usize, function: usize) {
        let Some(config) = self.executors[executor].routes[function].clone() else { return };
        if self.is_broken(&config) {
            let error = StartError::Load("it does not load".into());
            self.ledger(executor, |ledger, now| ledger.replicas_failed(now, &config, error));
        }
        for name in self.replicas(function) {
            let pod = self.pods.get_mut(&name).unwrap();
            if pod.config.revision == config.revision && pod.is_running() {
                pod.is_drained = false;
                self.ledger(executor, |ledger, now| ledger.replica_ready(now, &config, name, endpoint()));
            }
        }
    }

    /// The ledger is done with the replica. Only its Deployment removes it, but then without waiting if it is drained.
    pub fn retire_replica(&mut self, name: &PodName, grace: Duration) {
        let pod = self.pods.get_mut(name).unwrap();
        pod.is_drained = grace <= DRAINED_GRACE;
        if pod.is_drained && pod.is_retired {
            self.retire_after(name, DRAINED_GRACE);
        }
    }

    fn terminate_replica(&mut self, name: &PodName) {
        let pod = self.pods.get_mut(name).unwrap();
        pod.may_be_draining = true;
        let grace = if pod.is_drained { DRAINED_GRACE } else { pod.config.limits.function_timeout + GRACE_MARGIN };
        self.retire_after(name, grace);
        let lag = millis(self.pick([1, 50, 2000]));
        self.after(lag, Event::PodGone(name.clone()));
    }
}
