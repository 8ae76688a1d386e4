//! The one task that brings Deployments in line with their pools, and deletes the pods that are of no more use.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use k8s_openapi::api::apps::v1::Deployment;
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use tokio::time::{Instant, sleep, timeout_at};

use super::{
    FIELD_MANAGER, Shared, api, replicas,
    seen::{Health, SeenPool},
    state::{Feed, Space, State, listed},
    writes,
};
use crate::contract::Namespace;

/// Every namespace is looked at this often, and one that changed at once.
const ROUND: Duration = Duration::from_millis(500);
/// Lets a burst of changes share one pass.
const BREATH: Duration = Duration::from_millis(10);
pub(super) const MAX_ROLLING: usize = 3;
/// A pool that is not ready by then no longer holds up the others.
const LONGEST_ROLL: Duration = Duration::from_secs(30);
const DISMISS_AGAIN_AFTER: Duration = Duration::from_secs(2);

/// The pools that are rolling, and since when.
type Rolling = HashMap<String, Instant>;

pub(super) async fn keep(shared: Arc<Shared>) {
    let mut rolling = Rolling::new();
    let mut next_round = Instant::now();
    loop {
        timeout_at(next_round, shared.chores.notified()).await.ok();
        let is_round = Instant::now() >= next_round;
        if is_round {
            next_round = Instant::now() + ROUND;
        }
        pass(&shared, &mut rolling, is_round);
        sleep(BREATH).await;
    }
}

fn pass(shared: &Arc<Shared>, rolling: &mut Rolling, is_round: bool) {
    let mut state = shared.state.lock();
    let now = Instant::now();
    let State { spaces, lists, lent, unread, .. } = &mut *state;
    rolling.retain(|_, since| now < *since + LONGEST_ROLL);
    for (namespace, space) in spaces.iter_mut() {
        if std::mem::take(&mut space.is_dirty) || is_round {
            for crash in space.crashes.drain(..) {
                // Nobody listens once the executor has stopped.
                let _ = shared.crashes.send(crash);
            }
            sweep(shared, namespace, space);
            space.cap_pools(now);
            if listed(lists, Feed::Deployments, namespace).is_ok() {
                apply_pools(shared, namespace, space, rolling, now);
                replicas::tend(shared, namespace, space, now);
                dismiss_pools(shared, namespace, space, unread.as_ref(), now);
            }
        }
    }
    if is_round {
        spaces.retain(|_, space| !space.is_unused());
        lent.retain(|name, namespace| spaces.get(namespace).is_some_and(|space| space.pods.contains_key(name)));
    }
}

pub(super) fn sweep(shared: &Arc<Shared>, namespace: &Namespace, space: &mut Space) {
    let attempts = &space.attempts;
    let now = Instant::now();
    let is_abandoned = |claim: &str| claim.starts_with(&shared.run_id).then(|| !attempts.contains_key(claim));
    for (name, record) in &mut space.pods {
        if let Some(grace) = record.verdict(is_abandoned, now) {
            writes::delete(shared, namespace, name, record, grace);
        }
    }
}

fn apply_pools(shared: &Arc<Shared>, namespace: &Namespace, space: &mut Space, rolling: &mut Rolling, now: Instant) {
    rolling.retain(|name, _| !has_rolled(space, name));
    for (name, pool) in &mut space.pools {
        let seen = space.deployments.get(name);
        pool.is_wanted |= seen.is_some();
        let may_roll = |is_urgent: bool| {
            let may_roll = is_urgent || rolling.len() < MAX_ROLLING || rolling.contains_key(name);
            if may_roll {
                rolling.entry(name.clone()).or_insert(now);
            }
            may_roll
        };
        if pool.needs_deployment()
            && let Some(deployment) = pool.next_write(seen, space.room.epoch, may_roll, now)
        {
            shared.write(apply(shared.clone(), namespace.clone(), name.clone(), deployment));
        }
    }
}

/// Whether the pool is this namespace's, and has all the new pods that it can get.
fn has_rolled(space: &Space, name: &str) -> bool {
    let (Some(pool), Some(seen)) = (space.pools.get(name), space.deployments.get(name)) else { return false };
    let is_done = |health: &Health| matches!(health, Health::Ready | Health::Faulty(_));
    let done = space.generic(name).filter(|(_, pod)| pod.seen.template == seen.template && is_done(&pod.seen.health));
    pool.template() == Some(&seen.template) && (seen.is_refused || done.count() >= pool.replicas() as usize)
}

async fn apply(shared: Arc<Shared>, namespace: Namespace, name: String, deployment: Deployment) {
    let deployments = shared.api::<Deployment>(&namespace);
    let params = PatchParams::apply(FIELD_MANAGER).force();
    let applied = shared.in_turn(api::call(deployments.patch(&name, &params, &Patch::Apply(deployment)))).await;
    let error = applied.as_ref().err().map(ToString::to_string);
    let seen = applied.ok().and_then(SeenPool::new);
    let is_news = shared.change(&namespace, |space| Some(space.pools.get_mut(&name)?.applied(seen, Instant::now())));
    if let (Some(true), Some(error)) = (is_news, error) {
        tracing::warn!("cannot apply Deployment {namespace}/{name}, and will keep trying: {error}");
    }
}

/// Deletes the Deployments that no environment or function needs, but none whose owner may only be unread.
fn dismiss_pools(
    shared: &Arc<Shared>,
    namespace: &Namespace,
    space: &mut Space,
    unread: Option<&BTreeSet<Namespace>>,
    now: Instant,
) {
    space.dismissed.retain(|_, at| now < *at + DISMISS_AGAIN_AFTER);
    space.removed.retain(|name| space.deployments.contains_key(name));
    for (name, seen) in &space.deployments {
        let Some(owner) = seen.environment.as_ref().or(seen.function.as_ref()) else { continue };
        let is_leftover = match space.pools.get(name) {
            Some(pool) => !pool.needs_deployment(),
            None if space.sets.contains_key(name) => false,
            None => space.removed.contains(name) || unread.is_some_and(|all| !all.contains(&owner.namespace)),
        };
        if is_leftover && !space.dismissed.contains_key(name) {
            space.dismissed.insert(name.clone(), now);
            let only_this = Preconditions { uid: Some(seen.uid.clone()), resource_version: None };
            let params = DeleteParams::background().preconditions(only_this);
            let this = shared.clone();
            let namespace = namespace.clone();
            let name = name.clone();
            shared.write(async move {
                let deployments = this.api::<Deployment>(&namespace);
                let deleted = this.in_turn(api::call(deployments.delete(&name, &params))).await;
                if let Some(error) = deleted.err().filter(|error| !error.is_gone()) {
                    tracing::warn!("cannot delete Deployment {namespace}/{name}: {error}");
                }
            });
        }
    }
}
