//! Tells the routers that keep a function's leases how many of them are wanted.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};

use super::{Desk, account::Account, view::count};
use crate::contract::{Demand, LeaseId, RouterId, Ticket, ToRouter, TraceId};

/// The routers that have a stake in one function.
#[derive(Default)]
pub(super) struct Holders(BTreeMap<RouterId, Holder>);

#[derive(Default)]
pub(super) struct Holder {
    /// Its leases on serving pods: those that are of use to others.
    useful: BTreeSet<Ticket>,
    queued: BTreeSet<Ticket>,
    told: Demand,
    /// A router lowers the demand itself as it gives leases up, so the same number may be news to it.
    must_repeat: bool,
    last_round: u64,
    reported_waiters: u32,
    oldest_waiter: Option<(Instant, Option<TraceId>)>,
}

impl Holders {
    fn of(&mut self, id: &LeaseId) -> Option<&mut Holder> {
        Some(self.0.entry(id.router.clone()?).or_default())
    }

    pub fn waiter_came(&mut self, id: &LeaseId) {
        self.of(id).map(|holder| holder.queued.insert(id.ticket));
    }

    pub fn waiter_left(&mut self, id: &LeaseId) {
        self.of(id).map(|holder| holder.queued.remove(&id.ticket));
    }

    pub fn lease_began(&mut self, id: &LeaseId) {
        self.of(id).map(|holder| holder.useful.insert(id.ticket));
    }

    pub fn lease_ended(&mut self, id: &LeaseId) {
        if let Some(holder) = self.of(id) {
            holder.useful.remove(&id.ticket);
            holder.must_repeat = holder.told.slots > 0;
        }
    }

    pub fn report_waiters(&mut self, router: &RouterId, waiters: u32, oldest: (Instant, Option<TraceId>)) {
        let holder = self.0.entry(router.clone()).or_default();
        (holder.reported_waiters, holder.oldest_waiter) = (waiters, (waiters > 0).then_some(oldest));
    }

    pub fn reported_waiters(&self) -> impl Iterator<Item = (&RouterId, (u32, Instant, Option<TraceId>))> {
        let report =
            |holder: &Holder| holder.oldest_waiter.map(|(since, trace)| (holder.reported_waiters, since, trace));
        self.0.iter().filter_map(move |(router, holder)| Some((router, report(holder)?)))
    }

    /// What a router was told or has reported ends with its session.
    pub fn forget_session(&mut self, router: &RouterId) {
        if let Some(holder) = self.0.get_mut(router) {
            let useful = std::mem::take(&mut holder.useful);
            let queued = std::mem::take(&mut holder.queued);
            *holder = Holder { useful, queued, ..Holder::default() };
        }
    }

    pub fn has(&self, router: &RouterId) -> bool {
        self.0.contains_key(router)
    }

    pub fn queued(&self, router: &RouterId) -> impl Iterator<Item = Ticket> {
        self.0.get(router).into_iter().flat_map(|holder| holder.queued.iter().copied())
    }

    /// The routers whose answer could make a start needless.
    pub fn with_a_stake(&self) -> impl Iterator<Item = &RouterId> {
        self.0.iter().filter(|(_, holder)| holder.has_a_stake()).map(|(router, _)| router)
    }

    /// Requests that wait in routers without an acquire of their own.
    pub fn unqueued_waiters(&self) -> usize {
        self.0.values().map(|holder| (holder.reported_waiters as usize).saturating_sub(holder.queued.len())).sum()
    }
}

impl Holder {
    fn has_a_stake(&self) -> bool {
        !self.useful.is_empty() || !self.queued.is_empty()
    }
}

impl Account {
    pub fn tell_holders(&mut self, desk: &mut Desk) {
        let starting_slots = count(self.starting_slots());
        for (router, holder) in &mut self.holders.0 {
            let others = if self.route.limits.is_replicated { 0 } else { self.queue.len() - holder.queued.len() };
            let demand = Demand {
                slots: count(others.min(holder.useful.len())),
                starting_slots: if holder.queued.is_empty() { 0 } else { starting_slots },
            };
            let round = self.supply.round_awaiting(router).filter(|&round| round != holder.last_round);
            if (demand != holder.told || holder.must_repeat || round.is_some())
                && desk.tell(router, ToRouter::Wanted { function: self.route.meta.key().clone(), demand, round })
            {
                holder.told = demand;
                holder.must_repeat = false;
                holder.last_round = round.unwrap_or(holder.last_round);
            }
        }
        self.holders.0.retain(|_, holder| holder.has_a_stake() || holder.reported_waiters > 0);
    }
}
