//! When to dial the executor again, and how long to wait for it.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{Client, ExecutorUrl};
use crate::contract::Error;

const PAUSE: Duration = Duration::from_millis(250);
pub(super) const FIRST_TIMEOUT: Duration = Duration::from_secs(5);
pub(in crate::contract) const LONGEST_TIMEOUT: Duration = Duration::from_secs(20);

/// On a node that is short of CPU, a handshake can take longer than usual. Giving it up only adds another, so each
/// attempt that runs out of time doubles the time of the next.
pub(crate) struct Redial {
    timeout: Duration,
    began: Instant,
}

impl Default for Redial {
    fn default() -> Self {
        Self { timeout: FIRST_TIMEOUT, began: Instant::now() }
    }
}

impl Redial {
    /// How long each step of this attempt may take.
    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    pub async fn dial(&self, url: &ExecutorUrl) -> Result<Client, Error> {
        Client::dial_within(url, self.timeout).await
    }

    /// Waits for the time of the next attempt. `had_connected` says whether the last one got as far as a session.
    pub async fn pause(&mut self, had_connected: bool) {
        self.adjust_timeout(had_connected, self.began.elapsed());
        sleep(with_jitter(PAUSE)).await;
        self.began = Instant::now();
    }

    fn adjust_timeout(&mut self, had_connected: bool, took: Duration) {
        if had_connected {
            self.timeout = FIRST_TIMEOUT;
        } else if took >= self.timeout {
            self.timeout = (self.timeout * 2).min(LONGEST_TIMEOUT);
        }
    }
}

/// From half to one and a half times as long, so that routers which lost the executor together do not dial together.
pub(super) fn with_jitter(pause: Duration) -> Duration {
    pause.mul_f64(0.5 + fastrand::f64())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn only_attempts_that_ran_out_of_time_lengthen_the_next() {
        let mut redial = Redial::default();
        let mut timeouts = Vec::new();
        for (took, had_connected) in [(0, false), (5, false), (1, false), (10, false), (20, false), (60, true)] {
            redial.adjust_timeout(had_connected, Duration::from_secs(took));
            timeouts.push(redial.timeout().as_secs());
        }
        assert_eq!(timeouts, [5, 10, 10, 20, 20, 5]);
    }

    #[test]
    fn pauses_differ_within_their_bounds() {
        fastrand::seed(1);
        let pauses: BTreeSet<_> = (0..20).map(|_| with_jitter(PAUSE)).collect();
        assert_eq!(pauses.len(), 20);
        assert!(pauses.iter().all(|pause| (PAUSE / 2..=PAUSE * 3 / 2).contains(pause)));
    }
}
