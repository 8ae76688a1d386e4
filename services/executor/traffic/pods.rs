//! How long one function's pods have existed, and when they were busy.

use std::{
    collections::{HashMap, VecDeque},
    time::{Duration, SystemTime},
};

use super::function::keep_last;
use crate::contract::{BusyTime, POINTS_KEPT_FOR, PodTime};

const MAX_BUSY_TIMES: usize = 1000;
/// Two busy times of a pod with a shorter pause between them become one.
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
/// Routers report once a second, so a report rarely speaks of an earlier time than this.
const REPORT_DELAY: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct PodTimes {
    pods: HashMap<String, Pod>,
    of_retired_pods: Duration,
    busy: Duration,
    /// In the order in which they were reported.
    pub busy_times: VecDeque<BusyTime>,
    /// The end of the last one that was dropped.
    pub busy_times_since: Option<SystemTime>,
}

struct Pod {
    since: SystemTime,
    /// It was started, and not adopted.
    is_new: bool,
    /// Several routers may report the same second, which must count once.
    counted_until: SystemTime,
}

fn elapsed(since: SystemTime, now: SystemTime) -> Duration {
    now.duration_since(since).unwrap_or_default()
}

impl PodTimes {
    pub fn is_empty(&self) -> bool {
        self.pods.is_empty()
    }

    pub fn add(&mut self, now: SystemTime, pod: &str, is_new: bool) {
        self.pods.entry(pod.to_owned()).or_insert(Pod { since: now, is_new, counted_until: now });
    }

    pub fn remove(&mut self, now: SystemTime, pod: &str) {
        self.of_retired_pods += self.pods.remove(pod).map_or(Duration::ZERO, |pod| elapsed(pod.since, now));
    }

    /// The last report of a pod usually comes after the pod was retired.
    pub fn add_busy(&mut self, now: SystemTime, time: BusyTime) {
        let mut busy = time.busy;
        if let Some(pod) = self.pods.get_mut(time.pod.as_str()) {
            let from = pod.counted_until.max(now - REPORT_DELAY.max(busy));
            busy = busy.min(elapsed(from, now));
            pod.counted_until = from + busy;
        }
        self.busy = self.busy.saturating_add(busy);

        let last = self.busy_times.iter_mut().rev().find(|last| last.pod == time.pod);
        match last.filter(|last| last.to + SHORTEST_PAUSE >= time.from) {
            Some(last) => {
                last.from = last.from.min(time.from);
                last.to = last.to.max(time.to);
                last.busy = last.busy.saturating_add(busy);
            }
            None => self.busy_times.push_back(time),
        }
    }

    pub fn shrink_to(&mut self, share: usize) {
        let kept = share.min(MAX_BUSY_TIMES);
        let dropped = self.busy_times.iter().rev().skip(kept).map(|time| time.to);
        self.busy_times_since = dropped.chain(self.busy_times_since).max();
        keep_last(&mut self.busy_times, kept);
    }

    pub fn new_pods(&self, now: SystemTime) -> u32 {
        self.pods.values().filter(|pod| pod.is_new && elapsed(pod.since, now) < POINTS_KEPT_FOR).count() as u32
    }

    pub fn time(&self, now: SystemTime) -> PodTime {
        let total = self.of_retired_pods + self.pods.values().map(|pod| elapsed(pod.since, now)).sum::<Duration>();
        let busy = self.busy.min(total);
        PodTime { busy, idle: total - busy }
    }
}
