//! Keeps a write that does not help from being repeated at once.

use std::{
    collections::HashMap,
    hash::Hash,
    time::{Duration, Instant},
};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

pub(super) struct Retries<K>(HashMap<K, Attempts>);

struct Attempts {
    pause: Duration,
    next: Instant,
    is_needed: bool,
}

impl<K> Default for Retries<K> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Eq + Hash> Retries<K> {
    /// To be asked in each round, of every write that is still needed.
    pub fn is_due(&mut self, write: &K) -> bool {
        self.0.get_mut(write).is_none_or(|attempts| {
            attempts.is_needed = true;
            attempts.next <= Instant::now()
        })
    }

    /// Returns whether it is the first attempt.
    pub fn attempt(&mut self, write: K) -> bool {
        let pause = self.0.get(&write).map_or(FIRST_PAUSE, |attempts| (attempts.pause * 2).min(LONGEST_PAUSE));
        self.0.insert(write, Attempts { pause, next: Instant::now() + pause, is_needed: true }).is_none()
    }

    /// Forgets the writes that are no longer needed, and returns whether any is left.
    pub fn end_round(&mut self) -> bool {
        self.0.retain(|_, attempts| std::mem::take(&mut attempts.is_needed));
        !self.0.is_empty()
    }
}
