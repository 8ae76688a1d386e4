//! Limits the rate of requests for each key, in bounded memory.

use std::{collections::HashMap, hash::Hash, time::Duration};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter, clock::Clock};
use parking_lot::Mutex;

/// A key is remembered until at least this many others have been seen since its last request.
const GENERATION_SIZE: usize = 50_000;

/// governor's own keyed limiter keeps every key that has used any of its quota, so callers with many addresses could
/// fill the memory. This forgets the least recently seen keys, which then start afresh.
pub(super) struct Rates<K>(Mutex<Generations<K>>);

struct Generations<K> {
    recent: HashMap<K, DefaultDirectRateLimiter>,
    older: HashMap<K, DefaultDirectRateLimiter>,
}

impl<K: Clone + Eq + Hash> Rates<K> {
    pub fn new() -> Self {
        Self(Mutex::new(Generations { recent: HashMap::new(), older: HashMap::new() }))
    }

    /// Counts a request, or says how long it is until one would pass. A key must always be given the same quota.
    pub fn check(&self, key: &K, quota: Quota) -> Result<(), Duration> {
        let Generations { recent, older } = &mut *self.0.lock();
        if recent.len() >= GENERATION_SIZE {
            std::mem::swap(recent, older);
            recent.clear();
        }
        let limiter = recent
            .entry(key.clone())
            .or_insert_with(|| older.remove(key).unwrap_or_else(|| RateLimiter::direct(quota)));
        limiter.check().map_err(|refusal| refusal.wait_time_from(limiter.clock().now()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crowd_takes_bounded_memory_and_does_not_free_a_caller_that_keeps_calling() {
        let hour = Duration::from_secs(3600);
        let quota = Quota::with_period(hour).unwrap();
        let rates = Rates::new();
        assert_eq!(rates.check(&0, quota), Ok(()));
        for key in 1..=3 * GENERATION_SIZE {
            assert_eq!(rates.check(&key, quota), Ok(()));
            if key % (GENERATION_SIZE / 2) == 0 {
                assert!(rates.check(&0, quota).is_err_and(|wait| hour / 2 < wait && wait <= hour));
            }
        }
        let generations = rates.0.lock();
        assert!(generations.recent.len() + generations.older.len() <= 2 * GENERATION_SIZE);
    }
}
