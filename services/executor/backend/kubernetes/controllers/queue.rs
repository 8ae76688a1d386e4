//! The objects that a controller has yet to look at, and the back-off of the writes that it has tried.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque},
    ops::Bound::{Excluded, Unbounded},
    time::Duration,
};

use backon::ExponentialBuilder;
use tokio::time::Instant;

use crate::{
    contract::{Key, Namespace},
    kubernetes::{ApiError, RetryTimer, backoff},
};

/// The limit for each controller, so that none holds up the others.
const WRITES_PER_PASS: usize = 20;
const BACKOFF: ExponentialBuilder = backoff::unlimited(Duration::from_secs(1), Duration::from_secs(300));

/// Namespaces take turns, and each has its objects in order. `W` tells one write to an object from another, which
/// starts with no back-off.
pub(super) struct WorkQueue<W> {
    ready: BTreeMap<Namespace, VecDeque<Key>>,
    queued: HashSet<Key>,
    last_namespace: Option<Namespace>,
    delayed: BTreeSet<(Instant, Key)>,
    backoffs: HashMap<Key, (W, RetryTimer)>,
    writes_left: usize,
    /// The last write failed because the API server is away, which says nothing about the object.
    is_in_outage: bool,
}

impl<W> Default for WorkQueue<W> {
    fn default() -> Self {
        Self {
            ready: BTreeMap::new(),
            queued: HashSet::new(),
            last_namespace: None,
            delayed: BTreeSet::new(),
            backoffs: HashMap::new(),
            writes_left: 0,
            is_in_outage: false,
        }
    }
}

impl<W: PartialEq> WorkQueue<W> {
    pub fn push(&mut self, key: Key) {
        if self.queued.insert(key.clone()) {
            self.ready.entry(key.namespace.clone()).or_default().push_back(key);
        }
    }

    pub fn push_at(&mut self, key: Key, at: Instant) {
        self.delayed.insert((at, key));
    }

    pub fn begin_pass(&mut self) {
        self.writes_left = WRITES_PER_PASS;
        while self.delayed.first().is_some_and(|(at, _)| *at <= Instant::now())
            && let Some((_, key)) = self.delayed.pop_first()
        {
            self.push(key);
        }
    }

    /// Returns `None` also once the pass has made all the writes that it may.
    pub fn pop(&mut self) -> Option<Key> {
        if self.writes_left == 0 {
            return None;
        }
        let after_last = (self.last_namespace.as_ref().map_or(Unbounded, Excluded), Unbounded);
        let namespace = self.ready.range::<Namespace, _>(after_last).next().or(self.ready.first_key_value())?.0.clone();
        let keys = self.ready.get_mut(&namespace)?;
        let key = keys.pop_front()?;
        if keys.is_empty() {
            self.ready.remove(&namespace);
        }
        self.queued.remove(&key);
        self.last_namespace = Some(namespace);
        Some(key)
    }

    /// Whether the next pass should begin without a pause.
    pub fn has_backlog(&self) -> bool {
        !self.queued.is_empty() && !self.is_in_outage
    }

    /// If the write is not due, the object comes back by itself once it is.
    pub fn is_due(&self, key: &Key, write: &W) -> bool {
        self.backoffs.get(key).is_none_or(|(tried, timer)| tried != write || timer.is_due(Instant::now()))
    }

    /// Counts a write, and has the object come back later. Returns false if it only repeats the one before.
    ///
    /// An outage ends the pass and adds to no back-off, so that work goes on as soon as the outage is over.
    pub fn record_attempt(&mut self, key: &Key, write: W, error: Option<&ApiError>) -> bool {
        let was_in_outage = self.is_in_outage;
        self.is_in_outage = error.is_some_and(ApiError::is_outage);
        if self.is_in_outage {
            self.writes_left = 0;
            self.push(key.clone());
            return !was_in_outage;
        }
        self.writes_left = self.writes_left.saturating_sub(1);
        let earlier = self.forget(key).filter(|(tried, _)| *tried == write);
        let mut timer = earlier.map(|(_, timer)| timer).unwrap_or_default();
        timer.fail(BACKOFF);
        self.delayed.extend(timer.retry_at.map(|at| (at, key.clone())));
        let is_first = timer.failures == 1;
        self.backoffs.insert(key.clone(), (write, timer));
        is_first
    }

    /// The object needs no write, so its next one will not be delayed.
    pub fn finish(&mut self, key: &Key) {
        self.forget(key);
    }

    fn forget(&mut self, key: &Key) -> Option<(W, RetryTimer)> {
        let (write, timer) = self.backoffs.remove(key)?;
        if let Some(at) = timer.retry_at {
            self.delayed.remove(&(at, key.clone()));
        }
        Some((write, timer))
    }
}
