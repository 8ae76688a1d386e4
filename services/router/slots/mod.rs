//! One function's leases and waiting requests in one router: a pure state machine, like the executor's ledger.
//!
//! Each method is one event. The caller passes the time, carries out [`Slots::next_effect`], and calls [`Slots::tick`]
//! every [`TICK`] until [`Slots::is_at_rest`].

mod outdated;
mod session;
mod shared;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use super::refusal::Refusal;
use crate::contract::{Demand, Fault, FromRouter, FunctionRoute, Grant, MAX_WAITERS, Revision, Ticket, TraceId};

pub(crate) const TICK: Duration = Duration::from_millis(100);
/// How long a router with waiters of its own keeps a lease that others want. Passing it on costs a round trip.
const TURN: Duration = Duration::from_millis(25);
/// How long news on one stream may take to catch up with another: a route with its grant, a grant with its start.
const CATCH_UP: Duration = Duration::from_secs(1);
/// The executor may take this long to say that a pod is starting, so no wait is cut shorter.
const SHORTEST_WAIT: Duration = Duration::from_millis(300);

/// Lower is served first.
pub(crate) type WaiterId = i64;

/// On whose behalf an acquire is kept open for the next replica.
const NOBODY: WaiterId = 0;

/// What all functions of a router share.
pub(crate) struct Policy {
    /// `None` leaves it to the function's idle timeout.
    pub lease_keep: Option<Duration>,
    pub queue_timeout: Duration,
    pub last_ticket: AtomicU64,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    /// The grant goes to whoever is first by then, and `waiter` only says whose trace this is part of.
    Acquire {
        ticket: Ticket,
        waiter: WaiterId,
    },
    /// Gives a lease back, or withdraws an acquire.
    Release {
        ticket: Ticket,
        idle: Duration,
    },
    /// The lease is the waiter's until `finish`.
    Serve {
        waiter: WaiterId,
        ticket: Ticket,
    },
    Refuse {
        waiter: WaiterId,
        refusal: Refusal,
    },
    Tell(FromRouter),
    /// A stream broke, so only a new hello can say what is held.
    Reconnect,
}

pub(crate) struct Slots {
    policy: Arc<Policy>,
    route: Arc<FunctionRoute>,
    removed: bool,
    connected: bool,
    /// The executor's view and ours differ, so asking again at once would only spin.
    stalled: bool,
    held: BTreeMap<Ticket, Held>,
    /// The most recently used is last.
    idle: VecDeque<Ticket>,
    /// The shared leases that take requests, busy or not. The least recently used is first.
    shared: VecDeque<Ticket>,
    /// Granted for a revision whose route has yet to come.
    early: BTreeSet<Ticket>,
    /// Leases that will carry no request that arrives from now on.
    spent: BTreeSet<Ticket>,
    /// Revisions that were replaced while requests waited, each with the last arrival before that.
    replaced: VecDeque<(Revision, WaiterId)>,
    /// Acquires, with the revision that each was made under.
    pending: BTreeMap<Ticket, Revision>,
    waiters: BTreeMap<WaiterId, Waiter>,
    arrivals: WaiterId,
    demand: Demand,
    unreported_requests: u64,
    has_news: bool,
    effects: VecDeque<Effect>,
}

struct Waiter {
    /// Its number among the arrivals. Only for a retry does this differ from its id.
    arrival: WaiterId,
    since: Instant,
    deadline: Instant,
    trace: Option<TraceId>,
}

struct Held {
    grant: Arc<Grant>,
    granted_at: Instant,
    /// More than one only if it is shared.
    in_flight: u32,
    /// Its present request may outlast `functionTimeout`.
    is_unlimited: bool,
    since: Instant,
    requests: u64,
    trace: Option<TraceId>,
    recalled: bool,
    /// The last arrival that it may serve, if its revision was replaced before it was granted.
    last_arrival: Option<WaiterId>,
    /// Reported, and kept until the recall, so that nobody else is lent the bad pod.
    fault: Option<Fault>,
}

impl Held {
    fn is_busy(&self) -> bool {
        self.in_flight > 0
    }
}

impl Slots {
    pub fn new(policy: Arc<Policy>, route: Arc<FunctionRoute>) -> Self {
        Self {
            policy,
            route,
            removed: false,
            connected: false,
            stalled: false,
            held: BTreeMap::new(),
            idle: VecDeque::new(),
            shared: VecDeque::new(),
            early: BTreeSet::new(),
            spent: BTreeSet::new(),
            replaced: VecDeque::new(),
            pending: BTreeMap::new(),
            waiters: BTreeMap::new(),
            arrivals: 0,
            demand: Demand::default(),
            unreported_requests: 0,
            has_news: false,
            effects: VecDeque::new(),
        }
    }

    pub fn next_effect(&mut self) -> Option<Effect> {
        self.effects.pop_front()
    }

    pub fn is_at_rest(&self) -> bool {
        self.held.is_empty() && self.pending.is_empty() && self.waiters.is_empty() && !self.has_news
    }

    pub fn is_busy(&self) -> bool {
        // Our report of a bad pod goes ahead of a goodbye, so that lease need not be waited for.
        self.held.values().any(Held::is_busy)
    }

    pub fn is_recalled(&self, ticket: Ticket) -> bool {
        self.held.get(&ticket).is_none_or(|lease| lease.recalled)
    }

    pub fn is_removed(&self) -> bool {
        self.removed
    }

    pub fn lift_time_limit(&mut self, ticket: Ticket) {
        self.held.entry(ticket).and_modify(|lease| lease.is_unlimited = true);
    }

    pub fn oldest_limited_request(&self) -> Option<Instant> {
        self.held
            .values()
            .filter(|lease| lease.is_busy() && !lease.is_unlimited && !lease.grant.shared)
            .map(|lease| lease.since)
            .min()
    }

    /// A lease's grant, and how many requests it has been given.
    pub fn grant(&self, ticket: Ticket) -> Option<(&Grant, u64)> {
        self.held.get(&ticket).map(|lease| (&*lease.grant, lease.requests))
    }

    /// The warm path. No lease is idle while anyone waits, so this overtakes nobody.
    pub fn take(&mut self, now: Instant, trace: Option<TraceId>) -> Option<Ticket> {
        let ticket = self.idle.pop_back().or_else(|| self.next_shared())?;
        self.occupy(now, ticket, trace);
        Some(ticket)
    }

    /// Queues a request for which `take` had nothing. One whose first pod was bad goes to the front.
    pub fn wait(&mut self, now: Instant, is_retry: bool, trace: Option<TraceId>) -> Result<WaiterId, Refusal> {
        if self.removed {
            return Err(Refusal::NotFound);
        } else if self.waiters.len() >= MAX_WAITERS {
            return Err(Refusal::QueueFull);
        }
        self.arrivals += 1;
        let waiter = if is_retry { WaiterId::MIN + self.arrivals } else { self.arrivals };
        let deadline = now + self.policy.queue_timeout.max(SHORTEST_WAIT);
        self.waiters.insert(waiter, Waiter { arrival: self.arrivals, since: now, deadline, trace });
        self.has_news = true;
        self.settle(now);
        Ok(waiter)
    }

    /// False if the waiter has been served or refused already.
    pub fn cancel(&mut self, now: Instant, waiter: WaiterId) -> bool {
        let was_waiting = self.waiters.remove(&waiter).is_some();
        self.has_news |= was_waiting;
        // While a function has no pod, the executor starts one for every acquire without asking.
        self.withdraw_surplus();
        self.settle(now);
        was_waiting
    }

    /// The lease's request is over.
    pub fn finish(&mut self, now: Instant, ticket: Ticket, fault: Option<Fault>) {
        let Some(lease) = self.held.get_mut(&ticket) else { return };
        lease.in_flight = lease.in_flight.saturating_sub(1);
        if !lease.is_busy() {
            lease.since = now;
        }
        // A replica has no slot for a stuck request to hold.
        let fault = fault.filter(|&fault| lease.fault.is_none() && !(lease.grant.shared && fault == Fault::TimedOut));
        lease.fault = lease.fault.or(fault);
        self.has_news = true;
        if let Some(fault) = fault {
            let pod = lease.grant.pod.clone();
            self.effects.push_back(Effect::Tell(FromRouter::PodFault { ticket, fault }));
            self.spend_all(now, |lease| lease.grant.pod == pod);
        } else {
            self.place(now, ticket);
        }
        self.settle(now);
    }

    pub fn set_route(&mut self, now: Instant, route: Arc<FunctionRoute>) {
        let before = std::mem::replace(&mut self.route, route);
        (self.removed, self.stalled) = (false, false);
        if before.revision != self.route.revision {
            self.note_replaced(before.revision.clone());
            self.spend_all(now, |lease| lease.grant.revision == before.revision);
            for ticket in std::mem::take(&mut self.early) {
                self.place(now, ticket);
            }
        }
        self.settle(now);
    }

    pub fn remove(&mut self, now: Instant) {
        self.removed = true;
        self.refuse_all(&Refusal::NotFound);
        self.held.values_mut().for_each(|lease| lease.recalled = true);
        self.spend_all(now, |_| true);
        self.settle(now);
    }

    pub fn release_idle(&mut self, now: Instant) {
        self.spend_all(now, |_| true);
    }

    pub fn tick(&mut self, now: Instant) {
        self.stalled = false;
        self.end_long_waits(now);
        let limits = self.route.limits;
        let keep = self.policy.lease_keep.map_or(limits.idle_timeout, |keep| keep.min(limits.idle_timeout));
        // Without an executor a lease cannot be had again, so none is let go.
        while self.connected
            && let Some(&ticket) = self.idle.front().filter(|&ticket| self.unused_for(now, *ticket) >= keep)
        {
            self.release(now, ticket);
        }
        self.release_shared_if_unused(now, keep);
        for ticket in self.early.clone() {
            if self.unused_for(now, ticket) >= CATCH_UP {
                self.release(now, ticket);
            }
        }
        self.withdraw_surplus();
        self.settle(now);
    }

    fn end_long_waits(&mut self, now: Instant) {
        // These wait for a cold start, which has a time limit of its own.
        for Waiter { deadline, .. } in self.waiters.values_mut().take(self.demand.starting_slots as usize) {
            *deadline = (*deadline).max(now + CATCH_UP);
        }
        let refusal = if self.connected { Refusal::QueueTimeout } else { Refusal::NoExecutor };
        for (waiter, _) in self.waiters.extract_if(.., |_, waiter| waiter.deadline <= now) {
            self.has_news = true;
            self.effects.push_back(Effect::Refuse { waiter, refusal: refusal.clone() });
        }
    }

    fn refuse_all(&mut self, refusal: &Refusal) {
        for waiter in std::mem::take(&mut self.waiters).into_keys() {
            self.has_news = true;
            self.effects.push_back(Effect::Refuse { waiter, refusal: refusal.clone() });
        }
    }

    fn unused_for(&self, now: Instant, ticket: Ticket) -> Duration {
        self.held.get(&ticket).map_or(Duration::ZERO, |lease| now.saturating_duration_since(lease.since))
    }

    fn keeps(&self, grant: &Grant) -> bool {
        !grant.once && self.policy.lease_keep != Some(Duration::ZERO)
    }

    fn occupy(&mut self, now: Instant, ticket: Ticket, trace: Option<TraceId>) {
        let Some(lease) = self.held.get_mut(&ticket) else { return };
        if !lease.is_busy() {
            lease.since = now;
        }
        (lease.in_flight, lease.trace) = (lease.in_flight + 1, trace);
        lease.is_unlimited = false;
        lease.requests += 1;
        self.unreported_requests += 1;
        self.has_news = true;
    }

    /// Decides what becomes of a lease that has no request on it.
    fn place(&mut self, now: Instant, ticket: Ticket) {
        let Some(lease) = self.held.get(&ticket).filter(|lease| !lease.is_busy()) else { return };
        let is_owed = self.demand.slots > 0;
        let is_kept = self.keeps(&lease.grant);
        let is_our_turn = lease.requests == 0 || now.saturating_duration_since(lease.granted_at) < TURN;
        if self.spent.contains(&ticket) {
            let may_release = lease.fault.is_none() || lease.recalled;
            if !self.serve_earlier_waiter(now, ticket) && may_release {
                self.release(now, ticket);
            }
        } else if lease.grant.revision != self.route.revision {
            self.early.insert(ticket);
        } else if lease.grant.shared {
            self.share(now, ticket);
        } else if (!is_owed || is_our_turn)
            && let Some((waiter, Waiter { trace, .. })) = self.waiters.pop_first()
        {
            self.occupy(now, ticket, trace);
            if !is_kept {
                self.spent.insert(ticket);
            }
            self.effects.push_back(Effect::Serve { waiter, ticket });
        } else if is_owed || !is_kept {
            self.give_up(now, ticket);
        } else {
            self.idle.push_back(ticket);
        }
    }

    fn spend_all(&mut self, now: Instant, which: impl Fn(&Held) -> bool) {
        let tickets: Vec<_> = self.held.iter().filter(|(_, lease)| which(lease)).map(|(&ticket, _)| ticket).collect();
        for ticket in tickets {
            self.spend(now, ticket);
        }
    }

    fn spend(&mut self, now: Instant, ticket: Ticket) {
        self.spent.insert(ticket);
        self.held.entry(ticket).and_modify(|lease| lease.last_arrival = None);
        self.shared.retain(|&other| other != ticket);
        self.place(now, ticket);
    }

    fn give_up(&mut self, now: Instant, ticket: Ticket) {
        self.demand.slots = self.demand.slots.saturating_sub(1);
        self.release(now, ticket);
    }

    fn release(&mut self, now: Instant, ticket: Ticket) {
        self.effects.push_back(Effect::Release { ticket, idle: self.unused_for(now, ticket) });
        self.held.remove(&ticket);
        self.early.remove(&ticket);
        self.spent.remove(&ticket);
        if let Some(place) = self.idle.iter().position(|&idle| idle == ticket) {
            self.idle.remove(place);
        }
        self.has_news = true;
    }

    /// How many acquires should be open: one for each waiter, but never for more slots than the function can have.
    fn shortfall(&self) -> usize {
        let crate::contract::FunctionKind::Pooled(limits) = self.route.limits.kind else {
            return self.awaits_a_replica().into();
        };
        let room = limits.slots().saturating_sub(self.held.len() - self.spent.len());
        self.waiters.len().saturating_sub(self.early.len()).min(room)
    }

    /// While anyone waits a surplus acquire stays open, since the next arrival would only open another.
    fn settle(&mut self, now: Instant) {
        if self.waiters.is_empty() {
            self.replaced.clear();
            self.withdraw_surplus();
            while let Some(&ticket) = self.early.first() {
                self.release(now, ticket);
            }
        }
        if self.connected && !self.stalled {
            let shortfall = self.shortfall();
            let mut waiters = self.waiters.keys();
            let is_capped = shortfall < waiters.len();
            for _ in self.pending.len()..shortfall {
                let waiter = if is_capped { waiters.next() } else { waiters.next_back() }.copied().unwrap_or(NOBODY);
                let ticket = self.policy.last_ticket.fetch_add(1, Relaxed) + 1;
                self.pending.insert(ticket, self.route.revision.clone());
                self.effects.push_back(Effect::Acquire { ticket, waiter });
            }
        }
    }

    /// The newest go, so that the oldest keep their place in the executor's queue.
    fn withdraw_surplus(&mut self) {
        while !self.pending.is_empty()
            && self.pending.len() > self.shortfall()
            && let Some((ticket, _)) = self.pending.pop_last()
        {
            self.effects.push_back(Effect::Release { ticket, idle: Duration::ZERO });
        }
    }
}
