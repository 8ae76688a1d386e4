//! Removes Fission v1.27's finalizer from deleted Functions, which would otherwise wait for its executor for ever.

use std::{collections::BTreeSet, time::Duration};

use jiff::{SignedDuration, Timestamp};
use kube::Client;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::time::Instant;
use tracing::{info, warn};

use super::{objects::Objects, queue::WorkQueue, writes::patch};
use crate::{
    catalog::StoredMetadata,
    contract::{Key, Uid},
};

const FINALIZER: &str = "fission.io/function-cleanup";
/// Time for Fission's executor, if it still runs, to clean up after the function and remove the finalizer itself.
const REMOVAL_DELAY: SignedDuration = SignedDuration::from_secs(10);

#[derive(Default)]
pub(super) struct FinalizerController {
    queue: WorkQueue<Uid>,
}

impl FinalizerController {
    pub fn enqueue(&mut self, functions: &BTreeSet<Key>, objects: &Objects) {
        for key in functions.iter().filter(|key| held_up(objects, key).is_some()) {
            self.queue.push(key.clone());
        }
    }

    /// Returns whether there is more to do at once.
    pub async fn reconcile(&mut self, client: &Client, objects: &Objects) -> bool {
        self.queue.begin_pass();
        while let Some(key) = self.queue.pop() {
            let Some((record, deleted_at)) = held_up(objects, &key) else {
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
        let others: Vec<_> = record.finalizers.iter().filter(|it| *it != FINALIZER).collect();
        let change = json!({"metadata": {"finalizers": others}});
        let error = patch::<IgnoredAny>(client, "Function", record, None, change).await.err();
        let is_first = self.queue.record_attempt(&record.key, record.uid.clone(), error.as_ref());
        match error {
            None => info!(function = %record.key, "removed Fission's finalizer from a deleted function"),
            Some(error) if is_first && !error.is_gone() => {
                let cause = error.to_string();
                warn!(function = %record.key, cause, "cannot remove Fission's finalizer, and will keep trying");
            }
            Some(_) => {}
        }
    }
}

/// The function and the time of its deletion, if the finalizer holds that up.
fn held_up<'a>(objects: &'a Objects, key: &Key) -> Option<(&'a StoredMetadata, Timestamp)> {
    let record = &*objects.functions.get(key)?.record;
    Some((record, record.deleted_at.filter(|_| record.finalizers.iter().any(|it| it == FINALIZER))?))
}
