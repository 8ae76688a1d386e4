//! All that the page shows of one function or version.

use std::{
    cmp::Reverse,
    time::{Duration, SystemTime},
};

use futures_util::TryStreamExt;
use serde_json::{Value, json};

use super::{
    health::Summary,
    json::{date, millis, timestamp},
    overview::{notes, related},
    timeline::Timeline,
};
use crate::{
    catalog::sequence_of,
    contract::{
        Client, DeadLetterFilter, Error, Event, EventKind, Filter, FunctionInfo, HistoryItem, Key, LogLine, LogQuery,
        ObjectChange, POINT_INTERVAL, POINTS_KEPT_FOR, Percentiles, QueueInfo, RecentTraffic, RequestInfo, StoredCall,
        TimerInfo, TrafficPoint, WaiterInfo,
    },
};

const DEFAULT_MINUTES: usize = 10;
const MAX_MINUTES: usize = 24 * 60;
const MAX_CHANGES: usize = 20;
const MAX_ERRORS: usize = 5;
const MAX_DEAD_LETTERS: u32 = 10;
const MAX_LINES: usize = 200;

pub(super) async fn details(
    client: &Client,
    key: &Key,
    minutes: Option<usize>,
    has_form: bool,
) -> Result<Value, Error> {
    let filter = Filter { versions: true, ..Filter::function(key.namespace.as_str(), key.name.as_str()) };
    let (functions, mut pods, waiters, traffic, history, queue) = tokio::try_join!(
        client.functions_in(&filter),
        client.pods(&filter),
        client.waiters(&filter),
        client.traffic(key),
        client.history(&filter, None, 0),
        client.queue_status(),
    )?;
    let now = SystemTime::now();
    let info = functions.iter().find(|info| info.meta.key() == key).ok_or_else(|| Error::no_function(key))?;
    let traffic = traffic.ok_or_else(|| Error::NotFound("the executor is of an earlier release".to_owned()))?;
    let related = related(&waiters, &queue).remove(key).unwrap_or_default();
    pods.retain(|pod| pod.function.key() == key);

    let mut changes = Vec::new();
    let mut events = Vec::new();
    for entry in history {
        match entry.item {
            HistoryItem::Change(change) => changes.push(change),
            HistoryItem::Event(event) => events.push(event),
        }
    }
    changes.sort_by_key(|change| Reverse(change.time));
    events.retain(|event| event.function.as_ref().is_some_and(|(_, name)| name == key.name.as_str()));

    let queued = |count: fn(&QueueInfo) -> u64| -> u64 {
        queue.queues.iter().filter(|it| key.includes(&it.function)).map(count).sum()
    };
    let mut dead_letters = Vec::new();
    if queued(|it| it.dead_letters) > 0 {
        let own =
            DeadLetterFilter { namespace: Some(key.namespace.clone()), name: Some(key.name.clone()), ids: Vec::new() };
        // While the store is away, a note says so.
        dead_letters = client.dead_letters(&own, MAX_DEAD_LETTERS, None).await.unwrap_or_default().0;
    }

    let minutes = minutes.unwrap_or(DEFAULT_MINUTES).clamp(1, MAX_MINUTES);
    let timeline = Timeline { from: now - Duration::from_mins(minutes as u64), now, traffic: &traffic };
    let waiting = |it: &&WaiterInfo| format!("{} waiting at {}: {}", it.requests, it.holder, it.reason.text);
    let errors = traffic.requests.iter().filter_map(|request| {
        let cause = request.error.as_ref()?;
        Some(json!({"time": date(request.start), "requestId": request.id, "status": request.status, "cause": cause}))
    });
    Ok(json!({
        "summary": Summary::of(info, &related),
        "lastError": info.last_error,
        "waiting": Vec::from_iter(related.waiters.iter().map(waiting)),
        "notes": notes(&queue),
        "series": series(&traffic, now),
        "phases": phases(info),
        "timeline": timeline.json(&pods, &events, minutes),
        "changes": changes.iter().take(MAX_CHANGES).map(change).collect::<Value>(),
        "requests": traffic.requests.iter().map(|it| request(it, &traffic, &events)).collect::<Value>(),
        "errors": errors.take(MAX_ERRORS).collect::<Value>(),
        "versions": versions(info, &functions),
        "timers": related.timers.iter().map(|it| timer(it)).collect::<Value>(),
        "deadLetters": dead_letters.iter().map(dead_letter).collect::<Value>(),
        "queue": {"dead": queued(|it| it.dead_letters), "waiting": queued(|it| it.waiting), "running": queued(|it| it.running)},
        "takesRequests": has_form,
    }))
}

pub(super) async fn logs(client: &Client, function: Key, request: &str) -> Result<Value, Error> {
    let query = LogQuery { function, request: Some(request.to_owned()), since: None, tail: MAX_LINES, follow: false };
    let batches: Vec<_> = client.logs(query).await?.try_collect().await?;
    let line = |line: &LogLine| json!({"time": date(line.time), "isStderr": line.is_stderr, "text": line.text});
    Ok(json!({
        "lines": batches.iter().flat_map(|batch| &batch.lines).map(line).collect::<Value>(),
        "warnings": Vec::from_iter(batches.iter().flat_map(|batch| &batch.warnings)),
    }))
}

/// A point for each interval that is over, with or without requests.
fn series(traffic: &RecentTraffic, now: SystemTime) -> Value {
    let second = |time: SystemTime| (date(time) / 1000.0) as u64;
    let step = POINT_INTERVAL.as_secs();
    let first = second(traffic.leader_since.max(now - POINTS_KEPT_FOR + POINT_INTERVAL)) / step;
    let point = |interval: u64| {
        let found = traffic.points.iter().find(|point| second(point.time) / step == interval);
        let rate = |count: fn(&TrafficPoint) -> u64| found.map_or(0, count) as f64 / step as f64;
        json!({
            "time": (interval + 1) * step * 1000,
            "rate": rate(|it| it.requests),
            "errorRate": rate(|it| it.errors),
            "p50": found.map(|it| millis(it.total.p50)),
            "p99": found.map(|it| millis(it.total.p99)),
        })
    };
    (first..second(now) / step).map(point).collect()
}

fn phases(info: &FunctionInfo) -> Value {
    let times = info.traffic.as_ref().and_then(|traffic| traffic.times());
    let phase = |name, times: Option<Percentiles>| json!({"name": name, "p50": times.map(|it| millis(it.p50)), "p99": times.map(|it| millis(it.p99))});
    json!([
        phase("queue", times.map(|it| it.queue)),
        phase("cold start", times.map(|it| it.cold_start)),
        phase("run", times.map(|it| it.run)),
    ])
}

fn change(change: &ObjectChange) -> Value {
    json!({
        "time": date(change.time),
        "kind": change.kind,
        "name": change.object.name.as_str(),
        "action": change.action,
        "fields": change.fields.describe(change.fields.first.len(), String::clone),
        "managers": change.managers,
        "replacedPods": change.replaced_pods.describe(change.replaced_pods.first.len(), |(_, pod)| pod.clone()),
        "replacedPodCount": change.replaced_pods.total(),
    })
}

fn request(request: &RequestInfo, traffic: &RecentTraffic, events: &[Event]) -> Value {
    json!({
        "id": request.id,
        "start": date(request.start),
        "status": request.status,
        "method": request.method,
        "route": request.route,
        "pod": request.pod.as_ref().map(ToString::to_string),
        "millis": millis(request.total),
        "error": request.error,
        "traceId": request.exported_trace().map(|id| id.to_string()),
        "traceUrl": request.exported_trace().and_then(|id| traffic.link_to(id)),
        "phases": waterfall(request, events),
    })
}

/// A request may be in the queue both before its pod begins to start and after that is ready.
fn waterfall(request: &RequestInfo, events: &[Event]) -> Value {
    let wait = request.wait;
    let is_start = |event: &&Event| {
        event.kind == EventKind::Started && event.pod.as_deref() == request.pod.as_ref().map(|pod| pod.as_str())
    };
    let why_started =
        events.iter().rfind(is_start).map(|event| format!("Why the pod was started: {}", event.reason.text));
    let place =
        (wait.queue_position > 0).then(|| format!("It was number {} in its router's queue", wait.queue_position));
    let ready = (wait.cold_start_offset + wait.cold_start).min(wait.time);
    let parts = [
        ("queue", Duration::ZERO, wait.cold_start_offset.min(ready), place),
        ("cold start", wait.cold_start_offset, ready, why_started),
        ("queue", ready, wait.time, None),
        ("run", wait.time, request.total, None),
    ];
    let is_visible =
        |name: &str, time: Duration| (name == "run" && request.pod.is_some()) || time * 100 > request.total;
    let part = |(name, from, to, detail): (&str, Duration, Duration, Option<String>)| {
        let time = to.saturating_sub(from);
        is_visible(name, time)
            .then(|| json!({"name": name, "offset": millis(from), "millis": millis(time), "detail": detail}))
    };
    parts.into_iter().filter_map(part).collect()
}

fn versions(live: &FunctionInfo, functions: &[FunctionInfo]) -> Value {
    let mut versions = Vec::from_iter(functions.iter().filter(|info| info.meta.key() != live.meta.key()));
    versions.sort_by_key(|info| Reverse(sequence_of(info.meta.key())));
    let version = |info: &FunctionInfo| {
        let name = info.meta.version();
        let aliases =
            live.aliases.iter().filter_map(|alias| match alias.weight.filter(|_| alias.secondary_version.is_some()) {
                Some(weight) if alias.version.as_deref() == name => Some(format!("{} ({weight}%)", alias.name)),
                Some(weight) if alias.secondary_version.as_deref() == name => {
                    Some(format!("{} ({}%)", alias.name, 100_u32.saturating_sub(weight)))
                }
                _ => (alias.version.as_deref() == name).then(|| alias.name.clone()),
            });
        json!({
            "name": name,
            "function": info.meta.key().name.as_str(),
            "aliases": Vec::from_iter(aliases),
            "error": info.last_error,
            "pods": info.pods,
            "requests": info.requests,
        })
    };
    versions.into_iter().map(version).collect()
}

fn timer(timer: &TimerInfo) -> Value {
    let last =
        timer.last.as_ref().map(|last| json!({"time": timestamp(last.finished_at), "outcome": last.to_string()}));
    json!({
        "name": timer.key.name.as_str(),
        "cron": timer.cron,
        "isRunning": timer.running.is_some(),
        "next": timer.next_firing.map(timestamp),
        "last": last,
        "problem": timer.problem,
    })
}

fn dead_letter(call: &StoredCall) -> Value {
    let status = call.result.as_ref().map(|result| format!(", with status {}", result.status.as_u16()));
    let cause = call.reason.clone().unwrap_or_default() + &status.unwrap_or_default();
    json!({"id": call.id.to_string(), "time": timestamp(call.since), "cause": cause, "attempts": call.attempts})
}
