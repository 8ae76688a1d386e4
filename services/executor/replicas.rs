//! Follows the replicas of newdeploy and container functions on the back end, and reports them to the ledger.

use std::{sync::Arc, time::Instant};

use futures_util::StreamExt;
use tokio_util::task::AbortOnDropHandle;
use tracing::{error, info};

use super::{
    backend::{StartError, StartedPod, Warning},
    driver::{Driver, ReplicaWatch, State},
    ledger::StartReason,
};
use crate::{
    catalog::Function,
    contract::{Event, EventKind, FunctionConfig, Key},
    supervisor,
};

impl Driver {
    /// Watches the function's current revision if it is replicated. Otherwise removes any replicas that it had.
    pub fn restart_replica_watch(self: &Arc<Self>, state: &mut State, key: &Key) {
        if state.is_stopped {
            return;
        }
        let previous = state.replica_watches.remove(key).map(|watch| (watch.is_awake, watch.woken_at));
        if let Some(entry) = state.functions.get(key).filter(|entry| entry.function.scaling.is_some()) {
            let (is_awake, woken_at) = previous.unwrap_or_default();
            let task = self.spawn_replica_watch(entry.function.clone());
            state.replica_watches.insert(key.clone(), ReplicaWatch { _task: task, is_awake, woken_at });
        } else if previous.is_some() {
            self.backend.remove_replicas(key);
        }
    }

    /// Carries out `Command::Scale`.
    pub fn scale(self: &Arc<Self>, state: &mut State, function: &Key, is_awake: bool) {
        let Some(watch) = state.replica_watches.get_mut(function) else { return };
        let was_asleep = watch.is_awake.replace(is_awake) == Some(false);
        watch.woken_at = is_awake.then(Instant::now);
        self.backend.scale(function, is_awake);
        // The ledger forgot the replicas when the function went to sleep. A new watch reports any that still exist.
        if was_asleep && is_awake {
            self.restart_replica_watch(state, function);
        }
    }

    fn spawn_replica_watch(self: &Arc<Self>, function: Arc<Function>) -> AbortOnDropHandle<()> {
        let driver = self.clone();
        let mut replicas = self.backend.clone().replicate(function.clone());
        AbortOnDropHandle::new(supervisor::spawn("replicas", async move {
            while let Some(outcome) = replicas.next().await {
                match outcome {
                    Ok(replica) => driver.replica_ready(&function.config, replica),
                    Err(cause) => {
                        if function.fault().is_some() {
                            driver.wait_for_references(function.config.meta.key()).await;
                        }
                        driver.replicas_failed(&function.config, cause);
                    }
                }
            }
        }))
    }

    fn replica_ready(self: &Arc<Self>, config: &FunctionConfig, replica: StartedPod) {
        let function = config.meta.key();
        let pod = &replica.name;
        let is_new = self.update(|state, now| {
            let is_first = state.ledger.function(function).is_some_and(|info| info.pods == 0);
            if !self.backend.resume_replica(pod)
                || !state.ledger.replica_ready(now, config, pod.clone(), replica.endpoint.clone())
            {
                return false;
            }
            state.set_last_failure(function, None);
            let woken_at = state.replica_watches.get_mut(function).and_then(|watch| watch.woken_at.take());
            let took = woken_at.filter(|_| is_first).map(|woken_at| now - woken_at);
            if let Some(took) = took
                && let Some(counters) = state.counters(function)
            {
                counters.pod_started(pod, &StartReason::Scaled, took);
            }
            let event = Event::new(EventKind::Started, (&StartReason::Scaled).into()).of(function, Some(pod));
            self.record(state, Event { took, ..event });
            true
        });
        if is_new {
            info!(%function, resource_version = %config.meta.resource_version(), %pod, "a replica is ready");
            supervisor::spawn("pod watch", self.clone().watch_pod(function.clone(), replica));
        }
    }

    fn replicas_failed(self: &Arc<Self>, config: &FunctionConfig, cause: StartError) {
        let function = config.meta.key();
        self.update(|state, now| {
            state.ledger.replicas_failed(now, config, cause.clone());
            if state.set_last_failure(function, Some(cause.clone())) {
                error!(%function, resource_version = %config.meta.resource_version(), "cannot start a replica: {cause}");
                if let Some(counters) = state.counters(function) {
                    counters.totals.start_errors += 1;
                }
                self.backend.warn(config, Warning::from(&cause), &cause.to_string());
                let event = Event::new(EventKind::StartFailed, (&StartReason::Scaled).into());
                self.record(state, Event { error: Some(cause.to_string()), ..event.of(function, None::<&str>) });
            }
        });
    }
}
