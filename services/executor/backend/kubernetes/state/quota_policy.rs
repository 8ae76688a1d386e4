//! Decides who gets the capacity under a full ResourceQuota.
//!
//! A cold start that the quota refuses joins a queue, and creates its pod once capacity is free. Meanwhile every pool
//! of the namespace is capped at the pods that it has, so that no ReplicaSet takes the capacity first.

use std::{collections::HashMap, time::Duration};

use tokio::time::Instant;

use super::{namespace::NamespaceState, observed::Role};
use crate::{
    contract::{Key, PodName},
    executor::backend::kubernetes::claim::Claim,
};

/// Capacity stays reserved for this long after a refusal, which covers the time until the ledger retries the start.
const RESERVATION_TIME: Duration = Duration::from_secs(1);
/// A terminating pod is worth waiting for if its grace period ends within this time of now, before or after.
const SOON: Duration = Duration::from_secs(10);

/// What a cold start does after a quota has refused its pod.
#[derive(Debug, PartialEq)]
pub(crate) enum QuotaAction {
    Wait,
    /// Ask the ledger to retire one of these pods.
    Evict(Vec<(Key, PodName)>),
    GiveUp,
}

impl NamespaceState {
    /// Reserves the namespace's free capacity for cold starts, and decides what this one does next.
    pub fn request_capacity(&mut self, claim: &Claim, now: Instant) -> QuotaAction {
        self.quota.reserved_until = Some(now + RESERVATION_TIME);
        let position = self.quota.queue.iter().position(|id| *id == claim.id);
        if position.is_none() && self.has_other_start(claim) {
            return QuotaAction::GiveUp;
        }
        let may_wait = position.is_some() || !self.function_has_pod(claim);
        if may_wait && self.capacity_being_freed(now) > position.unwrap_or(self.quota.queue.len()) {
            self.quota.enqueue(claim);
            return QuotaAction::Wait;
        }
        let serving = self.pods.iter().filter_map(|(name, pod)| {
            let (function, _) = pod.serving_claim()?.function_revision()?;
            Some((function, PodName::new(name).ok()?))
        });
        QuotaAction::Evict(serving.collect())
    }

    /// Shrinks the fullest pool of another template by one pod, but only for a function that has none. Returns whether
    /// it did.
    pub fn shrink_other_pool(&mut self, claim: &Claim, template_hash: &str) -> bool {
        if self.function_has_pod(claim) {
            return false;
        }
        let counts = self.generic_counts();
        let others = self.pools.iter_mut().filter(|(_, pool)| pool.template_hash() != Some(template_hash));
        let others = others.filter(|(_, pool)| pool.needs_deployment());
        let spare = others.filter_map(|(name, pool)| Some((pool.replicas().min(*counts.get(name)?), pool)));
        let Some((pods @ 1.., pool)) = spare.max_by_key(|(pods, _)| *pods) else { return false };
        pool.cap = Some(pods - 1);
        true
    }

    /// Whether the claim's function revision has a serving pod, or is about to get one from another cold start.
    pub fn function_has_pod(&self, claim: &Claim) -> bool {
        let mut serving = self.pods.values().filter_map(|pod| pod.serving_claim());
        serving.any(|other| other.is_for_same_revision(claim)) || self.has_other_start(claim)
    }

    /// Whether another cold start of the same function revision has a pod, or is queued for capacity.
    fn has_other_start(&self, claim: &Claim) -> bool {
        let mut others = self.starts.iter().filter(|(id, it)| **id != claim.id && it.claim.is_for_same_revision(claim));
        others.any(|(id, other)| other.has_pod || self.quota.queue.contains(id))
    }

    /// How many of our pods are about to go, or have just gone.
    fn capacity_being_freed(&self, now: Instant) -> usize {
        let terminating = self.pods.values().filter(|pod| {
            // The reconciler is about to shorten a generic pod's grace period.
            let is_generic = pod.observed.role == Role::Generic;
            pod.deletion.is_some_and(|(_, due)| (is_generic || due < now + SOON) && now < due + SOON)
        });
        let surplus = self.generic_counts().into_iter().filter_map(|(name, count)| {
            let pool = self.pools.get(&name)?;
            let stays = |hash: &str| pool.template_hash() == Some(hash) || !pool.has_had_cold_start;
            let staying = self.generic_pods(&name).filter(|(_, pod)| stays(&pod.observed.template_hash)).count();
            Some(count as usize - staying.min(pool.replicas() as usize))
        });
        terminating.count() + surplus.sum::<usize>() + self.quota.recently_freed(now)
    }

    /// Caps each pool at the pods that it has while capacity is reserved, and lifts the caps afterwards.
    pub fn cap_pools(&mut self, now: Instant) {
        let counts = self.quota.is_reserved(now).then(|| self.generic_counts());
        for (name, pool) in &mut self.pools {
            pool.cap = counts.as_ref().map(|counts| pool.replicas().min(counts.get(name).copied().unwrap_or(0)));
        }
    }

    /// Whether capacity is reserved but the caps have not taken effect, so a ReplicaSet could take what is freed now.
    pub fn are_caps_pending(&self, now: Instant) -> bool {
        if !self.quota.is_reserved(now) {
            return false;
        }
        let counts = self.generic_counts();
        let count = |name| counts.get(name).copied().unwrap_or(0);
        self.deployments.iter().any(|(name, it)| it.replicas > count(name) || !it.is_observed || it.is_refused)
    }

    /// How many generic pods each pool has.
    fn generic_counts(&self) -> HashMap<String, u32> {
        let mut counts = HashMap::new();
        for pod in self.pods.values().filter(|pod| pod.is_generic()) {
            *counts.entry(pod.observed.pool.clone()).or_default() += 1;
        }
        counts
    }
}
