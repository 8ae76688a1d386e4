//! Slows down a flood that calls again as soon as it is refused.
//!
//! Requests that wait for a function cost nothing, but refused ones come straight back. They would take all of the
//! router's CPU, and other callers would queue behind them.

use std::{num::NonZeroU32, time::Duration};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};

/// How long a refusal is held back. A caller that heeds `Retry-After` waits longer than this anyway.
pub(super) const REFUSAL_DELAY: Duration = Duration::from_millis(500);
/// The refusals that are sent at once.
const PROMPT: Quota = Quota::per_second(NonZeroU32::new(200).unwrap()).allow_burst(NonZeroU32::new(1000).unwrap());

pub(super) struct Backoff(DefaultDirectRateLimiter);

impl Backoff {
    pub fn new() -> Self {
        Self(RateLimiter::direct(PROMPT))
    }

    /// Counts a refusal, and says whether they now come so fast that it should be held back.
    pub fn is_due(&self) -> bool {
        self.0.check().is_err()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_of_refusals_is_prompt_and_a_flood_is_not() {
        let backoff = Backoff::new();
        assert!((0..1000).all(|_| !backoff.is_due()));
        assert!((0..1000).any(|_| backoff.is_due()));
    }
}
