//! Reads what a function's pods have printed, and finds the request that each line belongs to.
//!
//! A runtime does not say for which request it prints. But a pod that takes one request at a time prints for the one
//! that has its slot, and the routers report when that was.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures_util::{StreamExt, future, stream::BoxStream};

use super::{Executor, backend::LogSource};
use crate::contract::{Error, Key, LogBatch, LogLine, LogQuery, MAX_LOG_LINES, PodName, RequestInfo, TraceId};

/// How many calls may read logs at once.
pub(super) const MAX_READERS: usize = 32;
/// A line gets its time when it is read. This soon after a request's end it may be that request's or the next one's.
const READ_DELAY: Duration = Duration::from_millis(1);
/// Until another request begins, a line belongs to the last one for this long. A traceback often follows the response.
const TRAILING_TIME: Duration = Duration::from_millis(100);

impl Executor {
    pub(super) async fn read_logs(&self, query: LogQuery) -> Result<BoxStream<'static, LogBatch>, Error> {
        let LogQuery { function, request, since, tail, follow } = query;
        self.driver.config(&function)?;
        let too_many = |_| Error::LimitReached(format!("{MAX_READERS} calls are reading logs already"));
        let permit = self.log_readers.clone().try_acquire_owned().map_err(too_many)?;
        let mut source = LogSource { function: function.clone(), pods: None, since, tail: Some(tail), follow };
        let mut warnings = Vec::new();
        if let Some(id) = &request {
            self.refresh_usage().await;
            let attempts = self.driver.traffic.lock().find(&function, id);
            warnings.extend(narrow_to(&mut source, &attempts));
        }

        let executor = self.clone();
        let scope = Arc::new((function, request, permit));
        let batches = self.driver.backend.logs(source).enumerate().then(move |(index, mut batch)| {
            let executor = executor.clone();
            let scope = scope.clone();
            batch.warnings.append(&mut warnings);
            async move {
                let (function, request, _permit) = &*scope;
                executor.add_requests(function, &mut batch.lines).await;
                batch.lines.retain(|line| request.as_ref().is_none_or(|id| is_about(line, id)));
                if index == 0 {
                    batch.lines.drain(..batch.lines.len().saturating_sub(tail));
                }
                (index == 0 || batch != LogBatch::default()).then_some(batch)
            }
        });
        Ok(batches.filter_map(future::ready).take_until(self.driver.term_over()).boxed())
    }

    async fn add_requests(&self, function: &Key, lines: &mut [LogLine]) {
        let Some(earliest) = lines.iter().map(|line| line.time).min() else { return };
        self.refresh_usage().await;
        let versions = BTreeSet::from_iter(lines.iter().map(|line| line.version.as_deref()));
        let live = function.unqualified();
        let keys = versions.into_iter().filter_map(|it| it.map_or(Some(live.clone()), |it| live.qualified(it).ok()));
        let mut turns = Turns::default();
        for key in keys {
            if let Some((requests, complete_since)) = self.driver.traffic.lock().requests(&key) {
                turns.extend(requests.filter(|request| request.end() + TRAILING_TIME >= earliest), complete_since);
            }
        }
        turns.attribute(lines);
    }
}

/// Has only the pods and the time of a request read, if those are known. Otherwise returns a warning.
fn narrow_to(source: &mut LogSource, attempts: &[RequestInfo]) -> Option<String> {
    source.tail = Some(MAX_LOG_LINES);
    let Some(start) = attempts.iter().map(|request| request.start).min() else {
        return Some("No recent request has this id, so only lines that mention it can be found.".to_owned());
    };
    source.pods = Some(attempts.iter().filter_map(|request| request.pod.clone()).collect());
    source.since = source.since.max(Some(start));
    source.tail = None;
    attempts
        .iter()
        .any(|request| request.pod.is_some() && !request.has_pod_alone)
        .then(|| "Its pod takes several requests at once, so only lines that mention the id can be found.".to_owned())
}

fn is_about(line: &LogLine, id: &str) -> bool {
    line.request_id.as_deref() == Some(id)
        || line.trace_id.is_some_and(|trace| TraceId::from_hex(id) == Some(trace))
        || line.text.contains(id)
}

/// The requests that had a pod to themselves, by pod.
#[derive(Default)]
struct Turns(HashMap<PodName, Vec<Turn>>);

#[derive(PartialEq)]
struct Turn {
    from: SystemTime,
    to: SystemTime,
    request_id: String,
    trace_id: Option<TraceId>,
    /// If a request came just before or after this one, that is known too.
    has_known_neighbours: bool,
}

impl Turns {
    fn extend<'a>(&mut self, requests: impl Iterator<Item = &'a RequestInfo>, complete_since: SystemTime) {
        for request in requests.filter(|request| request.has_pod_alone) {
            let Some(pod) = &request.pod else { continue };
            self.0.entry(pod.clone()).or_default().push(Turn {
                from: request.start + request.wait.time,
                to: request.end(),
                request_id: request.id.clone(),
                trace_id: request.trace_id,
                has_known_neighbours: request.start > complete_since,
            });
        }
    }

    fn attribute(mut self, lines: &mut [LogLine]) {
        for turns in self.0.values_mut() {
            turns.sort_by_key(|turn| turn.from);
            turns.dedup();
        }
        for line in lines {
            if let Some(turn) = self.0.get(&line.pod).and_then(|turns| turn_at(turns, line.time)) {
                line.request_id = Some(turn.request_id.clone());
                line.trace_id = turn.trace_id;
            }
        }
    }
}

/// `None` if in doubt.
fn turn_at(turns: &[Turn], time: SystemTime) -> Option<&Turn> {
    let (turn, earlier) = turns[..turns.partition_point(|turn| turn.from <= time)].split_last()?;
    let is_own = if turn.has_known_neighbours {
        time <= turn.to + TRAILING_TIME && earlier.last().is_none_or(|last| time > last.to + READ_DELAY)
    } else {
        time > turn.from + READ_DELAY && time <= turn.to
    };
    is_own.then_some(turn)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{ended_request, key};

    fn at(micros: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_micros(micros)
    }

    fn owners(requests: &[RequestInfo], complete_since: u64, times: &[u64]) -> String {
        let line = |micros: &u64| LogLine::new(at(*micros), &key("f"), PodName::new("pod").unwrap(), String::new());
        let mut lines = Vec::from_iter(times.iter().map(line));
        let mut turns = Turns::default();
        turns.extend(requests.iter(), at(complete_since));
        turns.attribute(&mut lines);
        lines.iter().map(|line| line.request_id.as_deref().unwrap_or("-")).collect()
    }

    #[test]
    fn a_line_has_a_request_only_if_it_can_be_no_others() {
        let request = |id, start| ended_request(id, at(start), Duration::from_millis(10));
        let requests = [request("b", 20_100), request("a", 10_000), request("b", 20_100)];
        let times = [9000, 10_001, 20_050, 20_500, 25_000, 90_000, 200_000];
        assert_eq!(owners(&requests, 0, &times), "-aa-bb-");
        assert_eq!(owners(&requests, 1_000_000, &times), "----b--");
        let shared = requests.map(|request| RequestInfo { has_pod_alone: false, ..request });
        assert_eq!(owners(&shared, 0, &times), "-------");
    }
}
