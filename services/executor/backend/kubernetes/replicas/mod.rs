//! Runs `newdeploy` and `container` functions, each as a Deployment with a Service and a HorizontalPodAutoscaler.

mod apply;
mod reconcile;
#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

use futures_util::stream::{self, BoxStream, StreamExt};
use tokio::time::{Instant, timeout};

pub(super) use self::reconcile::reconcile;
use super::{
    context::Context,
    manifests::ReplicaManifests,
    state::{ReplicatedFunction, WatchedKind},
    watch,
};
use crate::{catalog::Function, contract::Namespace, executor::backend::StartResult};

/// How often the reason for having no replica is repeated to the ledger.
const FAULT_INTERVAL: Duration = Duration::from_secs(1);

/// Identifies a replicated function by its Deployment, for the tasks that work on it.
#[derive(Clone)]
struct Target {
    ctx: Arc<Context>,
    namespace: Namespace,
    name: String,
}

impl Target {
    fn update(&self, update: impl FnOnce(&mut ReplicatedFunction)) {
        self.ctx.update(&self.namespace, |state| state.edit_replicated(&self.name).map(update));
    }
}

/// Adds or updates the function, and returns a stream of its replicas as they become ready.
pub(super) fn replicate(ctx: &Arc<Context>, function: Arc<Function>) -> BoxStream<'static, StartResult> {
    let Some(scaling) = &function.scaling else { return stream::empty().boxed() };
    let Some(workload) = &scaling.workload else { return stream::empty().boxed() };
    let name = ctx.config.installation.replicas_name(function.config.meta.key());
    let manifests = ReplicaManifests::new(&ctx.config, &function, scaling, workload);
    ctx.state.lock().deployment_namespaces.insert(name.clone(), workload.namespace.clone());
    watch::start_for_replicas(ctx, &workload.namespace);
    let mut changed = ctx.update(&workload.namespace, |state| {
        state.removed.remove(&name);
        state.unsettled.insert(name.clone());
        let new = || ReplicatedFunction::new(function.clone(), manifests.clone(), !ctx.config.lazy_pools);
        let replicated = state.replicated.entry(name.clone()).or_insert_with(new);
        replicated.update(function.clone(), scaling.min, manifests);
        replicated.changed.subscribe()
    });
    changed.mark_changed();
    let target = Target { ctx: ctx.clone(), namespace: workload.namespace.clone(), name };
    let updates = Updates { target, changed, last_serial: None, has_fault: false, next_fault_at: Instant::now() };
    stream::unfold(updates, |mut updates| async { Some((stream::iter(updates.next().await?), updates)) })
        .flatten()
        .boxed()
}

/// The state of the stream that [`replicate`] returns.
struct Updates {
    target: Target,
    changed: tokio::sync::watch::Receiver<()>,
    /// The serial of the newest replica that the ledger was told of.
    last_serial: Option<u64>,
    has_fault: bool,
    next_fault_at: Instant,
}

impl Updates {
    /// Returns `None` once the function has been removed.
    async fn next(&mut self) -> Option<Vec<StartResult>> {
        let wait = if self.has_fault { FAULT_INTERVAL } else { Duration::MAX };
        timeout(wait, self.changed.changed()).await.unwrap_or(Ok(())).ok()?;
        let Target { ctx, namespace, name } = &self.target;
        let state = ctx.state.lock();
        let function = state.namespaces.get(namespace)?.replicated.get(name)?;
        let new = function.ready_replicas().filter(|replica| Some(replica.serial) > self.last_serial);
        let mut updates: Vec<_> = new.map(|replica| Ok(replica.to_started())).collect();
        self.last_serial = function.ready_replicas().map(|replica| replica.serial).max().max(self.last_serial);
        let fault = state.lists.check(WatchedKind::Pod, namespace).err().or_else(|| function.fault.clone());
        self.has_fault = fault.is_some();
        if let Some(fault) = fault.filter(|_| Instant::now() >= self.next_fault_at) {
            self.next_fault_at = Instant::now() + FAULT_INTERVAL;
            updates.push(Err(fault));
        }
        Some(updates)
    }
}
