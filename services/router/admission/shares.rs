//! Divides the router's room for requests among functions, so that flooded ones leave some for the others.
//!
//! A function may have as many requests as there is room left. Alone it gets half of the router, and two that are
//! flooded get a third each. Network switches share their buffers by the same rule, and call it a dynamic threshold.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

pub(super) struct Shares {
    capacity: usize,
    /// How many requests a function may have even if others have taken all that they can.
    guaranteed: usize,
    total: Arc<AtomicUsize>,
}

/// Counts as one request, of its function and of the router, until it is dropped.
pub(super) struct Share {
    /// Whether the function already had over an eighth of the router.
    pub is_function_flooded: bool,
    own: Arc<AtomicUsize>,
    total: Arc<AtomicUsize>,
}

impl Shares {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, guaranteed: (capacity / 128).clamp(1, 16), total: Arc::default() }
    }

    /// `own` counts the function's requests.
    pub fn try_take(&self, own: &Arc<AtomicUsize>) -> Option<Share> {
        let earlier = own.fetch_add(1, Relaxed);
        let room = self.capacity.saturating_sub(self.total.fetch_add(1, Relaxed));
        let eighth = self.capacity / 8;
        let share = Share { is_function_flooded: earlier > eighth, own: own.clone(), total: self.total.clone() };
        // If the last eighth were shared too, a dozen functions that each took half of what was left would fill the
        // router.
        (earlier < self.guaranteed || (earlier < room && room > eighth)).then_some(share)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.own.fetch_sub(1, Relaxed);
        self.total.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn functions_that_take_all_they_can_leave_room_for_more() {
        let shares = Shares::new(2048);
        let flood = || {
            let function = Arc::default();
            Vec::from_iter(std::iter::from_fn(|| shares.try_take(&function)))
        };
        let held = [(); 6].map(|()| flood());
        assert_eq!(held.each_ref().map(Vec::len), [1024, 512, 256, 16, 16, 16]);
        drop(held);
        assert_eq!(flood().len(), 1024);
    }
}
