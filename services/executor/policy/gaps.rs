//! Estimates from a pod's past idle times how likely a call is at each moment of the next one.
//!
//! A second of keeping a pod is worth its cost if the chance of a call in that second, given that none has come yet, is
//! more than one in `cold_start_cost` seconds. For calls that come at random, that holds until some time after the
//! last. For periodic ones it holds around the period, so the pod can go in between and be started ahead of the call.

use std::{collections::VecDeque, ops::Range, time::Duration};

/// A pod is always kept for this long, so shorter gaps teach nothing.
pub(super) const SHORTEST_GAP: Duration = Duration::from_secs(15);
/// Long enough for a daily call.
const LONGEST_GAP: Duration = Duration::from_secs(25 * 60 * 60);
const MAX_GAPS: usize = 48;
/// Before any gap is known, they are taken to follow a Pareto distribution of this shape, whose long tail is usual for
/// idle times. That assumption goes on counting as much as one gap.
const PRIOR_SHAPE: f64 = 0.3;
/// A past gap stands for all that are as close to it as this many other gaps were. So regular gaps predict a narrow
/// range, and few or scattered ones a wide range.
const NEIGHBOURS: usize = 5;
const LEAST_SPREAD_SECONDS: f64 = 15.0;
const MOST_SPREAD_SHARE: f64 = 0.9;
/// The chance is computed for steps of this share of the time so far, but of at least this many seconds.
const STEP_SHARE: f64 = 0.02;
const LEAST_STEP_SECONDS: f64 = 10.0;
/// A pod is not stopped if it would be started again sooner than this.
const SHORTEST_BREAK: Duration = Duration::from_secs(60);
const MAX_WARM_RANGES: usize = 8;

/// The latest idle times, in seconds.
#[derive(Default)]
pub(super) struct Gaps(VecDeque<f32>);

/// A past gap, as a range over which its chance is spread evenly.
type Spread = Range<f64>;

impl Gaps {
    pub fn record(&mut self, gap: Duration) {
        if self.0.len() == MAX_GAPS {
            self.0.pop_front();
        }
        self.0.push_back(gap.as_secs_f32());
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// The idle times during which a pod should be ready. The first begins at zero.
    pub fn warm_ranges(&self, cold_start_cost: Duration) -> Vec<Range<Duration>> {
        let spreads = self.spreads();
        let mut ranges = Vec::from([Duration::ZERO..SHORTEST_GAP]);
        let mut from = SHORTEST_GAP.as_secs_f64();
        let mut longer_than_from = weight_beyond(&spreads, from);
        while from < LONGEST_GAP.as_secs_f64() {
            let to = from + LEAST_STEP_SECONDS.max(from * STEP_SHARE);
            let longer_than_to = weight_beyond(&spreads, to);
            let idle_seconds = (to - from) * f64::midpoint(longer_than_from, longer_than_to);
            if (longer_than_from - longer_than_to) * cold_start_cost.as_secs_f64() > idle_seconds {
                let step = Duration::from_secs(from as u64)..Duration::from_secs(to as u64);
                match ranges.last_mut() {
                    Some(last) if step.start < last.end + SHORTEST_BREAK => last.end = step.end,
                    _ => ranges.push(step),
                }
            }
            from = to;
            longer_than_from = longer_than_to;
        }
        ranges.truncate(MAX_WARM_RANGES);
        ranges
    }

    /// The chance that a pod which has been idle for `idle` gets a call within `horizon`.
    pub fn chance_of_call(&self, idle: Duration, horizon: Duration) -> f64 {
        let spreads = self.spreads();
        let idle = idle.max(SHORTEST_GAP);
        1.0 - weight_beyond(&spreads, (idle + horizon).as_secs_f64()) / weight_beyond(&spreads, idle.as_secs_f64())
    }

    fn spreads(&self) -> Vec<Spread> {
        let mut sorted: Vec<_> = self.0.iter().copied().map(f64::from).collect();
        sorted.sort_by(f64::total_cmp);
        let spread = |(index, gap): (usize, &f64)| {
            let nearby = &sorted[index.saturating_sub(NEIGHBOURS)..sorted.len().min(index + NEIGHBOURS + 1)];
            let mut distances: Vec<_> = nearby.iter().map(|other| (other - gap).abs()).collect();
            distances.sort_by(f64::total_cmp);
            // The first distance is the gap's to itself.
            let width = distances.get(NEIGHBOURS).unwrap_or(gap).min(gap * MOST_SPREAD_SHARE).max(LEAST_SPREAD_SECONDS);
            (gap - width).max(SHORTEST_GAP.as_secs_f64())..gap + width
        };
        sorted.iter().enumerate().map(spread).collect()
    }
}

/// How many of the gaps are longer than `seconds`, counting fractions and the prior. It is never zero.
fn weight_beyond(spreads: &[Spread], seconds: f64) -> f64 {
    let known: f64 = spreads.iter().map(|it| ((it.end - seconds) / (it.end - it.start)).clamp(0.0, 1.0)).sum();
    known + (SHORTEST_GAP.as_secs_f64() / seconds).powf(PRIOR_SHAPE)
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    fn gaps(seconds: impl IntoIterator<Item = u64>) -> Gaps {
        let mut gaps = Gaps::default();
        seconds.into_iter().for_each(|gap| gaps.record(Duration::from_secs(gap)));
        gaps
    }

    fn warm_time(gaps: &Gaps, cost: Duration) -> Duration {
        gaps.warm_ranges(cost).iter().map(|range| range.end - range.start).sum()
    }

    #[test]
    fn an_hourly_function_is_warm_around_the_hour_and_hardly_otherwise() {
        let hourly = gaps([3599, 3601, 3600, 3602, 3598, 3600]);
        let ranges = hourly.warm_ranges(HOUR);
        assert!(ranges.len() == 2 && ranges[1].contains(&HOUR), "{ranges:?}");
        assert!(warm_time(&hourly, HOUR) < HOUR / 6, "{ranges:?}");
        let chance = |minutes: u32| hourly.chance_of_call(HOUR / 60 * minutes, HOUR / 12);
        assert!(chance(57) > 0.9 && chance(10) < 0.1);
    }

    #[test]
    fn random_calls_are_waited_for_only_if_they_come_more_often_than_the_cost() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut with_mean = |mean: f64| gaps((0..48).map(|_| (30.0 - mean * random.f64().ln()) as u64));
        assert!(with_mean(300.0).warm_ranges(HOUR)[0].end > HOUR / 6);
        assert!(warm_time(&with_mean(40_000.0), HOUR) < HOUR / 6);
    }

    #[test]
    fn a_higher_cost_keeps_a_pod_longer() {
        let times = [0, 1, 4].map(|hours| warm_time(&gaps([100, 900, 5000]), HOUR * hours));
        assert!(times[0] == SHORTEST_GAP && times[0] < times[1] && times[1] < times[2], "{times:?}");
    }

    #[test]
    fn only_the_latest_gaps_are_kept() {
        let changed = gaps([3600; 1000].into_iter().chain([600; MAX_GAPS]));
        assert_eq!(changed.len(), MAX_GAPS);
        assert!(changed.warm_ranges(HOUR).iter().all(|range| !range.contains(&HOUR)));
    }
}
