//! Tracks the routers that use one function, and sends them `Wanted` messages.
//!
//! A router keeps a lease after its request ends, to reuse it. `Wanted` asks it to give some back for other waiters.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};

use super::context::{Context, saturating_u32};
use crate::contract::{Demand, Key, LeaseId, LeaseNumber, PodName, RouterId, ServingPods, ToRouter, TraceId};

#[derive(Default)]
pub(super) struct RouterDemands(pub BTreeMap<RouterId, RouterDemand>);

/// What one router holds and asks of one function.
#[derive(Default)]
pub(super) struct RouterDemand {
    /// Its leases on serving pods. Only those could be granted to someone else.
    reusable: BTreeSet<LeaseNumber>,
    /// Its acquires that are in the function's queue.
    pub queued: BTreeSet<LeaseNumber>,
    /// Its acquires that wait for their keys' pods.
    pub queued_for_pods: BTreeSet<LeaseNumber>,
    last_sent: Demand,
    /// A router counts the demand down as it releases leases, so after a release the same number must be sent again.
    must_resend: bool,
    last_round: u64,
    pub reported: Option<WaitingRequests>,
    pub sticky: StickySent,
}

/// What a router has been told about a function with sticky routing, in its current session.
#[derive(Default)]
pub(super) struct StickySent {
    /// Once it has had the list, it gets every change, so that it never routes by an old one.
    pub pods: Option<ServingPods>,
    /// It may have dropped the function meanwhile, and the list with it.
    pub was_inactive: bool,
    pub wanted: BTreeMap<PodName, u32>,
    /// See `RouterDemand::must_resend`.
    pub must_resend: bool,
}

/// The requests that wait at one holder, with the arrival time and trace of the oldest.
#[derive(Clone, Copy)]
pub(super) struct WaitingRequests {
    pub count: u32,
    pub since: Instant,
    pub trace: Option<TraceId>,
}

impl RouterDemand {
    /// Whether it has a reusable lease or a queued acquire. If so, its answer to a poll could make a start needless.
    pub fn is_active(&self) -> bool {
        !self.reusable.is_empty() || self.acquires().next().is_some()
    }

    pub fn acquires(&self) -> impl Iterator<Item = LeaseNumber> {
        self.queued.iter().chain(&self.queued_for_pods).copied()
    }

    /// Forgets what was sent and reported in a session that has ended.
    pub fn reset_session(&mut self) {
        let Self { reusable, queued, queued_for_pods, .. } = std::mem::take(self);
        *self = Self { reusable, queued, queued_for_pods, ..Self::default() };
    }
}

impl RouterDemands {
    /// `None` for the lease of a direct client, which has no control stream.
    fn of(&mut self, id: &LeaseId) -> Option<&mut RouterDemand> {
        Some(self.0.entry(id.router.clone()?).or_default())
    }

    pub fn add_waiter(&mut self, id: &LeaseId) {
        self.of(id).map(|router| router.queued.insert(id.number));
    }

    pub fn add_sticky_waiter(&mut self, id: &LeaseId) {
        self.of(id).map(|router| router.queued_for_pods.insert(id.number));
    }

    pub fn remove_waiter(&mut self, id: &LeaseId) {
        self.of(id).map(|router| router.queued.remove(&id.number) || router.queued_for_pods.remove(&id.number));
    }

    pub fn add_lease(&mut self, id: &LeaseId) {
        self.of(id).map(|router| router.reusable.insert(id.number));
    }

    pub fn remove_lease(&mut self, id: &LeaseId) {
        if let Some(router) = self.of(id) {
            router.reusable.remove(&id.number);
            router.must_resend = router.last_sent.leases_wanted > 0;
            router.sticky.must_resend = !router.sticky.wanted.is_empty();
        }
    }

    /// How many requests wait inside routers without an acquire of their own in the queue.
    pub fn unqueued_requests(&self) -> usize {
        let unqueued = |router: &RouterDemand| (router.reported?.count as usize).checked_sub(router.queued.len());
        self.0.values().filter_map(unqueued).sum()
    }

    /// Sends `Wanted` to each router for which it has changed. `wanted_slots` is how many acquires a returned lease
    /// could serve, and `round_for` gives the round of the open poll for a router that has yet to answer it.
    pub fn send(
        &mut self,
        cx: &mut Context,
        function: &Key,
        wanted_slots: usize,
        starting_slots: usize,
        round_for: impl Fn(&RouterId) -> Option<u64>,
    ) {
        for (id, router) in &mut self.0 {
            let wanted_by_others = wanted_slots.saturating_sub(router.queued.len());
            let demand = Demand {
                leases_wanted: saturating_u32(wanted_by_others.min(router.reusable.len())),
                starting_slots: if router.queued.is_empty() { 0 } else { saturating_u32(starting_slots) },
            };
            let round = round_for(id).filter(|&round| round != router.last_round);
            let has_changed = demand != router.last_sent || router.must_resend || round.is_some();
            if has_changed && cx.send_control(id, ToRouter::Wanted { function: function.clone(), demand, round }) {
                router.last_sent = demand;
                router.must_resend = false;
                router.last_round = round.unwrap_or(router.last_round);
            }
        }
        self.0.retain(|_, router| router.is_active() || router.reported.is_some() || router.sticky.pods.is_some());
    }
}
