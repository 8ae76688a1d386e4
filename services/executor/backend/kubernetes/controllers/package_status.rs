//! Gives the status `none` to a Package of Fission's CLI that needs no build, as its builder manager would. Without a
//! status, that CLI refuses to publish a version of the function.

use std::{collections::HashMap, sync::Arc};

use kube::Client;
use serde::de::IgnoredAny;
use serde_json::json;
use tracing::warn;

use super::{queue::WorkQueue, writes::patch};
use crate::{
    catalog::{StoredChanges, StoredMetadata},
    contract::{Key, Uid},
};

#[derive(Default)]
pub(super) struct PackageStatusController {
    waiting: HashMap<Key, Arc<StoredMetadata>>,
    queue: WorkQueue<Uid>,
}

impl PackageStatusController {
    pub fn enqueue(&mut self, changes: &StoredChanges) {
        for (key, record) in &changes.packages {
            match record {
                Some(record) => self.waiting.insert(key.clone(), record.clone()),
                None => self.waiting.remove(key),
            };
            self.queue.push(key.clone());
        }
    }

    /// Returns whether there is more to do at once.
    pub async fn reconcile(&mut self, client: &Client) -> bool {
        self.queue.begin_pass();
        while let Some(key) = self.queue.pop() {
            let Some(record) = self.waiting.get(&key) else {
                self.queue.finish(&key);
                continue;
            };
            if self.queue.is_due(&key, &record.uid) {
                let change = json!({"status": {"buildstatus": "none"}});
                let error = patch::<IgnoredAny>(client, "Package", record, Some("status"), change).await.err();
                let is_first = self.queue.record_attempt(&key, record.uid.clone(), error.as_ref());
                if let Some(error) = error.filter(|error| is_first && !error.is_gone()) {
                    warn!(cause = error.to_string(), "cannot write the status of Package {key}");
                }
            }
        }
        self.queue.has_backlog()
    }
}
