//! What is known about a namespace's ResourceQuotas: their refusals, and the cold starts that wait for capacity.

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    time::Duration,
};

use tokio::time::Instant;

use crate::{
    contract::{Key, Namespace},
    executor::backend::kubernetes::claim::Claim,
    kubernetes::parse_quantity,
};

/// A refusal is assumed to hold for this long, unless a quota changes.
const REFUSAL_TTL: Duration = Duration::from_secs(1);
/// How long a quota may take to notice that a pod has gone.
const QUOTA_LAG: Duration = Duration::from_secs(3);
const REPORT_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct QuotaRefusal {
    pub quota: String,
    /// What was requested, used and allowed, in the API server's words.
    figures: String,
    /// False if the pod alone exceeds the quota, so that deleting other pods would not help.
    pub could_fit: bool,
}

impl QuotaRefusal {
    /// Parses the message of a 403, since the API server gives a quota's refusal no `reason` of its own.
    pub fn parse(message: &str) -> Option<Self> {
        let (quota, figures) = message.split_once("exceeded quota: ")?.1.split_once(", ")?;
        let requested = amounts(figures, "requested: ");
        let limited = amounts(figures, "limited: ");
        let could_fit = requested.iter().all(|(name, amount)| limited.get(name).is_none_or(|limit| amount <= limit));
        Some(Self { quota: quota.into(), figures: figures.into(), could_fit })
    }

    pub fn describe(&self, namespace: &Namespace) -> String {
        format!("ResourceQuota {namespace}/{} has no room for another pod ({})", self.quota, self.figures)
    }
}

fn amounts<'a>(figures: &'a str, heading: &str) -> HashMap<&'a str, f64> {
    let list = figures.split(", ").find_map(|part| part.strip_prefix(heading)).unwrap_or_default();
    let pairs = list.split(',').filter_map(|pair| pair.split_once('='));
    pairs.filter_map(|(name, amount)| Some((name, parse_quantity(amount)?))).collect()
}

#[derive(Default)]
pub(crate) struct QuotaState {
    pub names: BTreeSet<String>,
    /// Counts the changes to the quotas, including changes to their usage.
    pub epoch: u64,
    /// The claim ids of the cold starts for which capacity is being freed, oldest first.
    pub(super) queue: Vec<String>,
    pub(super) reserved_until: Option<Instant>,
    /// When each pod was removed whose capacity no other pod has taken since.
    freed: VecDeque<Instant>,
    /// Recent refusals with their epoch and time. They are kept by template hash, since pods differ in size.
    refusals: HashMap<String, (QuotaRefusal, u64, Instant)>,
    last_refusal: Option<QuotaRefusal>,
    reported: HashMap<Key, Instant>,
}

impl QuotaState {
    pub fn pod_removed(&mut self, now: Instant) {
        self.freed.retain(|at| now < *at + QUOTA_LAG);
        self.freed.push_back(now);
    }

    pub fn pod_added(&mut self, claim: Option<&Claim>) {
        self.freed.pop_back();
        if let Some(claim) = claim {
            self.dequeue(claim);
        }
    }

    /// How many pods are gone that the quota may still be counting.
    pub fn recently_freed(&self, now: Instant) -> usize {
        self.freed.iter().filter(|at| now < **at + QUOTA_LAG).count()
    }

    pub fn enqueue(&mut self, claim: &Claim) {
        if !self.queue.contains(&claim.id) {
            self.queue.push(claim.id.clone());
        }
    }

    pub fn dequeue(&mut self, claim: &Claim) {
        self.queue.retain(|id| *id != claim.id);
    }

    /// Whether free capacity is reserved for cold starts, so that pools must not grow.
    pub fn is_reserved(&self, now: Instant) -> bool {
        !self.queue.is_empty() || self.reserved_until.is_some_and(|until| now < until)
    }

    /// `epoch` must have been read before the refused pod was sent.
    pub fn record_refusal(&mut self, template_hash: &str, refusal: QuotaRefusal, epoch: u64, now: Instant) {
        self.refusals.retain(|_, (.., at)| now < *at + REFUSAL_TTL);
        self.refusals.insert(template_hash.into(), (refusal.clone(), epoch, now));
        if refusal.could_fit {
            self.last_refusal = Some(refusal);
        }
    }

    /// Returns a refusal if a cold start should not send its pod: the pod would be refused again, or would take the
    /// capacity that queued starts are waiting for.
    pub fn cached_refusal(&self, template_hash: &str, claim: &Claim, now: Instant) -> Option<QuotaRefusal> {
        let own = self.refusals.get(template_hash);
        let own = own.filter(|(_, epoch, at)| *epoch == self.epoch && now < *at + REFUSAL_TTL);
        let is_behind_others = !self.queue.is_empty() && !self.queue.contains(&claim.id);
        own.map(|(refusal, ..)| refusal).or(self.last_refusal.as_ref().filter(|_| is_behind_others)).cloned()
    }

    /// Returns true at most once a minute for each function.
    pub fn should_report(&mut self, function: &Key, now: Instant) -> bool {
        self.reported.retain(|_, at| now < *at + REPORT_INTERVAL);
        !self.reported.contains_key(function) && self.reported.insert(function.clone(), now).is_none()
    }
}
