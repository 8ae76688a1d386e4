//! Writes verdicts as status conditions.
//!
//! A verdict is written once. If someone then overwrites it, as a live Fission may, theirs stands until ours changes.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use kube::Client;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;
use tracing::{info, warn};

use super::{
    super::api::{CONFLICT, NOT_FOUND},
    WRITES_PER_ROUND, patch,
    retries::Retries,
    verdict::Verdict,
};
use crate::{
    catalog::{Condition, Record},
    contract::{Generation, Uid},
};

pub(super) struct Conditions {
    kind: &'static str,
    /// False once the API server has dropped what was written, as it does under v1.22's definitions.
    can_be_stored: bool,
    settled: HashMap<Uid, (Generation, Vec<Verdict>)>,
    retries: Retries<Uid>,
}

#[derive(Deserialize)]
struct Stored {
    status: Option<Status>,
}

#[derive(Deserialize)]
struct Status {
    conditions: Option<IgnoredAny>,
}

impl Conditions {
    pub fn new(kind: &'static str) -> Self {
        Self { kind, can_be_stored: true, settled: HashMap::new(), retries: Retries::default() }
    }

    /// Returns whether there is more to do.
    pub async fn round(&mut self, client: &Client, verdicts: Vec<(&Record, Vec<Verdict>)>) -> bool {
        // The definition may have been upgraded.
        self.can_be_stored |= verdicts.iter().any(|(record, _)| !record.conditions.is_empty());
        let present: HashSet<_> = verdicts.iter().map(|(record, _)| &record.uid).collect();
        self.settled.retain(|uid, _| present.contains(uid));
        let mut due = Vec::new();
        for (record, verdicts) in verdicts {
            let judged = (record.generation, verdicts);
            if self.settled.get(&record.uid) == Some(&judged) {
                continue;
            }
            if merge(record, &judged.1) == record.conditions {
                self.settled.insert(record.uid.clone(), judged);
            } else if self.can_be_stored && self.retries.is_due(&record.uid) {
                due.push((record, judged));
            }
        }
        let has_more = due.len() > WRITES_PER_ROUND;
        for (record, judged) in due.into_iter().take(WRITES_PER_ROUND) {
            if self.can_be_stored && self.write(client, record, &judged.1).await {
                self.settled.insert(record.uid.clone(), judged);
            }
        }
        self.retries.end_round() || has_more
    }

    /// Returns whether that is the end of it.
    async fn write(&mut self, client: &Client, record: &Record, verdicts: &[Verdict]) -> bool {
        let kind = self.kind;
        let change = json!({"status": {"conditions": merge(record, verdicts)}});
        match patch(client, kind, record, Some("status"), change).await {
            Ok(Stored { status: Some(Status { conditions: Some(_) }) }) => return true,
            Ok(_) => {
                info!("the definition of {kind} has no status conditions, so none are written");
                self.can_be_stored = false;
            }
            // The object is gone, or its definition has no status at all.
            Err(error) if error.code() == Some(NOT_FOUND) => return true,
            Err(error) => {
                if self.retries.attempt(record.uid.clone()) && error.code() != Some(CONFLICT) {
                    warn!(cause = error.to_string(), "cannot write the status of {kind} {}", record.key);
                }
            }
        }
        false
    }
}

/// Keeps the conditions of other types, and the time of each whose status stays.
fn merge(record: &Record, verdicts: &[Verdict]) -> Vec<Condition> {
    let mut conditions = record.conditions.clone();
    for verdict in verdicts {
        let status = if verdict.holds { "True" } else { "False" };
        let stored = conditions.iter_mut().find(|condition| condition.r#type == verdict.kind);
        let since = stored.as_ref().filter(|stored| stored.status == status).map(|it| it.last_transition_time.clone());
        let condition = Condition {
            r#type: verdict.kind.into(),
            status: status.into(),
            reason: verdict.reason.into(),
            message: verdict.message.clone(),
            observed_generation: record.generation.get(),
            last_transition_time: since.unwrap_or_else(|| format!("{:.0}", Timestamp::now())),
        };
        match stored {
            // Fission has its own words for the same success.
            Some(stored)
                if verdict.holds && *stored == (Condition { message: stored.message.clone(), ..condition.clone() }) => {
            }
            Some(stored) => *stored = condition,
            None => conditions.push(condition),
        }
    }
    conditions
}
