//! A first-in, first-out queue of the acquires that wait for a slot. Any of them can be removed early.

use std::{
    collections::{BTreeMap, HashMap},
    net::SocketAddr,
    time::Instant,
};

use crate::contract::{FunctionMeta, LeaseId, StickyAcquire, TraceId};

pub(super) struct Waiter {
    pub id: LeaseId,
    /// The function as the holder named it in its acquire.
    pub function: FunctionMeta,
    pub peer: Option<SocketAddr>,
    pub since: Instant,
    pub trace: Option<TraceId>,
    pub sticky: Option<StickyAcquire>,
}

/// Each waiter gets the next position and keeps it, so a position also marks a moment: who had arrived by then.
#[derive(Default)]
pub(super) struct Queue {
    waiters: BTreeMap<u64, Waiter>,
    positions: HashMap<LeaseId, u64>,
    pub last_position: u64,
}

impl Queue {
    pub fn push(&mut self, waiter: Waiter) {
        self.last_position += 1;
        self.positions.insert(waiter.id.clone(), self.last_position);
        self.waiters.insert(self.last_position, waiter);
    }

    pub fn pop(&mut self) -> Option<Waiter> {
        let (_, waiter) = self.waiters.pop_first()?;
        self.positions.remove(&waiter.id);
        Some(waiter)
    }

    pub fn remove(&mut self, id: &LeaseId) -> Option<Waiter> {
        self.waiters.remove(&self.positions.remove(id)?)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Waiter> {
        self.waiters.values()
    }

    /// The waiters that had arrived by `position`.
    pub fn up_to(&self, position: u64) -> impl Iterator<Item = &Waiter> {
        self.waiters.range(..=position).map(|(_, waiter)| waiter)
    }

    pub fn has_any_up_to(&self, position: u64) -> bool {
        self.up_to(position).next().is_some()
    }

    pub fn len(&self) -> usize {
        self.waiters.len()
    }

    pub fn is_empty(&self) -> bool {
        self.waiters.is_empty()
    }
}
