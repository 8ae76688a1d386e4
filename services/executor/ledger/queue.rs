//! Acquires in order of arrival, any of which can leave.

use std::{
    collections::{BTreeMap, HashMap},
    net::SocketAddr,
};

use crate::contract::{FunctionMeta, LeaseId};

pub(super) struct Waiter {
    pub id: LeaseId,
    /// As the holder named it.
    pub function: FunctionMeta,
    pub peer: Option<SocketAddr>,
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

    pub fn len(&self) -> usize {
        self.waiters.len()
    }

    pub fn is_empty(&self) -> bool {
        self.waiters.is_empty()
    }

    pub fn last_place(&self) -> u64 {
        self.last_place
    }

    /// How many of those who had come by `place` still wait.
    pub fn len_through(&self, place: u64) -> usize {
        self.waiters.range(..=place).count()
    }
}
