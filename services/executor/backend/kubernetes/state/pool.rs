//! One Environment's pool of generic pods: when its Deployment must be written, and which cold start claims next.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use serde_json::Value;
use tokio::{
    sync::{Mutex, OwnedMutexGuard},
    time::Instant,
};

use super::observed::ObservedDeployment;
use crate::{
    contract::{Key, Revision},
    executor::backend::{
        StartError,
        kubernetes::manifests::{Built, PoolTemplate},
    },
    kubernetes::{RetryTimer, backoff},
};

/// How long the watch may take to show a Deployment that was just written.
pub(super) const WATCH_LAG: Duration = Duration::from_secs(2);

pub(crate) struct Pool {
    pub revision: Revision,
    pub template: Built<PoolTemplate>,
    pub size: u32,
    /// A lower size that applies while the namespace's quota is reserved for cold starts.
    pub cap: Option<u32>,
    /// False for a lazy pool that was never used.
    pub is_wanted: bool,
    /// A cold start has asked for a pod of the current template, so the pool's rollout does not wait for others.
    pub is_awaited: bool,
    /// Since when cold starts have found no pod in the pool, not even one that is starting.
    pub empty_since: Option<Instant>,
    /// Why a pod could not be created, and until when cold starts fail with that error rather than try again.
    pub failure: Option<(StartError, Instant)>,
    pub queue: FairQueue,
    writes: Writes,
}

#[derive(Default)]
struct Writes {
    is_in_flight: bool,
    /// The Deployment as the last successful write left it, and when.
    last: Option<(ObservedDeployment, Instant)>,
    retry: RetryTimer,
    /// The quota epoch in which the ReplicaSet was last asked to retry the pods that it was refused.
    refill_epoch: Option<u64>,
}

impl Pool {
    pub fn new(revision: Revision, template: Built<PoolTemplate>, is_wanted: bool) -> Self {
        Self {
            revision,
            template,
            size: 0,
            cap: None,
            is_wanted,
            is_awaited: false,
            empty_since: None,
            failure: None,
            queue: FairQueue::default(),
            writes: Writes::default(),
        }
    }

    pub fn update(&mut self, revision: Revision, template: Built<PoolTemplate>) {
        if template.as_ref().ok().map(|template| &*template.hash) != self.template_hash() {
            self.is_awaited = false;
            self.empty_since = None;
            self.failure = None;
            self.writes.retry.retry_at = None;
        }
        self.revision = revision;
        self.template = template;
    }

    pub fn replicas(&self) -> u32 {
        self.cap.map_or(self.size, |cap| cap.min(self.size))
    }

    pub fn needs_deployment(&self) -> bool {
        self.is_wanted && self.size > 0 && self.template.is_ok()
    }

    pub fn template_hash(&self) -> Option<&str> {
        self.template.as_ref().ok().map(|template| &*template.hash)
    }

    /// Returns the Deployment to apply now, if any. The caller must report the outcome to [`Self::finish_write`].
    ///
    /// Before a write that changes the pod template, `may_roll_out` is asked, and told whether the rollout is urgent.
    pub fn next_write(
        &mut self,
        observed: Option<&ObservedDeployment>,
        quota_epoch: u64,
        may_roll_out: impl FnOnce(bool) -> bool,
        now: Instant,
    ) -> Option<Value> {
        let template = self.template.as_ref().ok()?;
        let replicas = self.replicas();
        let writes = &mut self.writes;
        if writes.is_in_flight || !writes.retry.is_due(now) {
            return None;
        }
        let is_current = writes.last.as_ref().is_some_and(|(last, at)| {
            let is_unchanged = observed.is_some_and(|it| it.uid == last.uid && it.generation == last.generation);
            last.template_hash == template.hash && last.replicas == replicas && (is_unchanged || now < *at + WATCH_LAG)
        });
        let needs_refill = observed.is_some_and(|it| it.is_refused) && writes.refill_epoch != Some(quota_epoch);
        if is_current && !needs_refill {
            return None;
        }
        let latest = writes.last.as_ref().map(|(last, _)| last).or(observed);
        let is_rollout = latest.is_some_and(|latest| latest.template_hash != template.hash);
        if is_rollout && !may_roll_out(self.is_awaited || replicas < self.size) {
            return None;
        }
        let mut refill = latest.and_then(|latest| latest.refill.clone());
        if needs_refill {
            writes.refill_epoch = Some(quota_epoch);
            refill = Some(format!("{:08x}", fastrand::u32(..)));
        }
        writes.is_in_flight = true;
        Some(template.deployment(replicas, refill.as_deref()))
    }

    /// Records the written Deployment, or `None` if it failed. Returns true for the first failure in a row.
    pub fn finish_write(&mut self, written: Option<ObservedDeployment>, now: Instant) -> bool {
        let writes = &mut self.writes;
        writes.is_in_flight = false;
        if let Some(written) = written {
            writes.last = Some((written, now));
            writes.retry = RetryTimer::default();
        } else {
            writes.retry.fail(backoff::API);
            writes.refill_epoch = None;
        }
        writes.retry.failures == 1
    }
}

/// Round robin between functions: each has one cold start in the pool's queue, and its others queue behind that one.
#[derive(Default)]
pub(crate) struct FairQueue {
    pool: Arc<Mutex<()>>,
    functions: HashMap<Key, Weak<Mutex<()>>>,
}

impl FairQueue {
    /// Resolves when it is the caller's turn, which lasts until the guards are dropped.
    pub fn wait(&mut self, function: &Key) -> impl Future<Output = [OwnedMutexGuard<()>; 2]> + use<> {
        self.functions.retain(|_, queue| queue.strong_count() > 0);
        let own = self.functions.get(function).and_then(Weak::upgrade).unwrap_or_default();
        self.functions.insert(function.clone(), Arc::downgrade(&own));
        let pool = self.pool.clone();
        async move {
            let own = own.lock_owned().await;
            [pool.lock_owned().await, own]
        }
    }
}
