//! One try at getting a pod for a function: from its pool, or else made for it.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Pod;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use tokio::time::Instant;

use super::{
    Shared,
    api::{self, ApiError, NOT_FOUND, Pauses},
    blueprint::Blueprint,
    format::Claim,
    pod::Taken,
    pool::Pool,
    seen::{Health, SeenPod},
    state::{Purpose, Space},
};
use crate::{
    contract::{FunctionRoute, Namespace},
    executor::backend::StartHooks,
};

/// How long a pool may be without any pod, even a starting one, before starts make their own.
const REFILL_PATIENCE: Duration = Duration::from_secs(2);
/// How often one claim is sent while the API server fails.
const MAX_CLAIM_CALLS: u32 = 4;

/// What a start wants, and where.
pub(super) struct Order {
    pub shared: Arc<Shared>,
    pub namespace: Namespace,
    pub blueprint: Arc<Blueprint>,
    pub function: Arc<FunctionRoute>,
    pub hooks: StartHooks,
    /// What the start last waited for, to explain a timeout.
    pub obstacle: parking_lot::Mutex<Option<String>>,
}

/// Once it is dropped, the keeper deletes any pod with its claim that the ledger was not given, however late that
/// pod shows up. So neither a cancelled call nor a lost reply leaves an orphan.
pub(super) struct Attempt<'a> {
    pub order: &'a Order,
    pub claim: Claim,
}

impl<'a> Attempt<'a> {
    pub fn new(order: &'a Order) -> Self {
        let function = &order.function;
        let claim = Claim::new(order.shared.next_claim_id(), &order.function);
        let purpose =
            Purpose { function: function.meta.key().clone(), revision: function.revision.clone(), has_pod: false };
        order.shared.state.lock().space(&order.namespace).attempts.insert(claim.id.clone(), purpose);
        Self { order, claim }
    }

    /// A ready pod that carries this attempt's claim, or why there is none.
    pub async fn obtain(&self) -> Result<Taken, String> {
        loop {
            let pooled = self.wait_for_pool().await?;
            (self.order.hooks.began)();
            let reserved = match pooled {
                Some(reserved) => reserved,
                None => match self.create().await? {
                    Some(reserved) => reserved,
                    None => return self.wait_for_own_pod().await,
                },
            };
            if self.confirm(&reserved).await.map_err(|error| format!("cannot claim pod {}: {error}", reserved.name))? {
                return Ok(reserved);
            }
        }
    }

    /// Reserves a generic pod. `None` if the pool has none coming.
    async fn wait_for_pool(&self) -> Result<Option<Taken>, String> {
        let Order { shared, namespace, blueprint, function, .. } = self.order;
        let turn = shared.change(namespace, |space| {
            let pool = self.pool(space)?;
            (pool.is_wanted, pool.is_awaited) = (true, true);
            Some(pool.turns.wait(function.meta.key()))
        });
        let Some(turn) = turn else { return Ok(None) };
        let _turn = turn.await;
        let look = |space: &mut Space| {
            if let Some(reserved) = self.reserve(space) {
                return Some(Ok(Some(reserved)));
            }
            let now = Instant::now();
            let coming: Vec<_> = self.current(space).map(|(name, seen)| (name.clone(), seen.health.clone())).collect();
            let is_stopped = space.deployments.get(&blueprint.pool).is_some_and(|seen| seen.is_refused);
            let Some(pool) = self.pool(space) else { return Some(Ok(None)) };
            if coming.is_empty() {
                let is_overdue = now >= *pool.empty_since.get_or_insert(now) + REFILL_PATIENCE;
                return (is_stopped || is_overdue || pool.replicas() == 0).then_some(Ok(None));
            }
            pool.empty_since = None;
            let mut faults = coming.iter().map(|(name, health)| self.fault(name, health));
            faults.try_fold(None, |_, fault| fault.map(Some)).flatten().map(Err)
        };
        shared.until(namespace, look).await
    }

    /// The pool, unless the Environment has changed or gone since the start began.
    pub fn pool<'s>(&self, space: &'s mut Space) -> Option<&'s mut Pool> {
        let blueprint = &self.order.blueprint;
        space.pools.get_mut(&blueprint.pool).filter(|pool| pool.template() == Some(&blueprint.template))
    }

    /// The pool's generic pods of the current template, but for those on a lost node.
    fn current<'s>(&'s self, space: &'s Space) -> impl Iterator<Item = (&'s String, &'s SeenPod)> {
        let blueprint = &self.order.blueprint;
        let pods = space.generic(&blueprint.pool).map(|(name, record)| (name, &record.seen));
        pods.filter(|(_, seen)| seen.template == blueprint.template && seen.health != Health::NodeLost)
    }

    /// Why the pod will not become ready. If it still may, notes what it waits for.
    pub fn fault(&self, name: &str, health: &Health) -> Option<String> {
        let namespace = &self.order.namespace;
        match health {
            Health::Faulty(fault) | Health::Ended(fault) => Some(format!("pod {namespace}/{name}: {fault}")),
            Health::Unready(Some(reason)) => {
                *self.order.obstacle.lock() = Some(format!("pod {namespace}/{name}: {reason}"));
                None
            }
            _ => None,
        }
    }

    /// Keeps this executor's other starts off a ready generic pod.
    pub fn reserve(&self, space: &mut Space) -> Option<Taken> {
        let name = self.current(space).map(|(name, _)| name).find(|name| space.pods[*name].is_claimable())?.clone();
        let reserved = space.pods.get_mut(&name)?.take(&name, &self.claim)?;
        if let Some(pool) = self.pool(space) {
            pool.empty_since = None;
        }
        self.has_pod(space, true);
        Some(reserved)
    }

    pub fn has_pod(&self, space: &mut Space, has_pod: bool) {
        space.room.leave(&self.claim);
        if let Some(purpose) = space.attempts.get_mut(&self.claim.id) {
            purpose.has_pod = has_pod;
        }
    }

    /// Writes the claim on a reserved pod. False if the pod has changed since it was seen.
    async fn confirm(&self, pod: &Taken) -> Result<bool, ApiError> {
        let mut pauses = Pauses::default();
        let mut outcome = self.send_claim(pod).await;
        for _ in 1..MAX_CLAIM_CALLS {
            if outcome.is_err() {
                pauses.wait().await;
                outcome = self.send_claim(pod).await;
            }
        }
        let is_ours = outcome?;
        self.order.shared.change(&self.order.namespace, |space| {
            self.has_pod(space, is_ours);
            if let Some(record) = space.pods.get_mut(pod.name.as_str()) {
                record.spent = Some(pod.version.clone());
                record.owner.take_if(|_| !is_ours);
            }
        });
        Ok(is_ours)
    }

    async fn send_claim(&self, pod: &Taken) -> Result<bool, ApiError> {
        let (labels, annotations) = self.claim.metadata(&self.order.function);
        // Without its owner, the pod outlives the pool even if that is deleted before the ReplicaSet lets go.
        let patch = Patch::Merge(json!({"metadata": {
            "uid": pod.fetcher.pod_uid.as_str(),
            "resourceVersion": pod.version,
            "labels": labels,
            "annotations": annotations,
            "ownerReferences": null,
        }}));
        let pods = self.order.shared.api::<Pod>(&self.order.namespace);
        let name = pod.name.as_str();
        let error = match api::call(pods.patch_metadata(name, &PatchParams::default(), &patch)).await {
            Ok(_) => return Ok(true),
            Err(error) if error.is_gone() => error,
            Err(error) => return Err(error),
        };
        if error.code() == Some(NOT_FOUND) {
            return Ok(false);
        }
        // The conflict may be with this very claim, sent before and its reply lost.
        let Some(seen) = api::call(pods.get_opt(name)).await?.and_then(SeenPod::new) else { return Ok(false) };
        if seen.version == pod.version { Err(error) } else { Ok(seen.claim() == Some(&self.claim)) }
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        self.order.shared.change(&self.order.namespace, |space| {
            space.room.leave(&self.claim);
            if space.attempts.remove(&self.claim.id).is_some_and(|purpose| purpose.has_pod) {
                for record in space.pods.values_mut() {
                    record.owner.take_if(|owner| !owner.is_lent && owner.claim.id == self.claim.id);
                }
            }
        });
    }
}
