//! Removes Fission's finalizers from deleted objects, which would otherwise wait for its controllers for ever.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};
use kube::Client;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::time::Instant;
use tracing::{info, warn};

use super::{queue::WorkQueue, writes::patch};
use crate::{
    catalog::{StoredMetadata, StoredObject},
    contract::{Key, Uid},
};

pub(super) const OF_FUNCTION: &str = "fission.io/function-cleanup";
pub(super) const OF_TENANT: &str = "fission.io/tenant-cleanup";
/// Time for Fission's controller, if it still runs, to clean up after the object and remove the finalizer itself.
const REMOVAL_DELAY: SignedDuration = SignedDuration::from_secs(10);

pub(super) struct FinalizerController {
    kind: &'static str,
    finalizer: &'static str,
    queue: WorkQueue<Uid>,
}

impl FinalizerController {
    pub fn new(kind: &'static str, finalizer: &'static str) -> Self {
        Self { kind, finalizer, queue: WorkQueue::default() }
    }

    pub fn enqueue<T>(&mut self, keys: &BTreeSet<Key>, all: &HashMap<Key, StoredObject<T>>) {
        for key in keys {
            if self.held_up(all.get(key)).is_some() {
                self.queue.push(key.clone());
            }
        }
    }

    /// Returns whether there is more to do at once.
    pub async fn reconcile<T>(&mut self, client: &Client, all: &HashMap<Key, StoredObject<T>>) -> bool {
        self.queue.begin_pass();
        while let Some(key) = self.queue.pop() {
            let Some((record, deleted_at)) = self.held_up(all.get(&key)) else {
                self.queue.finish(&key);
                continue;
            };
            let time_left = REMOVAL_DELAY - Timestamp::now().duration_since(deleted_at);
            if let Ok(time_left) = Duration::try_from(time_left.min(REMOVAL_DELAY)) {
                self.queue.push_at(key, Instant::now() + time_left);
            } else if self.queue.is_due(&key, &record.uid) {
                self.remove(client, record).await;
            }
        }
        self.queue.has_backlog()
    }

    async fn remove(&mut self, client: &Client, record: &StoredMetadata) {
        let kind = self.kind;
        let others: Vec<_> = record.finalizers.iter().filter(|it| *it != self.finalizer).collect();
        let change = json!({"metadata": {"finalizers": others}});
        let error = patch::<IgnoredAny>(client, kind, record, None, change).await.err();
        let is_first = self.queue.record_attempt(&record.key, record.uid.clone(), error.as_ref());
        match error {
            None => info!("removed Fission's finalizer from the deleted {kind} {}", record.key),
            Some(error) if is_first && !error.is_gone() => {
                let cause = error.to_string();
                warn!(cause, "cannot remove Fission's finalizer from {kind} {}, and will keep trying", record.key);
            }
            Some(_) => {}
        }
    }

    /// The object and the time of its deletion, if the finalizer holds that up.
    fn held_up<'a, T>(&self, object: Option<&'a StoredObject<T>>) -> Option<(&'a StoredMetadata, Timestamp)> {
        let record = &*object?.record;
        Some((record, record.deleted_at.filter(|_| record.finalizers.iter().any(|it| it == self.finalizer))?))
    }
}
