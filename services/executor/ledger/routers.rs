//! Routers' sessions: hello, what they say after it, and what happens when they fall silent.

use std::{
    collections::{BTreeSet, HashSet},
    ops::RangeInclusive,
    time::{Duration, Instant},
};

use super::{Command, Desk, Ledger, RetireReason, account::Account, pod::Lease};
use crate::contract::{
    Answer, Error, Fault, FromRouter, FunctionUsage, Hello, Key, LeaseEvent, LeaseId, PodName, RouterId, Session,
    Ticket, ToRouter,
};

pub(super) const LOST_AFTER: Duration = Duration::from_secs(10);
const ROLL_CALL_INTERVAL: Duration = Duration::from_millis(250);
/// A tick this late means that the executor itself stood still.
pub(super) const PAUSED_AFTER: Duration = Duration::from_secs(2);

pub(super) struct Router {
    session: u64,
    /// While it is not, its leases are parked.
    pub is_connected: bool,
    pub last_heard: Instant,
}

impl Desk {
    pub fn is_open(&self, session: &Session) -> bool {
        self.routers.get(&session.router).is_some_and(|router| router.is_connected && router.session == session.number)
    }

    /// False if the router is out of touch.
    pub fn tell(&mut self, router: &RouterId, message: ToRouter) -> bool {
        let is_connected = self.routers.get(router).is_some_and(|router| router.is_connected);
        if is_connected {
            self.commands.push(Command::Tell(router.clone(), message));
        }
        is_connected
    }
}

pub(super) fn tickets_through(router: &RouterId, last: Ticket) -> RangeInclusive<LeaseId> {
    LeaseId::of(router, 0)..=LeaseId::of(router, last)
}

impl Ledger {
    /// Ends the session that this one replaces.
    pub fn supersede(&mut self, now: Instant, session: &Session) -> Result<(), Error> {
        self.desk.now = now;
        if self.desk.routers.get(&session.router).is_some_and(|known| known.session >= session.number) {
            return Err(Error::StaleSession);
        }
        self.end_session(&session.router);
        Ok(())
    }

    pub fn hello(&mut self, now: Instant, Hello { session, holdings }: Hello) -> Result<(), Error> {
        self.supersede(now, &session)?;
        let router = &session.router;
        if self.desk.routers.is_empty() {
            self.last_roll_call = now;
        }
        self.desk
            .routers
            .insert(router.clone(), Router { session: session.number, is_connected: true, last_heard: now });
        self.desk.tell(router, ToRouter::Welcome);

        let listed: HashSet<Ticket> =
            holdings.iter().flat_map(|holding| &holding.leases).map(|(ticket, _)| *ticket).collect();
        self.for_each_stake(router, |account, desk| account.keep_only(desk, router, Ticket::MAX, &listed));
        for holding in holdings {
            let known = self.update(&holding.function, |account, desk| {
                for (ticket, pod) in &holding.leases {
                    account.resume(desk, LeaseId::of(router, *ticket), pod);
                }
            });
            for (ticket, _) in holding.leases.iter().filter(|_| known.is_none()) {
                self.desk.tell(router, ToRouter::Recalled { function: holding.function.clone(), ticket: *ticket });
            }
        }
        if let Some(recovery) = &mut self.recovery {
            recovery.awaited.remove(router);
        }
        self.end_recovery_if_due();
        Ok(())
    }

    pub fn heard(&mut self, now: Instant, session: &Session, message: FromRouter) {
        self.desk.now = now;
        let router = &session.router;
        if !self.desk.is_open(session) {
            return;
        }
        self.desk.routers.entry(router.clone()).and_modify(|router| router.last_heard = now);
        match message {
            FromRouter::Usage { functions, .. } => {
                for usage in functions {
                    self.update(&usage.function, |account, desk| account.note_usage(desk, router, &usage));
                }
            }
            FromRouter::Answer(answer) => {
                self.update(&answer.function, |account, desk| account.answered(desk, router, &answer));
            }
            FromRouter::PodFault { ticket, fault } => {
                let id = LeaseId::of(router, ticket);
                self.update_lease(&id, |account, desk| account.pod_fault(desk, &id, fault));
            }
            FromRouter::Released { ticket, idle } => self.release(now, &LeaseId::of(router, ticket), idle),
            FromRouter::Goodbye => {
                self.end_session(router);
                self.for_each_stake(router, |account, desk| {
                    account.keep_only(desk, router, Ticket::MAX, &HashSet::new())
                });
                self.desk.routers.remove(router);
            }
        }
    }

    /// A control stream ended.
    pub fn session_ended(&mut self, now: Instant, session: &Session) {
        self.desk.now = now;
        if self.desk.is_open(session) {
            self.end_session(&session.router);
        }
    }

    /// Parks the router's leases and drops its waiters.
    pub(super) fn end_session(&mut self, router: &RouterId) {
        let Some(known) = self.desk.routers.get_mut(router).filter(|known| known.is_connected) else { return };
        known.is_connected = false;
        self.desk.commands.push(Command::EndSession(router.clone()));
        self.for_each_stake(router, |account, desk| {
            for ticket in account.holders.queued(router).collect::<Vec<_>>() {
                account.end(desk, &LeaseId::of(router, ticket), Duration::ZERO);
            }
            account.holders.forget_session(router);
        });
    }

    pub(super) fn next_roll_call(&self) -> Option<Instant> {
        (!self.desk.routers.is_empty() || self.recovery.is_some()).then(|| self.last_roll_call + ROLL_CALL_INTERVAL)
    }

    pub(super) fn roll_call(&mut self) {
        let now = self.desk.now;
        if now - std::mem::replace(&mut self.last_roll_call, now) >= PAUSED_AFTER {
            self.desk.routers.values_mut().for_each(|router| router.last_heard = now);
            self.recovery.iter_mut().for_each(|recovery| recovery.began = now);
        }
        let silent = self.desk.routers.iter().filter(|(_, router)| now - router.last_heard >= LOST_AFTER);
        for router in silent.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.end_session(&router);
            self.for_each_stake(&router, |account, desk| account.write_off(desk, &router));
            self.desk.routers.remove(&router);
        }
    }

    fn for_each_stake(&mut self, router: &RouterId, mut change: impl FnMut(&mut Account, &mut Desk)) {
        let booked = self.desk.index.range(tickets_through(router, Ticket::MAX)).map(|(_, key)| key);
        let reported = self.accounts.iter().filter(|(_, account)| account.holders.has(router)).map(|(key, _)| key);
        for key in booked.chain(reported).cloned().collect::<BTreeSet<Key>>() {
            self.update(&key, &mut change);
        }
    }
}

impl Account {
    fn leases_of(&self, router: &RouterId, last: Ticket) -> impl Iterator<Item = Ticket> {
        self.leases.range(tickets_through(router, last)).map(|(id, _)| id.ticket)
    }

    /// Ends the router's leases and waits, up to ticket `last`, that it did not list.
    fn keep_only(&mut self, desk: &mut Desk, router: &RouterId, last: Ticket, listed: &HashSet<Ticket>) {
        let known = self.leases_of(router, last).chain(self.holders.queued(router).filter(|&ticket| ticket <= last));
        for ticket in known.filter(|ticket| !listed.contains(ticket)).collect::<Vec<_>>() {
            self.end(desk, &LeaseId::of(router, ticket), Duration::ZERO);
        }
    }

    fn answered(&mut self, desk: &mut Desk, router: &RouterId, answer: &Answer) {
        self.keep_only(desk, router, answer.last_ticket, &answer.tickets.iter().copied().collect());
        self.supply.answered(desk, router, answer);
    }

    fn resume(&mut self, desk: &mut Desk, id: LeaseId, name: &PodName) {
        if let Some(lease) = self.leases.get_mut(&id) {
            if std::mem::take(&mut lease.has_stream) {
                desk.commands.push(Command::Lease(id.clone(), LeaseEvent::Ended(Ok(()))));
            }
        } else if !desk.index.contains_key(&id) {
            let pod = name.clone();
            let function = self.route.meta.clone();
            let lease = Lease {
                pod,
                function,
                peer: None,
                has_stream: false,
                busy: true,
                since: desk.now,
                requests: 0,
                trace: None,
            };
            self.book(desk, id.clone(), lease);
        }
        match self.leases.get(&id).and_then(|lease| Some((lease.pod.clone(), self.pods.get(&lease.pod)?))) {
            // A recall that was sent before may have been lost.
            None => self.recall(desk, &id),
            Some((_, pod)) if pod.is_draining() => self.recall(desk, &id),
            Some((name, pod)) if pod.leases.len() > self.slots_per_pod() => {
                self.drain(desk, &name, RetireReason::Overbooked);
            }
            Some(_) => {}
        }
    }

    fn pod_fault(&mut self, desk: &mut Desk, id: &LeaseId, fault: Fault) {
        if self.is_replicated() {
            return self.shun(desk, id);
        }
        let reason = match fault {
            Fault::Unreachable => RetireReason::Unreachable,
            Fault::TimedOut => RetireReason::TimedOut,
        };
        if let Some(pod) = self.leases.get(id).map(|lease| lease.pod.clone()) {
            self.drain(desk, &pod, reason);
        }
    }

    /// The router's requests may still be running, so its pods are never lent again, and get time to finish.
    fn write_off(&mut self, desk: &mut Desk, router: &RouterId) {
        for ticket in self.leases_of(router, Ticket::MAX).collect::<Vec<_>>() {
            let id = LeaseId::of(router, ticket);
            let Some(name) = self.leases.get(&id).map(|lease| lease.pod.clone()) else { continue };
            if let Some(pod) = self.pods.get_mut(&name) {
                pod.may_still_serve(router);
            }
            if !self.is_replicated() {
                // The recall also reaches a router whose control stream alone is stuck.
                self.drain(desk, &name, RetireReason::RouterLost(router.clone()));
            }
            self.end(desk, &id, Duration::ZERO);
        }
    }

    fn note_usage(&mut self, desk: &Desk, router: &RouterId, usage: &FunctionUsage) {
        self.requests = self.requests.saturating_add(usage.requests);
        let (lasted, trace) = usage.longest_wait.unwrap_or_default();
        self.holders.report_waiters(router, usage.waiters, (desk.now.checked_sub(lasted).unwrap_or(desk.now), trace));
        for used in &usage.leases {
            if let Some(lease) = self.leases.get_mut(&LeaseId::of(router, used.ticket)) {
                lease.busy = used.busy;
                lease.since = desk.now.checked_sub(used.lasted).unwrap_or(lease.since);
                (lease.requests, lease.trace) = (used.requests, used.trace);
            }
        }
    }
}
