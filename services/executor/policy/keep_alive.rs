//! Learns how many pods a function should have ready, from the gaps between the times when it needed them.
//!
//! The first pod is needed for every call, the second only when two are busy at once, and so on. So each of the first
//! few has a history of its own. The policy learns even while it is off, to say what it would save.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use super::gaps::{Gaps, SHORTEST_GAP};
use crate::contract::{KeepAliveCost, WarmRange};

/// Further pods are kept for the fixed time.
const MAX_PODS: usize = 32;
/// The pod to evict is the one least likely to be called within this time.
const EVICTION_HORIZON: Duration = Duration::from_secs(300);

#[derive(Default)]
pub(crate) struct KeepAlive {
    histories: Vec<History>,
    /// What the gaps that have ended cost with this policy, and with the fixed time.
    learned_cost: KeepAliveCost,
    fixed_cost: KeepAliveCost,
    /// A pod was taken away or could not be had, so none is started ahead of a call until one has started for a waiter.
    pub is_suspended: bool,
}

struct History {
    gaps: Gaps,
    warm_ranges: Vec<Range<Duration>>,
    last_used: Instant,
    is_busy: bool,
    /// How long before a warm range its pod is started. It is fixed for the whole gap, or a start that was quicker than
    /// expected would make its own pod too early.
    lead: Duration,
}

impl KeepAlive {
    /// `idle_since` has an entry for each pod that has had a request, which is `None` if it has one now.
    pub fn observe(
        &mut self,
        now: Instant,
        mut idle_since: Vec<Option<Instant>>,
        fixed: Duration,
        cost: Duration,
        lead: Duration,
    ) {
        idle_since.sort_unstable_by_key(|since| since.map(std::cmp::Reverse));
        while self.histories.len() < idle_since.len().min(MAX_PODS) {
            let gaps = Gaps::default();
            self.histories.push(History {
                warm_ranges: gaps.warm_ranges(cost),
                gaps,
                last_used: now,
                is_busy: true,
                lead,
            });
        }
        for (index, history) in self.histories.iter_mut().enumerate() {
            let is_busy = idle_since.get(index) == Some(&None);
            let was_busy = std::mem::replace(&mut history.is_busy, is_busy);
            // A pod that went while it was busy was in use until now.
            let Some(last_used) = idle_since.get(index).map(|since| since.unwrap_or(now)).or(was_busy.then_some(now))
            else {
                continue;
            };
            let gap = last_used.saturating_duration_since(history.last_used);
            if !was_busy && gap >= SHORTEST_GAP {
                add_gap(&mut self.learned_cost, &history.warm_ranges, gap, true);
                add_gap(&mut self.fixed_cost, &[Duration::ZERO..fixed], gap, true);
                history.gaps.record(gap);
                history.warm_ranges = history.gaps.warm_ranges(cost);
            }
            if is_busy || gap >= SHORTEST_GAP {
                history.lead = lead;
            }
            history.last_used = history.last_used.max(last_used);
        }
    }

    /// How many pods the histories speak for.
    pub fn known_pods(&self) -> usize {
        self.histories.len()
    }

    /// How many pods should be ready or starting now, and when that changes.
    pub fn wanted_pods(&self, now: Instant) -> (usize, Option<Instant>) {
        let mut wanted = 0;
        let mut next_change = None;
        for (index, history) in self.histories.iter().enumerate() {
            let idle = history.idle_time(now);
            let Some(range) = history.warm_ranges.iter().find(|range| idle < range.end) else { continue };
            let start = range.start.saturating_sub(history.lead);
            if start <= idle {
                wanted = index + 1;
            }
            let change = history.last_used + if start <= idle { range.end } else { start };
            next_change = next_change.into_iter().chain((!history.is_busy).then_some(change)).min();
        }
        (wanted, next_change)
    }

    /// The chance that a function's last pod of `pods` is needed soon. `idle` is used if that pod has no history.
    pub fn chance_of_call(&self, now: Instant, pods: usize, idle: Duration) -> f64 {
        match self.histories.get(pods.saturating_sub(1)) {
            Some(history) => history.gaps.chance_of_call(history.idle_time(now), EVICTION_HORIZON),
            None => Gaps::default().chance_of_call(idle, EVICTION_HORIZON),
        }
    }

    /// How long ago the function last needed this many pods, and how many gaps that pod's history has.
    pub fn idle_time_and_gaps(&self, now: Instant, pods: usize) -> (Duration, usize) {
        self.histories.get(pods.saturating_sub(1)).map(|it| (it.idle_time(now), it.gaps.len())).unwrap_or_default()
    }

    /// When the first pod is ready, counted from its last request.
    pub fn warm_ranges(&self) -> Vec<WarmRange> {
        let ranges = self.histories.first().into_iter().flat_map(|history| &history.warm_ranges);
        ranges.map(|range| WarmRange { from: range.start, to: range.end }).collect()
    }

    /// What the gaps so far have cost with this policy and with the fixed time, including those that have yet to end.
    pub fn costs(&self, now: Instant, fixed: Duration) -> (KeepAliveCost, KeepAliveCost) {
        let mut learned_cost = self.learned_cost;
        let mut fixed_cost = self.fixed_cost;
        for history in self.histories.iter().filter(|history| history.idle_time(now) >= SHORTEST_GAP) {
            add_gap(&mut learned_cost, &history.warm_ranges, history.idle_time(now), false);
            add_gap(&mut fixed_cost, &[Duration::ZERO..fixed], history.idle_time(now), false);
        }
        (learned_cost, fixed_cost)
    }
}

impl History {
    fn idle_time(&self, now: Instant) -> Duration {
        if self.is_busy { Duration::ZERO } else { now.saturating_duration_since(self.last_used) }
    }
}

fn add_gap(cost: &mut KeepAliveCost, warm_ranges: &[Range<Duration>], gap: Duration, ends_in_call: bool) {
    cost.cold_starts += u64::from(ends_in_call && !warm_ranges.iter().any(|range| range.contains(&gap)));
    cost.idle_time += warm_ranges.iter().map(|range| range.end.min(gap).saturating_sub(range.start)).sum::<Duration>();
}
