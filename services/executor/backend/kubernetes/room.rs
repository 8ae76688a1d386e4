//! Who gets the room under a namespace's quota.
//!
//! A start that the quota refuses joins a line, and makes its own pod once room has come. Meanwhile every pool of the
//! namespace is scaled to the pods that it has, so that no ReplicaSet takes the room first.

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    time::Duration,
};

use tokio::time::Instant;

use super::{format::Claim, quota::Refusal, seen::Role, state::Space};
use crate::contract::{Key, PodName};

/// Pools stay held for this long after a refusal, which bridges the ledger's retries.
const HOLD: Duration = Duration::from_secs(1);
/// A refusal is believed for this long, unless a quota changes.
const REFUSAL_LIFE: Duration = Duration::from_secs(1);
/// How long a quota may take to notice that a pod has gone.
const QUOTA_LAG: Duration = Duration::from_secs(3);
/// A terminating pod is worth waiting for if its grace period ends within this time of now, before or after.
const SOON: Duration = Duration::from_secs(10);
const REPORT_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Room {
    pub quotas: BTreeSet<String>,
    /// Counts the changes to the quotas, their usage included.
    pub epoch: u64,
    /// The claims of the starts for which room is coming, oldest first.
    line: Vec<String>,
    held_until: Option<Instant>,
    /// When pods left whose room no pod has taken since.
    freed: VecDeque<Instant>,
    /// By template, since pods differ in size.
    refusals: HashMap<String, (Refusal, u64, Instant)>,
    last_refusal: Option<Refusal>,
    reported: HashMap<Key, Instant>,
}

/// What a refused start does next.
#[derive(Debug, PartialEq)]
pub(super) enum Step {
    Wait,
    /// Ask the ledger for one of these.
    Ask(Vec<(Key, PodName)>),
    GiveUp,
}

impl Room {
    pub fn quota_changed(&mut self, name: String, exists: bool) {
        self.epoch += 1;
        match exists {
            true => self.quotas.insert(name),
            false => self.quotas.remove(&name),
        };
    }

    pub fn pod_left(&mut self, now: Instant) {
        self.freed.retain(|at| now < *at + QUOTA_LAG);
        self.freed.push_back(now);
    }

    pub fn pod_came(&mut self, claim: Option<&str>) {
        self.freed.pop_back();
        self.line.retain(|waiting| Some(&**waiting) != claim);
    }

    pub fn join(&mut self, claim: &Claim) {
        if !self.line.contains(&claim.id) {
            self.line.push(claim.id.clone());
        }
    }

    pub fn leave(&mut self, claim: &Claim) {
        self.line.retain(|waiting| *waiting != claim.id);
    }

    pub fn is_held(&self, now: Instant) -> bool {
        !self.line.is_empty() || self.held_until.is_some_and(|until| now < until)
    }

    /// `epoch` is that from before the pod was sent.
    pub fn refused(&mut self, template: &str, refusal: Refusal, epoch: u64, now: Instant) {
        self.refusals.retain(|_, (.., at)| now < *at + REFUSAL_LIFE);
        self.refusals.insert(template.into(), (refusal.clone(), epoch, now));
        self.last_refusal = Some(refusal).filter(|refusal| refusal.could_fit).or(self.last_refusal.take());
    }

    /// Why this start need not send a pod: it would be refused again, or would take the room of those in line.
    pub fn standing_refusal(&self, template: &str, claim: &Claim, now: Instant) -> Option<Refusal> {
        let own = self.refusals.get(template).filter(|(_, epoch, at)| *epoch == self.epoch && now < *at + REFUSAL_LIFE);
        let is_behind = !self.line.is_empty() && !self.line.contains(&claim.id);
        own.map(|(refusal, ..)| refusal).or(self.last_refusal.as_ref().filter(|_| is_behind)).cloned()
    }

    pub fn should_report(&mut self, function: &Key, now: Instant) -> bool {
        self.reported.retain(|_, at| now < *at + REPORT_INTERVAL);
        !self.reported.contains_key(function) && self.reported.insert(function.clone(), now).is_none()
    }
}

impl Space {
    pub fn seek_room(&mut self, claim: &Claim, now: Instant) -> Step {
        self.room.held_until = Some(now + HOLD);
        let place = self.room.line.iter().position(|waiting| *waiting == claim.id);
        if place.is_none() && self.has_other_start(claim) {
            return Step::GiveUp;
        }
        let may_wait = place.is_some() || !self.has_pod(claim);
        if may_wait && self.room_coming(now) > place.unwrap_or(self.room.line.len()) {
            self.room.join(claim);
            return Step::Wait;
        }
        let serving = self
            .pods
            .iter()
            .filter_map(|(name, record)| Some((record.serving()?.subject()?.0, PodName::new(name).ok()?)));
        Step::Ask(serving.collect())
    }

    /// Shrinks the fullest other pool by one pod, for a function that has none.
    pub fn give_way(&mut self, claim: &Claim, own_pool: &str) -> bool {
        if self.has_pod(claim) {
            return false;
        }
        let stock = self.stock();
        let others = self.pools.iter_mut().filter(|(name, pool)| *name != own_pool && pool.needs_deployment());
        let spare = others.filter_map(|(name, pool)| Some((pool.replicas().min(*stock.get(name)?), pool)));
        let Some((pods @ 1.., pool)) = spare.max_by_key(|(pods, _)| *pods) else { return false };
        pool.cap = Some(pods - 1);
        true
    }

    pub fn has_pod(&self, claim: &Claim) -> bool {
        let is_alike = |other: &Claim| {
            (&other.revision, &other.function, &other.namespace) == (&claim.revision, &claim.function, &claim.namespace)
        };
        self.pods.values().filter_map(|record| record.serving()).any(is_alike) || self.has_other_start(claim)
    }

    /// Whether another start of the same function has a pod, or room coming.
    fn has_other_start(&self, claim: &Claim) -> bool {
        let Some((function, revision)) = claim.subject() else { return false };
        self.attempts.iter().any(|(id, other)| {
            (&other.function, &other.revision) == (&function, &revision)
                && *id != claim.id
                && (other.has_pod || self.room.line.contains(id))
        })
    }

    /// How many of our pods are about to go, or have just gone.
    fn room_coming(&self, now: Instant) -> usize {
        let leaving = self.pods.values().filter(|record| {
            // The keeper is about to cut a generic pod's grace period.
            let is_hurried = record.seen.role == Role::Generic;
            record.leaving.is_some_and(|(_, due)| (is_hurried || due < now + SOON) && now < due + SOON)
        });
        let surplus = self.stock().into_iter().filter_map(|(name, pods)| {
            let pool = self.pools.get(&name)?;
            let is_current = |template: &str| pool.template() == Some(template) || !pool.is_awaited;
            let current = self.generic(&name).filter(|(_, record)| is_current(&record.seen.template)).count();
            Some(pods as usize - current.min(pool.replicas() as usize))
        });
        leaving.count() + surplus.sum::<usize>() + self.room.freed.iter().filter(|at| now < **at + QUOTA_LAG).count()
    }

    /// Caps each pool at the pods that it has while the room is held, and lifts the caps afterwards.
    pub fn cap_pools(&mut self, now: Instant) {
        let stock = self.room.is_held(now).then(|| self.stock());
        for (name, pool) in &mut self.pools {
            pool.cap = stock.as_ref().map(|stock| pool.replicas().min(stock.get(name).copied().unwrap_or(0)));
        }
    }

    /// Whether room that is freed now could go to a ReplicaSet, although it is held.
    pub fn is_contested(&self, now: Instant) -> bool {
        self.room.is_held(now) && {
            let stock = self.stock();
            self.deployments.iter().any(|(name, seen)| {
                seen.replicas > stock.get(name).copied().unwrap_or(0) || !seen.is_observed || seen.is_refused
            })
        }
    }
}
