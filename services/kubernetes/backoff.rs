//! Back-off for calls that a reconcile loop repeats, where no single future lives long enough to retry them.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::time::Instant;

/// The back-off for ordinary calls to the API server.
pub(crate) const API: ExponentialBuilder = unlimited(Duration::from_millis(100), Duration::from_secs(5));
/// Every back-off has reached its longest delay after this many doublings.
const MAX_DOUBLINGS: usize = 16;

/// Delays that double from `first` to `longest`, and never run out.
pub(crate) const fn unlimited(first: Duration, longest: Duration) -> ExponentialBuilder {
    ExponentialBuilder::new().with_min_delay(first).with_max_delay(longest).without_max_times()
}

/// Counts consecutive failures, and says when the next attempt is due.
#[derive(Default)]
pub(crate) struct RetryTimer {
    pub failures: usize,
    pub retry_at: Option<Instant>,
}

impl RetryTimer {
    pub fn is_due(&self, now: Instant) -> bool {
        self.retry_at.is_none_or(|at| at <= now)
    }

    /// Records a failure, and returns the delay before the next attempt.
    pub fn fail(&mut self, backoff: ExponentialBuilder) -> Duration {
        let delay = backoff.build().nth(self.failures.min(MAX_DOUBLINGS)).unwrap_or_default();
        self.failures += 1;
        self.retry_at = Some(Instant::now() + delay);
        delay
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_up_to_the_longest_and_never_run_out() {
        let backoff = unlimited(Duration::from_secs(1), Duration::from_secs(300));
        let mut timer = RetryTimer::default();
        assert!(timer.is_due(Instant::now()));
        let delays: Vec<_> = (0..100).map(|_| timer.fail(backoff).as_secs()).collect();
        assert_eq!(delays[..4], [1, 2, 4, 8]);
        assert_eq!(delays[99], 300);
        assert!(!timer.is_due(Instant::now()));
    }
}
