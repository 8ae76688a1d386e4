//! Bounds the memory that large heads and uploads take while the router buffers them.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

/// A head or a read up to this size is not counted, so ordinary requests are served even when the budget is used up.
pub(crate) const UNCOUNTED_BYTES: usize = 12 << 10;

pub(crate) struct Budget {
    limit: usize,
    used: AtomicUsize,
}

/// Bytes of a [`Budget`], which are given back when this is dropped.
pub(crate) struct Reservation {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Budget {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, used: AtomicUsize::new(0) })
    }

    pub fn reserve(self: &Arc<Self>, bytes: usize) -> Option<Reservation> {
        let mut reservation = Reservation::empty(self);
        reservation.grow_to(bytes).then_some(reservation)
    }
}

impl Reservation {
    pub fn empty(budget: &Arc<Budget>) -> Self {
        Self { budget: budget.clone(), bytes: 0 }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Returns false, and changes nothing, if the budget has no room.
    #[must_use]
    pub fn grow_to(&mut self, bytes: usize) -> bool {
        self.grow_within(bytes, self.budget.limit)
    }

    /// For a buffer that only makes things faster. It grows only while three quarters of the budget stay free.
    pub fn grow_if_spare(&mut self, bytes: usize) {
        self.grow_within(bytes, self.budget.limit / 4);
    }

    fn grow_within(&mut self, bytes: usize, ceiling: usize) -> bool {
        if bytes <= self.bytes {
            return true;
        }
        let add = |used: usize| used.checked_add(bytes - self.bytes).filter(|sum| *sum <= ceiling);
        let has_room = self.budget.used.try_update(Relaxed, Relaxed, add).is_ok();
        if has_room {
            self.bytes = bytes;
        }
        has_room
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(self.bytes, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn optional_buffers_leave_room_and_dropping_gives_it_back() {
        let budget = Budget::new(100);
        let mut optional = Reservation::empty(&budget);
        optional.grow_if_spare(25);
        optional.grow_if_spare(26);
        assert_eq!(optional.bytes(), 25);
        let needed = budget.reserve(75).unwrap();
        assert!(budget.reserve(1).is_none());
        drop((optional, needed));
        assert!(budget.reserve(100).is_some());
    }
}
