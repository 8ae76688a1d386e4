//! Deletes pods in the background, and makes sure that they go within the grace period that was asked for.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, Preconditions};
use tokio::time::{Instant, sleep, timeout};
use tracing::{debug, info};

use super::{
    context::Context,
    state::{NamespaceState, PodState, Role},
};
use crate::{
    contract::{Namespace, Uid},
    kubernetes::api,
};

/// The longest that a deletion waits for the namespace's pools to be capped.
pub(super) const POOL_CAP_TIMEOUT: Duration = Duration::from_secs(2);
const FETCHER_TIMEOUT: Duration = Duration::from_secs(3);
/// How long the containers have to exit before the pod is force-deleted. A kubelet allows them at least 2 s.
const EXIT_TIMEOUT: Duration = Duration::from_secs(3);
/// The containers of a force-deleted pod use resources that the scheduler no longer counts. So a pod whose containers
/// could run for longer than this is not force-deleted.
const MAX_UNCOUNTED_SECONDS: u32 = 600;

/// Deletes the pod, unless it is already being deleted with a grace period at least as short.
pub(super) fn delete_pod(ctx: &Arc<Context>, namespace: &Namespace, name: &str, pod: &mut PodState, grace: u32) {
    if !pod.mark_deleted(grace, Instant::now()) {
        return;
    }
    // Until its deletion is confirmed, a specialized pod could be adopted by the next leader. See `store_routers`.
    let serial = pod.reservation.is_some().then(|| ctx.next_serial());
    ctx.pending_deletions.send_modify(|pending| pending.extend(serial));
    let deletion =
        Deletion { ctx: ctx.clone(), namespace: namespace.clone(), name: name.into(), uid: pod.observed.uid.clone() };
    ctx.spawn_write(async move {
        let ctx = deletion.ctx.clone();
        // If the pod is deleted to free quota for a cold start, no ReplicaSet may be waiting to take its place.
        let capped = ctx.wait_for(&deletion.namespace, |state| (!state.are_caps_pending(Instant::now())).then_some(()));
        timeout(POOL_CAP_TIMEOUT, capped).await.ok();
        deletion.send(grace).await;
        ctx.pending_deletions.send_if_modified(|pending| serial.is_some_and(|serial| pending.remove(&serial)));
        ctx.spawn(deletion.enforce(grace));
    });
}

struct Deletion {
    ctx: Arc<Context>,
    namespace: Namespace,
    name: String,
    uid: Uid,
}

impl Deletion {
    /// Retries until the API server accepts the deletion or the pod is gone.
    async fn send(&self, grace: u32) {
        let Self { ctx, namespace, name, uid } = self;
        let same_pod = Preconditions { uid: Some(uid.to_string()), resource_version: None };
        let params = DeleteParams::default().grace_period(grace).preconditions(same_pod);
        let pods = ctx.api::<Pod>(namespace);
        let warning = format!("cannot delete pod {namespace}/{name}, and will keep trying");
        let delete = || ctx.throttled(namespace, api::call(pods.delete(name, &params)));
        api::retry(&warning, delete, |error| !error.is_gone()).await.ok();
    }

    /// Enforces a grace period that was shortened after the pod began to terminate.
    ///
    /// A kubelet keeps the first grace period that it saw, both for the preStop hook and for the time until SIGKILL.
    /// Meanwhile the pod would count against the quota and hold up a node drain.
    async fn enforce(self, grace: u32) {
        let Self { ctx, namespace, name, uid } = &self;
        sleep(Duration::from_secs(grace.into())).await;
        let (first_grace, fetcher) = {
            let state = ctx.state.lock();
            let pod = state.namespaces.get(namespace).and_then(|state| state.pods.get(name));
            let Some(pod) = pod.filter(|pod| pod.observed.uid == *uid) else { return };
            let Some(first_grace) = pod.first_grace.filter(|first| *first > grace) else { return };
            (first_grace, pod.observed.fetcher().filter(|_| pod.observed.role != Role::Generic))
        };
        if let Some(fetcher) = fetcher {
            let ended = timeout(FETCHER_TIMEOUT, ctx.loader.report_drained(&fetcher)).await;
            // Fetchers of version 0.1.0 do not know this call.
            if let Err(error) = ended.unwrap_or_else(|elapsed| Err(elapsed.into())) {
                debug!("cannot end the preStop hook of pod {namespace}/{name}: {error:#}");
            }
        }
        let is_gone = |state: &mut NamespaceState| state.pods.get(name).is_none_or(|pod| pod.observed.uid != *uid);
        let gone = ctx.wait_for(namespace, |state| is_gone(state).then_some(()));
        if first_grace <= MAX_UNCOUNTED_SECONDS && timeout(EXIT_TIMEOUT, gone).await.is_err() {
            info!("force-deleting pod {namespace}/{name}, which is drained; its kubelet ends it within {first_grace}s");
            self.send(0).await;
        }
    }
}
