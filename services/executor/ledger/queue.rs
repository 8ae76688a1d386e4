//! Acquires in order of arrival, any of which can leave.

use std::{
    collections::{BTreeMap, HashMap},
    net::SocketAddr,
    time::Instant,
};

use crate::contract::{FunctionMeta, LeaseId, TraceId};

pub(super) struct Waiter {
    pub id: LeaseId,
    /// As the holder named it.
    pub function: FunctionMeta,
    pub peer: Option<SocketAddr>,
    pub since: Instant,
    pub trace: Option<TraceId>,
}

impl Waiter {
    pub fn holder(&self) -> String {
        holder(&self.id, self.peer)
    }
}

pub(super) fn holder(id: &LeaseId, peer: Option<SocketAddr>) -> String {
    let router = id.router.as_ref().map(ToString::to_string);
    router.or_else(|| peer.map(|peer| peer.to_string())).unwrap_or_else(|| "unknown".to_owned())
}

#[derive(Default)]
pub(super) struct Queue {
    waiters: BTreeMap<u64, Waiter>,
    places: HashMap<LeaseId, u64>,
    last_place: u64,
}

impl Queue {
    pub fn push(&mut self, waiter: Waiter) {
        self.last_place += 1;
        self.places.insert(waiter.id.clone(), self.last_place);
        self.waiters.insert(self.last_place, waiter);
    }

    pub fn pop(&mut self) -> Option<Waiter> {
        let (_, waiter) = self.waiters.pop_first()?;
        self.places.remove(&waiter.id);
        Some(waiter)
    }

    pub fn remove(&mut self, id: &LeaseId) -> Option<Waiter> {
        self.waiters.remove(&self.places.remove(id)?)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Waiter> {
        self.waiters.values()
    }

    pub fn len(&self) -> usize {
        self.waiters.len()
    }

    pub fn is_empty(&self) -> bool {
        self.waiters.is_empty()
    }

    pub fn last_place(&self) -> u64 {
        self.last_place
    }

    /// Whether any of those who had come by `place` still waits.
    pub fn has_any_through(&self, place: u64) -> bool {
        self.waiters.first_key_value().is_some_and(|(first, _)| *first <= place)
    }

    /// How many of those who had come by `place` still wait.
    pub fn len_through(&self, place: u64) -> usize {
        self.waiters.range(..=place).count()
    }
}
