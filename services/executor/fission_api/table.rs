//! The leases that stock routers hold, by the address that they were given. Dropping an entry frees its slot.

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

/// For the router to connect before its own timeout starts, and for its untap to arrive.
const UNTAP_MARGIN: Duration = Duration::from_secs(5);
/// A router uses a replica's address for a minute, and reports that every 5 s.
const TAP_MARGIN: Duration = Duration::from_secs(65);
/// For a stream with no limit of its own. A v1.27 router holds its slot to the end.
const LONGEST_STREAM: Duration = Duration::from_secs(3600);

pub(super) struct Held {
    pub slot: Call<dyn SlotGuard, LeaseEvent>,
    pub grant: Arc<Grant>,
    pub limits: Limits,
    pub asked_as: Metadata,
    pub last_used: Instant,
}

impl Held {
    fn is_over(&mut self, now: Instant) -> bool {
        let longest = (self.limits.streaming)
            .map_or(self.limits.function_timeout, |streaming| streaming.max_duration.unwrap_or(LONGEST_STREAM));
        let margin = if self.limits.is_replicated { TAP_MARGIN } else { UNTAP_MARGIN };
        now.saturating_duration_since(self.last_used) >= longest.saturating_add(margin)
            // A replica's lease only keeps it awake, and nobody will untap it.
            || self.limits.is_replicated && self.is_recalled()
    }

    fn is_recalled(&mut self) -> bool {
        !matches!(self.slot.messages.next().now_or_never(), None | Some(Some(LeaseEvent::Traced)))
    }
}

/// Each list is oldest first, and is bounded by its pod's slots.
#[derive(Default)]
pub(super) struct Table(HashMap<SocketAddr, Vec<Held>>);

impl Table {
    pub fn insert(&mut self, held: Held) {
        let at_address = self.0.entry(held.grant.address).or_default();
        // One lease on a replica does for all callers.
        at_address.retain(|other| !(other.limits.is_replicated && other.grant.pod == held.grant.pod));
        at_address.push(held);
    }

    /// An untap does not say which request ended. Taking the oldest slot expires none whose request is within its time.
    /// The name is compared because an address passes to other pods.
    pub fn take(&mut self, tap: &Tap) -> Option<Held> {
        let at_address = self.0.get_mut(&tap.address()?)?;
        let is_meant = |held: &Held| !held.limits.is_replicated && tap.function.may_be(&held.asked_as);
        at_address.iter().position(is_meant).map(|index| at_address.remove(index))
    }

    /// Returns whether the address is known.
    pub fn touch(&mut self, tap: &Tap, now: Instant) -> bool {
        let Some(at_address) = tap.address().and_then(|address| self.0.get_mut(&address)) else { return false };
        at_address.iter_mut().filter(|held| held.limits.is_replicated).for_each(|held| held.last_used = now);
        !at_address.is_empty()
    }

    pub fn take_expired(&mut self, now: Instant) -> Vec<Held> {
        let mut expired = Vec::new();
        self.0.retain(|_, at_address| {
            expired.extend(at_address.extract_if(.., |held| held.is_over(now)));
            !at_address.is_empty()
        });
        expired
    }
}
