//! Removes Fission v1.27's finalizer from deleted Functions, which would otherwise wait for its executor for ever.

use jiff::{SignedDuration, Timestamp};
use kube::Client;
use serde::de::IgnoredAny;
use serde_json::json;
use tracing::{info, warn};

use super::writes::{Backoffs, WRITES_PER_PASS, patch};
use crate::{catalog::ClusterSnapshot, contract::Uid};

const FINALIZER: &str = "fission.io/function-cleanup";
/// Time for Fission's executor, if it still runs, to clean up after the function and remove the finalizer itself.
const REMOVAL_DELAY: SignedDuration = SignedDuration::from_secs(10);

/// Returns whether there is more to do.
pub(super) async fn reconcile(client: &Client, snapshot: &ClusterSnapshot, backoffs: &mut Backoffs<Uid>) -> bool {
    let mut due = Vec::new();
    let mut is_waiting = false;
    for record in snapshot.functions.iter().map(|function| &function.record) {
        if let Some(deleted_at) = record.deleted_at.filter(|_| record.finalizers.iter().any(|it| it == FINALIZER)) {
            is_waiting = true;
            if Timestamp::now().duration_since(deleted_at) >= REMOVAL_DELAY && backoffs.is_due(&record.uid) {
                due.push(record);
            }
        }
    }
    for record in due.into_iter().take(WRITES_PER_PASS) {
        let is_first = backoffs.record_attempt(record.uid.clone());
        let others: Vec<_> = record.finalizers.iter().filter(|it| *it != FINALIZER).collect();
        let change = json!({"metadata": {"finalizers": others}});
        match patch::<IgnoredAny>(client, "Function", record, None, change).await {
            Ok(_) => info!(function = %record.key, "removed Fission's finalizer from a deleted function"),
            Err(error) if is_first && !error.is_gone() => {
                let cause = error.to_string();
                warn!(function = %record.key, cause, "cannot remove Fission's finalizer, and will keep trying");
            }
            Err(_) => {}
        }
    }
    backoffs.end_pass() || is_waiting
}
