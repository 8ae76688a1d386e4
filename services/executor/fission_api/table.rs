//! The leases that are held on behalf of Fission's routers, indexed by the pod address that each was given.
//!
//! A Fission router "untaps" a pooled pod when its request is done, and "taps" a replica now and then while it uses it.
//! Dropping an entry frees its slot.

use std::{
    collections::HashMap,
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::{FutureExt, StreamExt};

use super::wire::{Metadata, Tap};
use crate::contract::{
    Grant, LeaseEvent, Limits,
    server::{Call, SlotGuard},
};

/// Extra time for the router to connect before its own timeout starts, and for its untap to arrive.
const UNTAP_MARGIN: Duration = Duration::from_secs(5);
/// A router caches a replica's address for a minute, and reports its use every 5 s.
const TAP_MARGIN: Duration = Duration::from_secs(65);
/// The limit for a streaming function that sets none. A v1.27 router holds its slot until the stream ends.
const LONGEST_STREAM: Duration = Duration::from_secs(3600);

pub(super) struct HeldLease {
    pub call: Call<dyn SlotGuard, LeaseEvent>,
    pub grant: Arc<Grant>,
    pub limits: Limits,
    /// The function as the router named it in its lookup.
    pub requested: Metadata,
    pub last_used: Instant,
}

impl HeldLease {
    fn has_expired(&self, margin: Duration) -> bool {
        let longest_request = match self.limits.streaming {
            Some(streaming) => streaming.max_duration.unwrap_or(LONGEST_STREAM),
            None => self.limits.function_timeout,
        };
        self.last_used.elapsed() >= longest_request.saturating_add(margin)
    }

    fn is_recalled(&mut self) -> bool {
        !matches!(self.call.messages.next().now_or_never(), None | Some(Some(LeaseEvent::Traced)))
    }
}

type ByAddress = HashMap<SocketAddr, Vec<HeldLease>>;

#[derive(Default)]
pub(super) struct Table {
    /// One lease for each request on a pooled pod, oldest first. The pod's slots bound each list.
    slots: ByAddress,
    /// One lease for each replica, shared by all callers. It only keeps the function awake.
    replicas: ByAddress,
}

impl Table {
    pub fn insert(&mut self, lease: HeldLease) {
        if lease.grant.shared {
            let leases = self.replicas.entry(lease.grant.address).or_default();
            leases.retain(|other| other.grant.pod != lease.grant.pod);
            leases.push(lease);
        } else {
            self.slots.entry(lease.grant.address).or_default().push(lease);
        }
    }

    /// An untap does not say which request ended. The oldest slot is taken, so that a slot never expires while its
    /// request is within its time limit. The function's name is compared too, because addresses are reused.
    pub fn untap(&mut self, tap: &Tap) -> Option<HeldLease> {
        let leases = self.slots.get_mut(&tap.address()?)?;
        leases.iter().position(|lease| tap.function.matches(&lease.requested)).map(|index| leases.remove(index))
    }

    /// Renews the lease on a replica. Returns whether any lease is held at the address.
    pub fn tap(&mut self, tap: &Tap) -> bool {
        let Some(address) = tap.address() else { return false };
        self.replicas.get_mut(&address).into_iter().flatten().for_each(|lease| lease.last_used = Instant::now());
        self.replicas.contains_key(&address) || self.slots.get(&address).is_some_and(|leases| !leases.is_empty())
    }

    pub fn take_expired_slots(&mut self) -> Vec<HeldLease> {
        take_if(&mut self.slots, |lease| lease.has_expired(UNTAP_MARGIN))
    }

    /// Includes the recalled ones, because no untap will ever end them.
    pub fn take_unused_replicas(&mut self) -> Vec<HeldLease> {
        take_if(&mut self.replicas, |lease| lease.has_expired(TAP_MARGIN) || lease.is_recalled())
    }
}

fn take_if(table: &mut ByAddress, matches: fn(&mut HeldLease) -> bool) -> Vec<HeldLease> {
    let taken = table.values_mut().flat_map(|leases| leases.extract_if(.., matches)).collect();
    table.retain(|_, leases| !leases.is_empty());
    taken
}
