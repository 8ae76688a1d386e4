//! One environment's pool: what its Deployment should be, and whose turn it is to take a pod.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use k8s_openapi::api::apps::v1::Deployment;
use tokio::{
    sync::{Mutex, OwnedMutexGuard},
    time::Instant,
};

use super::{api::Pauses, blueprint::Blueprint, seen::SeenPool};
use crate::contract::{Key, Revision};

/// How long the watch may take to show what was applied.
const WATCH_LAG: Duration = Duration::from_secs(2);

pub(super) struct Pool {
    pub revision: Revision,
    pub blueprint: Result<Arc<Blueprint>, String>,
    pub size: u32,
    /// A smaller size, while the namespace's room is kept for starts.
    pub cap: Option<u32>,
    /// False for a lazy pool that was never used.
    pub is_wanted: bool,
    /// A start has asked for the current template, so the pool rolls out of turn.
    pub is_awaited: bool,
    /// Since when starts have found no pod in it, not even one that is starting.
    pub empty_since: Option<Instant>,
    /// Why a pod could not be made, and until when no other is tried.
    pub failure: Option<(String, Instant)>,
    pub turns: Turns,
    writing: Writing,
}

#[derive(Default)]
struct Writing {
    is_busy: bool,
    last: Option<Applied>,
    retry_at: Option<Instant>,
    pauses: Pauses,
    /// The state of the quotas at the last refill.
    refilled_at: Option<u64>,
}

struct Applied {
    pool: SeenPool,
    at: Instant,
}

impl Pool {
    pub fn new(revision: Revision, blueprint: Result<Arc<Blueprint>, String>, is_wanted: bool) -> Self {
        Self {
            revision,
            blueprint,
            size: 0,
            cap: None,
            is_wanted,
            is_awaited: false,
            empty_since: None,
            failure: None,
            turns: Turns::default(),
            writing: Writing::default(),
        }
    }

    pub fn revise(&mut self, revision: Revision, blueprint: Result<Arc<Blueprint>, String>) {
        let template = |blueprint: &Result<Arc<Blueprint>, String>| blueprint.as_ref().ok().map(|b| b.template.clone());
        if template(&blueprint) != template(&self.blueprint) {
            (self.is_awaited, self.empty_since, self.failure, self.writing.retry_at) = (false, None, None, None);
        }
        (self.revision, self.blueprint) = (revision, blueprint);
    }

    pub fn replicas(&self) -> u32 {
        self.cap.map_or(self.size, |cap| cap.min(self.size))
    }

    pub fn needs_deployment(&self) -> bool {
        self.is_wanted && self.size > 0 && self.blueprint.is_ok()
    }

    pub fn template(&self) -> Option<&str> {
        self.blueprint.as_ref().ok().map(|blueprint| &*blueprint.template)
    }

    /// The Deployment to apply now, if any. `applied` must follow. `may_roll` is asked before the template changes.
    pub fn next_write(
        &mut self,
        seen: Option<&SeenPool>,
        quota_epoch: u64,
        may_roll: impl FnOnce(bool) -> bool,
        now: Instant,
    ) -> Option<Deployment> {
        let blueprint = self.blueprint.as_ref().ok()?;
        let replicas = self.replicas();
        let writing = &mut self.writing;
        if writing.is_busy || writing.retry_at.is_some_and(|at| now < at) {
            return None;
        }
        let is_current = writing.last.as_ref().is_some_and(|Applied { pool, at }| {
            let is_seen = seen.is_some_and(|seen| (&seen.uid, seen.generation) == (&pool.uid, pool.generation));
            pool.template == blueprint.template && pool.replicas == replicas && (is_seen || now < *at + WATCH_LAG)
        });
        let refills = seen.is_some_and(|seen| seen.is_refused) && writing.refilled_at != Some(quota_epoch);
        if is_current && !refills {
            return None;
        }
        let latest = writing.last.as_ref().map(|last| &last.pool).or(seen);
        let rolls = latest.is_some_and(|latest| latest.template != blueprint.template);
        if rolls && !may_roll(self.is_awaited || replicas < self.size) {
            return None;
        }
        let mut refill = latest.and_then(|latest| latest.refill.clone());
        if refills {
            writing.refilled_at = Some(quota_epoch);
            refill = Some(format!("{:08x}", fastrand::u32(..)));
        }
        writing.is_busy = true;
        Some(blueprint.deployment(replicas, refill.as_deref()))
    }

    /// `None` if the write failed. True for the first failure in a row.
    pub fn applied(&mut self, pool: Option<SeenPool>, now: Instant) -> bool {
        let writing = &mut self.writing;
        let is_news = pool.is_none() && writing.pauses.is_first();
        writing.is_busy = false;
        match pool {
            Some(pool) => (writing.last, writing.pauses) = (Some(Applied { pool, at: now }), Pauses::default()),
            None => (writing.retry_at, writing.refilled_at) = (Some(now + writing.pauses.lengthen()), None),
        }
        is_news
    }
}

/// Round robin between functions: each has one start in the pool's queue, and its others queue behind that one.
#[derive(Default)]
pub(super) struct Turns {
    pool: Arc<Mutex<()>>,
    functions: HashMap<Key, Weak<Mutex<()>>>,
}

impl Turns {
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
