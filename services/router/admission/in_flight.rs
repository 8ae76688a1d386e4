//! Limits the requests in flight for each key. A key takes memory only while it has one.

use std::{collections::HashMap, hash::Hash, num::NonZeroU32, sync::Arc};

use parking_lot::Mutex;

pub(super) struct InFlight<K>(Arc<Mutex<HashMap<K, u32>>>);

/// Counts as one request of its key until it is dropped.
pub(super) struct Counted<K: Eq + Hash> {
    counts: Arc<Mutex<HashMap<K, u32>>>,
    key: K,
}

impl<K: Clone + Eq + Hash> InFlight<K> {
    pub fn new() -> Self {
        Self(Arc::default())
    }

    pub fn try_add(&self, key: &K, max: NonZeroU32) -> Option<Counted<K>> {
        let mut counts = self.0.lock();
        let count = counts.entry(key.clone()).or_default();
        if *count >= max.get() {
            return None;
        }
        *count += 1;
        Some(Counted { counts: self.0.clone(), key: key.clone() })
    }
}

impl<K: Eq + Hash> Drop for Counted<K> {
    fn drop(&mut self) {
        let mut counts = self.counts.lock();
        match counts.get_mut(&self.key) {
            Some(count @ 2..) => *count -= 1,
            _ => {
                counts.remove(&self.key);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_key_has_its_own_count_and_leaves_nothing_behind() {
        let in_flight = InFlight::new();
        let add = |key| in_flight.try_add(&key, NonZeroU32::new(2).unwrap());
        let mut held = vec![add('b').unwrap(), add('a').unwrap(), add('a').unwrap()];
        assert!(add('a').is_none());
        held.pop();
        assert!(add('a').is_some());
        held.clear();
        assert!(in_flight.0.lock().is_empty());
    }
}
