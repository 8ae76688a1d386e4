//! One function's requests: counts for the last minute, points for the last ten, and some requests in full.

use std::{
    cmp::Reverse,
    collections::{HashMap, VecDeque},
    time::{Duration, SystemTime},
};

use crate::contract::{
    POINT_INTERVAL, POINTS_KEPT_FOR, RequestCounts, RequestInfo, RouterId, TrafficPoint, TrafficSummary,
};

const SUMMARY_WINDOW: Duration = Duration::from_mins(1);
/// A router that has not reported its running requests for this long is taken to be gone.
const RUNNING_KEPT_FOR: Duration = Duration::from_secs(10);
const MAX_ERRORS: usize = 10;
const MAX_SLOWEST: usize = 10;
/// How many running requests a listing has, and how many that have ended.
const MAX_LISTED: usize = 100;

#[derive(Default)]
pub(super) struct FunctionRequests {
    /// Those of the last minute, oldest first.
    intervals: VecDeque<Interval>,
    /// What is left of the earlier ones, each with its peak of concurrency.
    points: VecDeque<(TrafficPoint, u32)>,
    ended: VecDeque<RequestInfo>,
    errors: VecDeque<RequestInfo>,
    slowest: Vec<RequestInfo>,
    /// With the time of each router's report.
    running: HashMap<RouterId, (SystemTime, Vec<RequestInfo>)>,
    /// Some of the requests that ended until then were not listed, or are no longer kept.
    pub complete_since: Option<SystemTime>,
}

struct Interval {
    start: SystemTime,
    counts: RequestCounts,
    peaks: Vec<(RouterId, u32)>,
}

impl Interval {
    fn peak_concurrency(&self) -> u32 {
        self.peaks.iter().fold(0, |sum, (_, peak)| peak.saturating_add(sum))
    }

    fn point(&self) -> TrafficPoint {
        let RequestCounts { requests, errors, times, .. } = &self.counts;
        TrafficPoint {
            time: self.start,
            requests: *requests,
            errors: *errors,
            total: times.total.percentiles(*requests),
        }
    }
}

fn interval_start(time: SystemTime) -> SystemTime {
    let seconds = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
    SystemTime::UNIX_EPOCH + Duration::from_secs(seconds - seconds % POINT_INTERVAL.as_secs())
}

/// The start of the oldest interval that a summary covers.
fn window_start(now: SystemTime) -> SystemTime {
    interval_start(now - SUMMARY_WINDOW) + POINT_INTERVAL
}

impl FunctionRequests {
    pub fn add(
        &mut self,
        now: SystemTime,
        router: &RouterId,
        counts: RequestCounts,
        mut ended: Vec<RequestInfo>,
        running: Vec<RequestInfo>,
    ) {
        let start = interval_start(now);
        let interval = match self.intervals.back_mut().filter(|last| last.start >= start) {
            Some(last) => last,
            None => {
                self.intervals.push_back_mut(Interval { start, counts: RequestCounts::default(), peaks: Vec::new() })
            }
        };
        interval.counts.add(&counts);
        match interval.peaks.iter_mut().find(|(id, _)| id == router) {
            Some((_, peak)) => *peak = counts.peak_concurrency.max(*peak),
            None => interval.peaks.push((router.clone(), counts.peak_concurrency)),
        }

        if (ended.len() as u64) < counts.requests {
            self.complete_since = Some(now);
        }
        ended.sort_by_key(RequestInfo::end);
        for mut request in ended {
            if request.error.is_some() {
                // A cause can be a whole traceback, and often comes again and again.
                if let Some(last) = self.errors.back().filter(|last| last.error == request.error) {
                    request.error = last.error.clone();
                }
                self.errors.push_back(request.clone());
            }
            if self.slowest.get(MAX_SLOWEST - 1).is_none_or(|last| request.total > last.total) {
                let place = self.slowest.partition_point(|slower| slower.total >= request.total);
                self.slowest.insert(place, request.clone());
                self.slowest.truncate(MAX_SLOWEST);
            }
            self.ended.push_back(request);
        }
        if running.is_empty() {
            self.running.remove(router);
        } else {
            self.running.insert(router.clone(), (now, running));
        }
    }

    pub fn shrink_to(&mut self, share: usize) {
        let dropped = self.ended.iter().take(self.ended.len().saturating_sub(share)).map(RequestInfo::end);
        self.complete_since = dropped.chain(self.complete_since).max();
        keep_last(&mut self.ended, share);
        keep_last(&mut self.errors, share.min(MAX_ERRORS));
        self.slowest.truncate(share);
    }

    pub fn expire(&mut self, now: SystemTime) {
        while let Some(old) = self.intervals.pop_front_if(|interval| interval.start < window_start(now)) {
            self.points.push_back((old.point(), old.peak_concurrency()));
        }
        self.points.drain(..self.points.partition_point(|(point, _)| point.time + POINTS_KEPT_FOR <= now));
        self.slowest.retain(|request| request.end() + POINTS_KEPT_FOR > now);
        self.running.retain(|_, (reported, _)| *reported + RUNNING_KEPT_FOR > now);
    }

    /// It says nothing about pods.
    pub fn summary(&self, now: SystemTime, leader_since: SystemTime) -> TrafficSummary {
        let since = window_start(now);
        let mut counts = RequestCounts::default();
        self.intervals.iter().filter(|it| it.start >= since).for_each(|interval| counts.add(&interval.counts));
        let peaks =
            self.intervals.iter().map(Interval::peak_concurrency).chain(self.points.iter().map(|(_, peak)| *peak));
        TrafficSummary {
            window: now.duration_since(since.max(leader_since)).unwrap_or_default(),
            requests: counts.requests,
            errors: counts.errors,
            times: counts.times.map(|histogram| histogram.percentiles(counts.requests)),
            last_error: self.errors.back().filter(|_| counts.errors > 0).and_then(|request| request.error.clone()),
            peak_concurrency: peaks.max().unwrap_or(0),
            ..TrafficSummary::default()
        }
    }

    pub fn points(&self) -> impl Iterator<Item = TrafficPoint> {
        let points = self.points.iter().map(|(point, _)| *point).chain(self.intervals.iter().map(Interval::point));
        points.filter(|point| point.requests > 0)
    }

    fn running(&self) -> impl Iterator<Item = &RequestInfo> {
        self.running.values().flat_map(|(_, requests)| requests)
    }

    /// An error or a slow request may come twice.
    pub fn all(&self) -> impl Iterator<Item = &RequestInfo> {
        self.running().chain(&self.ended).chain(&self.errors).chain(&self.slowest)
    }

    pub fn listed(&self) -> Vec<RequestInfo> {
        let newest = self.running().take(MAX_LISTED).chain(self.ended.iter().rev().take(MAX_LISTED));
        let mut requests = Vec::from_iter(newest.chain(&self.errors).chain(&self.slowest).cloned());
        requests.sort_by_key(|request| Reverse((request.start, request.total)));
        requests.dedup();
        requests
    }
}

/// Also gives back the memory of a list that was once much longer.
pub(super) fn keep_last<T>(items: &mut VecDeque<T>, count: usize) {
    items.drain(..items.len().saturating_sub(count));
    items.shrink_to(2 * count);
}
