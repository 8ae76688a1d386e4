//! Decides what follows an attempt, by Fission's rules.

use std::time::Duration;

use http::StatusCode;
use jiff::Timestamp;

use crate::contract::{InvocationPolicy, StoredCall};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Next {
    Succeed,
    RetryAt(Timestamp),
    Fail(Failure),
}

/// Why a call becomes a dead letter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Failure {
    Http4xx,
    RetriesExhausted,
    Expired,
    /// The last attempt's router or executor was lost.
    HolderLost,
}

impl Failure {
    /// A dead letter's `reason`.
    pub fn reason(self) -> &'static str {
        match self {
            Self::Http4xx => "http_4xx",
            Self::RetriesExhausted => "retries exhausted",
            Self::Expired => "expired",
            Self::HolderLost => "retries exhausted (lease expired)",
        }
    }

    /// The `condition` that `onFailure` is told.
    pub fn condition(self) -> &'static str {
        match self {
            Self::Http4xx => "Http4xx",
            Self::RetriesExhausted | Self::HolderLost => "RetriesExhausted",
            Self::Expired => "EventAgeExceeded",
        }
    }
}

/// `draw` is from 0 to 1, and scales the wait if the policy has jitter.
pub(super) fn after_attempt(stored: &StoredCall, status: StatusCode, now: Timestamp, draw: f64) -> Next {
    let policy = &stored.call.policy;
    let may_pass = matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS);
    if status.is_success() {
        return Next::Succeed;
    } else if status.is_client_error() && !may_pass {
        return Next::Fail(Failure::Http4xx);
    } else if stored.attempts >= policy.max_attempts {
        return Next::Fail(Failure::RetriesExhausted);
    }
    let due = later(now, backoff(policy, stored.attempts).mul_f64(if policy.has_jitter { draw } else { 1.0 }));
    if due >= stored.expires_at { Next::Fail(Failure::Expired) } else { Next::RetryAt(due) }
}

/// A call whose holder was lost goes back to its place in the queue, with no wait.
pub(super) fn after_lost_holder(stored: &StoredCall) -> Next {
    if stored.attempts >= stored.call.policy.max_attempts {
        return Next::Fail(Failure::HolderLost);
    }
    Next::RetryAt(stored.accepted_at)
}

fn backoff(policy: &InvocationPolicy, attempts: u32) -> Duration {
    policy.backoff_base.saturating_mul(2_u32.saturating_pow(attempts.saturating_sub(1))).min(policy.backoff_cap)
}

/// It has whole microseconds, as the database does, so that a time is the same after it has been stored.
pub(super) fn later(time: Timestamp, by: Duration) -> Timestamp {
    let micros = time.as_microsecond().saturating_add(i64::try_from(by.as_micros()).unwrap_or(i64::MAX));
    Timestamp::from_microsecond(micros).unwrap_or(Timestamp::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::queue::tests::stored_call;

    fn second(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn a_status_and_the_attempts_decide_what_follows() {
        for (status, attempts, next) in [
            (204, 3, Next::Succeed),
            (404, 1, Next::Fail(Failure::Http4xx)),
            (408, 1, Next::RetryAt(second(1))),
            (429, 1, Next::RetryAt(second(1))),
            (302, 1, Next::RetryAt(second(1))),
            (500, 2, Next::RetryAt(second(2))),
            (500, 3, Next::Fail(Failure::RetriesExhausted)),
        ] {
            let stored = StoredCall { attempts, ..stored_call() };
            assert_eq!(after_attempt(&stored, status.try_into().unwrap(), second(0), 1.0), next, "{status}");
        }
    }

    #[test]
    fn a_wait_is_capped_and_drawn_and_must_end_before_the_call_is_too_old() {
        let mut stored = StoredCall { attempts: 2, ..stored_call() };
        stored.call.policy.backoff_base = Duration::from_secs(60);
        stored.call.policy.backoff_cap = Duration::from_secs(100);
        let next = |stored: &StoredCall| after_attempt(stored, StatusCode::BAD_GATEWAY, second(0), 0.25);
        assert_eq!(next(&stored), Next::RetryAt(second(25)));
        stored.call.policy.has_jitter = false;
        assert_eq!(next(&stored), Next::RetryAt(second(100)));
        stored.expires_at = second(100);
        assert_eq!(next(&stored), Next::Fail(Failure::Expired));
    }
}
