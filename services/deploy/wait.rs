//! Waits until the deployed functions have loaded, by asking the executor through an annotation on each.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, bail, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use humantime::format_duration;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::time::{Instant, sleep, timeout};
use tracing::info;

use super::{
    builds,
    cluster::CALLS_AT_ONCE,
    fields::text,
    kind::{Id, Kind},
    plan::Plan,
    step::Step,
};
use crate::catalog::{LOAD_REQUEST, LOAD_RESULT, LoadRequest, LoadResult, ObjectVersion};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const ID_BYTES: usize = 8;

impl Plan<'_> {
    /// Fails with the cause for each function that did not load. One that has loaded in its present form before is not
    /// loaded again, so that a deployment without changes writes nothing.
    pub async fn until_loaded(&mut self) -> anyhow::Result<()> {
        let began = Instant::now();
        let limit = self.settings.timeout;
        self.until_built(limit).await?;
        let functions: Vec<_> = self.steps_of(Kind::Function).collect();
        // Each function has a turn until it is answered, which also limits the rate of polling.
        let outcomes = stream::iter(functions).map(|function| async {
            let failure = self.load(function, || began.elapsed() > limit).await?;
            anyhow::Ok(failure.map(|cause| format!("{} did not load: {cause}", function.manifest.id)))
        });
        let failures: Vec<_> = outcomes.buffered(CALLS_AT_ONCE).try_collect().await?;
        let failures: Vec<_> = failures.into_iter().flatten().collect();
        ensure!(failures.is_empty(), "{}", failures.join("\n"));
        for id in self.steps.keys().filter(|id| id.kind == Kind::FunctionAlias) {
            self.cluster.until_alias_ready(&id.namespace, &id.name, limit).await?;
        }
        Ok(())
    }

    async fn until_built(&mut self, limit: Duration) -> anyhow::Result<()> {
        let began = Instant::now();
        let used: BTreeSet<_> = self.steps_of(Kind::Function).filter_map(|step| step.manifest.package()).collect();
        for (id, step) in self.steps.iter_mut().filter(|(id, step)| used.contains(id) && builds::has_source(step)) {
            info!("waiting for Fission to build {id}");
            match timeout(limit.saturating_sub(began.elapsed()), builds::until_built(self.cluster, step)).await {
                Ok(outcome) => outcome?,
                Err(_) => bail!("{id} was not built within {}; does Fission's builder run?", format_duration(limit)),
            }
        }
        Ok(())
    }

    /// Returns why the function did not load, if it did not.
    async fn load(&self, function: &Step, is_late: impl Fn() -> bool) -> anyhow::Result<Option<String>> {
        let id = &function.manifest.id;
        let mut stored = self.read_function(id).await?;
        let request = self.request(function, &stored);
        if LoadResult::of(&stored).is_some_and(|result| result.id == request.id && result.error.is_none()) {
            return Ok(None);
        }
        info!("waiting for {id} to load");
        let annotations = json!({LOAD_REQUEST: json!(request).to_string(), LOAD_RESULT: null});
        let asked = self.cluster.patch(id, None, json!({"metadata": {"annotations": annotations}})).await;
        asked.with_context(|| format!("cannot ask the executor to load {id}"))?;
        loop {
            sleep(POLL_INTERVAL).await;
            stored = self.read_function(id).await?;
            if let Some(result) = LoadResult::of(&stored).filter(|result| result.id == request.id) {
                return Ok(result.error);
            } else if LoadRequest::of(&stored).is_none_or(|open| open.id != request.id) {
                return Ok(Some("someone else has deployed it meanwhile".to_owned()));
            } else if is_late() {
                return Ok(Some(format!(
                    "no executor has answered within {}. Either the function is slow to start (see `tapline status`, \
                     and raise --timeout), or no Tapline executor serves the namespace {} (pass --no-wait)",
                    format_duration(self.settings.timeout),
                    id.namespace
                )));
            }
        }
    }

    async fn read_function(&self, id: &Id) -> anyhow::Result<Value> {
        let stored = self.cluster.get(id).await.with_context(|| format!("cannot read {id}"))?;
        stored.with_context(|| format!("someone else has deleted {id} meanwhile"))
    }

    /// The request's id stays the same until the function, or something that it is loaded with, changes.
    fn request(&self, function: &Step, stored: &Value) -> LoadRequest {
        let dependencies = function.manifest.dependencies();
        let known = dependencies.iter().filter_map(|id| {
            let deployed = self.steps.get(id).map(Step::stored);
            Some((id, deployed.or(self.external.get(id))?))
        });
        let mut hasher = Sha256::new();
        let mut after = Vec::new();
        for (id, object) in known.chain([(&function.manifest.id, stored)]) {
            let metadata = &object["metadata"];
            // Unlike the resource version, a generation does not move when a status or an annotation is written.
            let version = metadata.get("generation").unwrap_or(&metadata["resourceVersion"]);
            hasher.update(json!([metadata["uid"], version]).to_string());
            after.push(ObjectVersion {
                kind: id.kind.name().to_owned(),
                namespace: id.namespace.clone(),
                name: id.name.clone(),
                resource_version: text(&metadata["resourceVersion"]).to_owned(),
            });
        }
        LoadRequest { id: hex::encode(&hasher.finalize()[..ID_BYTES]), after }
    }
}
