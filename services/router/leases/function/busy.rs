//! Measures how long each of a function's pods has at least one request from this router.

use std::time::{Duration, Instant, SystemTime};

use hashbrown::HashMap;

use crate::contract::{BusyTime, PodName};

#[derive(Default)]
pub(super) struct BusyPods(HashMap<PodName, Pod>);

/// One pod, since the last report.
struct Pod {
    requests: u32,
    first_busy: Instant,
    /// When `requests` last left zero or reached it.
    changed: Instant,
    busy: Duration,
}

impl BusyPods {
    pub fn begin_request(&mut self, now: Instant, pod: &PodName) {
        let Some(pod) = self.0.get_mut(pod) else {
            self.0.insert(pod.clone(), Pod { requests: 1, first_busy: now, changed: now, busy: Duration::ZERO });
            return;
        };
        if pod.requests == 0 {
            pod.changed = now;
        }
        pod.requests += 1;
    }

    pub fn end_request(&mut self, now: Instant, pod: &PodName) {
        let Some(pod) = self.0.get_mut(pod) else { return };
        pod.requests -= 1;
        if pod.requests == 0 {
            pod.count_until(now);
        }
    }

    /// `date` is the same time as `now`.
    pub fn take_report(&mut self, now: Instant, date: SystemTime) -> Vec<BusyTime> {
        let mut report = Vec::new();
        self.0.retain(|name, pod| {
            if pod.requests > 0 {
                pod.count_until(now);
            }
            let from = date - (now - std::mem::replace(&mut pod.first_busy, now));
            let to = date - (now - pod.changed);
            report.push(BusyTime { pod: name.clone(), from, to, busy: std::mem::take(&mut pod.busy) });
            pod.requests > 0
        });
        report
    }
}

impl Pod {
    fn count_until(&mut self, now: Instant) {
        self.busy += now - std::mem::replace(&mut self.changed, now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_requests_count_once_and_a_long_one_in_each_report() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let pod = PodName::new("pod").unwrap();
        let mut pods = BusyPods::default();
        let report = |pods: &mut BusyPods, seconds| {
            let seconds_of = |date: SystemTime| date.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_secs();
            let report = pods.take_report(at(seconds), SystemTime::UNIX_EPOCH + Duration::from_secs(seconds));
            Vec::from_iter(report.iter().map(|it| (seconds_of(it.from), seconds_of(it.to), it.busy.as_secs())))
        };
        pods.begin_request(at(1), &pod);
        pods.begin_request(at(2), &pod);
        pods.end_request(at(3), &pod);
        pods.end_request(at(4), &pod);
        pods.begin_request(at(8), &pod);
        assert_eq!(report(&mut pods, 10), [(1, 10, 5)]);
        pods.end_request(at(11), &pod);
        assert_eq!(report(&mut pods, 20), [(10, 11, 1)]);
        assert_eq!(report(&mut pods, 30), []);
    }
}
