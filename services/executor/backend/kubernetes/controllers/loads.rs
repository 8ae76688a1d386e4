//! Answers the load requests of `tapline deploy`: it has a pod load the function, and writes the outcome on it.

use std::{collections::HashMap, sync::Arc};

use futures_util::future::BoxFuture;
use kube::Client;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;

use super::writes::patch_latest;
use crate::{
    catalog::{LOAD_RESULT, LoadRequest, LoadResult, StoredChanges, StoredMetadata},
    contract::{Key, Revision},
    fair::FairSemaphore,
    kubernetes::{ApiError, api},
    supervisor,
};

/// So that a large deployment does not empty the pools.
const LOADS_AT_ONCE: usize = 16;
/// Of a longer cause, the end is kept, where a traceback has the error.
const MAX_ERROR_BYTES: usize = 8 << 10;

/// Resolves once a pod has loaded this revision of the function, or with the reason why none can.
pub(crate) type Load = Arc<dyn Fn(Key, Revision) -> BoxFuture<'static, Result<(), String>> + Send + Sync>;

pub(super) struct LoadController {
    load: Load,
    permits: Arc<FairSemaphore>,
    /// One for each function with an open request. It stays after it has finished, until its answer is seen.
    answers: HashMap<Key, Answer>,
}

struct Answer {
    /// The request, with the revision to load or the reason why there is none.
    question: (LoadRequest, Result<Revision, String>),
    _task: AbortOnDropHandle<()>,
}

impl LoadController {
    pub fn new(load: Load) -> Self {
        Self { load, permits: Arc::new(FairSemaphore::new(LOADS_AT_ONCE)), answers: HashMap::new() }
    }

    pub fn apply(&mut self, client: &Client, changes: &StoredChanges) {
        for (key, function) in &changes.functions {
            let earlier = self.answers.remove(key);
            let Some((function, revision)) = function.as_ref().zip(changes.due_loads.get(key)) else { continue };
            let Some(request) = function.record.load_request.clone() else { continue };
            let question = (request, revision.clone());
            let unchanged = earlier.filter(|earlier| earlier.question == question);
            let answer = unchanged.unwrap_or_else(|| self.start(client.clone(), function.record.clone(), question));
            self.answers.insert(key.clone(), answer);
        }
    }

    fn start(
        &self,
        client: Client,
        record: Arc<StoredMetadata>,
        question: (LoadRequest, Result<Revision, String>),
    ) -> Answer {
        let (LoadRequest { id, .. }, revision) = question.clone();
        let load = self.load.clone();
        let permits = self.permits.clone();
        let task = supervisor::spawn("load request", async move {
            let key = &record.key;
            let outcome = match revision {
                Ok(revision) => permits.run(&key.namespace, load(key.clone(), revision)).await,
                Err(cause) => Err(cause),
            };
            let error = outcome
                .err()
                .map(|cause| cause[cause.ceil_char_boundary(cause.len().saturating_sub(MAX_ERROR_BYTES))..].to_owned());
            let result = json!(LoadResult { id, error }).to_string();
            let change = json!({"metadata": {"annotations": {LOAD_RESULT: result}}});
            let write = || patch_latest::<IgnoredAny>(&client, "Function", &record, None, change.clone());
            let failure = format!("cannot answer the load request of Function {key}");
            let is_temporary = |error: &ApiError| error.code().is_none_or(|code| code == 429 || code >= 500);
            if let Err(error) = api::retry(&failure, write, is_temporary).await
                && !error.is_gone()
            {
                warn!("{failure}: {error}");
            }
        });
        Answer { question, _task: AbortOnDropHandle::new(task) }
    }
}
