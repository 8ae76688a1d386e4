//! The acquires of one function that wait for their keys' pods. `sticky` decides what becomes of them.

use std::{collections::VecDeque, time::Instant};

use super::queue::Waiter;
use crate::contract::{LeaseId, PodName, ServingPods, StickyKey};

#[derive(Default)]
pub(super) struct StickyQueue {
    /// Empty unless the function has sticky routing.
    pub pods: ServingPods,
    /// The oldest is first.
    pub waiters: VecDeque<StickyWaiter>,
}

pub(super) struct StickyWaiter {
    pub acquire: Waiter,
    pub key: StickyKey,
    pub pod: Option<PodName>,
    pub until: Instant,
}

impl StickyQueue {
    pub fn pod_of(&self, waiter: &Waiter) -> Option<&PodName> {
        self.pods.pod_of(waiter.sticky?.key)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Waiter> {
        self.waiters.iter().map(|waiter| &waiter.acquire)
    }

    pub fn len(&self) -> usize {
        self.waiters.len()
    }

    pub fn remove(&mut self, id: &LeaseId) -> Option<Waiter> {
        let index = self.waiters.iter().position(|waiter| waiter.acquire.id == *id)?;
        self.waiters.remove(index).map(|waiter| waiter.acquire)
    }

    /// When the next wait ends.
    pub fn deadline(&self) -> Option<Instant> {
        self.waiters.iter().map(|waiter| waiter.until).min()
    }
}
