//! Keeps the installation's Ingresses as their triggers want them. It sees only those with its labels.

use std::{
    collections::HashMap,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use futures_util::{FutureExt, StreamExt};
use k8s_openapi::api::networking::v1::Ingress;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions},
    runtime::{WatchStreamExt, reflector, watcher},
};
use serde_json::Value;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};

use super::{
    super::api::{self, ApiError, INVALID},
    BETWEEN_WRITES, WRITES_PER_ROUND,
    ingress::{IngressSettings, difference, trigger_of},
    retries::Retries,
};
use crate::{
    catalog::{Overview, Standing},
    contract::{Generation, Key},
    supervisor,
};

/// What an admission webhook answers by default.
const BAD_REQUEST: u16 = 400;

pub(super) struct Ingresses {
    api: Api<Ingress>,
    settings: IngressSettings,
    stored: reflector::Store<Ingress>,
    has_news: Arc<AtomicBool>,
    retries: Retries<Goal>,
    /// Why the last attempt failed.
    failures: HashMap<Goal, ApiError>,
    _watch: AbortOnDropHandle<()>,
}

/// An Ingress's name, and the generation of the trigger that it should match, or `None` if it should go.
type Goal = (String, Option<Generation>);

enum Write {
    Create(Box<Ingress>),
    Update(Value),
    Delete(Arc<Ingress>),
}

impl Ingresses {
    pub fn watch(client: &Client, settings: IngressSettings) -> Self {
        let api = Api::namespaced(client.clone(), settings.installation.home.as_str());
        let (stored, writer) = reflector::store();
        let config = watcher::Config::default().labels(&settings.installation.selector()).timeout(60);
        let events = watcher(api.clone(), config).default_backoff().reflect(writer);
        let has_news = Arc::new(AtomicBool::new(false));
        let news = has_news.clone();
        let watch = supervisor::spawn("Ingress watch", async move {
            let mut events = pin!(events);
            let mut is_failing = false;
            while let Some(event) = events.next().await {
                match event {
                    Ok(watcher::Event::Init) => {}
                    Ok(_) => {
                        is_failing = false;
                        news.store(true, Ordering::Release);
                    }
                    Err(watcher::Error::WatchError(status)) if status.code == 410 => {}
                    Err(_) if std::mem::replace(&mut is_failing, true) => {}
                    Err(error) => warn!("cannot read Ingresses, and will keep trying: {}", api::with_causes(&error)),
                }
            }
        });
        let retries = Retries::default();
        let failures = HashMap::new();
        let _watch = AbortOnDropHandle::new(watch);
        Self { api, settings, stored, has_news, retries, failures, _watch }
    }

    pub fn take_news(&self) -> bool {
        self.has_news.swap(false, Ordering::Acquire)
    }

    /// Notes in `refusals` why a trigger does not get what it asks for. Returns whether there is more to do.
    pub async fn round(&mut self, overview: &Overview, refusals: &mut HashMap<Key, String>) -> bool {
        if !matches!(self.stored.wait_until_ready().now_or_never(), Some(Ok(()))) {
            return true;
        }
        let mut failures = HashMap::new();
        let mut budget = WRITES_PER_ROUND;
        for (trigger, goal, write) in self.plan(overview, refusals) {
            let mut failure = self.failures.remove(&goal);
            // Even a write that succeeded is paced: the watch may lag, or a webhook may undo it.
            if self.retries.is_due(&goal) && budget > 0 {
                budget -= 1;
                self.retries.attempt(goal.clone());
                let before = failure.as_ref().map(ApiError::code);
                failure = self.write(&goal.0, write).await.err();
                if let Some(error) = failure.as_ref().filter(|error| Some(error.code()) != before) {
                    warn!(%trigger, cause = error.to_string(), "cannot write an Ingress, and will keep trying");
                }
            }
            if let Some(error) = failure {
                if matches!(error.code(), Some(BAD_REQUEST | INVALID)) {
                    refusals.insert(trigger, error.to_string());
                }
                failures.insert(goal, error);
            }
        }
        self.failures = failures;
        self.retries.end_round()
    }

    fn plan(&self, overview: &Overview, refusals: &mut HashMap<Key, String>) -> Vec<(Key, Goal, Write)> {
        let mut unclaimed: HashMap<_, _> = self.stored.state().into_iter().map(|it| (it.name_any(), it)).collect();
        let mut writes = Vec::new();
        for Standing { record, served, problem } in &overview.triggers {
            let Some(config) = record.ingress.as_ref().filter(|_| record.deleted_at.is_none()) else { continue };
            let name = self.settings.name(&record.key);
            let (Ok(config), Some(trigger), None) = (config, served, problem) else {
                // A mistake in an update takes away nothing that worked.
                unclaimed.remove(&name);
                refusals.extend(config.as_ref().err().map(|cause| (record.key.clone(), cause.clone())));
                continue;
            };
            match self.settings.ingress(trigger, config) {
                Ok(wanted) => {
                    let write = match unclaimed.remove(&name) {
                        Some(stored) => difference(&stored, &wanted).map(Write::Update),
                        None => Some(Write::Create(Box::new(wanted))),
                    };
                    writes.extend(write.map(|write| (record.key.clone(), (name, Some(record.generation)), write)));
                }
                Err(cause) => drop(refusals.insert(record.key.clone(), cause)),
            }
        }
        let leftovers = unclaimed.into_iter().filter_map(|(name, stored)| {
            let trigger = trigger_of(&stored).filter(|trigger| !overview.unread.contains(&trigger.namespace))?;
            let is_due = name == self.settings.name(&trigger) && stored.metadata.deletion_timestamp.is_none();
            is_due.then_some((trigger, (name, None), Write::Delete(stored)))
        });
        // First, since an ingress controller may refuse a second Ingress for a host and path.
        leftovers.chain(writes).collect()
    }

    async fn write(&self, name: &str, write: Write) -> Result<(), ApiError> {
        sleep(BETWEEN_WRITES).await;
        let done = match write {
            Write::Create(ingress) => {
                api::call(self.api.create(&PostParams::default(), &ingress)).await.map(|_| "created")
            }
            Write::Update(change) => {
                api::call(self.api.patch(name, &PatchParams::default(), &Patch::Merge(change))).await.map(|_| "updated")
            }
            Write::Delete(stored) => {
                let as_seen = Preconditions { uid: stored.uid(), resource_version: stored.resource_version() };
                api::call(self.api.delete(name, &DeleteParams::default().preconditions(as_seen)))
                    .await
                    .map(|_| "deleted")
            }
        }?;
        info!(ingress = name, "{done} an Ingress");
        Ok(())
    }
}
