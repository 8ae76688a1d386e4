//! Creates, updates and deletes the Ingresses of triggers. It sees only those that have the installation's labels.

use std::{collections::HashMap, time::Duration};

use futures_util::{StreamExt, stream::BoxStream};
use k8s_openapi::api::networking::v1::Ingress;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions},
    runtime::watcher,
};
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout_at};
use tracing::{info, warn};

use super::{
    desired_ingress::{IngressSettings, TRIGGER, difference},
    writes::{Backoffs, WRITE_INTERVAL, WRITES_PER_PASS},
};
use crate::{
    catalog::{ClusterSnapshot, StoredObject},
    contract::{Generation, Key},
    kubernetes::{ApiError, WatchEvent, api, labels, watch},
};

pub(super) struct IngressController {
    api: Api<Ingress>,
    settings: IngressSettings,
    events: BoxStream<'static, WatchEvent<Ingress, (String, Ingress)>>,
    /// By name. `None` until the first list.
    stored: Option<HashMap<String, Ingress>>,
    backoffs: Backoffs<WriteId>,
    /// Why the last attempt at each write failed.
    failures: HashMap<WriteId, ApiError>,
}

/// An Ingress's name, and the generation of the trigger that it should match, or `None` if it should be deleted.
type WriteId = (String, Option<Generation>);

enum Write {
    Create(Box<Ingress>),
    Update(Value),
    Delete(DeleteParams),
}

impl IngressController {
    pub fn new(client: &Client, settings: IngressSettings) -> Self {
        let api = Api::namespaced(client.clone(), settings.installation.namespace.as_str());
        let config = watcher::Config::default().labels(&settings.installation.selector());
        let events = watch(api.clone(), config, "Ingresses".into(), |it: Ingress| Some((it.name_any(), it)));
        Self { api, settings, events, stored: None, backoffs: Backoffs::default(), failures: HashMap::new() }
    }

    /// Follows the watch for so long, and returns whether any Ingress changed.
    pub async fn watch_for(&mut self, duration: Duration) -> bool {
        let deadline = Instant::now() + duration;
        let mut has_changed = false;
        while let Ok(Some(event)) = timeout_at(deadline, self.events.next()).await {
            match (event, &mut self.stored) {
                (WatchEvent::Listed(all), stored) => *stored = Some(all.into_iter().collect()),
                (WatchEvent::Applied((name, ingress)), Some(stored)) => drop(stored.insert(name, ingress)),
                (WatchEvent::Deleted(ingress), Some(stored)) => drop(stored.remove(&ingress.name_any())),
                _ => continue,
            }
            has_changed = true;
        }
        has_changed
    }

    /// Adds to `errors` why a trigger does not get the Ingress that it asks for. Returns whether there is more to do.
    pub async fn reconcile(&mut self, snapshot: &ClusterSnapshot, errors: &mut HashMap<Key, String>) -> bool {
        let Some(stored) = &self.stored else { return true };
        let mut failures = HashMap::new();
        let mut budget = WRITES_PER_PASS;
        for (trigger, id, write) in self.plan(stored, snapshot, errors) {
            let mut failure = self.failures.remove(&id);
            // Even a write that succeeds backs off, since the watch may lag or a webhook may undo the write.
            if self.backoffs.is_due(&id) && budget > 0 {
                budget -= 1;
                self.backoffs.record_attempt(id.clone());
                let last_code = failure.as_ref().map(ApiError::code);
                failure = send(&self.api, &id.0, write).await.err();
                if let Some(error) = failure.as_ref().filter(|error| Some(error.code()) != last_code) {
                    warn!(%trigger, cause = error.to_string(), "cannot write an Ingress, and will keep trying");
                }
            }
            if let Some(error) = failure {
                // An admission webhook refuses with 400 by default.
                if matches!(error.code(), Some(api::BAD_REQUEST | api::INVALID)) {
                    errors.insert(trigger, error.to_string());
                }
                failures.insert(id, error);
            }
        }
        self.failures = failures;
        self.backoffs.end_pass()
    }

    fn plan(
        &self,
        stored: &HashMap<String, Ingress>,
        snapshot: &ClusterSnapshot,
        errors: &mut HashMap<Key, String>,
    ) -> Vec<(Key, WriteId, Write)> {
        let mut unwanted: HashMap<_, _> = stored.iter().collect();
        let mut writes = Vec::new();
        for StoredObject { record, served, problem } in &snapshot.triggers {
            let Some(config) = record.ingress.as_ref().filter(|_| record.deleted_at.is_none()) else { continue };
            let name = self.settings.name(&record.key);
            let (Ok(config), Some(trigger), None) = (config, served, problem) else {
                // An invalid update of a trigger leaves its Ingress as it is.
                unwanted.remove(&name);
                errors.extend(config.as_ref().err().map(|error| (record.key.clone(), error.to_string())));
                continue;
            };
            match self.settings.ingress(trigger, config) {
                Ok(desired) => {
                    let write = match unwanted.remove(&name) {
                        Some(stored) => difference(stored, &desired).map(Write::Update),
                        None => Some(Write::Create(Box::new(desired))),
                    };
                    writes.extend(write.map(|write| (record.key.clone(), (name, Some(record.generation)), write)));
                }
                Err(error) => drop(errors.insert(record.key.clone(), error.to_string())),
            }
        }
        let deletions = unwanted.into_iter().filter_map(|(name, stored)| {
            let trigger =
                labels::key(&stored.metadata, TRIGGER).filter(|it| !snapshot.unlisted.contains(&it.namespace))?;
            let is_due = *name == self.settings.name(&trigger) && stored.metadata.deletion_timestamp.is_none();
            let unchanged = Preconditions { uid: stored.uid(), resource_version: stored.resource_version() };
            is_due.then_some((
                trigger,
                (name.clone(), None),
                Write::Delete(DeleteParams::default().preconditions(unchanged)),
            ))
        });
        // Deletions go first, since an ingress controller may refuse a second Ingress for a host and path.
        deletions.chain(writes).collect()
    }
}

async fn send(ingresses: &Api<Ingress>, name: &str, write: Write) -> Result<(), ApiError> {
    sleep(WRITE_INTERVAL).await;
    let params = PatchParams::default();
    let done = match write {
        Write::Create(it) => api::call(ingresses.create(&PostParams::default(), &it)).await.map(|_| "created")?,
        Write::Update(it) => api::call(ingresses.patch(name, &params, &Patch::Merge(it))).await.map(|_| "updated")?,
        Write::Delete(it) => api::call(ingresses.delete(name, &it)).await.map(|_| "deleted")?,
    };
    info!(ingress = name, "{done} an Ingress");
    Ok(())
}
