//! Writes the status conditions of Functions or HTTPTriggers.
//!
//! Each change is written once. If someone then overwrites it, as a running Fission may, their conditions stand until
//! the desired ones change again, so that the two do not fight.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use kube::Client;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;
use tracing::{info, warn};

use super::{
    desired_conditions::{Desired, DesiredCondition},
    writes::{Backoffs, WRITES_PER_PASS, patch},
};
use crate::{
    catalog::{Condition, StoredMetadata},
    contract::{Generation, Uid},
    kubernetes::api::{CONFLICT, NOT_FOUND},
};

pub(super) struct ConditionController {
    kind: &'static str,
    /// False once the API server has dropped what was written, as it does with Fission v1.22's CRDs.
    can_be_stored: bool,
    /// The conditions that need no more writing, with the generation that they are about.
    written: HashMap<Uid, (Generation, Vec<DesiredCondition>)>,
    backoffs: Backoffs<Uid>,
}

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
        Self { kind, can_be_stored: true, written: HashMap::new(), backoffs: Backoffs::default() }
    }

    /// Returns whether there is more to do.
    pub async fn reconcile(&mut self, client: &Client, objects: Desired<'_>) -> bool {
        // An object that has conditions shows that the CRD has been upgraded.
        self.can_be_stored |= objects.iter().any(|(record, _)| !record.conditions.is_empty());
        let present: HashSet<_> = objects.iter().map(|(record, _)| &record.uid).collect();
        self.written.retain(|uid, _| present.contains(uid));
        let mut due = Vec::new();
        for (record, desired) in objects {
            let target = (record.generation, desired);
            if self.written.get(&record.uid) == Some(&target) {
                continue;
            }
            if merge(record, &target.1) == record.conditions {
                self.written.insert(record.uid.clone(), target);
            } else if self.can_be_stored && self.backoffs.is_due(&record.uid) {
                due.push((record, target));
            }
        }
        let has_more = due.len() > WRITES_PER_PASS;
        for (record, target) in due.into_iter().take(WRITES_PER_PASS) {
            if self.can_be_stored && self.write(client, record, &target.1).await {
                self.written.insert(record.uid.clone(), target);
            }
        }
        self.backoffs.end_pass() || has_more
    }

    /// Returns false if the conditions may have to be written again.
    async fn write(&mut self, client: &Client, record: &StoredMetadata, desired: &[DesiredCondition]) -> bool {
        let kind = self.kind;
        let change = json!({"status": {"conditions": merge(record, desired)}});
        match patch(client, kind, record, Some("status"), change).await {
            Ok(Stored { status: Some(Status { conditions: Some(_) }) }) => return true,
            Ok(_) => {
                info!("the definition of {kind} has no status conditions, so none are written");
                self.can_be_stored = false;
            }
            // The object is gone, or its CRD has no status at all.
            Err(error) if error.code() == Some(NOT_FOUND) => return true,
            Err(error) => {
                if self.backoffs.record_attempt(record.uid.clone()) && error.code() != Some(CONFLICT) {
                    warn!(cause = error.to_string(), "cannot write the status of {kind} {}", record.key);
                }
            }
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
