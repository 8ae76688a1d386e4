//! One `newdeploy` or `container` function: when its objects must be written, and which of its replicas can serve.

use std::{collections::HashMap, sync::Arc, time::Duration};

use backon::ExponentialBuilder;
use tokio::{sync::watch, time::Instant};
use tokio_util::sync::DropGuard;

use super::{
    observed::ObservedDeployment,
    pod::{PodLoss, wait_for_loss},
    pool::WATCH_LAG,
};
use crate::{
    catalog::Function,
    contract::{PodName, Uid},
    executor::backend::{
        Endpoint, StartError, StartedPod,
        kubernetes::manifests::{Built, ReplicaManifests},
    },
    fetcher::SpecializeError,
    kubernetes::{RetryTimer, backoff},
};

/// Where Services and autoscalers cannot be watched, one that was deleted or edited is restored after this long.
const REWRITE_PERIOD: Duration = Duration::from_secs(300);
/// How long a replica that failed to load stays before it is replaced.
const LOAD_BACKOFF: ExponentialBuilder = backoff::unlimited(Duration::from_secs(5), Duration::from_secs(320));
/// This many failures in a row may be the fault of the pods themselves, and such pods are replaced at once.
const MAX_BAD_PODS: usize = 2;

pub(crate) struct ReplicatedFunction {
    pub function: Arc<Function>,
    pub manifests: Built<ReplicaManifests>,
    /// By pod name.
    pub replicas: HashMap<String, Replica>,
    /// Why no replica can serve, if that is known.
    pub fault: Option<StartError>,
    /// Signals that a replica has become ready, or that `fault` has changed.
    pub changed: watch::Sender<()>,
    /// With lazy pools, this is false until the function is first used.
    pub is_activated: bool,
    /// The Deployment has yet to be scaled down to `min_scale`. After that the autoscaler may scale it up again.
    pub must_shrink: bool,
    pub writes: ReplicaWrites,
    min_scale: u32,
    /// Whether the ledger wants at least one replica. `None` until it has said.
    is_awake: Option<bool>,
    failed_loads: RetryTimer,
}

/// The number of replicas to write, given the number that the autoscaler has chosen.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Size {
    /// Keep the current number. A new Deployment gets this one.
    Unchanged(u32),
    AtLeast(u32),
    Exactly(u32),
}

impl Size {
    pub fn given(self, current: Option<u32>) -> u32 {
        match self {
            Self::Unchanged(initial) => current.unwrap_or(initial),
            Self::AtLeast(least) => current.unwrap_or(0).max(least),
            Self::Exactly(size) => size,
        }
    }
}

pub(crate) struct Replica {
    pub uid: Uid,
    pub stage: Stage,
    pub ready: Option<ReadyReplica>,
}

/// How far a replica has got with loading its function. `restarts` is the runtime's restart count before the load.
pub(crate) enum Stage {
    New,
    /// Dropping the guard cancels the load.
    Loading {
        restarts: i32,
        _task: DropGuard,
    },
    Loaded {
        restarts: i32,
    },
    /// A fetcher loads only once, so the pod must be replaced. It stays for a while so that its logs can be read.
    Failed {
        cause: String,
        until: Instant,
    },
}

pub(crate) struct ReadyReplica {
    /// Rises with each replica that becomes ready.
    pub serial: u64,
    pub name: PodName,
    pub endpoint: Endpoint,
    /// Tells the ledger when the replica can no longer serve.
    pub loss: watch::Sender<Option<PodLoss>>,
}

impl ReadyReplica {
    pub fn to_started(&self) -> StartedPod {
        let loss = wait_for_loss(self.loss.subscribe());
        let gone = async { loss.await.unwrap_or(PodLoss::ReplicaRemoved).to_string() };
        StartedPod { name: self.name.clone(), endpoint: self.endpoint.clone(), gone: Box::pin(gone) }
    }
}

impl ReplicatedFunction {
    pub fn new(function: Arc<Function>, manifests: Built<ReplicaManifests>, is_activated: bool) -> Self {
        Self {
            function,
            manifests,
            replicas: HashMap::new(),
            fault: None,
            changed: watch::Sender::default(),
            is_activated,
            must_shrink: false,
            writes: ReplicaWrites::default(),
            min_scale: 0,
            is_awake: None,
            failed_loads: RetryTimer::default(),
        }
    }

    pub fn update(&mut self, function: Arc<Function>, min: u32, manifests: Built<ReplicaManifests>) {
        if manifests.as_ref().ok().map(|it| &*it.template_hash) != self.template_hash() {
            self.replicas.clear();
            self.failed_loads = RetryTimer::default();
            self.fault = None;
        }
        if manifests != self.manifests || min != self.min_scale {
            self.writes.is_due = true;
            self.writes.error = None;
            self.writes.retry.retry_at = None;
        }
        self.must_shrink |= min != self.min_scale && self.is_awake == Some(false);
        self.function = function;
        self.min_scale = min;
        self.manifests = manifests;
    }

    pub fn template_hash(&self) -> Option<&str> {
        self.manifests.as_ref().ok().map(|manifests| &*manifests.template_hash)
    }

    pub fn scale(&mut self, is_awake: bool) {
        if self.is_awake.replace(is_awake) != Some(is_awake) {
            self.is_activated |= is_awake;
            self.must_shrink = !is_awake;
            self.writes.is_due = true;
        }
    }

    pub fn size(&self) -> Size {
        match self.is_awake {
            None => Size::Unchanged(self.min_scale),
            Some(true) => Size::AtLeast(self.min_scale.max(1)),
            // An autoscaler does not scale a Deployment up from zero, so zero can be written every time.
            Some(false) if self.must_shrink || self.min_scale == 0 => Size::Exactly(self.min_scale),
            Some(false) => Size::AtLeast(self.min_scale),
        }
    }

    pub fn ready_replicas(&self) -> impl Iterator<Item = &ReadyReplica> {
        self.replicas.values().filter_map(|replica| replica.ready.as_ref())
    }

    pub fn finish_load(&mut self, name: &str, uid: &Uid, outcome: Result<(), SpecializeError>) {
        let Some(replica) = self.replicas.get_mut(name).filter(|replica| replica.uid == *uid) else { return };
        let Stage::Loading { restarts, .. } = replica.stage else { return };
        let Err(error) = outcome else {
            self.failed_loads = RetryTimer::default();
            replica.stage = Stage::Loaded { restarts };
            return;
        };
        tracing::warn!(function = %self.function.config.meta, "replica {name} did not load: {error}");
        let is_bad_pod = matches!(error, SpecializeError::Pod(_)) && self.failed_loads.failures < MAX_BAD_PODS;
        let delay = self.failed_loads.fail(LOAD_BACKOFF);
        let until = if is_bad_pod { Instant::now() } else { Instant::now() + delay };
        replica.stage = Stage::Failed { cause: error.to_string(), until };
    }
}

/// A function's objects as a write has left them.
pub(crate) struct Written {
    /// `None` if a broken function has no Deployment.
    pub deployment: Option<ObservedDeployment>,
    /// Those of the Service and the autoscaler, if they were written.
    pub fingerprints: Option<[String; 2]>,
}

/// A function's objects as the watches show them.
#[derive(Clone, Copy)]
pub(crate) struct Watched<'a> {
    pub deployment: Option<&'a ObservedDeployment>,
    /// Those of the Service and the autoscaler, if they are watched.
    pub fingerprints: Option<[Option<&'a String>; 2]>,
}

/// Tracks the writes of a function's Deployment, Service and autoscaler.
#[derive(Default)]
pub(crate) struct ReplicaWrites {
    pub is_due: bool,
    /// Why writes keep failing.
    pub error: Option<StartError>,
    /// The quota epoch in which the ReplicaSet was last asked to retry the pods that it was refused.
    pub refill_epoch: Option<u64>,
    is_in_flight: bool,
    /// The last successful write, and when it was.
    last: Option<(Written, Instant)>,
    retry: RetryTimer,
}

impl ReplicaWrites {
    /// Returns whether to write now. If so, the caller must report the outcome to [`Self::finish`].
    pub fn begin(&mut self, watched: Watched, now: Instant) -> bool {
        let is_needed = self.retry.is_due(now) && self.due_at(watched, now).is_some_and(|at| at <= now);
        self.is_in_flight |= is_needed;
        self.is_due &= !is_needed;
        is_needed
    }

    /// When the next write is due, apart from any back-off. `None` if only a change can make one necessary.
    pub fn due_at(&self, watched: Watched, now: Instant) -> Option<Instant> {
        if self.is_in_flight {
            return None;
        }
        let Some((last, at)) = self.last.as_ref().filter(|_| !self.is_due) else { return Some(now) };
        let after_lag = Some(*at + WATCH_LAG);
        let deployment = match (&last.deployment, watched.deployment) {
            (Some(last), Some(watched)) if watched.uid == last.uid => {
                (watched.generation > last.generation).then_some(now)
            }
            (None, None) => None,
            _ => after_lag,
        };
        let others = match (&last.fingerprints, watched.fingerprints) {
            (None, _) => None,
            (Some(last), Some(watched)) => after_lag.filter(|_| last.each_ref().map(Some) != watched),
            (Some(_), None) => Some(*at + REWRITE_PERIOD),
        };
        deployment.into_iter().chain(others).min()
    }

    pub fn finish(&mut self, outcome: Result<Written, StartError>) {
        self.is_in_flight = false;
        self.error = None;
        match outcome {
            Ok(written) => {
                self.last = Some((written, Instant::now()));
                self.retry = RetryTimer::default();
            }
            Err(error) => {
                // A single failure may be chance, so only the next one is passed on to requests.
                if self.retry.failures == 0 {
                    tracing::warn!("{error}; will keep trying");
                } else {
                    self.error = Some(error);
                }
                self.is_due = true;
                self.retry.fail(backoff::API);
            }
        }
    }
}
