//! Reads the logs of a function's pods through the API server. A pod's log goes with the pod.

use std::{
    collections::{HashMap, VecDeque},
    mem,
    pin::pin,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures_util::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, StreamExt, TryStreamExt, stream, stream::BoxStream};
use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
use kube::api::LogParams;
use tokio::time::{Instant, sleep};
use tokio_stream::StreamMap;

use super::{context::Context, state::Role};
use crate::{
    contract::{Key, LogBatch, LogLine, MAX_LOG_LINE_BYTES, MAX_LOG_LINES, Namespace, PodName},
    executor::backend::LogSource,
    kubernetes::{ApiError, api},
    text::printable,
};

const MAX_PODS: usize = 200;
const PODS_AT_ONCE: usize = 8;
/// How much is read of what one pod has printed so far.
const MAX_BYTES_PER_POD: usize = 4 << 20;
/// Beyond this, the lines of the pods that are read last replace the oldest ones.
const MAX_BATCH_BYTES: usize = 16 << 20;
const FOLLOW_INTERVAL: Duration = Duration::from_millis(250);
/// A followed log ends when its container does, and is asked for again at most this often.
const REOPEN_INTERVAL: Duration = Duration::from_secs(2);

type Lines = BoxStream<'static, Result<LogLine, ApiError>>;

struct FunctionPod {
    namespace: Namespace,
    name: PodName,
    container: String,
    function: Key,
}

pub(super) fn read(ctx: Arc<Context>, source: LogSource) -> BoxStream<'static, LogBatch> {
    let reader = Reader {
        ctx,
        source,
        began: SystemTime::now(),
        positions: HashMap::new(),
        followed: StreamMap::new(),
        has_too_many_pods: false,
    };
    let batches = stream::unfold((reader, true), async |(mut reader, is_first)| {
        let batch = if is_first {
            reader.read_past().await
        } else if reader.source.follow {
            reader.follow().await
        } else {
            return None;
        };
        Some((batch, (reader, false)))
    });
    batches.boxed()
}

struct Reader {
    ctx: Arc<Context>,
    source: LogSource,
    began: SystemTime,
    positions: HashMap<PodName, Position>,
    followed: StreamMap<PodName, Lines>,
    has_too_many_pods: bool,
}

/// How far a pod's log has been read.
#[derive(Default)]
struct Position {
    last_line: Option<SystemTime>,
    opened: Option<Instant>,
    has_failed: bool,
}

impl Reader {
    async fn read_past(&mut self) -> LogBatch {
        let mut batch = LogBatch::default();
        let mut pods = find_pods(&self.ctx, &self.source);
        if pods.len() > MAX_PODS {
            batch.warnings.push(format!("Only {MAX_PODS} of the {} pods are read.", pods.len()));
            pods.truncate(MAX_PODS);
        }
        let Self { ctx, source, positions, began, .. } = self;
        let params = LogParams { tail_lines: source.tail.map(|tail| tail as i64), ..LogParams::default() };
        let wants_newest = source.tail.is_some();
        let logs = Vec::from_iter(pods.into_iter().map(|pod| {
            let name = pod.name.clone();
            let lines = open(ctx, pod, source.since, params.clone());
            async move { (name, read_some(lines, wants_newest).await) }
        }));
        let mut is_cut = false;
        let mut logs = stream::iter(logs).buffer_unordered(PODS_AT_ONCE);
        while let Some((pod, (lines, problem))) = logs.next().await {
            batch.warnings.extend(problem.map(|problem| format!("The log of pod {pod} is incomplete: {problem}")));
            positions.entry(pod).or_default().last_line = Some(lines.last().map_or(*began, |line| line.time));
            batch.lines.extend(lines);
            is_cut |= !wants_newest && batch.lines.len() > MAX_LOG_LINES;
            source.select(&mut batch.lines);
            let mut bytes = 0;
            let kept = batch.lines.iter().rev().take_while(|line| {
                bytes += line.text.len();
                bytes <= MAX_BATCH_BYTES
            });
            let excess = batch.lines.len() - kept.count();
            batch.lines.drain(..excess);
            is_cut |= excess > 0;
        }
        batch.warnings.extend(is_cut.then(|| "Lines are left out, since there are too many.".to_owned()));
        batch
    }

    async fn follow(&mut self) -> LogBatch {
        let mut batch = LogBatch::default();
        let is_full = self.open_logs() > MAX_PODS;
        if is_full && !mem::replace(&mut self.has_too_many_pods, is_full) {
            batch.warnings.push(format!("Only {MAX_PODS} of the pods are followed."));
        }
        let mut bytes = 0;
        let mut interval = pin!(sleep(FOLLOW_INTERVAL));
        while bytes < MAX_BATCH_BYTES && batch.lines.len() < MAX_LOG_LINES {
            let (pod, line) = tokio::select! {
                () = &mut interval => break,
                Some(next) = self.followed.next() => next,
            };
            let position = self.positions.entry(pod.clone()).or_default();
            match line {
                Ok(line) => {
                    position.last_line = Some(line.time);
                    bytes += line.text.len();
                    batch.lines.push(line);
                }
                Err(error) if is_absent(&error) || mem::replace(&mut position.has_failed, true) => {}
                Err(error) => batch.warnings.push(format!("The log of pod {pod} cannot be read: {error}")),
            }
        }
        batch.lines.sort_by_key(|line| line.time);
        batch
    }

    /// Follows the pods that have come since the last call, and those whose log has ended. Returns how many exist.
    fn open_logs(&mut self) -> usize {
        let pods = find_pods(&self.ctx, &self.source);
        self.positions.retain(|name, _| self.followed.contains_key(name) || pods.iter().any(|pod| pod.name == *name));
        let count = pods.len();
        for pod in pods {
            let position = self.positions.entry(pod.name.clone()).or_default();
            let is_due = position.opened.is_none_or(|opened| opened.elapsed() >= REOPEN_INTERVAL);
            if is_due && self.followed.len() < MAX_PODS && !self.followed.contains_key(&pod.name) {
                position.opened = Some(Instant::now());
                let since = position.last_line.map(|time| time + Duration::from_nanos(1)).max(self.source.since);
                let params = LogParams { follow: true, ..LogParams::default() };
                self.followed.insert(pod.name.clone(), open(&self.ctx, pod, since, params));
            }
        }
        count
    }
}

/// Goes by this executor's own records, since a tenant can give a pod any label.
fn find_pods(ctx: &Context, source: &LogSource) -> Vec<FunctionPod> {
    let live = source.function.unqualified();
    let deployment = ctx.config.installation.replicas_name(&live);
    let state = ctx.state.lock();
    let mut found = Vec::new();
    for (namespace, name, pod) in
        state.namespaces.iter().flat_map(|(it, all)| all.pods.iter().map(move |(name, pod)| (it, name, pod)))
    {
        let function = match (&pod.reservation, &pod.observed.role) {
            (_, Role::Replica(owner, _)) if state.deployment_namespaces.get(owner) == Some(namespace) => {
                match owner.strip_prefix(&deployment) {
                    Some("") => Some(live.clone()),
                    suffix => suffix.and_then(|suffix| live.qualified(&format!("{}{suffix}", live.name)).ok()),
                }
            }
            (Some(reservation), _) if reservation.claim.function.starts_with(live.name.as_str()) => {
                reservation.claim.function_revision().map(|(function, _)| function)
            }
            _ => None,
        };
        if let Some((function, Ok(name))) = function.map(|function| (function, PodName::new(name)))
            && source.includes(&function, &name)
        {
            let container = pod.observed.runtime_name.clone();
            found.push(FunctionPod { namespace: namespace.clone(), name, container, function });
        }
    }
    found
}

/// Whether the container has not started yet, or the pod has gone.
fn is_absent(error: &ApiError) -> bool {
    matches!(error.code(), Some(api::BAD_REQUEST | api::NOT_FOUND))
}

/// Also returns why the lines are not all that there are.
async fn read_some(mut log: Lines, wants_newest: bool) -> (Vec<LogLine>, Option<String>) {
    let size = |line: &LogLine| size_of::<LogLine>() + line.text.len();
    let mut lines = VecDeque::new();
    let read = async {
        let mut bytes = 0;
        let mut is_cut = false;
        while let Some(line) = log.try_next().await? {
            bytes += size(&line);
            is_cut |= bytes > MAX_BYTES_PER_POD;
            if is_cut && !wants_newest {
                break;
            }
            lines.push_back(line);
            while let Some(oldest) = lines.pop_front_if(|_| bytes > MAX_BYTES_PER_POD) {
                bytes -= size(&oldest);
            }
        }
        Ok(is_cut.then(|| "it is too long; ask for fewer lines or a shorter time".to_owned()))
    };
    let problem = match tokio::time::timeout(api::CALL_TIMEOUT, read).await {
        Ok(Ok(problem)) => problem,
        Ok(Err(error)) => (!is_absent(&error)).then(|| error.to_string()),
        Err(_) => Some(ApiError::TimedOut(api::CALL_TIMEOUT).to_string()),
    };
    (lines.into(), problem)
}

fn open(ctx: &Context, pod: FunctionPod, since: Option<SystemTime>, params: LogParams) -> Lines {
    let pods = ctx.api::<Pod>(&pod.namespace);
    // The API takes whole seconds, so earlier lines may come too.
    let since_time = since.and_then(|time| Timestamp::from_second(Timestamp::try_from(time).ok()?.as_second()).ok());
    let params = LogParams { container: Some(pod.container.clone()), timestamps: true, since_time, ..params };
    let lines = async move {
        let log = Box::pin(api::call(pods.log_stream(pod.name.as_str(), &params)).await?);
        let lines = parse(log).map_ok(move |(time, text)| LogLine::new(time, &pod.function, pod.name.clone(), text));
        Ok::<_, ApiError>(lines.map_err(|error| kube::Error::ReadEvents(error).into()))
    };
    let is_wanted = move |line: &LogLine| std::future::ready(Some(line.time) >= since && !line.text.is_empty());
    stream::once(lines).try_flatten().try_filter(is_wanted).boxed()
}

/// Each line begins with its time. The further pieces of a long line have the time of the first.
fn parse(log: impl AsyncBufRead + Unpin) -> impl futures_util::Stream<Item = std::io::Result<(SystemTime, String)>> {
    stream::try_unfold((log, None), async |(mut log, unfinished): (_, Option<SystemTime>)| {
        let mut bytes = Vec::new();
        if (&mut log).take(MAX_LOG_LINE_BYTES).read_until(b'\n', &mut bytes).await? == 0 {
            return Ok(None);
        }
        let line = String::from_utf8_lossy(&bytes);
        let stamped =
            || line.split_once(' ').and_then(|(time, text)| Some((time.parse::<Timestamp>().ok()?.into(), text)));
        let (time, text) = unfinished.map(|time| (time, &*line)).or_else(stamped).unwrap_or((SystemTime::now(), &line));
        Ok(Some(((time, printable(text.trim_ascii_end())), (log, (!line.ends_with('\n')).then_some(time)))))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::key;

    #[tokio::test]
    async fn of_a_log_that_is_too_long_the_wanted_end_is_kept() {
        let pod = PodName::new("pod").unwrap();
        let line = move |number| LogLine::new(SystemTime::now(), &key("f"), pod.clone(), format!("{number:8000}"));
        let log = || stream::iter(0..1000).map(line.clone()).map(Ok).boxed();
        let (oldest, _) = read_some(log(), false).await;
        let (newest, problem) = read_some(log(), true).await;
        assert_eq!((oldest[0].text.trim(), newest.last().unwrap().text.trim()), ("0", "999"));
        assert!(oldest.len() == newest.len() && newest.len() < 1000 && problem.is_some());
    }

    #[tokio::test]
    async fn lines_lose_their_time_and_a_long_one_comes_in_pieces() {
        let long = "x".repeat(9000);
        let log = format!("1970-01-01T00:00:01.000000005Z a\x1b b\r\n1970-01-01T01:00:02+01:00 {long}\n");
        let lines: Vec<_> = parse(log.as_bytes()).try_collect().await.unwrap();
        let at = |seconds, nanos| SystemTime::UNIX_EPOCH + Duration::new(seconds, nanos);
        assert_eq!(lines[0], (at(1, 5), "a\\u{1b} b".to_owned()));
        assert_eq!((lines[1].0, lines[2].0, lines[1].1.clone() + &lines[2].1), (at(2, 0), at(2, 0), long));
    }
}
