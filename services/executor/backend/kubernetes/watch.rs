//! Watches our pods, Deployments, Services and autoscalers and all ResourceQuotas, and copies what it learns into the
//! state.

use std::{collections::HashMap, fmt::Debug, sync::Arc};

use futures_util::StreamExt;
use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        autoscaling::v2::HorizontalPodAutoscaler,
        core::v1::{ResourceQuota, Service},
    },
};
use kube::{Resource, api::ObjectMeta, runtime::watcher};
use serde::de::DeserializeOwned;

use super::{
    context::Context,
    state::{Observed, ObservedDeployment, ObservedPod, WatchId, WatchedKind, fingerprint},
};
use crate::{
    contract::Namespace,
    executor::backend::StartError,
    kubernetes::{Definition, WatchEvent, watch_with_list_limit},
};

/// Starts all watches, and returns once each watch of pods has had its first list or was forbidden it.
pub(super) async fn start_all(ctx: &Arc<Context>) {
    for scope in ctx.scopes() {
        let pod = |pod| Some(Observed::Pod(ObservedPod::new(pod)?.into()));
        let deployment = |deployment| Some(Observed::Deployment(ObservedDeployment::new(deployment)?.into()));
        ctx.spawn(run(ctx.clone(), (WatchedKind::Pod, scope.clone()), pod));
        ctx.spawn(run(ctx.clone(), (WatchedKind::Deployment, scope.clone()), deployment));
        ctx.spawn(run(ctx.clone(), (WatchedKind::Quota, scope), |_: ResourceQuota| Some(Observed::Quota)));
    }
    for scope in ctx.scopes() {
        while !ctx.state.lock().lists.finished.contains_key(&(WatchedKind::Pod, scope.clone())) {
            ctx.state_changed.notified().await;
        }
    }
}

/// Starts to watch the Services and autoscalers of the namespace, unless that has begun.
pub(super) fn start_for_replicas(ctx: &Arc<Context>, namespace: &Namespace) {
    let scope = ctx.config.namespaces.is_some().then(|| namespace.clone());
    if ctx.state.lock().lists.replicated_scopes.insert(scope.clone()) {
        let service = |it: Service| Some(Observed::Service(fingerprint(&it.metadata, &it.spec)));
        let autoscaler = |it: HorizontalPodAutoscaler| Some(Observed::Autoscaler(fingerprint(&it.metadata, &it.spec)));
        ctx.spawn(run(ctx.clone(), (WatchedKind::Service, scope.clone()), service));
        ctx.spawn(run(ctx.clone(), (WatchedKind::Autoscaler, scope), autoscaler));
    }
}

async fn run<K>(ctx: Arc<Context>, id: WatchId, trim: fn(K) -> Option<Observed>)
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let (kind, scope) = &id;
    let mut config = watcher::Config::default();
    if *kind != WatchedKind::Quota {
        config = config.labels(&ctx.config.installation.selector());
    }
    let place = scope.as_ref().map_or("all namespaces".into(), |namespace| format!("namespace {namespace}"));
    let what = format!("{} in {place}", K::plural(&()));
    let trim = move |object: K| key_of(object.meta()).zip(trim(object));
    let mut events = watch_with_list_limit(
        ctx.api(scope.as_ref()),
        config,
        what.clone(),
        ctx.lists.clone(),
        Definition::Required,
        trim,
    );
    while let Some(event) = events.next().await {
        match event {
            // Functions can be served without the other kinds, so a leader that waits for those has not stalled.
            WatchEvent::ListStarted if !matches!(kind, WatchedKind::Pod | WatchedKind::Deployment) => {}
            WatchEvent::ListStarted => drop(ctx.state.lock().lists.pending.insert(id.clone(), what.clone())),
            WatchEvent::Missing => {}
            WatchEvent::Listed(objects) => replace(&ctx, &id, objects.into_iter().collect()),
            WatchEvent::Applied(((namespace, name), object)) => ctx.update(&namespace, |it| it.observe(name, object)),
            WatchEvent::Deleted(object) => {
                if let Some((namespace, name)) = key_of(object.meta()) {
                    ctx.update(&namespace, |state| state.forget(*kind, &name));
                }
            }
            WatchEvent::Forbidden(error) => {
                let error = StartError::NoPod(format!("cannot watch {what}: {error}"));
                let lists = &mut ctx.state.lock().lists;
                lists.pending.remove(&id);
                lists.finished.entry(id.clone()).or_insert(Err(error));
                ctx.state_changed.notify_one();
            }
        }
    }
}

fn key_of(metadata: &ObjectMeta) -> Option<(Namespace, String)> {
    Some((Namespace::new(metadata.namespace.as_ref()?).ok()?, metadata.name.clone()?))
}

/// Replaces all that a watch has reported by a new list. Objects that the list lacks were deleted in the meantime.
pub(super) fn replace(ctx: &Context, id: &WatchId, listed: HashMap<(Namespace, String), Observed>) {
    let (kind, scope) = id;
    let mut state = ctx.state.lock();
    for (namespace, state) in &mut state.namespaces {
        if scope.as_ref().is_none_or(|scope| scope == namespace) {
            for name in state.names(*kind) {
                if !listed.contains_key(&(namespace.clone(), name.clone())) {
                    state.forget(*kind, &name);
                }
            }
            state.mark_changed();
        }
    }
    for ((namespace, name), object) in listed {
        let state = state.namespace(&namespace);
        // What comes from a list need not be compared with another.
        let needs_audit = state.needs_audit;
        state.observe(name, object);
        state.needs_audit = needs_audit;
    }
    state.lists.pending.remove(id);
    state.lists.finished.insert(id.clone(), Ok(()));
    ctx.state_changed.notify_one();
}
