//! Decides whether requests should wait for the slots that a function has, or get more pods.
//!
//! It learns how long a request runs and how long a pod takes to start. Pods are started if the last waiter would
//! otherwise wait for more than `MARGIN` start times. Since that estimate can be wrong, the queue is also watched: pods
//! are started if it moves too slowly after all, or if it is still there after one start time.

use std::{
    fmt,
    time::{Duration, Instant},
};

use super::rounded;

const MARGIN: u32 = 2;
/// Assumed for a function whose pods were all adopted.
const USUAL_START_TIME: Duration = Duration::from_millis(500);
/// Start times count as within these bounds. The queue cannot be watched more closely, nor should requests wait longer.
const SHORTEST_START_TIME: Duration = Duration::from_millis(20);
const LONGEST_START_TIME: Duration = Duration::from_secs(10);
/// An estimate moves all the way to this many new samples, and part of the way to fewer.
const RUN_TIME_SAMPLES: u64 = 8;
const START_TIME_SAMPLES: u64 = 4;
/// If the queue stands still behind half this many slots or more, every waiter gets a new one. Behind fewer, one slow
/// request may be holding up many quick ones, so only this many are tried first.
const TRIAL_SLOTS: usize = 8;
/// The pods that a function without any gets for a queue whose pace is unknown, or for a long one. One start may fail.
const FIRST_PODS: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Load {
    pub waiters: usize,
    pub serving_slots: usize,
    pub starting_slots: usize,
    pub slots_per_pod: usize,
}

#[derive(Default)]
pub(crate) struct StartPolicy {
    pub run_time: Option<Duration>,
    pub start_time: Option<Duration>,
    watch: Option<Watch>,
}

/// How the queue has moved since it formed, or since the last decision about it.
struct Watch {
    since: Instant,
    load: Load,
    finished: u64,
    next_check: Instant,
}

/// A decision, with the numbers behind it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Forecast {
    pub slots_to_start: usize,
    load: Load,
    basis: Basis,
    start_time: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Basis {
    Unknown,
    RunTime(Duration),
    /// No request has ended for this long.
    Stalled(Duration),
    /// The queue has not even halved in this long.
    Standing(Duration),
}

impl StartPolicy {
    /// `total` is the run time of all the requests together.
    pub fn requests_finished(&mut self, count: u64, total: Duration) {
        if count > 0 {
            average_in(&mut self.run_time, total.div_f64(count as f64), count.min(RUN_TIME_SAMPLES), RUN_TIME_SAMPLES);
            self.watch.iter_mut().for_each(|watch| watch.finished = watch.finished.saturating_add(count));
        }
    }

    pub fn pod_started(&mut self, took: Duration) {
        average_in(&mut self.start_time, took, 1, START_TIME_SAMPLES);
    }

    pub fn queue_emptied(&mut self) {
        self.watch = None;
    }

    /// When [`Self::decide`] should be called, after the routers have said how their requests are getting on.
    pub fn next_decision(&mut self, now: Instant, load: Load) -> Instant {
        let next_check = match &self.watch {
            Some(watch) if watch.load.serving_slots == load.serving_slots => watch.next_check,
            _ => self.watch_from(now, load),
        };
        if self.estimate(load).slots_to_start > 0 { now } else { next_check }
    }

    /// Decides from the run time alone.
    pub fn estimate(&self, load: Load) -> Forecast {
        self.forecast(load, self.run_time.map_or(Basis::Unknown, Basis::RunTime))
    }

    pub fn decide(&mut self, now: Instant, load: Load) -> Forecast {
        let estimate = self.estimate(load);
        let start_time = self.bounded_start_time();
        let Some(watch) = self.watch.as_mut().filter(|watch| watch.next_check <= now) else { return estimate };
        let watched = now - watch.since;
        let pace = match watch.finished {
            0 => Basis::Stalled(watched),
            finished => {
                Basis::RunTime(watched.mul_f64((load.serving_slots as f64 / finished as f64).min(u32::MAX.into())))
            }
        };
        let is_last_check = watched >= start_time;
        let is_standing = is_last_check && load.starting_slots == 0 && load.waiters * 2 > watch.load.waiters;
        watch.next_check = watch.since + start_time;
        let observed = [Some(pace), is_standing.then_some(Basis::Standing(watched))].into_iter().flatten();
        let forecast = observed
            .map(|basis| self.forecast(load, basis))
            .fold(estimate, |best, next| if next.slots_to_start > best.slots_to_start { next } else { best });
        if is_last_check || forecast.slots_to_start > 0 {
            self.watch_from(now, load);
        }
        forecast
    }

    /// Returns the time of the first check, by which a request should have ended.
    fn watch_from(&mut self, now: Instant, load: Load) -> Instant {
        let start_time = self.bounded_start_time();
        let between_ends = self.run_time.unwrap_or_default().div_f64(load.serving_slots.max(1) as f64);
        let next_check = now + between_ends.saturating_mul(2).clamp(start_time / 2, start_time);
        self.watch = Some(Watch { since: now, load, finished: 0, next_check });
        next_check
    }

    fn forecast(&self, load: Load, basis: Basis) -> Forecast {
        let start_time = self.start_time.unwrap_or(USUAL_START_TIME);
        let longest_wait = self.bounded_start_time() * MARGIN;
        let slots = load.serving_slots.saturating_add(load.starting_slots);
        let needed = match basis {
            Basis::Unknown => slots,
            // Waiting for even one such request is too long.
            Basis::RunTime(run_time) if run_time > longest_wait => usize::MAX,
            Basis::RunTime(run_time) => (load.waiters as f64 * run_time.div_duration_f64(longest_wait)).ceil() as usize,
            Basis::Stalled(_) if load.serving_slots < TRIAL_SLOTS / 2 => TRIAL_SLOTS,
            Basis::Stalled(_) => usize::MAX,
            Basis::Standing(_) => slots.saturating_mul(2),
        };
        let needs_first_pods = load.serving_slots == 0 && (basis == Basis::Unknown || load.waiters >= TRIAL_SLOTS);
        let least = if needs_first_pods { load.slots_per_pod.saturating_mul(FIRST_PODS) } else { 1 };
        let uncovered = load.waiters.saturating_sub(load.starting_slots);
        Forecast { slots_to_start: needed.max(least).saturating_sub(slots).min(uncovered), load, basis, start_time }
    }

    fn bounded_start_time(&self) -> Duration {
        self.start_time.unwrap_or(USUAL_START_TIME).clamp(SHORTEST_START_TIME, LONGEST_START_TIME)
    }
}

fn average_in(average: &mut Option<Duration>, sample: Duration, weight: u64, of: u64) {
    let share = weight as f64 / of as f64;
    *average = Some(average.map_or(sample, |old| old.mul_f64(1.0 - share) + sample.mul_f64(share)));
}

impl fmt::Display for Forecast {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Load { waiters, serving_slots, starting_slots, .. } = self.load;
        let slots = serving_slots.saturating_add(starting_slots);
        write!(f, "{waiters} waiting for {slots} {}", if slots == 1 { "slot" } else { "slots" })?;
        match self.basis {
            Basis::Unknown => write!(f, ", with no run time known yet")?,
            Basis::RunTime(run_time) => {
                let wait = run_time.saturating_mul(u32::try_from(waiters.div_ceil(slots.max(1))).unwrap_or(u32::MAX));
                write!(f, " at {} a request would wait up to {}", rounded(run_time), rounded(wait))?;
            }
            Basis::Stalled(time) => write!(f, ", and no request has ended in {}", rounded(time))?,
            Basis::Standing(time) => write!(f, ", in a queue that has stood for {}", rounded(time))?,
        }
        write!(f, "; a start takes {}", rounded(self.start_time))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn millis(count: u64) -> Duration {
        Duration::from_millis(count)
    }

    fn load(waiters: usize, serving_slots: usize, starting_slots: usize) -> Load {
        Load { waiters, serving_slots, starting_slots, slots_per_pod: 1 }
    }

    /// Its pods start in 500 ms.
    fn policy(run_millis: Option<u64>) -> StartPolicy {
        StartPolicy { run_time: run_millis.map(millis), start_time: Some(millis(500)), watch: None }
    }

    #[test]
    fn slots_are_started_to_bring_the_longest_wait_within_two_start_times() {
        for (run_millis, load, expected) in [
            (Some(5), load(200, 1, 0), 0),
            (Some(5), load(1000, 1, 0), 4),
            (Some(5), load(1000, 1, 3), 1),
            (Some(5), load(5, 0, 0), 1),
            (Some(5), load(200, 0, 0), 2),
            (Some(900), load(1, 1, 0), 0),
            (Some(3000), load(6, 20, 2), 4),
            (None, load(200, 0, 0), 2),
            (None, load(1, 0, 0), 1),
            (None, load(200, 1, 0), 0),
        ] {
            assert_eq!(policy(run_millis).estimate(load).slots_to_start, expected, "{run_millis:?} ms, {load:?}");
        }
    }

    #[test]
    fn a_queue_that_does_not_move_gets_slots_within_one_start_time_whatever_was_learned() {
        for (run_millis, checked_after) in [(None, 250), (Some(5), 250), (Some(200), 400), (Some(900), 500)] {
            let mut policy = policy(run_millis);
            let now = Instant::now();
            let due = policy.next_decision(now, load(1, 1, 0));
            assert_eq!(due - now, millis(checked_after));
            assert_eq!(policy.decide(due - millis(1), load(1, 1, 0)).slots_to_start, 0);
            assert_eq!(policy.decide(due, load(1, 1, 0)).slots_to_start, 1);
        }
    }

    #[test]
    fn one_stuck_request_before_many_costs_eight_slots_and_eight_stuck_ones_get_each_waiter_its_own() {
        let mut policy = policy(Some(5));
        let mut now = Instant::now();
        for (load, expected) in [(load(200, 1, 0), 7), (load(200, 1, 7), 0), (load(193, 8, 0), 193)] {
            now = policy.next_decision(now, load);
            assert_eq!(policy.decide(now, load).slots_to_start, expected, "{load:?}");
        }
    }

    #[test]
    fn a_queue_that_moves_but_stays_doubles_the_slots_and_one_that_shrinks_gets_none() {
        for (waiters_left, expected) in [(30, 2), (10, 0)] {
            let mut policy = policy(Some(5));
            let mut now = Instant::now();
            let mut decisions = Vec::new();
            for _ in 0..2 {
                now = policy.next_decision(now, load(30, 2, 0));
                policy.requests_finished(100, millis(500));
                decisions.push(policy.decide(now, load(waiters_left, 2, 0)).slots_to_start);
            }
            assert_eq!(decisions, [0, expected]);
        }
    }

    #[test]
    fn a_forecast_gives_its_numbers() {
        let text = policy(Some(300)).estimate(load(12, 1, 1)).to_string();
        assert_eq!(text, "12 waiting for 2 slots at 300.0ms a request would wait up to 1.8s; a start takes 500.0ms");
    }
}
