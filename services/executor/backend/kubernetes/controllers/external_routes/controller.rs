//! Creates, updates and deletes the Ingresses or the HTTPRoutes of triggers. It sees only those that have the
//! installation's labels.

use std::{
    collections::{BTreeSet, HashMap},
    mem,
    sync::Arc,
    time::Duration,
};

use futures_util::{StreamExt, stream::BoxStream};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, DynamicObject, Patch, PatchParams, PostParams, Preconditions},
    runtime::watcher,
};
use serde_json::Value;
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep, timeout_at},
};
use tracing::{info, warn};

use super::{
    super::{
        objects::{Affected, Objects},
        queue::WorkQueue,
        writes::WRITE_INTERVAL,
    },
    RouteFault,
    desired::{TRIGGER, difference},
    http_route::rejection,
    settings::RouteSettings,
};
use crate::{
    catalog::{RouteConfig, RouteProvider, StoredMetadata, StoredObject},
    contract::{Generation, Key},
    kubernetes::{ApiError, Definition, WatchEvent, api, labels, watch_with_list_limit},
};

const WRITE_FAILED: &str = "RouteWriteFailed";

pub(super) struct RouteController {
    pub provider: RouteProvider,
    api: Api<DynamicObject>,
    settings: RouteSettings,
    events: BoxStream<'static, WatchEvent<DynamicObject, (String, DynamicObject)>>,
    /// By name, or why there is no list of them. `None` until the first answer.
    stored: Option<Result<HashMap<String, DynamicObject>, RouteFault>>,
    /// The triggers that have changed since the last pass, or whose object has.
    changed: BTreeSet<Key>,
    /// A write is told from the next by the trigger's generation, or by `None` for a deletion.
    writes: WorkQueue<Option<Generation>>,
    deletions: WorkQueue<Option<Generation>>,
    /// Why the last attempt at each trigger's write failed.
    failures: HashMap<Key, (Option<Generation>, ApiError)>,
    faults: HashMap<Key, RouteFault>,
    changed_faults: BTreeSet<Key>,
}

/// What to do about one trigger's object.
#[derive(Default)]
struct Plan {
    write: Option<(Option<Generation>, Write)>,
    fault: Option<RouteFault>,
}

enum Write {
    Create(Box<DynamicObject>),
    Update(Value),
    Delete(DeleteParams),
}

impl RouteController {
    pub fn new(client: &Client, provider: RouteProvider, settings: RouteSettings) -> Self {
        let (group, kind) = provider.group_and_kind();
        let api = api::dynamic(client, group, kind, Some(&settings.installation.namespace));
        let config = watcher::Config::default().labels(&settings.installation.selector());
        let trim = |mut object: DynamicObject| {
            object.metadata.managed_fields = None;
            Some((object.name_any(), object))
        };
        Self {
            provider,
            events: watch_with_list_limit(
                api.clone(),
                config,
                format!("{kind} objects"),
                Arc::new(Semaphore::new(1)),
                Definition::Optional,
                trim,
            ),
            api,
            settings,
            stored: None,
            changed: BTreeSet::new(),
            writes: WorkQueue::default(),
            deletions: WorkQueue::default(),
            failures: HashMap::new(),
            faults: HashMap::new(),
            changed_faults: BTreeSet::new(),
        }
    }

    /// Follows the watch for so long.
    pub async fn watch_for(&mut self, duration: Duration) {
        let deadline = Instant::now() + duration;
        while let Ok(Some(event)) = timeout_at(deadline, self.events.next()).await {
            // The trigger of the earlier version counts too, since an edit may have changed the annotation.
            match (event, &mut self.stored) {
                (WatchEvent::Listed(all), _) => self.replace_stored(Ok(all.into_iter().collect())),
                (WatchEvent::Missing, _) => {
                    let message = format!("the cluster has no definition of the kind {}", self.kind());
                    self.replace_stored(Err(RouteFault::new("RouteKindNotInstalled", message)));
                }
                (WatchEvent::Forbidden(error), None | Some(Err(_))) => {
                    self.replace_stored(Err(RouteFault::new(WRITE_FAILED, error)));
                }
                (WatchEvent::Applied((name, object)), Some(Ok(stored))) => {
                    self.changed.extend(trigger_of(&object));
                    self.changed.extend(stored.insert(name, object).as_ref().and_then(trigger_of));
                }
                (WatchEvent::Deleted(object), Some(Ok(stored))) => {
                    self.changed.extend(stored.remove(&object.name_any()).as_ref().and_then(trigger_of));
                }
                _ => {}
            }
        }
    }

    fn replace_stored(&mut self, stored: Result<HashMap<String, DynamicObject>, RouteFault>) {
        self.enqueue_stored();
        self.stored = Some(stored);
        self.enqueue_stored();
        self.changed.extend(self.faults.keys().cloned());
    }

    fn enqueue_stored(&mut self) {
        self.changed.extend(self.stored.iter().flatten().flat_map(HashMap::values).filter_map(trigger_of));
    }

    pub fn enqueue(&mut self, affected: &Affected) {
        self.changed.extend(affected.triggers.iter().cloned());
        // Only now is it known which of that namespace's objects have lost their triggers.
        if affected.has_listed_namespace {
            self.enqueue_stored();
        }
    }

    pub fn faults(&self) -> &HashMap<Key, RouteFault> {
        &self.faults
    }

    pub fn take_changed_faults(&mut self) -> BTreeSet<Key> {
        mem::take(&mut self.changed_faults)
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
                // The outcome may change the trigger's fault.
                self.next_write(&trigger, objects);
            }
        }
        self.deletions.has_backlog() || self.writes.has_backlog()
    }

    fn kind(&self) -> &'static str {
        self.provider.group_and_kind().1
    }

    fn queue(&mut self, generation: Option<Generation>) -> &mut WorkQueue<Option<Generation>> {
        if generation.is_some() { &mut self.writes } else { &mut self.deletions }
    }

    /// Returns the write that the trigger needs, and brings its fault and its back-off up to date.
    fn next_write(&mut self, trigger: &Key, objects: &Objects) -> Option<(Option<Generation>, Write)> {
        let Plan { write, fault } = self.plan(trigger, objects).unwrap_or_default();
        let generation = write.as_ref().map(|(generation, _)| *generation);
        if self.failures.get(trigger).is_some_and(|(failed, _)| Some(*failed) != generation) {
            self.failures.remove(trigger);
        }
        if write.is_none() {
            self.writes.finish(trigger);
            self.deletions.finish(trigger);
        }
        let failure = self.failures.get(trigger).zip(objects.triggers.get(trigger));
        let fault = failure.and_then(|((_, error), stored)| fault_of(&stored.record, error)).or(fault);
        if self.faults.get(trigger) != fault.as_ref() {
            if let Some(fault) = fault.as_ref().filter(|_| failure.is_none()) {
                warn!(%trigger, cause = fault.message, "a trigger does not get its {}", self.kind());
            }
            self.changed_faults.insert(trigger.clone());
            self.faults.remove(trigger);
            self.faults.extend(fault.map(|fault| (trigger.clone(), fault)));
        }
        write
    }

    fn plan(&self, key: &Key, objects: &Objects) -> Option<Plan> {
        let all = self.stored.as_ref()?.as_ref();
        let stored = all.ok().and_then(|all| all.get(&self.settings.name(key)));
        let deletion = |fault| {
            let is_ours = |stored: &&DynamicObject| trigger_of(stored).as_ref() == Some(key);
            let stored = stored.filter(is_ours).filter(|stored| stored.metadata.deletion_timestamp.is_none());
            let write = stored.filter(|_| !objects.unlisted.contains(&key.namespace)).map(|stored| {
                let unchanged = Preconditions { uid: stored.uid(), resource_version: stored.resource_version() };
                (None, Write::Delete(DeleteParams::default().preconditions(unchanged)))
            });
            Some(Plan { write, fault })
        };
        let trigger = objects.triggers.get(key).filter(|trigger| trigger.record.deleted_at.is_none());
        let Some(StoredObject { record, served, problem }) = trigger else { return deletion(None) };
        // An invalid update of a trigger leaves its object as it is.
        let valid = served.as_deref().filter(|_| problem.is_none());
        let ingress = record.ingress.as_ref().filter(|_| self.provider == RouteProvider::Ingress);
        // A `routeConfig` whose provider is turned off does not take away the Ingress of `createingress`.
        let is_off = |config: &RouteConfig| self.settings.providers().all(|provider| provider != config.provider);
        let route_config = record.route_config.as_deref().filter(|config| !config.as_ref().is_ok_and(is_off));
        let desired = match (route_config, ingress) {
            (Some(Err(error)), _) | (None, Some(Err(error))) => {
                return Some(Plan { write: None, fault: Some(RouteFault::invalid(record, error)) });
            }
            (Some(Ok(config)), _) if config.provider == self.provider => {
                self.settings.for_route_config(valid?, &objects.routes.own_methods(valid?), config)
            }
            (None, Some(Ok(config))) => self.settings.for_ingress_config(valid?, config),
            _ => return deletion(None),
        };
        let write = match (desired, all, stored) {
            (Err(error), ..) => return deletion(Some(RouteFault::invalid(record, error))),
            (_, Err(fault), _) => return Some(Plan { write: None, fault: Some(fault.clone()) }),
            (Ok(desired), _, Some(stored)) => difference(stored, &desired).map(Write::Update),
            (Ok(desired), _, None) => Some(Write::Create(Box::new(desired))),
        };
        let rejection = stored.filter(|_| write.is_none()).and_then(rejection);
        let fault = rejection.map(|message| RouteFault::new("RouteNotAccepted", message));
        Some(Plan { write: write.map(|write| (Some(record.generation), write)), fault })
    }

    async fn write(&mut self, trigger: &Key, generation: Option<Generation>, write: Write) {
        let kind = self.kind();
        let failure = send(&self.api, kind, &self.settings.name(trigger), write).await.err();
        // Even a write that succeeds backs off, since the watch may lag or a webhook may undo the write.
        self.queue(generation).record_attempt(trigger, generation, failure.as_ref());
        let last_code = self.failures.remove(trigger).map(|(_, last)| last.code());
        if let Some(error) = failure {
            if last_code != Some(error.code()) {
                warn!(%trigger, cause = error.to_string(), "cannot write an {kind}, and will keep trying");
            }
            self.failures.insert(trigger.clone(), (generation, error));
        }
    }
}

fn trigger_of(object: &DynamicObject) -> Option<Key> {
    labels::key(&object.metadata, TRIGGER)
}

/// `None` for a failure that says nothing about the trigger: an outage, or a write that lost a race.
fn fault_of(trigger: &StoredMetadata, failure: &ApiError) -> Option<RouteFault> {
    match failure.code()? {
        // An admission webhook refuses with 400 by default.
        api::BAD_REQUEST | api::INVALID => Some(RouteFault::invalid(trigger, failure)),
        _ if failure.is_outage() || (failure.is_gone() && !failure.already_exists()) => None,
        _ => Some(RouteFault::new(WRITE_FAILED, failure)),
    }
}

async fn send(objects: &Api<DynamicObject>, kind: &str, name: &str, write: Write) -> Result<(), ApiError> {
    sleep(WRITE_INTERVAL).await;
    let params = PatchParams::default();
    let done = match write {
        Write::Create(it) => api::call(objects.create(&PostParams::default(), &it)).await.map(|_| "created")?,
        Write::Update(it) => api::call(objects.patch(name, &params, &Patch::Merge(it))).await.map(|_| "updated")?,
        Write::Delete(it) => api::call(objects.delete(name, &it)).await.map(|_| "deleted")?,
    };
    info!(name, "{done} an {kind}");
    Ok(())
}
