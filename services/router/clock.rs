//! How long a request may last.

use std::time::Duration;

use tokio::time::Instant;

use super::{function::Slot, refusal::Refusal};

/// How often a request without an end in sight asks whether its function still exists.
const LOOK_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(super) enum Clock {
    /// `functionTimeout`, up to the last byte.
    Fixed(Instant),
    /// A stream or a tunnel.
    Open {
        idle: Option<Duration>,
        end: Option<Instant>,
        /// Set once the function is deleted, after which nobody could end the request any more.
        last_call: Option<Instant>,
    },
}

impl Clock {
    pub fn start(slot: &Slot, default_idle: Duration) -> Self {
        let limits = &slot.route().limits;
        let now = Instant::now();
        let Some(streaming) = limits.streaming else { return Self::Fixed(now + limits.function_timeout) };
        slot.lift_time_limit();
        let idle = Some(streaming.idle_timeout.unwrap_or(default_idle));
        Self::Open { idle, end: streaming.max_duration.map(|longest| now + longest), last_call: None }
    }

    /// A WebSocket may be silent for as long as both ends are there.
    pub fn for_tunnel(self, slot: &Slot) -> Self {
        slot.lift_time_limit();
        let end = if let Self::Open { end, .. } = self { end } else { None };
        Self::Open { idle: None, end, last_call: None }
    }

    /// When the request ends if the function sends nothing after `heard`, and why.
    pub fn expiry(&self, heard: Instant) -> Option<(Instant, Refusal)> {
        match *self {
            Self::Fixed(end) => Some((end, Refusal::TimedOut)),
            Self::Open { idle, end, last_call } => {
                let limits = [
                    (end, Refusal::StreamTooLong),
                    (idle.map(|idle| heard + idle), Refusal::StreamIdle),
                    (last_call, Refusal::NotFound),
                ];
                limits.into_iter().filter_map(|(at, why)| Some((at?, why))).min_by_key(|(at, _)| *at)
            }
        }
    }

    /// When to ask again, or else why the time is up.
    pub fn check(&mut self, slot: &Slot, heard: Instant) -> Result<Instant, Refusal> {
        let now = Instant::now();
        if let Self::Open { last_call: last_call @ None, .. } = self
            && slot.is_function_deleted()
        {
            *last_call = Some(now + slot.route().limits.function_timeout);
        }
        match (self.expiry(heard), self) {
            (Some((at, why)), _) if at <= now => Err(why),
            (Some((at, _)), Self::Fixed(_)) => Ok(at),
            (expiry, _) => Ok(expiry.map_or(now + LOOK_EVERY, |(at, _)| at.min(now + LOOK_EVERY))),
        }
    }
}
