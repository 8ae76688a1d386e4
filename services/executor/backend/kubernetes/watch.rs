//! Keeps the state's copy of our pods and Deployments, and notices when a quota changes.

use std::{collections::HashMap, fmt::Debug, pin::pin, sync::Arc};

use futures_util::StreamExt;
use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        apps::v1::Deployment,
        core::v1::{Pod, ResourceQuota},
    },
};
use kube::{
    Api, Resource,
    runtime::watcher::{self, Event},
};
use serde::de::DeserializeOwned;

use super::{
    Shared,
    api::{FORBIDDEN, Pauses, with_causes},
    seen::{SeenPod, SeenPool},
    state::{Feed, Space},
};
use crate::contract::Namespace;

/// A watch that died silently is noticed after about this long.
const WATCH_SECONDS: u32 = 60;

pub(super) trait Watched:
    Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + DeserializeOwned + Debug + Send + 'static
{
    type Seen: Send;
    const FEED: Feed;

    fn trim(self) -> Option<Self::Seen>;
    fn names(space: &Space) -> Vec<String>;
    fn put(space: &mut Space, name: String, seen: Option<Self::Seen>);
}

impl Watched for Pod {
    type Seen = SeenPod;
    const FEED: Feed = Feed::Pods;

    fn trim(self) -> Option<SeenPod> {
        SeenPod::new(self)
    }

    fn names(space: &Space) -> Vec<String> {
        space.pods.keys().cloned().collect()
    }

    fn put(space: &mut Space, name: String, seen: Option<SeenPod>) {
        space.put_pod(name, seen);
    }
}

impl Watched for Deployment {
    type Seen = SeenPool;
    const FEED: Feed = Feed::Deployments;

    fn trim(self) -> Option<SeenPool> {
        SeenPool::new(self)
    }

    fn names(space: &Space) -> Vec<String> {
        space.deployments.keys().cloned().collect()
    }

    fn put(space: &mut Space, name: String, seen: Option<SeenPool>) {
        match seen {
            Some(seen) => space.deployments.insert(name, seen),
            None => space.deployments.remove(&name),
        };
    }
}

impl Watched for ResourceQuota {
    type Seen = ();
    const FEED: Feed = Feed::Quotas;

    fn trim(self) -> Option<()> {
        Some(())
    }

    fn names(space: &Space) -> Vec<String> {
        space.room.quotas.iter().cloned().collect()
    }

    fn put(space: &mut Space, name: String, seen: Option<()>) {
        space.room.quota_changed(name, seen.is_some());
    }
}

/// Follows one kind in one namespace, or in all.
pub(super) async fn follow<K: Watched>(shared: Arc<Shared>, within: Option<Namespace>) {
    let api: Api<K> = within.as_ref().map_or_else(|| Api::all(shared.client.clone()), |within| shared.api(within));
    let mut config = watcher::Config::default().timeout(WATCH_SECONDS);
    if K::FEED != Feed::Quotas {
        config = config.labels(&shared.installation.selector());
    }
    let mut events = pin!(watcher::watcher(api, config));
    let mut listed = HashMap::new();
    let mut pauses = Pauses::default();
    let scope = within.as_ref().map_or("all namespaces".into(), |within| format!("namespace {within}"));
    let what = format!("{} in {scope}", K::plural(&()));
    let key = (K::FEED, within.clone());
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => {
                listed.clear();
                // Functions are served without news of quotas.
                if K::FEED != Feed::Quotas {
                    shared.state.lock().listing.insert(key.clone(), what.clone());
                }
            }
            Ok(Event::InitApply(object)) => listed.extend(place(&object).zip(object.trim())),
            Ok(Event::InitDone) => {
                shared.state.lock().listing.remove(&key);
                replace::<K>(&shared, &within, std::mem::take(&mut listed));
                pauses = Pauses::default();
            }
            Ok(Event::Apply(object)) => {
                put::<K>(&shared, place(&object), object.trim());
                pauses = Pauses::default();
            }
            Ok(Event::Delete(object)) => put::<K>(&shared, place(&object), None),
            Err(error) => {
                let problem = format!("cannot watch {what}: {}", with_causes(&error));
                if pauses.is_first() {
                    tracing::warn!("{problem}");
                }
                if matches!(&error, watcher::Error::InitialListFailed(kube::Error::Api(status)) if status.code == FORBIDDEN)
                {
                    let mut state = shared.state.lock();
                    state.listing.remove(&key);
                    state.lists.entry(key.clone()).or_insert(Err(problem));
                    shared.listed.notify_waiters();
                }
                pauses.wait().await;
            }
        }
    }
}

fn place<K: Watched>(object: &K) -> Option<(Namespace, String)> {
    Some((Namespace::new(object.meta().namespace.as_ref()?).ok()?, object.meta().name.clone()?))
}

fn put<K: Watched>(shared: &Shared, place: Option<(Namespace, String)>, seen: Option<K::Seen>) {
    if let Some((namespace, name)) = place {
        shared.change(&namespace, |space| K::put(space, name, seen));
    }
}

/// A new list reports no deletions: whatever it lacks is gone.
pub(super) fn replace<K: Watched>(
    shared: &Shared,
    within: &Option<Namespace>,
    listed: HashMap<(Namespace, String), K::Seen>,
) {
    let mut state = shared.state.lock();
    for (namespace, space) in &mut state.spaces {
        if within.as_ref().is_none_or(|within| within == namespace) {
            for name in K::names(space) {
                if !listed.contains_key(&(namespace.clone(), name.clone())) {
                    K::put(space, name, None);
                }
            }
            space.touch();
        }
    }
    for ((namespace, name), seen) in listed {
        K::put(state.space(&namespace), name, Some(seen));
    }
    state.lists.insert((K::FEED, within.clone()), Ok(()));
    shared.listed.notify_waiters();
    shared.chores.notify_one();
}
