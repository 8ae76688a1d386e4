//! Lets go of deleted Functions that wait for Fission v1.27's executor.

use jiff::{SignedDuration, Timestamp};
use kube::Client;
use serde::de::IgnoredAny;
use serde_json::json;
use tracing::{info, warn};

use super::{FUNCTION, WRITES_PER_ROUND, patch, retries::Retries};
use crate::{catalog::Overview, contract::Uid};

const FINALIZER: &str = "fission.io/function-cleanup";
/// Time for Fission's executor, if it still runs, to clean up after the function and remove the finalizer itself.
const FISSIONS_TURN: SignedDuration = SignedDuration::from_secs(10);

#[derive(Default)]
pub(super) struct Finalizers(Retries<Uid>);

impl Finalizers {
    /// Returns whether there is more to do.
    pub async fn round(&mut self, client: &Client, overview: &Overview) -> bool {
        let mut due = Vec::new();
        let mut is_waiting = false;
        for record in overview.functions.iter().map(|function| &function.record) {
            if let Some(deleted_at) = record.deleted_at.filter(|_| record.finalizers.iter().any(|it| it == FINALIZER)) {
                is_waiting = true;
                if Timestamp::now().duration_since(deleted_at) >= FISSIONS_TURN && self.0.is_due(&record.uid) {
                    due.push(record);
                }
            }
        }
        for record in due.into_iter().take(WRITES_PER_ROUND) {
            let is_first = self.0.attempt(record.uid.clone());
            let others: Vec<_> = record.finalizers.iter().filter(|it| *it != FINALIZER).collect();
            let change = json!({"metadata": {"finalizers": others}});
            match patch::<IgnoredAny>(client, FUNCTION, record, None, change).await {
                Ok(_) => info!(function = %record.key, "removed Fission's finalizer from a deleted function"),
                Err(error) if is_first && !error.is_gone() => {
                    let cause = error.to_string();
                    warn!(function = %record.key, cause, "cannot remove Fission's finalizer, and will keep trying");
                }
                Err(_) => {}
            }
        }
        self.0.end_round() || is_waiting
    }
}
