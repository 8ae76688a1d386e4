//! What the back end knows, by workload namespace. Only the watches write what was seen, so it never goes back in time.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use tokio::{sync::Notify, time::Instant};

use super::{
    exit::runtime_ended,
    pod::Record,
    pool::Pool,
    replicas::Set,
    room::Room,
    seen::{Role, SeenPod, SeenPool},
};
use crate::{
    contract::{Key, Namespace, PodName, Revision},
    executor::backend::{Crash, Warning},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Feed {
    Pods,
    Deployments,
    Quotas,
}

/// The watches that have had a whole list, or were forbidden one. `None` stands for all namespaces.
pub(super) type Lists = HashMap<(Feed, Option<Namespace>), Result<(), String>>;

#[derive(Default)]
pub(super) struct State {
    pub spaces: HashMap<Namespace, Space>,
    pub lists: Lists,
    /// The watches that are out of date until their list comes, with what they list.
    pub listing: HashMap<(Feed, Option<Namespace>), String>,
    /// Where each environment's pool is.
    pub environments: HashMap<Key, Namespace>,
    /// Where each replicated function's objects are.
    pub replicated: HashMap<Key, Namespace>,
    /// Where each pod that the ledger was given is.
    pub lent: HashMap<String, Namespace>,
    /// The pods that the last census found, and whose claim the watch has not shown.
    pub unwatched: HashMap<PodName, (Namespace, Record)>,
    /// The namespaces whose environments are unknown. `None` until the catalog is complete.
    pub unread: Option<BTreeSet<Namespace>>,
    /// When each warning was last recorded as an Event.
    pub warned: HashMap<(Key, Revision, Warning), Instant>,
}

impl State {
    pub fn space(&mut self, namespace: &Namespace) -> &mut Space {
        self.spaces.entry(namespace.clone()).or_default()
    }
}

pub(super) fn listed(lists: &Lists, feed: Feed, namespace: &Namespace) -> Result<(), String> {
    let list = lists.get(&(feed, None)).or_else(|| lists.get(&(feed, Some(namespace.clone()))));
    list.cloned().unwrap_or_else(|| Err(format!("the pods of namespace {namespace} have not been listed")))
}

#[derive(Default)]
pub(super) struct Space {
    pub pods: HashMap<String, Record>,
    pub deployments: HashMap<String, SeenPool>,
    /// By the Deployment's name.
    pub pools: HashMap<String, Pool>,
    /// The replicated functions, by the Deployment's name.
    pub sets: HashMap<String, Set>,
    /// The Deployments of environments and functions that were removed, until they are gone.
    pub removed: BTreeSet<String>,
    /// When each Deployment was last asked to go.
    pub dismissed: HashMap<String, Instant>,
    /// The attempts under way, by their claim's id. A pod of ours that neither they nor the ledger have is deleted.
    pub attempts: HashMap<String, Purpose>,
    pub room: Room,
    /// Those that the keeper has yet to pass on.
    pub crashes: Vec<Crash>,
    pub changed: Arc<Notify>,
    /// The keeper has not looked since the last change.
    pub is_dirty: bool,
}

/// What an attempt is for.
pub(super) struct Purpose {
    pub function: Key,
    pub revision: Revision,
    pub has_pod: bool,
}

impl Space {
    pub fn touch(&mut self) {
        self.is_dirty = true;
        self.changed.notify_waiters();
    }

    pub fn is_unused(&self) -> bool {
        self.pods.is_empty()
            && self.deployments.is_empty()
            && self.pools.is_empty()
            && self.sets.is_empty()
            && self.attempts.is_empty()
            && self.removed.is_empty()
            && self.room.quotas.is_empty()
            && Arc::strong_count(&self.changed) == 1
    }

    pub fn put_pod(&mut self, name: String, seen: Option<SeenPod>) {
        let now = Instant::now();
        let is_other = |record: &Record| seen.as_ref().is_none_or(|seen| seen.uid != record.seen.uid);
        if self.pods.get(&name).is_some_and(is_other) {
            self.pods.remove(&name);
            self.room.pod_left(now);
        }
        let Some(seen) = seen else { return };
        let crash = self.crash(&name, &seen);
        self.crashes.extend(crash);
        match self.pods.get_mut(&name) {
            Some(record) => record.update(seen, now),
            None => {
                self.room.pod_came(seen.claim().map(|claim| &*claim.id));
                self.pods.insert(name, Record::new(seen, now));
            }
        }
    }

    /// The crash of a function's runtime that `seen` is the first to show.
    fn crash(&self, name: &str, seen: &SeenPod) -> Option<Crash> {
        let record = self.pods.get(name)?;
        // A pod that is being stopped exits with any code. An OOM kill can still show only then, if a router found
        // the pod dead before its kubelet did.
        let is_stopping = seen.terminating.is_some() || seen.has_ended();
        let mut new_exits = seen.exits.iter().filter(|exit| !record.seen.exits.contains(exit));
        let exit = new_exits.find(|exit| exit.is_out_of_memory || !is_stopping)?;
        let function = match &seen.role {
            Role::Replica(set, _) => self.sets.get(set)?.function().clone(),
            _ => record.owner.as_ref().filter(|owner| owner.is_lent)?.claim.subject()?.0,
        };
        let warning = if exit.is_out_of_memory { Warning::OutOfMemory } else { Warning::RuntimeEnded };
        Some(Crash { function, warning, cause: format!("{} in pod {name}", runtime_ended(Some(exit))) })
    }

    /// The pool's generic pods, of any template and ready or not.
    pub fn generic<'a>(&'a self, pool: &'a str) -> impl Iterator<Item = (&'a String, &'a Record)> {
        self.pods.iter().filter(move |(_, record)| record.is_generic() && record.seen.pool == pool)
    }

    /// How many generic pods each pool has.
    pub fn stock(&self) -> HashMap<String, u32> {
        let mut stock = HashMap::new();
        for record in self.pods.values().filter(|record| record.is_generic()) {
            *stock.entry(record.seen.pool.clone()).or_default() += 1;
        }
        stock
    }
}
