//! Writes the status conditions of the objects of one kind.
//!
//! Each change is written once. If someone then overwrites it, as a running Fission may, their conditions stand until
//! the desired ones change again, so that the two do not fight.

use std::collections::HashMap;

use jiff::Timestamp;
use kube::Client;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;
use tokio::task::coop::consume_budget;
use tracing::{info, warn};

use super::{
    desired_conditions::{Desired, DesiredCondition},
    queue::WorkQueue,
    writes::patch,
};
use crate::{
    catalog::{Condition, StoredMetadata, StoredObject},
    contract::{Generation, Key, Uid},
    kubernetes::api::{CONFLICT, NOT_FOUND},
};

pub(super) struct ConditionController {
    kind: &'static str,
    /// False once the API server has dropped what was written, as it does with Fission v1.22's CRDs.
    can_be_stored: bool,
    /// The conditions that need no more writing.
    written: HashMap<Key, Target>,
    queue: WorkQueue<Uid>,
}

/// Conditions, with the object and the generation that they are about.
type Target = (Uid, Generation, Vec<DesiredCondition>);

/// The part of the answer to a write that shows whether the conditions were stored.
#[derive(Deserialize)]
struct Stored {
    status: Option<Status>,
}

#[derive(Deserialize)]
struct Status {
    conditions: Option<IgnoredAny>,
}

impl ConditionController {
    pub fn new(kind: &'static str) -> Self {
        Self { kind, can_be_stored: true, written: HashMap::new(), queue: WorkQueue::default() }
    }

    pub fn enqueue<T>(&mut self, keys: impl IntoIterator<Item = Key>, all: &HashMap<Key, StoredObject<T>>) {
        for key in keys {
            // An object that has conditions shows that the CRD has been upgraded.
            if !self.can_be_stored && all.get(&key).is_some_and(|object| !object.record.conditions.is_empty()) {
                self.can_be_stored = true;
                all.keys().for_each(|key| self.queue.push(key.clone()));
            }
            self.queue.push(key);
        }
    }

    /// Returns whether there is more to do at once.
    pub async fn reconcile<'a>(&mut self, client: &Client, desired: impl Fn(&Key) -> Desired<'a>) -> bool {
        self.queue.begin_pass();
        while let Some(key) = self.queue.pop() {
            // The first pass looks at every object, in the task that also runs the ledger's timers.
            consume_budget().await;
            let Some((record, conditions)) = desired(&key) else {
                self.written.remove(&key);
                self.queue.finish(&key);
                continue;
            };
            let target = (record.uid.clone(), record.generation, conditions);
            // The stored counts are not read, so each leader writes them once.
            let has_counts = target.2.iter().any(|condition| !condition.counts.is_empty());
            let is_stored = !has_counts && merge(record, &target.2) == record.conditions;
            let is_done = is_stored || self.written.get(&key) == Some(&target);
            let may_write = self.can_be_stored && self.queue.is_due(&key, &record.uid);
            if is_done || (may_write && self.write(client, record, &target.2).await) {
                self.queue.finish(&key);
                self.written.insert(key, target);
            }
        }
        self.queue.has_backlog()
    }

    /// Returns false if the conditions may have to be written again.
    async fn write(&mut self, client: &Client, record: &StoredMetadata, desired: &[DesiredCondition]) -> bool {
        let kind = self.kind;
        let mut change = json!({"status": {"conditions": merge(record, desired)}});
        for (field, count) in desired.iter().flat_map(|condition| &condition.counts) {
            change["status"][field] = (*count).into();
        }
        let outcome = patch(client, kind, record, Some("status"), change).await;
        let is_first = self.queue.record_attempt(&record.key, record.uid.clone(), outcome.as_ref().err());
        match outcome {
            Ok(Stored { status: Some(Status { conditions: Some(_) }) }) => return true,
            Ok(_) => {
                info!("the definition of {kind} has no status conditions, so none are written");
                self.can_be_stored = false;
            }
            // The object is gone, or its CRD has no status at all.
            Err(error) if error.code() == Some(NOT_FOUND) => return true,
            Err(error) if is_first && error.code() != Some(CONFLICT) => {
                warn!(cause = error.to_string(), "cannot write the status of {kind} {}", record.key);
            }
            Err(_) => {}
        }
        false
    }
}

/// Merges the desired conditions into the stored ones. Those of other types stay, and so does the transition time of
/// each whose status has not changed.
fn merge(record: &StoredMetadata, desired: &[DesiredCondition]) -> Vec<Condition> {
    let mut conditions = record.conditions.clone();
    for wanted in desired {
        let status = if wanted.is_true { "True" } else { "False" };
        let stored = conditions.iter_mut().find(|condition| condition.r#type == wanted.kind);
        let since = stored.as_ref().filter(|stored| stored.status == status).map(|it| it.last_transition_time.clone());
        let condition = Condition {
            r#type: wanted.kind.into(),
            status: status.into(),
            reason: wanted.reason.into(),
            message: wanted.message.clone(),
            observed_generation: record.generation.get(),
            last_transition_time: since.unwrap_or_else(|| format!("{:.0}", Timestamp::now())),
        };
        let means_the_same = |it: &Condition| *it == Condition { message: it.message.clone(), ..condition.clone() };
        match stored {
            // Fission reports the same success in other words, which is no reason to write.
            Some(stored) if wanted.is_true && means_the_same(stored) => {}
            Some(stored) => *stored = condition,
            None => conditions.push(condition),
        }
    }
    conditions
}
