//! One attempt to get a pod from a pool. The pod is first reserved in memory, which keeps this executor's other cold
//! starts away, and then claimed with a conditional patch, which settles any race with another executor.

use std::{sync::Arc, time::Duration};

use backon::Retryable;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use tokio::time::Instant;

use super::super::{
    claim::Claim,
    context::Context,
    manifests::PoolTemplate,
    state::{Health, NamespaceState, ObservedPod, PendingStart, PodState, Pool, ReservedPod},
};
use crate::{
    contract::{FunctionConfig, Namespace},
    executor::backend::{StartError, StartHooks},
    kubernetes::{ApiError, api, backoff},
};

/// How long a pool may be without any pod, even a starting one, before cold starts create their own.
const REFILL_TIMEOUT: Duration = Duration::from_secs(2);
/// How often a claim is sent again while the API server fails.
const MAX_CLAIM_RETRIES: usize = 3;

/// What all attempts of one cold start have in common.
pub(super) struct ColdStart {
    pub ctx: Arc<Context>,
    pub namespace: Namespace,
    pub template: Arc<PoolTemplate>,
    pub function: Arc<FunctionConfig>,
    pub hooks: StartHooks,
    /// What the cold start last waited for, to explain a timeout.
    pub waiting_for: parking_lot::Mutex<Option<String>>,
}

/// Once an attempt is dropped, the reconciler deletes any pod with its claim that the ledger was not given, however
/// late that pod shows up. So neither a cancelled call nor a lost reply leaves an orphan.
pub(super) struct Attempt<'a> {
    pub start: &'a ColdStart,
    pub claim: Claim,
}

impl<'a> Attempt<'a> {
    pub fn new(start: &'a ColdStart) -> Self {
        let ColdStart { ctx, namespace, function, .. } = start;
        let claim = Claim::new(format!("{}-{}", ctx.claim_prefix, ctx.next_serial()), function);
        let pending = PendingStart { claim: claim.clone(), has_pod: false };
        ctx.state.lock().namespace(namespace).starts.insert(claim.id.clone(), pending);
        Self { start, claim }
    }

    /// Waits for a ready generic pod, and reserves it. Returns `None` if the pool has no pod on the way.
    pub async fn reserve_from_pool(&self) -> Result<Option<ReservedPod>, StartError> {
        let ColdStart { ctx, namespace, template, function, .. } = self.start;
        let turn = ctx.update(namespace, |state| {
            let pool = self.pool(state)?;
            pool.is_activated = true;
            pool.has_had_cold_start = true;
            Some(pool.queue.wait(function.meta.key()))
        });
        let Some(turn) = turn else { return Ok(None) };
        let _turn = turn.await;
        // Returning `None` from this closure means "keep waiting".
        let check = |state: &mut NamespaceState| {
            if let Some(reserved) = self.try_reserve(state) {
                return Some(Ok(Some(reserved)));
            }
            let mut faults: Vec<_> = self.candidates(state).map(|(name, pod)| self.check_health(name, pod)).collect();
            let is_refused = state.deployments.get(&template.pool).is_some_and(|deployment| deployment.is_refused);
            let Some(pool) = self.pool(state) else { return Some(Ok(None)) };
            if faults.is_empty() {
                let is_overdue = pool.empty_since.get_or_insert_with(Instant::now).elapsed() >= REFILL_TIMEOUT;
                return (is_refused || is_overdue || pool.replicas() == 0).then_some(Ok(None));
            }
            pool.empty_since = None;
            // The cold start fails only if none of the pool's pods can still become ready.
            let may_become_ready = faults.iter().any(Option::is_none);
            if may_become_ready { None } else { faults.pop().flatten().map(Err) }
        };
        ctx.wait_for(namespace, check).await
    }

    /// The pool, unless the function has variables, or its Environment has changed or gone since the cold start began.
    pub fn pool<'s>(&self, state: &'s mut NamespaceState) -> Option<&'s mut Pool> {
        let template = &self.start.template;
        state.pools.get_mut(&template.pool).filter(|pool| pool.template_hash() == Some(&template.hash))
    }

    /// The pool's generic pods of the current template, except those on a lost node.
    fn candidates<'s>(&'s self, state: &'s NamespaceState) -> impl Iterator<Item = (&'s String, &'s PodState)> {
        let template = &self.start.template;
        let pods = state.generic_pods(&template.pool);
        pods.filter(|(_, pod)| pod.observed.template_hash == template.hash && pod.observed.health != Health::NodeLost)
    }

    /// Returns why the pod will not become ready. If it still may, this records what it is waiting for.
    pub fn check_health(&self, name: &str, pod: &PodState) -> Option<StartError> {
        let describe = |reason: &str| format!("pod {}/{name}: {reason}", self.start.namespace);
        match &pod.observed.health {
            Health::Faulty(fault) | Health::Ended(fault) => return Some(StartError::NoPod(describe(fault))),
            Health::Unready(Some(reason)) => *self.start.waiting_for.lock() = Some(describe(reason)),
            _ => {}
        }
        None
    }

    /// Reserves a generic pod if one is ready now.
    pub fn try_reserve(&self, state: &mut NamespaceState) -> Option<ReservedPod> {
        let name = self.candidates(state).find(|(_, pod)| pod.is_claimable())?.0.clone();
        let reserved = state.pods.get_mut(&name)?.reserve(&name, &self.claim)?;
        if let Some(pool) = self.pool(state) {
            pool.empty_since = None;
        }
        self.set_has_pod(state, true);
        Some(reserved)
    }

    pub fn set_has_pod(&self, state: &mut NamespaceState, has_pod: bool) {
        state.quota.dequeue(&self.claim);
        if let Some(start) = state.starts.get_mut(&self.claim.id) {
            start.has_pod = has_pod;
        }
    }

    /// Writes the claim on a reserved pod. Returns false if the pod has changed since it was observed.
    pub async fn write_claim(&self, pod: &ReservedPod) -> Result<bool, ApiError> {
        let patch =
            || self.start.ctx.start_calls.run(self.start.function.meta.namespace(), Box::pin(self.patch_pod(pod)));
        let is_ours = patch.retry(backoff::API.with_max_times(MAX_CLAIM_RETRIES)).await?;
        self.start.ctx.update(&self.start.namespace, |state| {
            self.set_has_pod(state, is_ours);
            if let Some(stored) = state.pods.get_mut(pod.name.as_str()) {
                stored.stale_version = Some(pod.version.clone());
                stored.reservation.take_if(|_| !is_ours);
            }
        });
        Ok(is_ours)
    }

    async fn patch_pod(&self, pod: &ReservedPod) -> Result<bool, ApiError> {
        // With no owner, the pod survives even if its pool is deleted before the ReplicaSet has released it.
        let patch = Patch::Merge(json!({"metadata": {
            "uid": pod.fetcher.pod_uid.as_str(),
            "resourceVersion": pod.version,
            "labels": self.claim.labels(self.start.function.meta.uid()),
            "annotations": self.claim.annotations(),
            "ownerReferences": null,
        }}));
        let pods = self.start.ctx.api::<Pod>(&self.start.namespace);
        let name = pod.name.as_str();
        let Err(error) = api::call(pods.patch_metadata(name, &PatchParams::default(), &patch)).await else {
            return Ok(true);
        };
        match error.code() {
            Some(api::NOT_FOUND) => Ok(false),
            // The conflict may be with this very claim, if an earlier call took effect and its reply was lost.
            Some(api::CONFLICT) => match api::call(pods.get_opt(name)).await?.and_then(ObservedPod::new) {
                Some(current) if current.version == pod.version => Err(error),
                current => Ok(current.is_some_and(|current| current.claim() == Some(&self.claim))),
            },
            _ => Err(error),
        }
    }

    /// Keeps the pod beyond the end of this attempt. Returns false if the pod is already gone.
    pub fn hand_to_ledger(&self, pod: &ReservedPod) -> bool {
        let mut state = self.start.ctx.state.lock();
        let stored = state.namespace(&self.start.namespace).pods.get_mut(pod.name.as_str());
        let Some(reservation) = stored.and_then(|pod| pod.reservation.as_mut()) else { return false };
        reservation.is_in_ledger = true;
        true
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        self.start.ctx.update(&self.start.namespace, |state| {
            state.quota.dequeue(&self.claim);
            state.needs_audit = true;
            if state.starts.remove(&self.claim.id).is_some_and(|start| start.has_pod) {
                for pod in state.pods.values_mut() {
                    pod.reservation.take_if(|it| !it.is_in_ledger && it.claim.id == self.claim.id);
                }
            }
        });
    }
}
