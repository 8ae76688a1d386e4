//! The reconciler: the one task that keeps Deployments as they should be, and deletes pods that are of no more use.

use std::{
    collections::{BTreeSet, HashMap},
    mem,
    sync::Arc,
    time::Duration,
};

use k8s_openapi::api::apps::v1::Deployment;
use kube::api::{DeleteParams, Preconditions};
use tokio::time::{Instant, sleep, timeout_at};

use super::{
    context::Context,
    delete::delete_pod,
    replicas,
    state::{Health, NamespaceState, ObservedDeployment, State, WatchedKind},
};
use crate::{contract::Namespace, kubernetes::api};

/// Every namespace is reconciled this often. One that has changed is reconciled at once.
const RESYNC_INTERVAL: Duration = Duration::from_millis(500);
/// Lets a burst of changes share one pass.
const DEBOUNCE: Duration = Duration::from_millis(10);
const MAX_ROLLOUTS: usize = 3;
/// A pool whose rollout takes longer no longer holds up the others.
const ROLLOUT_TIMEOUT: Duration = Duration::from_secs(30);
const DELETE_RETRY_INTERVAL: Duration = Duration::from_secs(2);

/// The pools that are rolling out a new template, and since when.
type Rollouts = HashMap<String, Instant>;

pub(super) async fn run(ctx: Arc<Context>) {
    let mut rollouts = Rollouts::new();
    let mut next_resync = Instant::now();
    loop {
        timeout_at(next_resync, ctx.state_changed.notified()).await.ok();
        let is_resync = Instant::now() >= next_resync;
        if is_resync {
            next_resync = Instant::now() + RESYNC_INTERVAL;
        }
        reconcile(&ctx, &mut rollouts, is_resync);
        sleep(DEBOUNCE).await;
    }
}

fn reconcile(ctx: &Arc<Context>, rollouts: &mut Rollouts, is_resync: bool) {
    let State { namespaces, lists, unlisted, .. } = &mut *ctx.state.lock();
    rollouts.retain(|_, since| since.elapsed() < ROLLOUT_TIMEOUT);
    for (namespace, state) in namespaces.iter_mut() {
        if mem::take(&mut state.is_dirty) || is_resync {
            for crash in state.crashes.drain(..) {
                // Nobody listens once the executor has stopped.
                let _ = ctx.crashes.send(crash);
            }
            delete_unused_pods(ctx, namespace, state);
            state.cap_pools(Instant::now());
            if lists.check(WatchedKind::Deployment, namespace).is_ok() {
                apply_pools(ctx, namespace, state, rollouts);
                replicas::reconcile(ctx, namespace, state, lists);
                // This looks at every Deployment, which an edit to one function must not cost.
                if is_resync || !state.removed.is_empty() {
                    delete_unused_deployments(ctx, namespace, state, unlisted.as_ref());
                }
            }
        }
    }
    if is_resync {
        namespaces.retain(|_, state| !state.is_unused());
    }
}

pub(super) fn delete_unused_pods(ctx: &Arc<Context>, namespace: &Namespace, state: &mut NamespaceState) {
    let now = Instant::now();
    let is_abandoned = |claim: &str| claim.starts_with(&ctx.claim_prefix).then(|| !state.starts.contains_key(claim));
    for (name, pod) in &mut state.pods {
        if let Some(grace) = pod.cleanup_grace(is_abandoned, now) {
            delete_pod(ctx, namespace, name, pod, grace);
        }
    }
}

fn apply_pools(ctx: &Arc<Context>, namespace: &Namespace, state: &mut NamespaceState, rollouts: &mut Rollouts) {
    let now = Instant::now();
    rollouts.retain(|name, _| !has_rolled_out(state, name));
    for (name, pool) in &mut state.pools {
        let observed = state.deployments.get(name);
        pool.is_activated |= observed.is_some();
        let may_roll_out = |is_urgent: bool| {
            if is_urgent || rollouts.len() < MAX_ROLLOUTS {
                rollouts.entry(name.clone()).or_insert(now);
            }
            rollouts.contains_key(name)
        };
        if pool.needs_deployment()
            && let Some(deployment) = pool.next_write(observed, state.quota.epoch, may_roll_out, now)
        {
            ctx.spawn_write(apply_pool(ctx.clone(), namespace.clone(), name.clone(), deployment));
        }
    }
}

/// Whether the pool is in this namespace, and has all the pods of its new template that it can get.
fn has_rolled_out(state: &NamespaceState, name: &str) -> bool {
    let Some(pool) = state.pools.get(name) else { return false };
    let Some(deployment) = state.deployments.get(name) else { return false };
    let hash = &deployment.template_hash;
    let new_pods = state.generic_pods(name).map(|(_, pod)| &pod.observed).filter(|pod| pod.template_hash == *hash);
    let settled = new_pods.filter(|pod| matches!(pod.health, Health::Ready | Health::Faulty(_))).count();
    pool.template_hash() == Some(hash) && (deployment.is_refused || settled >= pool.replicas() as usize)
}

async fn apply_pool(ctx: Arc<Context>, namespace: Namespace, name: String, deployment: serde_json::Value) {
    let applied = ctx.throttled(&namespace, api::apply(&ctx.api::<Deployment>(&namespace), &name, deployment)).await;
    let error = applied.as_ref().err().map(ToString::to_string);
    let written = applied.ok().and_then(ObservedDeployment::new);
    let is_first_failure = ctx.update(&namespace, |state| {
        state.pools.get_mut(&name).is_some_and(|pool| pool.finish_write(written, Instant::now()))
    });
    if is_first_failure && let Some(error) = error {
        tracing::warn!("cannot apply Deployment {namespace}/{name}, and will keep trying: {error}");
    }
}

/// Deletes the Deployments that no Environment or Function needs. One whose owner is in an `unlisted` namespace stays,
/// since the owner may well exist.
fn delete_unused_deployments(
    ctx: &Arc<Context>,
    namespace: &Namespace,
    state: &mut NamespaceState,
    unlisted: Option<&BTreeSet<Namespace>>,
) {
    state.deletions_sent.retain(|_, at| at.elapsed() < DELETE_RETRY_INTERVAL);
    state.removed.retain(|name| state.deployments.contains_key(name));
    for (name, deployment) in &state.deployments {
        let Some(owner) = &deployment.owner else { continue };
        let is_unused = match state.pools.get(name) {
            Some(pool) => !pool.needs_deployment(),
            None if state.replicated.contains_key(name) => false,
            None => state.removed.contains(name) || unlisted.is_some_and(|all| !all.contains(&owner.namespace)),
        };
        if is_unused && !state.deletions_sent.contains_key(name) {
            state.deletions_sent.insert(name.clone(), Instant::now());
            ctx.spawn_write(delete_deployment(ctx.clone(), namespace.clone(), name.clone(), deployment.uid.clone()));
        }
    }
}

async fn delete_deployment(ctx: Arc<Context>, namespace: Namespace, name: String, uid: String) {
    let params = DeleteParams::background().preconditions(Preconditions { uid: Some(uid), resource_version: None });
    let deleted = ctx.throttled(&namespace, api::call(ctx.api::<Deployment>(&namespace).delete(&name, &params))).await;
    if let Some(error) = deleted.err().filter(|error| !error.is_gone()) {
        tracing::warn!("cannot delete Deployment {namespace}/{name}: {error}");
    }
}
