//! Keeps a flood of refusals from becoming a flood of spans.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

const PER_SECOND: u32 = 10;

/// When the present second began, and what was spent in it.
#[derive(Default)]
pub(super) struct Budget(Mutex<Option<(Instant, u32)>>);

impl Budget {
    pub fn spend(&self, now: Instant) -> bool {
        let mut second = self.0.lock();
        second.take_if(|(began, _)| now.saturating_duration_since(*began) >= Duration::from_secs(1));
        let (_, spent) = second.get_or_insert((now, 0));
        *spent = spent.saturating_add(1);
        *spent <= PER_SECOND
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_gets_ten_in_each_second() {
        let budget = Budget::default();
        let began = Instant::now();
        assert_eq!((0..3000).filter(|&millis| budget.spend(began + Duration::from_millis(millis))).count(), 30);
    }
}
