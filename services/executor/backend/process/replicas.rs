//! Runs a newdeploy function's replicas as workers: `MinScale` of them, and at least one while the function is in use.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, stream, stream::BoxStream};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::{Shared, Worker};
use crate::{
    catalog::Function,
    contract::{Key, PodName, Revision},
    executor::backend::{StartError, StartHooks, StartResult, StartedPod},
};

/// Caps `MinScale`, since a number that suits a cluster would overload a laptop.
const MAX_REPLICAS: u32 = 8;
const LIVENESS_INTERVAL: Duration = Duration::from_millis(250);
const REPEAT_FAILURE_EVERY: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct ReplicaSet {
    pub is_awake: watch::Sender<bool>,
    pods: Vec<(PodName, Revision)>,
}

/// The state of the stream that starts a function's replicas and yields each when it can serve.
struct Scaler {
    shared: Arc<Shared>,
    function: Arc<Function>,
    is_awake: watch::Receiver<bool>,
    failure: Option<(StartError, Instant)>,
}

pub(super) fn replicate(shared: Arc<Shared>, function: Arc<Function>) -> BoxStream<'static, StartResult> {
    let is_awake = shared.replicas.lock().entry(function.config.meta.key().clone()).or_default().is_awake.subscribe();
    let scaler = Scaler { shared, function, is_awake, failure: None };
    let running = stream::iter(scaler.running()).map(Ok);
    running.chain(stream::unfold(scaler, |mut scaler| async { Some((scaler.next().await?, scaler)) })).boxed()
}

impl Scaler {
    fn key(&self) -> &Key {
        self.function.config.meta.key()
    }

    /// The running replicas of this revision. Those of other revisions are forgotten here, and the ledger retires them.
    fn running(&self) -> Vec<StartedPod> {
        let mut sets = self.shared.replicas.lock();
        let workers = self.shared.specialized.lock();
        let worker = |name: &PodName| workers.get(name).map(|(worker, _)| worker).filter(|worker| worker.is_running());
        let Some(set) = sets.get_mut(self.key()) else { return Vec::new() };
        set.pods.retain(|(name, revision)| *revision == self.function.config.revision && worker(name).is_some());
        set.pods.iter().filter_map(|(name, _)| worker(name).map(Worker::to_started)).collect()
    }

    async fn next(&mut self) -> Option<StartResult> {
        let least = self.function.scaling.as_ref().map_or(0, |scaling| scaling.min.min(MAX_REPLICAS));
        while self.running().len() >= least.max((*self.is_awake.borrow()).into()) as usize {
            timeout(LIVENESS_INTERVAL, self.is_awake.changed()).await.unwrap_or(Ok(())).ok()?;
        }
        if let Some((error, _)) = self.failure.clone().filter(|(_, at)| at.elapsed() < RETRY_AFTER) {
            sleep(REPEAT_FAILURE_EVERY).await;
            return Some(Err(error));
        }
        let outcome = self.start().await;
        self.failure = outcome.as_ref().err().map(|error| (error.clone(), Instant::now()));
        Some(outcome)
    }

    async fn start(&mut self) -> StartResult {
        let config = &self.function.config;
        let code = self.function.code.clone().map_err(|cause| StartError::Load(cause.to_string()))?;
        let worker = self.shared.specialize(config, &code, &StartHooks::default()).await?;
        let pod = self.shared.clone().track(worker, config);
        if let Some(set) = self.shared.replicas.lock().get_mut(self.key()) {
            set.pods.push((pod.name.clone(), config.revision.clone()));
        }
        Ok(pod)
    }
}
