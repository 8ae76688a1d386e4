//! Tells the ledger of the replicas of newdeploy and container functions.

use std::{sync::Arc, time::Instant};

use futures_util::StreamExt;
use tokio_util::task::AbortOnDropHandle;
use tracing::{error, info};

use super::{
    backend::{StartError, StartedPod, Warning},
    driver::{Driver, State},
    ledger::StartReason,
};
use crate::{
    catalog::Function,
    contract::{Event, EventKind, FunctionRoute, Key},
    supervisor,
};

pub(super) struct Follower {
    _task: AbortOnDropHandle<()>,
    is_awake: Option<bool>,
    /// Until the first replica after it.
    woken_at: Option<Instant>,
}

impl Driver {
    /// For a function that is new, changed or gone.
    pub fn follow_replicas(self: &Arc<Self>, state: &mut State, key: &Key) {
        let earlier = state.followers.remove(key).map(|Follower { is_awake, woken_at, .. }| (is_awake, woken_at));
        let function = state.functions.get(key).map(|listed| listed.function.clone());
        if let Some(function) = function.filter(|function| function.route.limits.is_replicated && !state.is_closed) {
            let (is_awake, woken_at) = earlier.unwrap_or_default();
            state.followers.insert(key.clone(), Follower { _task: self.follow(function), is_awake, woken_at });
        } else if earlier.is_some() && !state.is_closed {
            self.backend.remove_replicas(key);
        }
    }

    pub fn scale(self: &Arc<Self>, state: &mut State, function: &Key, is_awake: bool) {
        let Some(follower) = state.followers.get_mut(function) else { return };
        let had_slept = follower.is_awake.replace(is_awake) == Some(false);
        follower.woken_at = is_awake.then(Instant::now);
        self.backend.scale(function, is_awake);
        // The ledger let go of the replicas at bedtime, and some may have stayed after all.
        if had_slept && is_awake {
            self.follow_replicas(state, function);
        }
    }

    fn follow(self: &Arc<Self>, function: Arc<Function>) -> AbortOnDropHandle<()> {
        let driver = self.clone();
        let route = function.route.clone();
        let is_broken = function.fault().is_some();
        let mut replicas = self.backend.clone().replicate(function);
        AbortOnDropHandle::new(supervisor::spawn("replicas", async move {
            while let Some(news) = replicas.next().await {
                match news {
                    Ok(replica) => driver.replica_ready(&route, replica),
                    Err(cause) => {
                        if is_broken {
                            driver.await_references(route.meta.key()).await;
                        }
                        driver.replicas_failed(&route, cause);
                    }
                }
            }
        }))
    }

    fn replica_ready(self: &Arc<Self>, route: &FunctionRoute, replica: StartedPod) {
        let function = route.meta.key();
        let pod = &replica.name;
        let is_new = self.event(|state, now| {
            let was_awaited = state.ledger.function(function).is_some_and(|info| info.pods == 0);
            if !self.backend.resume_replica(pod)
                || !state.ledger.replica_ready(now, route, pod.clone(), replica.endpoint.clone())
            {
                return false;
            }
            state.note_outcome(function, None);
            let woken_at = state.followers.get_mut(function).and_then(|follower| follower.woken_at.take());
            let took = woken_at.filter(|_| was_awaited).map(|woken_at| now - woken_at);
            took.into_iter().for_each(|took| state.count_start(function, pod, &StartReason::Scaled, took));
            let event = Event::new(EventKind::Started, (&StartReason::Scaled).into()).of(function, Some(pod));
            state.events.record(Event { took, ..event });
            true
        });
        if is_new {
            info!(%function, resource_version = %route.meta.resource_version(), %pod, "a replica is ready");
            supervisor::spawn("pod watch", self.clone().watch(function.clone(), replica));
        }
    }

    fn replicas_failed(self: &Arc<Self>, route: &FunctionRoute, cause: StartError) {
        let function = route.meta.key();
        self.event(|state, now| {
            state.ledger.replicas_failed(now, route, cause.clone());
            if state.note_outcome(function, Some(cause.clone())) {
                error!(%function, resource_version = %route.meta.resource_version(), "cannot start a replica: {cause}");
                state.count_failed_start(function);
                self.backend.warn(route, Warning::from(&cause), &cause.to_string());
                let event = Event::new(EventKind::StartFailed, (&StartReason::Scaled).into());
                state.events.record(Event { error: Some(cause.to_string()), ..event.of(function, None::<&str>) });
            }
        });
    }
}
