//! Who holds which slot: a pure state machine, with no I/O and no clock of its own.
//!
//! Each method is one event. The caller passes the time, carries out [`Ledger::take_commands`], and calls
//! [`Ledger::tick`] at [`Ledger::next_deadline`].

mod account;
mod census;
mod command;
mod demand;
mod explain;
mod outdated;
mod pod;
mod queue;
mod recovery;
mod replicas;
mod room;
mod routers;
mod supply;
#[cfg(test)]
mod tests;
mod view;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use self::{account::Account, queue::Waiter, recovery::Recovery, routers::Router};
pub(crate) use self::{
    census::Census,
    command::{Command, RetireReason, StartId, StartReason},
    recovery::Adoptee,
    view::Clock,
};
use super::backend::{Endpoint, StartError};
use crate::contract::{Acquire, Error, FunctionRoute, Key, LeaseId, PodName, RouterId};

pub(crate) struct Ledger {
    accounts: BTreeMap<Key, Account>,
    /// When each account next needs attention.
    alarms: BTreeSet<(Instant, Key)>,
    last_roll_call: Instant,
    recovery: Option<Recovery>,
    desk: Desk,
}

/// What all accounts share.
struct Desk {
    now: Instant,
    commands: Vec<Command>,
    /// The function of every lease and waiter. A router's entries lie side by side.
    index: BTreeMap<LeaseId, Key>,
    routers: BTreeMap<RouterId, Router>,
    serial: u64,
}

impl Desk {
    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }
}

impl Ledger {
    pub fn new(now: Instant) -> Self {
        let desk = Desk { now, commands: Vec::new(), index: BTreeMap::new(), routers: BTreeMap::new(), serial: 0 };
        Self { accounts: BTreeMap::new(), alarms: BTreeSet::new(), last_roll_call: now, recovery: None, desk }
    }

    pub fn take_commands(&mut self) -> Vec<Command> {
        std::mem::take(&mut self.desk.commands)
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.alarms.first().map(|(at, _)| *at).into_iter().chain(self.next_roll_call()).min()
    }

    pub fn tick(&mut self, now: Instant) {
        self.desk.now = now;
        self.roll_call();
        self.end_recovery_if_due();
        let due: Vec<Key> = self.alarms.iter().take_while(|(at, _)| *at <= now).map(|(_, key)| key.clone()).collect();
        for key in due {
            self.update(&key, |_, _| ());
        }
    }

    pub fn set_function(&mut self, now: Instant, route: Arc<FunctionRoute>) {
        self.desk.now = now;
        let key = route.meta.key().clone();
        self.accounts.entry(key.clone()).or_insert_with(|| Account::new(route.clone()));
        self.update(&key, |account, desk| account.set_route(desk, route));
    }

    pub fn remove_function(&mut self, now: Instant, function: &Key) {
        self.desk.now = now;
        self.update(function, Account::close);
    }

    /// Queues for a slot. The grant, or a later refusal, comes as a command.
    pub fn acquire(&mut self, now: Instant, acquire: Acquire, peer: Option<SocketAddr>) -> Result<LeaseId, Error> {
        self.desk.now = now;
        let key = acquire.function.key().clone();
        let id = match &acquire.holder {
            Some((session, _)) if !self.desk.is_open(session) => return Err(Error::StaleSession),
            Some((session, ticket)) => LeaseId::of(&session.router, *ticket),
            None => LeaseId { router: None, ticket: self.desk.next_serial() },
        };
        if self.desk.index.contains_key(&id) {
            return Err(Error::Invalid(format!("ticket {} is already in use", id.ticket)));
        }
        let waiter = Waiter { id: id.clone(), function: acquire.function, peer, since: now, trace: acquire.trace };
        self.update(&key, |account, desk| account.enqueue(desk, waiter)).ok_or_else(|| Error::no_function(&key))??;
        Ok(id)
    }

    /// Frees a slot whose last request ended `idle` ago, or withdraws a waiter. A repeat does nothing.
    pub fn release(&mut self, now: Instant, id: &LeaseId, idle: Duration) {
        self.desk.now = now;
        self.update_lease(id, |account, desk| account.end(desk, id, idle));
    }

    /// A lease's stream ended without a release.
    pub fn stream_ended(&mut self, now: Instant, id: &LeaseId) {
        self.desk.now = now;
        let lease = self.desk.index.get(id).and_then(|key| self.accounts.get(key)?.leases.get(id));
        match (&id.router, lease) {
            (Some(_), Some(lease)) if !lease.has_stream => {}
            // A request may still be running, and only the router's next hello can tell.
            (Some(router), Some(_)) => self.end_session(router),
            _ => self.release(now, id, Duration::ZERO),
        }
    }

    /// The start has taken a pod, or is making one. From now on it is finished even if nobody waits for it.
    pub fn start_began(&mut self, function: &Key, start: StartId) {
        if let Some(account) = self.accounts.get_mut(function) {
            account.supply.note_that_it_began(start);
        }
    }

    pub fn started(&mut self, now: Instant, function: &Key, start: StartId, pod: PodName, endpoint: Endpoint) {
        self.desk.now = now;
        let wanted = self.update(function, |account, desk| account.started(desk, start, pod.clone(), endpoint));
        if wanted != Some(true) {
            let function = function.clone();
            let reason = RetireReason::Changed;
            self.desk.commands.push(Command::Retire { function, pod, grace: pod::SHORT_GRACE, reason });
        }
    }

    pub fn start_failed(&mut self, now: Instant, function: &Key, start: StartId, error: StartError) {
        self.desk.now = now;
        self.update(function, |account, desk| account.start_failed(desk, start, error));
    }

    /// Lends the pod no more, recalls its leases, and retires it when they have ended.
    pub fn drain(&mut self, now: Instant, function: &Key, pod: &PodName, reason: RetireReason) {
        self.desk.now = now;
        self.update(function, |account, desk| account.drain(desk, pod, reason));
    }

    /// The pod's holder releases before its requests end, so they get their time whenever the pod is retired.
    pub fn allow_for_stragglers(&mut self, function: &Key, pod: &PodName) {
        if let Some(pod) = self.accounts.get_mut(function).and_then(|account| account.pods.get_mut(pod)) {
            pod.grace = pod.grace.max(pod.function_timeout);
        }
    }

    /// Starts pods until the function has this many, or one fails.
    pub fn warm(&mut self, now: Instant, function: &Key, pods: usize) -> Result<(), Error> {
        self.desk.now = now;
        let warmed = self.update(function, |account, desk| (!account.closed).then(|| account.warm(desk, pods)));
        warmed.flatten().ok_or_else(|| Error::no_function(function))
    }

    pub fn is_warming(&self, function: &Key) -> bool {
        self.accounts.get(function).is_some_and(|account| account.supply.pods_to_warm > 0)
    }

    fn update_lease(&mut self, id: &LeaseId, change: impl FnOnce(&mut Account, &mut Desk)) {
        if let Some(key) = self.desk.index.get(id).cloned() {
            self.update(&key, change);
        }
    }

    /// The only way to change an account, so that every change is followed by its consequences.
    fn update<T>(&mut self, key: &Key, change: impl FnOnce(&mut Account, &mut Desk) -> T) -> Option<T> {
        let account = self.accounts.get_mut(key)?;
        let result = change(account, &mut self.desk);
        let alarm = account.settle(&mut self.desk);
        let before = std::mem::replace(&mut account.alarm, alarm);
        if before != alarm {
            if let Some(at) = before {
                self.alarms.remove(&(at, key.clone()));
            }
            self.alarms.extend(alarm.map(|at| (at, key.clone())));
        }
        if account.is_finished() {
            self.accounts.remove(key);
        }
        Some(result)
    }
}
