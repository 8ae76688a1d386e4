//! The part of the ledger that all functions share: the time, the outgoing commands and the known routers.

use std::{
    collections::BTreeMap,
    ops::RangeInclusive,
    time::{Duration, Instant},
};

use super::command::Command;
use crate::contract::{Key, LeaseId, LeaseNumber, PodName, RouterId, Session, ToRouter};

/// A deadline that is noticed this late means that the executor's own process was paused, so no router is to blame.
pub(super) const PAUSE_THRESHOLD: Duration = Duration::from_secs(2);

pub(super) struct Context {
    /// The time of the event that is being handled.
    pub now: Instant,
    pub commands: Vec<Command>,
    /// Has an entry for every lease and every waiter.
    pub function_of_lease: BTreeMap<LeaseId, Key>,
    pub routers: BTreeMap<RouterId, Router>,
    /// Starts, polls and the leases of direct clients all take their ids from this counter.
    pub last_serial: u64,
    /// The previous executor's pods have yet to be adopted, so none is started ahead of a call.
    pub expects_recovery: bool,
    /// See `expired_term`.
    pub is_term_expired: bool,
}

pub(super) struct Router {
    pub session: u64,
    /// The leases of a disconnected router are "parked": they stay taken until it reconnects or is declared lost.
    pub is_connected: bool,
    pub last_heard: Instant,
    /// When its session ended, if it has.
    pub disconnected_at: Instant,
    /// It has been disconnected for so long that it has probably ended.
    pub is_overdue: bool,
    pub pod: Option<PodName>,
    /// Its pod's status has shown an ended router, and nothing has been heard from it since.
    pub has_pod_ended: bool,
    /// Whether it keeps the rules that make it safe to lend slots in an expired term.
    pub follows_terms: bool,
}

impl Context {
    pub fn new(now: Instant) -> Self {
        Self {
            now,
            commands: Vec::new(),
            function_of_lease: BTreeMap::new(),
            routers: BTreeMap::new(),
            last_serial: 0,
            expects_recovery: false,
            is_term_expired: false,
        }
    }

    pub fn next_serial(&mut self) -> u64 {
        self.last_serial += 1;
        self.last_serial
    }

    pub fn is_open(&self, session: &Session) -> bool {
        self.routers.get(&session.router).is_some_and(|router| router.is_connected && router.session == session.number)
    }

    /// Sends a message on the router's control stream. Returns false if the router is disconnected.
    pub fn send_control(&mut self, router: &RouterId, message: ToRouter) -> bool {
        let is_connected = self.routers.get(router).is_some_and(|router| router.is_connected);
        if is_connected {
            self.commands.push(Command::Control(router.clone(), message));
        }
        is_connected
    }

    /// Sends a message to every connected router.
    pub fn broadcast(&mut self, message: &ToRouter) {
        let connected = self.routers.iter().filter(|(_, router)| router.is_connected);
        self.commands.extend(connected.map(|(id, _)| Command::Control(id.clone(), message.clone())));
    }
}

/// Selects one router's entries from a map or set that is ordered by `LeaseId`.
pub(super) fn leases_of(router: &RouterId) -> RangeInclusive<LeaseId> {
    LeaseId::of(router, 0)..=LeaseId::of(router, LeaseNumber::MAX)
}

/// Narrows a count for the wire.
pub(super) fn saturating_u32(number: usize) -> u32 {
    u32::try_from(number).unwrap_or(u32::MAX)
}
