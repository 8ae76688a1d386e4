//! How long a request may last once it has been sent to a pod.

use std::time::Duration;

use tokio::time::Instant;

use crate::router::{error::InvocationError, leases::Slot};

/// How often a stream checks whether its function still exists.
const DELETION_CHECK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(super) enum TimeLimit {
    /// When `functionTimeout` ends. It covers the response up to its last byte.
    Fixed(Instant),
    /// For a streaming function or a WebSocket.
    Stream {
        idle_timeout: Option<Duration>,
        end: Option<Instant>,
        /// Set once the function is deleted, so that the stream cannot keep its pod for ever.
        end_after_deletion: Option<Instant>,
    },
}

impl TimeLimit {
    pub fn start(slot: &Slot, default_idle_timeout: Duration) -> Self {
        let limits = &slot.config().limits;
        let now = Instant::now();
        let Some(streaming) = limits.streaming else { return Self::Fixed(now + limits.function_timeout) };
        slot.lift_time_limit();
        let idle_timeout = Some(streaming.idle_timeout.unwrap_or(default_idle_timeout));
        Self::Stream { idle_timeout, end: streaming.max_duration.map(|max| now + max), end_after_deletion: None }
    }

    /// A WebSocket has no idle timeout. It may be silent for as long as both ends are connected.
    pub fn for_websocket(self, slot: &Slot) -> Self {
        slot.lift_time_limit();
        let end = if let Self::Stream { end, .. } = self { end } else { None };
        Self::Stream { idle_timeout: None, end, end_after_deletion: None }
    }

    /// When the request ends if the function sends nothing after `last_frame`, and with which error.
    pub fn expiry(&self, last_frame: Instant) -> Option<(Instant, InvocationError)> {
        match *self {
            Self::Fixed(end) => Some((end, InvocationError::TimedOut)),
            Self::Stream { idle_timeout, end, end_after_deletion } => {
                let limits = [
                    (end, InvocationError::StreamTooLong),
                    (idle_timeout.map(|timeout| last_frame + timeout), InvocationError::StreamIdle),
                    (end_after_deletion, InvocationError::NotFound),
                ];
                limits.into_iter().filter_map(|(at, error)| Some((at?, error))).min_by_key(|(at, _)| *at)
            }
        }
    }

    /// Returns when to check again, or the error if the time is up.
    pub fn check(&mut self, slot: &Slot, last_frame: Instant) -> Result<Instant, InvocationError> {
        let now = Instant::now();
        if let Self::Stream { end_after_deletion: end @ None, .. } = self
            && slot.is_function_deleted()
        {
            *end = Some(now + slot.config().limits.function_timeout);
        }
        let next_deletion_check = now + DELETION_CHECK_INTERVAL;
        match (self.expiry(last_frame), self) {
            (Some((at, error)), _) if at <= now => Err(error),
            (Some((at, _)), Self::Fixed(_)) => Ok(at),
            (expiry, _) => Ok(expiry.map_or(next_deletion_check, |(at, _)| at.min(next_deletion_check))),
        }
    }
}
