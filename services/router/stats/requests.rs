//! One function's requests, from their arrival until they have been reported to the executor.
//!
//! Every request is counted, but only some are listed, so a report's size does not grow with the load.

use std::{
    mem,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use slab::Slab;

use super::router::{MethodLabel, PathStats};
use crate::{
    contract::{FunctionTraffic, Grant, Key, LatencyHistogram, RequestCounts, RequestInfo, TraceId, Wait},
    router::{error::InvocationError, message::RequestId},
};

/// How many of the requests that end between two reports are listed, besides ten errors and the slowest.
const MAX_LISTED: usize = 500;
const MAX_LISTED_ERRORS: usize = 10;

/// Names one of a function's running requests. It is used again once that has ended.
pub(crate) type RequestKey = usize;

pub(crate) struct RunningRequest {
    pub id: RequestId,
    pub trace_id: TraceId,
    pub is_trace_exported: bool,
    /// `None` for the internal route.
    pub path: Option<Arc<PathStats>>,
    pub method: MethodLabel,
    /// The function's requests in flight when this one arrived, itself included.
    pub concurrency: u32,
    pub began: Instant,
    /// `None` while it has no slot.
    pub grant: Option<Arc<Grant>>,
    pub has_pod_alone: bool,
    pub wait: Wait,
}

/// How a request ended.
pub(crate) struct Outcome {
    pub code: u16,
    /// `None` if the whole response came with its head.
    pub time_to_head: Option<Duration>,
    pub error: Option<InvocationError>,
}

#[derive(Default)]
pub(super) struct Requests {
    pub running: Slab<RunningRequest>,
    counts: RequestCounts,
    listed: Vec<RequestInfo>,
    /// How much less than `MAX_LISTED` the next report has room for.
    shortfall: usize,
    errors: Vec<RequestInfo>,
    /// Of those for which `listed` had no room.
    slowest: Option<Box<RequestInfo>>,
}

impl Outcome {
    fn is_error(&self) -> bool {
        self.code >= 500 || self.error.as_ref().is_some_and(|error| *error != InvocationError::CallerLeft)
    }

    fn cause(&self) -> Option<Arc<str>> {
        let cause =
            || self.error.as_ref().map_or_else(|| format!("the function answered {}", self.code), ToString::to_string);
        self.is_error().then(|| cause().into())
    }
}

impl RunningRequest {
    /// A request that has no slot has waited all its time.
    fn wait(&self, total: Duration, error: Option<&InvocationError>) -> Wait {
        match (&self.grant, error) {
            (Some(_), _) => self.wait,
            (None, Some(InvocationError::LoadFailed(_) | InvocationError::NoPod(_))) => {
                Wait { time: total, cold_start: total, cold_start_offset: Duration::ZERO, ..self.wait }
            }
            (None, _) => Wait { time: total, ..self.wait },
        }
    }

    fn info(&self, now: Instant, outcome: Option<&Outcome>) -> RequestInfo {
        let total = now.duration_since(self.began);
        RequestInfo {
            id: self.id.as_str().to_owned(),
            start: SystemTime::now() - self.began.elapsed(),
            method: self.method.name().to_owned(),
            route: self.path.as_ref().map(|path| path.template.clone()),
            status: outcome.map(|outcome| outcome.code),
            error: outcome.and_then(Outcome::cause),
            pod: self.grant.as_ref().map(|grant| grant.pod.clone()),
            has_pod_alone: self.has_pod_alone,
            total,
            wait: self.wait(total, outcome.and_then(|outcome| outcome.error.as_ref())),
            trace_id: Some(self.trace_id),
            is_trace_exported: self.is_trace_exported,
        }
    }
}

impl Requests {
    pub fn record(&mut self, now: Instant, request: &RunningRequest, outcome: &Outcome) {
        let total = now.duration_since(request.began);
        let is_error = outcome.is_error();
        let counts = &mut self.counts;
        counts.requests += 1;
        counts.errors += u64::from(is_error);
        counts.peak_concurrency = counts.peak_concurrency.max(request.concurrency);
        counts.times.update(&request.wait(total, outcome.error.as_ref()).phases(total), LatencyHistogram::observe);

        let info = || request.info(now, Some(outcome));
        if is_error && self.errors.len() < MAX_LISTED_ERRORS {
            self.errors.push(info());
        } else if self.listed.len() + self.shortfall < MAX_LISTED {
            self.listed.push(info());
        } else if self.slowest.as_ref().is_none_or(|slowest| total > slowest.total) {
            self.slowest = Some(Box::new(info()));
        }
    }

    /// `ended` begins with the slowest and the errors, so that a report that is cut short still has them.
    /// `next_listed` is how many requests the report after this one has room for.
    pub fn take_report(&mut self, function: &Key, next_listed: usize) -> FunctionTraffic {
        self.shortfall = MAX_LISTED.saturating_sub(next_listed);
        let now = Instant::now();
        let mut counts = mem::take(&mut self.counts);
        counts.peak_concurrency = counts.peak_concurrency.max(self.running.len().try_into().unwrap_or(u32::MAX));
        let mut ended = mem::take(&mut self.errors);
        ended.append(&mut mem::take(&mut self.listed));
        ended.extend(self.slowest.take().map(|slowest| *slowest));
        if let Some(slowest) = (0..ended.len()).max_by_key(|&index| ended[index].total) {
            ended[..=slowest].rotate_right(1);
        }
        // Those with a slot come first, since only they can have printed something.
        let with_slot = |has_slot| self.running.iter().filter(move |(_, request)| request.grant.is_some() == has_slot);
        let running = with_slot(true).chain(with_slot(false)).take(MAX_LISTED);
        let running = running.map(|(_, request)| request.info(now, None)).collect();
        if counts.requests == 0 {
            self.running.shrink_to_fit();
        }
        FunctionTraffic { function: function.clone(), counts, ended, running, busy: Vec::new() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        contract::TraceParent,
        router::testing::{ANY_ADDRESS, grant},
        testing::key,
    };

    fn request(began: Instant) -> RunningRequest {
        RunningRequest {
            id: RequestId::generate(),
            trace_id: TraceParent::random().trace_id,
            is_trace_exported: false,
            path: None,
            method: MethodLabel::of(&http::Method::GET),
            concurrency: 1,
            began,
            grant: Some(Arc::new(grant(ANY_ADDRESS))),
            has_pod_alone: true,
            wait: Wait::default(),
        }
    }

    fn outcome(code: u16, error: Option<InvocationError>) -> Outcome {
        Outcome { code, time_to_head: None, error }
    }

    #[test]
    fn a_flood_is_counted_in_full_and_its_list_begins_with_the_slowest_and_the_errors() {
        let began = Instant::now();
        let mut requests = Requests::default();
        for number in 0..5000 {
            let took = Duration::from_millis(if number == 3000 { 900 } else { 1 });
            requests.record(began + took, &request(began), &outcome(if number == 4000 { 503 } else { 404 }, None));
        }
        let FunctionTraffic { counts, ended, .. } = requests.take_report(&key("f"), 2);
        assert_eq!((counts.requests, counts.errors, ended.len()), (5000, 1, MAX_LISTED + 2));
        assert_eq!((ended[0].total.as_millis(), ended[1].error.as_deref()), (900, Some("the function answered 503")));
        (0..9).for_each(|_| requests.record(began, &request(began), &outcome(200, None)));
        let FunctionTraffic { counts, ended, .. } = requests.take_report(&key("f"), 2);
        assert_eq!((counts.requests, ended.len()), (9, 3));
    }

    #[test]
    fn the_time_of_a_request_without_a_slot_is_all_waiting() {
        let began = Instant::now();
        let second = Duration::from_secs(1);
        for (error, is_error, cold_start) in [
            (InvocationError::LoadFailed("no".into()), true, second),
            (InvocationError::QueueTimeout, true, Duration::ZERO),
            (InvocationError::CallerLeft, false, Duration::ZERO),
        ] {
            let outcome = outcome(error.status().as_u16(), Some(error));
            let info = RunningRequest { grant: None, ..request(began) }.info(began + second, Some(&outcome));
            assert_eq!((info.error.is_some(), info.wait.time, info.wait.cold_start), (is_error, second, cold_start));
        }
    }
}
