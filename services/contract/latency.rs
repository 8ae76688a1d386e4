//! How long requests took, in a form that can be added up over routers and over time.

use std::time::Duration;

/// Each time is rounded to this many bits, which keeps it within 4% and a histogram below 500 entries.
const SIGNIFICANT_BITS: u32 = 5;

/// The number of requests for each time in microseconds, in order. Times of zero are left out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct LatencyHistogram(Vec<(u32, u32)>);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Percentiles {
    pub p50: Duration,
    pub p99: Duration,
}

/// A value for the whole of a request's time, and one for each of its parts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Phases<T> {
    pub total: T,
    pub queue: T,
    pub cold_start: T,
    pub run: T,
}

impl<T> Phases<T> {
    pub fn map<U>(&self, convert: impl Fn(&T) -> U) -> Phases<U> {
        Phases {
            total: convert(&self.total),
            queue: convert(&self.queue),
            cold_start: convert(&self.cold_start),
            run: convert(&self.run),
        }
    }

    pub fn update<U>(&mut self, other: &Phases<U>, update: impl Fn(&mut T, &U)) {
        update(&mut self.total, &other.total);
        update(&mut self.queue, &other.queue);
        update(&mut self.cold_start, &other.cold_start);
        update(&mut self.run, &other.run);
    }
}

impl LatencyHistogram {
    /// A time of over 71 minutes counts as that.
    pub fn observe(&mut self, time: &Duration) {
        self.insert(u32::try_from(time.as_micros()).unwrap_or(u32::MAX), 1);
    }

    pub fn insert(&mut self, micros: u32, count: u32) {
        let Some(highest_bit) = micros.checked_ilog2() else { return };
        let step = 1 << (highest_bit + 1).saturating_sub(SIGNIFICANT_BITS);
        let rounded = (micros & !(step - 1)) + step / 2;
        match self.0.binary_search_by_key(&rounded, |(micros, _)| *micros) {
            Ok(index) => self.0[index].1 = self.0[index].1.saturating_add(count),
            Err(index) => self.0.insert(index, (rounded, count)),
        }
    }

    pub fn add(&mut self, other: &Self) {
        other.entries().for_each(|(micros, count)| self.insert(micros, count));
    }

    pub fn entries(&self) -> impl DoubleEndedIterator<Item = (u32, u32)> {
        self.0.iter().copied()
    }

    /// `requests` includes those that took no time.
    pub fn percentiles(&self, requests: u64) -> Percentiles {
        let exceeded_by = |allowed: u64| {
            let mut slower = 0;
            let found = self.entries().rev().find(|(_, count)| {
                slower += u64::from(*count);
                slower > allowed
            });
            Duration::from_micros(found.map_or(0, |(micros, _)| micros.into()))
        };
        Percentiles { p50: exceeded_by(requests / 2), p99: exceeded_by(requests / 100) }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::fuzzing;

    proptest! {
        #![proptest_config(fuzzing(256))]

        #[test]
        fn percentiles_of_added_histograms_are_within_four_percent_of_the_exact_ones(
            times in prop::collection::vec((any::<u32>(), 0..=32_u32), 1..300),
        ) {
            let mut times = Vec::from_iter(times.iter().map(|(micros, shift)| u64::from(*micros) >> shift));
            let mut sum = LatencyHistogram::default();
            for of_one_router in times.chunks(70) {
                let mut part = LatencyHistogram::default();
                of_one_router.iter().for_each(|micros| part.observe(&Duration::from_micros(*micros)));
                sum.add(&part);
            }
            times.sort();
            let Percentiles { p50, p99 } = sum.percentiles(times.len() as u64);
            for (found, percent) in [(p50, 50), (p99, 99)] {
                let exact = times[(times.len() * percent).div_ceil(100) - 1];
                prop_assert!((found.as_micros() as u64).abs_diff(exact) * 25 <= exact, "{found:?} for {exact}");
            }
        }
    }
}
