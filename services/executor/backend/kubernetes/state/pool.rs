//! One Environment's pool of generic pods: when its Deployment must be written, and which cold start claims next.

use std::{sync::Arc, time::Duration};

use serde_json::Value;
use tokio::{
    sync::{Mutex, OwnedMutexGuard},
    time::Instant,
};

use super::observed::ObservedDeployment;
use crate::{
    contract::{Key, Namespace},
    executor::backend::kubernetes::manifests::PoolTemplate,
    fair::Queues,
    kubernetes::{RetryTimer, backoff},
};

/// How long the watch may take to show a Deployment that was just written.
pub(super) const WATCH_LAG: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Pool {
    /// `None` if the Environment makes no valid pod.
    pub template: Option<Arc<PoolTemplate>>,
    pub size: u32,
    /// A lower size that applies while the namespace's quota is reserved for cold starts.
    pub cap: Option<u32>,
    /// False for a lazy pool that was never used.
    pub is_activated: bool,
    /// A cold start has asked for a pod of the current template, so the pool's rollout does not wait for others.
    pub has_had_cold_start: bool,
    /// Since when cold starts have found no pod in the pool, not even one that is starting.
    pub empty_since: Option<Instant>,
    pub queue: FairQueue,
    is_writing: bool,
    /// The Deployment as the last successful write left it, and when.
    written: Option<(ObservedDeployment, Instant)>,
    retry: RetryTimer,
    /// The quota epoch in which the ReplicaSet was last asked to retry the pods that it was refused.
    refill_epoch: Option<u64>,
}

impl Pool {
    pub fn set_template(&mut self, template: Option<Arc<PoolTemplate>>) {
        if template.as_ref().map(|template| &*template.hash) != self.template_hash() {
            self.has_had_cold_start = false;
            self.empty_since = None;
            self.retry.retry_at = None;
        }
        self.template = template;
    }

    pub fn replicas(&self) -> u32 {
        self.cap.map_or(self.size, |cap| cap.min(self.size))
    }

    pub fn needs_deployment(&self) -> bool {
        self.is_activated && self.size > 0 && self.template.is_some()
    }

    pub fn template_hash(&self) -> Option<&str> {
        self.template.as_ref().map(|template| &*template.hash)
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
        let template = self.template.as_ref()?;
        let replicas = self.replicas();
        if self.is_writing || !self.retry.is_due(now) {
            return None;
        }
        let is_current = self.written.as_ref().is_some_and(|(last, at)| {
            let is_unchanged = observed.is_some_and(|it| it.uid == last.uid && it.generation == last.generation);
            last.template_hash == template.hash && last.replicas == replicas && (is_unchanged || now < *at + WATCH_LAG)
        });
        let needs_refill = observed.is_some_and(|it| it.is_refused) && self.refill_epoch != Some(quota_epoch);
        if is_current && !needs_refill {
            return None;
        }
        let latest = self.written.as_ref().map(|(last, _)| last).or(observed);
        let is_rollout = latest.is_some_and(|latest| latest.template_hash != template.hash);
        if is_rollout && !may_roll_out(self.has_had_cold_start || replicas < self.size) {
            return None;
        }
        let mut refill = latest.and_then(|latest| latest.refill.clone());
        if needs_refill {
            self.refill_epoch = Some(quota_epoch);
            refill = Some(format!("{:08x}", fastrand::u32(..)));
        }
        self.is_writing = true;
        Some(template.deployment(replicas, refill.as_deref()))
    }

    /// Records the written Deployment, or `None` if it failed. Returns true for the first failure in a row.
    pub fn finish_write(&mut self, written: Option<ObservedDeployment>, now: Instant) -> bool {
        self.is_writing = false;
        if let Some(written) = written {
            self.written = Some((written, now));
            self.retry = RetryTimer::default();
        } else {
            self.retry.fail(backoff::API);
            self.refill_epoch = None;
        }
        self.retry.failures == 1
    }
}

/// Round robin between namespaces, which can share a pool, and between the functions of each. A function has one cold
/// start in its namespace's queue, and a namespace has one in the pool's.
#[derive(Default)]
pub(crate) struct FairQueue {
    pool: Arc<Mutex<()>>,
    namespaces: Queues<Namespace>,
    functions: Queues<Key>,
}

impl FairQueue {
    /// Resolves when it is the caller's turn, which lasts until the guards are dropped.
    pub fn wait(&mut self, function: &Key) -> impl Future<Output = [OwnedMutexGuard<()>; 3]> + use<> {
        let own = self.functions.of(function);
        let namespace = self.namespaces.of(&function.namespace);
        let pool = self.pool.clone();
        async move {
            let own = own.lock_owned().await;
            let namespace = namespace.lock_owned().await;
            [pool.lock_owned().await, namespace, own]
        }
    }
}
