//! Creates, updates and deletes the Ingresses of triggers. It sees only those that have the installation's labels.

use std::{
    collections::{BTreeSet, HashMap},
    mem,
    time::Duration,
};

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
    objects::{Affected, Objects},
    queue::WorkQueue,
    writes::WRITE_INTERVAL,
};
use crate::{
    catalog::StoredObject,
    contract::{Generation, Key},
    kubernetes::{ApiError, WatchEvent, api, labels, watch},
};

pub(super) struct IngressController {
    api: Api<Ingress>,
    settings: IngressSettings,
    events: BoxStream<'static, WatchEvent<Ingress, (String, Ingress)>>,
    /// By name. `None` until the first list.
    stored: Option<HashMap<String, Ingress>>,
    /// The triggers that have changed since the last pass, or whose Ingress has.
    changed: BTreeSet<Key>,
    /// A write is told from the next by the trigger's generation, or by `None` for a deletion.
    writes: WorkQueue<Option<Generation>>,
    deletions: WorkQueue<Option<Generation>>,
    /// Why the last attempt at each trigger's write failed.
    failures: HashMap<Key, (Option<Generation>, ApiError)>,
    /// Why a trigger does not get the Ingress that it asks for, and the triggers for which that has changed.
    errors: HashMap<Key, String>,
    changed_errors: BTreeSet<Key>,
}

/// What to do about one trigger's Ingress.
#[derive(Default)]
struct Plan {
    write: Option<(Option<Generation>, Write)>,
    error: Option<String>,
}

enum Write {
    Create(Box<Ingress>),
    Update(Value),
    Delete(DeleteParams),
}

impl IngressController {
    pub fn new(client: &Client, settings: IngressSettings) -> Self {
        let api = Api::namespaced(client.clone(), settings.installation.namespace.as_str());
        let config = watcher::Config::default().labels(&settings.installation.selector());
        let trim = |mut ingress: Ingress| {
            ingress.metadata.managed_fields = None;
            Some((ingress.name_any(), ingress))
        };
        Self {
            events: watch(api.clone(), config, "Ingresses".into(), trim),
            api,
            settings,
            stored: None,
            changed: BTreeSet::new(),
            writes: WorkQueue::default(),
            deletions: WorkQueue::default(),
            failures: HashMap::new(),
            errors: HashMap::new(),
            changed_errors: BTreeSet::new(),
        }
    }

    /// Follows the watch for so long.
    pub async fn watch_for(&mut self, duration: Duration) {
        let deadline = Instant::now() + duration;
        while let Ok(Some(event)) = timeout_at(deadline, self.events.next()).await {
            // The trigger of the earlier version counts too, since an edit may have changed the annotation.
            match (event, &mut self.stored) {
                (WatchEvent::Listed(all), stored) => {
                    self.changed.extend(all.iter().filter_map(|(_, ingress)| trigger_of(ingress)));
                    let earlier = stored.replace(all.into_iter().collect()).unwrap_or_default();
                    self.changed.extend(earlier.values().filter_map(trigger_of));
                }
                (WatchEvent::Applied((name, ingress)), Some(stored)) => {
                    self.changed.extend(trigger_of(&ingress));
                    self.changed.extend(stored.insert(name, ingress).as_ref().and_then(trigger_of));
                }
                (WatchEvent::Deleted(ingress), Some(stored)) => {
                    self.changed.extend(stored.remove(&ingress.name_any()).as_ref().and_then(trigger_of));
                }
                _ => {}
            }
        }
    }

    pub fn enqueue(&mut self, affected: &Affected) {
        self.changed.extend(affected.triggers.iter().cloned());
        // Only now is it known which of that namespace's Ingresses have lost their triggers.
        if affected.has_listed_namespace {
            self.changed.extend(self.stored.iter().flat_map(HashMap::values).filter_map(trigger_of));
        }
    }

    pub fn errors(&self) -> &HashMap<Key, String> {
        &self.errors
    }

    pub fn take_changed_errors(&mut self) -> BTreeSet<Key> {
        mem::take(&mut self.changed_errors)
    }

    /// Returns whether there is more to do at once.
    pub async fn reconcile(&mut self, objects: &Objects) -> bool {
        if self.stored.is_none() {
            return false;
        }
        for trigger in mem::take(&mut self.changed) {
            if let Some((generation, _)) = self.next_write(&trigger, objects) {
                self.queue(generation).push(trigger);
            }
        }
        self.deletions.begin_pass();
        self.writes.begin_pass();
        // Deletions go first, since an ingress controller may refuse a second Ingress for a host and path.
        while let Some(trigger) = self.deletions.pop().or_else(|| self.writes.pop()) {
            if let Some((generation, write)) = self.next_write(&trigger, objects)
                && self.queue(generation).is_due(&trigger, &generation)
            {
                self.write(&trigger, generation, write).await;
                // The outcome may change the trigger's error.
                self.next_write(&trigger, objects);
            }
        }
        self.deletions.has_backlog() || self.writes.has_backlog()
    }

    fn queue(&mut self, generation: Option<Generation>) -> &mut WorkQueue<Option<Generation>> {
        if generation.is_some() { &mut self.writes } else { &mut self.deletions }
    }

    /// Returns the write that the trigger needs, and brings its error and its back-off up to date.
    fn next_write(&mut self, trigger: &Key, objects: &Objects) -> Option<(Option<Generation>, Write)> {
        let Plan { write, error } = self.plan(trigger, objects).unwrap_or_default();
        let generation = write.as_ref().map(|(generation, _)| *generation);
        if self.failures.get(trigger).is_some_and(|(failed, _)| Some(*failed) != generation) {
            self.failures.remove(trigger);
        }
        if write.is_none() {
            self.writes.finish(trigger);
            self.deletions.finish(trigger);
        }
        // An admission webhook refuses with 400 by default.
        let failure = self.failures.get(trigger).map(|(_, failure)| failure);
        let refusal = failure.filter(|failure| matches!(failure.code(), Some(api::BAD_REQUEST | api::INVALID)));
        let error = refusal.map(ApiError::to_string).or(error);
        if self.errors.get(trigger) != error.as_ref() {
            self.changed_errors.insert(trigger.clone());
            self.errors.remove(trigger);
            self.errors.extend(error.map(|error| (trigger.clone(), error)));
        }
        write
    }

    fn plan(&self, key: &Key, objects: &Objects) -> Option<Plan> {
        let stored = self.stored.as_ref()?.get(&self.settings.name(key));
        let deletion = |error| {
            let is_ours = |stored: &&Ingress| trigger_of(stored).as_ref() == Some(key);
            let stored = stored.filter(is_ours).filter(|stored| stored.metadata.deletion_timestamp.is_none());
            let write = stored.filter(|_| !objects.unlisted.contains(&key.namespace)).map(|stored| {
                let unchanged = Preconditions { uid: stored.uid(), resource_version: stored.resource_version() };
                (None, Write::Delete(DeleteParams::default().preconditions(unchanged)))
            });
            Some(Plan { write, error })
        };
        let trigger = objects.triggers.get(key).filter(|trigger| trigger.record.deleted_at.is_none());
        let Some(StoredObject { record, served, problem }) = trigger else { return deletion(None) };
        let Some(config) = &record.ingress else { return deletion(None) };
        let (Ok(config), Some(trigger), None) = (config, served, problem) else {
            // An invalid update of a trigger leaves its Ingress as it is.
            return Some(Plan { write: None, error: config.as_ref().err().map(ToString::to_string) });
        };
        let write = match (self.settings.ingress(trigger, config), stored) {
            (Err(error), _) => return deletion(Some(error.to_string())),
            (Ok(desired), Some(stored)) => Write::Update(difference(stored, &desired)?),
            (Ok(desired), None) => Write::Create(Box::new(desired)),
        };
        Some(Plan { write: Some((Some(record.generation), write)), error: None })
    }

    async fn write(&mut self, trigger: &Key, generation: Option<Generation>, write: Write) {
        let failure = send(&self.api, &self.settings.name(trigger), write).await.err();
        // Even a write that succeeds backs off, since the watch may lag or a webhook may undo the write.
        self.queue(generation).record_attempt(trigger, generation, failure.as_ref());
        let last_code = self.failures.remove(trigger).map(|(_, last)| last.code());
        if let Some(error) = failure {
            if last_code != Some(error.code()) {
                warn!(%trigger, cause = error.to_string(), "cannot write an Ingress, and will keep trying");
            }
            self.failures.insert(trigger.clone(), (generation, error));
        }
    }
}

fn trigger_of(ingress: &Ingress) -> Option<Key> {
    labels::key(&ingress.metadata, TRIGGER)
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
