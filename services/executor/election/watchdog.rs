//! Notices a leader that still renews its Lease but no longer works.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

/// Long enough to read a large cluster, with a few requests that go unanswered.
pub(crate) const STALL_TIMEOUT: Duration = Duration::from_secs(90);

/// A watchdog that the leader resets while it works. It has its own lock, so it fires even if the ledger's is stuck.
#[derive(Clone)]
pub(crate) struct Watchdog {
    timeout: Duration,
    last: Arc<Mutex<LastProgress>>,
}

struct LastProgress {
    at: Instant,
    waiting_for: String,
}

#[derive(Debug, thiserror::Error)]
#[error("the leader made no progress for {}, waiting for {waiting_for}", humantime::format_duration(*timeout))]
pub(crate) struct Stalled {
    timeout: Duration,
    waiting_for: String,
}

impl Watchdog {
    pub fn new(timeout: Duration) -> Self {
        let last = LastProgress { at: Instant::now(), waiting_for: "its first read of the cluster".to_owned() };
        Self { timeout, last: Arc::new(Mutex::new(last)) }
    }

    pub fn advance(&self) {
        *self.last.lock() = LastProgress { at: Instant::now(), waiting_for: "its own main loop".to_owned() };
    }

    /// Records what the leader is waiting for, to name it in the error if the leader stalls.
    pub fn set_waiting_for(&self, what: String) {
        self.last.lock().waiting_for = what;
    }

    pub async fn stalled(&self) -> Stalled {
        loop {
            let deadline = self.last.lock().at + self.timeout;
            if deadline <= Instant::now() {
                return Stalled { timeout: self.timeout, waiting_for: self.last.lock().waiting_for.clone() };
            }
            sleep_until(deadline).await;
        }
    }
}
