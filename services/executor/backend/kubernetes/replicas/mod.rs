//! `newdeploy` and `container` functions: a Deployment, a Service and an autoscaler for each. See docs/scaling.md.

mod apply;
mod objects;
mod pod_spec;
mod replica;
mod set;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use tokio::time::{Instant, timeout};

pub(super) use self::set::Set;
use self::{objects::Objects, replica::Offer};
use super::{
    Shared,
    pod::Record,
    seen::Role,
    state::{Feed, Space, listed},
};
use crate::{
    catalog::Function,
    contract::{Key, Namespace, PodName},
    executor::backend::{StartError, StartedPod},
};

/// How often the reason for having no replica is repeated.
const REMINDER: Duration = Duration::from_secs(1);

type Replicas = BoxStream<'static, Result<StartedPod, StartError>>;

pub(super) fn replicate(shared: &Arc<Shared>, function: Arc<Function>) -> Replicas {
    let key = function.route.meta.key().clone();
    let Some(scaling) = function.scaling.clone() else { return stream::empty().boxed() };
    let Some(workload) = &scaling.workload else { return stream::empty().boxed() };
    let namespace = workload.namespace.clone();
    let name = shared.installation.replicas_name(&key);
    let objects = Objects::new(&shared.installation, &shared.settings, &function, &scaling, workload).map(Arc::new);
    shared.state.lock().replicated.insert(key, namespace.clone());
    let mut changed = shared.change(&namespace, |space| {
        space.removed.remove(&name);
        let set = space.sets.entry(name.clone()).or_insert_with(|| Set::new(function.clone(), !shared.lazy_pools));
        set.revise(function.clone(), scaling.min, objects);
        set.changed.subscribe()
    });
    changed.mark_changed();

    // Offers are numbered as they are made, so one number says which have been passed on.
    let follower = (shared.clone(), namespace, name, changed, None, Instant::now());
    let news =
        stream::unfold(follower, |(shared, namespace, name, mut changed, mut last, mut quiet_until)| async move {
            timeout(REMINDER, changed.changed()).await.unwrap_or(Ok(())).ok()?;
            let (offers, fault) = look(&shared, &namespace, &name, last)?;
            last = offers.iter().map(|offer| offer.serial).max().or(last);
            let mut news: Vec<_> = offers.into_iter().map(|offer| Ok(offer.started())).collect();
            if let Some(fault) = fault.filter(|_| Instant::now() >= quiet_until) {
                quiet_until = Instant::now() + REMINDER;
                news.push(Err(fault));
            }
            Some((stream::iter(news), (shared, namespace, name, changed, last, quiet_until)))
        });
    news.flatten().boxed()
}

fn look(
    shared: &Shared,
    namespace: &Namespace,
    name: &str,
    after: Option<u64>,
) -> Option<(Vec<Offer>, Option<StartError>)> {
    let state = shared.state.lock();
    let set = state.spaces.get(namespace)?.sets.get(name)?;
    let blindness = listed(&state.lists, Feed::Pods, namespace).err().map(StartError::NoPod);
    let offers = set.offers().filter(|offer| Some(offer.serial) > after).cloned().collect();
    Some((offers, blindness.or_else(|| set.fault.clone())))
}

pub(super) fn scale(shared: &Shared, function: &Key, is_awake: bool) {
    let Some(namespace) = shared.state.lock().replicated.get(function).cloned() else { return };
    let name = shared.installation.replicas_name(function);
    shared.change(&namespace, |space| space.sets.get_mut(&name).map(|set| set.scale(is_awake)));
}

/// Notes whether the ledger has let a replica go with no request running. Returns whether the replica is terminating.
pub(super) fn set_drained(shared: &Shared, pod: &PodName, is_drained: bool) -> bool {
    let mut is_terminating = false;
    for space in shared.state.lock().spaces.values_mut() {
        if let Some(record) = space.pods.get_mut(pod.as_str()) {
            record.is_drained = is_drained;
            is_terminating |= record.leaving.is_some();
        }
    }
    is_terminating
}

/// The keeper deletes the Deployment, which owns the Service and the autoscaler.
pub(super) fn remove(shared: &Shared, function: &Key) {
    let Some(namespace) = shared.state.lock().replicated.remove(function) else { return };
    let name = shared.installation.replicas_name(function);
    shared.change(&namespace, |space| {
        space.sets.remove(&name);
        space.removed.insert(name);
    });
}

/// The keeper's pass over the replicated functions of one namespace.
pub(super) fn tend(shared: &Arc<Shared>, namespace: &Namespace, space: &mut Space, now: Instant) {
    let mut by_set: HashMap<String, Vec<(&String, &mut Record)>> = HashMap::new();
    for (name, record) in &mut space.pods {
        if let Role::Replica(set, _) = &record.seen.role {
            by_set.entry(set.clone()).or_default().push((name, record));
        }
    }
    for (name, set) in &mut space.sets {
        let pods = by_set.remove(name).unwrap_or_default();
        let seen = space.deployments.get(name);
        set.tend(
            &Place { shared: shared.clone(), namespace: namespace.clone(), name: name.clone() },
            pods,
            seen,
            space.room.epoch,
            now,
        );
    }
}

/// Where a set is, for the tasks that report back to it.
#[derive(Clone)]
struct Place {
    shared: Arc<Shared>,
    namespace: Namespace,
    name: String,
}

impl Place {
    fn change(&self, change: impl FnOnce(&mut Set)) {
        self.shared.change(&self.namespace, |space| space.sets.get_mut(&self.name).map(change));
    }
}
