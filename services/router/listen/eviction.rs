//! Chooses the connection that a full router closes to make room for a new one.
//!
//! Only a connection with no request at a function is closed, and only after a grace period. The one whose grace ended
//! first goes first. Requests do not touch this queue: a deadline is brought up to date when it reaches the front.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use futures_util::future::AbortHandle;

use crate::router::{
    activity::Phase,
    admission::CallerId,
    caller::{Caller, Unread},
};

/// The time that a new connection has for its TLS handshake and its first request.
const GRACE: Duration = Duration::from_secs(1);
/// The same, for an address that has recently had a new connection evicted. A caller that reopens each one would
/// otherwise make everyone else wait in the listen backlog for [`GRACE`], or for several times that.
const SHORT_GRACE: Duration = Duration::from_millis(25);
/// The time that a connection which is kept alive has for its next request.
pub(super) const KEEP_ALIVE_GRACE: Duration = Duration::from_secs(2);
const SHORT_GRACE_PERIOD: Duration = Duration::from_secs(60);
const MAX_EVICTED_ADDRESSES: usize = 4096;

#[derive(Default)]
pub(super) struct EvictionQueue {
    connections: HashMap<u64, Entry>,
    by_deadline: BTreeSet<(Instant, u64)>,
    last_id: u64,
    last_evictions: HashMap<CallerId, Instant>,
}

struct Entry {
    caller: Weak<Caller>,
    task: AbortHandle,
    grace: Duration,
    deadline: Instant,
    /// The start of the idle period in which it was last spared for having unread bytes.
    spared: Option<Instant>,
}

impl EvictionQueue {
    /// Returns the id with which to remove it.
    pub fn insert(&mut self, now: Instant, caller: &Arc<Caller>, task: AbortHandle) -> u64 {
        let last_eviction = self.last_evictions.get(&CallerId::of_address(caller.peer.ip));
        let is_recent = last_eviction.is_some_and(|&at| now < at + SHORT_GRACE_PERIOD);
        let grace = if is_recent { SHORT_GRACE } else { GRACE };
        let deadline = now + grace;
        self.last_id += 1;
        self.by_deadline.insert((deadline, self.last_id));
        self.connections
            .insert(self.last_id, Entry { caller: Arc::downgrade(caller), task, grace, deadline, spared: None });
        self.last_id
    }

    pub fn remove(&mut self, id: u64) {
        if let Some(entry) = self.connections.remove(&id) {
            self.by_deadline.remove(&(entry.deadline, id));
        }
    }

    /// Ends the task of one connection whose grace ended at least `overdue` ago. Returns false if there is none.
    pub fn evict(&mut self, now: Instant, overdue: Duration) -> bool {
        while let Some(&(deadline, id)) = self.by_deadline.first()
            && deadline + overdue <= now
        {
            self.by_deadline.pop_first();
            let Some(entry) = self.connections.get_mut(&id) else { continue };
            let Some(caller) = entry.caller.upgrade() else { continue };
            entry.deadline = entry.current_deadline(now, &caller);
            if entry.deadline > deadline {
                self.by_deadline.insert((entry.deadline, id));
                continue;
            }
            entry.task.abort();
            // Well-behaved callers leave kept connections idle too, and many callers share a proxy's address.
            if caller.activity.state().phase == Phase::New && !caller.peer.is_trusted_proxy {
                if self.last_evictions.len() >= MAX_EVICTED_ADDRESSES {
                    self.last_evictions.clear();
                }
                self.last_evictions.insert(CallerId::of_address(caller.peer.ip), now);
            }
            return true;
        }
        false
    }
}

impl Entry {
    fn current_deadline(&mut self, now: Instant, caller: &Caller) -> Instant {
        let state = caller.activity.state();
        if state.requests > 0 {
            return now + GRACE;
        }
        let grace = match state.phase {
            Phase::New => self.grace,
            Phase::KeptAlive => KEEP_ALIVE_GRACE,
            // The end of a response may still be on its way.
            Phase::Closing | Phase::Closed => GRACE,
        };
        let deadline = state.idle_since + grace;
        // The request may be here already, and it is the router that is behind. A caller can also keep bytes unread on
        // purpose, by reading no response, so this counts only once.
        if deadline <= self.deadline && self.spared != Some(state.idle_since) && caller.unread() == Unread::Bytes {
            self.spared = Some(state.idle_since);
            return now + GRACE;
        }
        deadline
    }
}

#[cfg(test)]
mod tests {
    use tokio::{io::AsyncWriteExt, net::TcpStream};

    use super::*;
    use crate::router::{caller::Port, testing::connection};

    struct Open {
        caller: Arc<Caller>,
        task: AbortHandle,
        client: TcpStream,
    }

    async fn open(queue: &mut EvictionQueue, now: Option<Instant>, address: [u8; 4]) -> Open {
        let (caller, client) = connection(Port::Public, address.into()).await;
        let task = AbortHandle::new_pair().0;
        queue.insert(now.unwrap_or_else(Instant::now), &caller, task.clone());
        Open { caller, task, client }
    }

    const HOUR: Duration = Duration::from_secs(3600);
    const ADDRESS: [u8; 4] = [192, 0, 2, 1];

    #[tokio::test]
    async fn a_silent_connection_goes_before_a_kept_one_and_a_busy_one_never() {
        let mut queue = EvictionQueue::default();
        let start = Instant::now();
        let busy = open(&mut queue, None, ADDRESS).await;
        let kept = open(&mut queue, None, ADDRESS).await;
        let silent = open(&mut queue, None, ADDRESS).await;
        let _request = busy.caller.activity.begin_request(false);
        kept.caller.activity.keep_alive();
        let evicted = || [&busy, &kept, &silent].map(|open| open.task.is_aborted());

        assert!(!queue.evict(start + GRACE / 2, Duration::ZERO));
        assert!(!queue.evict(start + HOUR, HOUR));
        assert!(queue.evict(start + HOUR, Duration::ZERO));
        assert_eq!(evicted(), [false, false, true]);
        assert!(queue.evict(start + HOUR, Duration::ZERO) && !queue.evict(start + 2 * HOUR, Duration::ZERO));
        assert_eq!(evicted(), [false, true, true]);
    }

    #[tokio::test]
    async fn an_address_that_was_evicted_gets_less_time_than_others() {
        let mut queue = EvictionQueue::default();
        let _first = open(&mut queue, None, ADDRESS).await;
        let now = Instant::now() + HOUR;
        assert!(queue.evict(now, Duration::ZERO));
        let other = open(&mut queue, Some(now), [192, 0, 2, 2]).await;
        let again = open(&mut queue, Some(now), ADDRESS).await;
        assert!(queue.evict(now + SHORT_GRACE, Duration::ZERO) && !queue.evict(now + SHORT_GRACE, Duration::ZERO));
        assert_eq!([other, again].map(|open| open.task.is_aborted()), [false, true]);
    }

    #[tokio::test]
    async fn an_address_that_only_lost_a_kept_connection_keeps_its_time() {
        let mut queue = EvictionQueue::default();
        let kept = open(&mut queue, None, ADDRESS).await;
        kept.caller.activity.keep_alive();
        let now = Instant::now() + HOUR;
        assert!(queue.evict(now, Duration::ZERO));
        let _again = open(&mut queue, Some(now), ADDRESS).await;
        assert!(!queue.evict(now + SHORT_GRACE, Duration::ZERO));
    }

    #[tokio::test]
    async fn unread_bytes_spare_a_connection_once() {
        let mut queue = EvictionQueue::default();
        let mut waiting = open(&mut queue, None, ADDRESS).await;
        waiting.client.write_all(b"GET").await.unwrap();
        waiting.caller.writer.as_ref().readable().await.unwrap();
        let now = Instant::now() + HOUR;
        assert!(!queue.evict(now, Duration::ZERO));
        assert!(queue.evict(now + GRACE, Duration::ZERO));
    }
}
