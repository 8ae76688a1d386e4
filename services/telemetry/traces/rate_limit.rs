//! Limits how many unsampled requests are exported, so that a flood of errors or an overload does not become a flood of spans.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

const PER_SECOND: u32 = 10;

/// When the current second began, and how many were asked for in it.
#[derive(Default)]
pub(super) struct RateLimit(Mutex<Option<(Instant, u32)>>);

impl RateLimit {
    pub fn allows(&self, now: Instant) -> bool {
        let mut second = self.0.lock();
        second.take_if(|(began, _)| now.saturating_duration_since(*began) >= Duration::from_secs(1));
        let (_, count) = second.get_or_insert((now, 0));
        *count = count.saturating_add(1);
        *count <= PER_SECOND
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_gets_ten_in_each_second() {
        let limit = RateLimit::default();
        let began = Instant::now();
        assert_eq!((0..3000).filter(|&millis| limit.allows(began + Duration::from_millis(millis))).count(), 30);
    }
}
