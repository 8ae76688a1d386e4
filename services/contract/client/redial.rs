//! When to dial the executor again, and how long to wait for it.

use std::{iter::Skip, time::Duration};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::time::{Instant, sleep};

use super::{Client, ExecutorUrl};
use crate::contract::{Error, ExpiredTerms, TermId, TermStatus};

const PAUSE: Duration = Duration::from_millis(250);
pub(super) const FIRST_TIMEOUT: Duration = Duration::from_secs(5);
pub(in crate::contract) const LONGEST_TIMEOUT: Duration = Duration::from_secs(20);
const TIMEOUTS: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(FIRST_TIMEOUT).with_max_delay(LONGEST_TIMEOUT).without_max_times();

/// A router's attempts to connect. On a node that is short of CPU a handshake can be slow, and abandoning it only
/// starts another. So the pause between attempts stays short, and it is the timeout that doubles when one expires.
pub(crate) struct Redial {
    timeout: Duration,
    later_timeouts: Skip<ExponentialBackoff>,
    began: Instant,
}

impl Default for Redial {
    fn default() -> Self {
        Self { timeout: FIRST_TIMEOUT, later_timeouts: TIMEOUTS.build().skip(1), began: Instant::now() }
    }
}

impl Redial {
    /// How long each step of this attempt may take.
    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    pub async fn dial(
        &self,
        url: &ExecutorUrl,
        fallbacks: ExpiredTerms,
    ) -> Result<(Client, Option<TermStatus>), Error> {
        Client::dial_within(url, self.timeout, fallbacks).await
    }

    /// Resolves once an executor leads in a term other than `current`.
    pub async fn until_another_leads(&self, url: &ExecutorUrl, current: Option<TermId>) {
        loop {
            sleep(with_jitter(2 * PAUSE)).await;
            let found = self.dial(url, ExpiredTerms::None).await;
            if found.is_ok_and(|(_, term)| term.map(|term| term.id) != current) {
                return;
            }
        }
    }

    /// Waits for the time of the next attempt. `had_connected` says whether the last one got as far as a session.
    pub async fn pause(&mut self, had_connected: bool) {
        self.adjust_timeout(had_connected, self.began.elapsed());
        sleep(with_jitter(PAUSE)).await;
        self.began = Instant::now();
    }

    fn adjust_timeout(&mut self, had_connected: bool, took: Duration) {
        if had_connected {
            *self = Self::default();
        } else if took >= self.timeout {
            self.timeout = self.later_timeouts.next().unwrap_or(LONGEST_TIMEOUT);
        }
    }
}

/// Scales a pause by 0.5 to 1.5 at random, so that routers which lost the executor together do not dial together.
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
