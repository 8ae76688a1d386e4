//! Limits the number of connections that the router serves, in such a way that no caller can keep others out.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use futures_util::future::{AbortHandle, AbortRegistration};
use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};
use tracing::warn;

use super::eviction::{EvictionQueue, KEEP_ALIVE_GRACE};
use crate::router::{
    activity::{Activity, ConnectionCounts},
    caller::Caller,
    stats::RouterStats,
};

/// The most connections over the limit that are getting a 503 at one time. Further ones are closed unanswered.
const MAX_OVER_LIMIT: usize = 128;
/// Containers are often allowed a million open files, but far less memory than that many connections would take.
const MAX_FILES_USED: u64 = 65_536;
/// The longest that a new connection waits for room. By then every connection that was idle may be evicted.
const MAX_WAIT: Duration = KEEP_ALIVE_GRACE.saturating_mul(2);
const EVICTION_RETRY_INTERVAL: Duration = Duration::from_millis(2);
/// An evicted connection closes as soon as its task runs. Until this has passed, no second one is evicted in its place.
const EVICTED_CLOSE_TIMEOUT: Duration = Duration::from_millis(100);

pub(crate) struct ConnectionLimit {
    max: usize,
    max_silent: usize,
    served: Arc<Semaphore>,
    over_limit: Arc<Semaphore>,
    counts: Arc<ConnectionCounts>,
    queue: Arc<Mutex<EvictionQueue>>,
    stats: Arc<RouterStats>,
}

/// Room for one connection, either to be served or to be told that the router is full.
pub(super) struct Room {
    pub is_over_limit: bool,
    permit: OwnedSemaphorePermit,
}

/// Counts a connection until its socket is closed, which for a WebSocket is long after hyper is done with it.
pub(super) struct Registration {
    activity: Arc<Activity>,
    queue: Arc<Mutex<EvictionQueue>>,
    /// `None` for a connection over the limit, since closing that would make no room.
    id: Option<u64>,
    _permit: OwnedSemaphorePermit,
}

impl ConnectionLimit {
    pub fn new(max_connections: Option<u32>, stats: Arc<RouterStats>) -> Self {
        let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        // Each connection may need a second one to a pod, and a quarter of the files is left for everything else.
        let max = max_connections.map_or(files.min(MAX_FILES_USED) * 3 / 8, u64::from);
        if 2 * max > files {
            warn!("--max-connections {max} needs twice as many open files, and the limit is {files}");
        }
        Self {
            max: max as usize,
            max_silent: (files.min(MAX_FILES_USED) / 16) as usize,
            served: Arc::new(Semaphore::new(max as usize)),
            over_limit: Arc::new(Semaphore::new(MAX_OVER_LIMIT)),
            counts: Arc::default(),
            queue: Arc::default(),
            stats,
        }
    }

    pub fn max(&self) -> usize {
        self.max
    }

    /// How many connections of one listener may wait outside the limit until they have sent something.
    pub(super) fn max_silent(&self) -> usize {
        self.max_silent
    }

    pub(super) fn available(&self) -> usize {
        self.served.available_permits()
    }

    pub(super) fn is_nearly_reached(&self) -> bool {
        self.available() <= self.max / 4
    }

    pub(super) fn new_activity(&self) -> Arc<Activity> {
        Activity::new(self.counts.clone())
    }

    /// Finds room for a connection that was just accepted. `None` means to close it.
    ///
    /// A connection that is not busy will soon send a request, close, or be evicted. So while there is one, this waits
    /// instead of refusing, and later callers wait in the listen backlog.
    pub(super) async fn make_room(&self) -> Option<Room> {
        let give_up = Instant::now() + MAX_WAIT;
        let mut permit = self.served.clone().try_acquire_owned().ok();
        while permit.is_none() && self.counts.busy() < self.max && Instant::now() < give_up {
            let wait = if self.evict(Duration::ZERO) { EVICTED_CLOSE_TIMEOUT } else { EVICTION_RETRY_INTERVAL };
            permit = timeout(wait, self.served.clone().acquire_owned()).await.ok().and_then(Result::ok);
        }
        let is_over_limit = permit.is_none();
        let permit = permit.or_else(|| self.over_limit.clone().try_acquire_owned().ok())?;
        Some(Room { is_over_limit, permit })
    }

    /// The second value ends the connection's task if it is evicted.
    pub(super) fn register(&self, room: Room, caller: &Arc<Caller>) -> (Registration, AbortRegistration) {
        let (task, eviction) = AbortHandle::new_pair();
        let id = (!room.is_over_limit).then(|| self.queue.lock().insert(Instant::now(), caller, task));
        let activity = caller.activity.clone();
        (Registration { activity, queue: self.queue.clone(), id, _permit: room.permit }, eviction)
    }

    /// Near the limit a connection is kept alive only in place of one that has long been idle. Otherwise callers that
    /// make a request now and then could hold every connection for ever. A flood's go first, which is usually enough.
    pub(super) fn allows_keep_alive(&self, is_from_flood: bool) -> bool {
        let in_use = self.counts.in_use();
        if is_from_flood {
            return in_use <= self.max * 5 / 8;
        }
        in_use <= self.max - self.max / 4 || self.evict(KEEP_ALIVE_GRACE)
    }

    fn evict(&self, overdue: Duration) -> bool {
        let has_evicted = self.queue.lock().evict(Instant::now(), overdue);
        if has_evicted {
            self.stats.evicted_connections.fetch_add(1, Relaxed);
        }
        has_evicted
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.activity.close();
        if let Some(id) = self.id {
            self.queue.lock().remove(id);
        }
    }
}
