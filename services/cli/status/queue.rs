//! Formats the asynchronous calls and the timers of a report.

use std::time::SystemTime;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    cli::output::{or_dash, table},
    contract::{Filter, QueueInfo, QueueStatus, TimerInfo, TimerResult},
    text::{age, sanitize, summary},
};

/// Leaves what is about the named function.
pub(super) fn retain(status: &mut QueueStatus, filter: &Filter) {
    status.queues.retain(|queue| filter.matches(&queue.function));
    status.timers.retain(|timer| timer.functions.iter().any(|function| filter.matches(function)));
}

/// Each section begins with an empty line. There is none if the store works and nothing has used it.
pub(super) fn text(status: &QueueStatus, now: SystemTime) -> String {
    let queue = |queue: &QueueInfo| {
        [
            queue.function.to_string(),
            queue.waiting.to_string(),
            queue.running.to_string(),
            or_dash(queue.oldest.map(|oldest| age(now, system_time(oldest)))),
            queue.dead_letters.to_string(),
            or_dash(queue.blocked.as_deref().map(summary)),
        ]
    };
    let timer = |timer: &TimerInfo| {
        let last = timer.last.as_ref().map(|last| format!("{last}, {} ago", age(now, system_time(last.finished_at))));
        [timer.key.to_string(), timer.cron.clone(), or_dash(last), next_firing(timer, now)]
    };
    let store = match &status.store {
        None => "The executor has no --store, so asynchronous calls get 501 and timers are off.\n".to_owned(),
        Some(store) => store.error.as_ref().map_or_else(String::new, |error| {
            format!(
                "{} cannot be used, so asynchronous calls get 503 and timers wait: {}\n",
                store.kind,
                sanitize(error)
            )
        }),
    };
    let headings = ["ASYNC CALLS", "WAITING", "RUNNING", "OLDEST", "DEAD LETTERS", "NO SLOT BECAUSE"];
    let sections = [
        table(headings, status.queues.iter().map(queue)),
        table(["TIMER", "SCHEDULE", "LAST RESULT", "NEXT FIRING"], status.timers.iter().map(timer)),
        store,
    ];
    sections.iter().filter(|section| !section.is_empty()).flat_map(|section| ["\n", section]).collect()
}

fn system_time(time: Timestamp) -> SystemTime {
    SystemTime::UNIX_EPOCH + time.as_duration().unsigned_abs()
}

fn next_firing(timer: &TimerInfo, now: SystemTime) -> String {
    match (&timer.problem, timer.next_firing) {
        (Some(problem), _) => format!("none: {problem}"),
        (None, Some(next)) if system_time(next) > now => format!("{next:.0}, in {}", age(system_time(next), now)),
        (None, _) if timer.running.is_some() => "when its last call has ended".to_owned(),
        (None, next) => or_dash(next.map(|next| format!("{next:.0}"))),
    }
}

/// Adds `store`, `queues` and `timers` to a report.
pub(super) fn add_json(report: &mut Value, status: &QueueStatus) {
    let time = |time: Timestamp| format!("{time:.3}");
    let queue = |queue: &QueueInfo| {
        json!({
            "namespace": queue.function.namespace.as_str(),
            "name": queue.function.name.split().0,
            "version": queue.function.qualifier(),
            "waiting": queue.waiting,
            "running": queue.running,
            "oldest": queue.oldest.map(time),
            "deadLetters": queue.dead_letters,
            "blocked": queue.blocked,
        })
    };
    let result = |last: &TimerResult| {
        json!({
            "invocationId": last.id.to_string(),
            "finishedAt": time(last.finished_at),
            "statusCode": last.status,
            "reason": last.reason,
        })
    };
    let timer = |timer: &TimerInfo| {
        json!({
            "namespace": timer.key.namespace.as_str(),
            "name": timer.key.name.as_str(),
            "cron": timer.cron,
            "functions": Vec::from_iter(timer.functions.iter().map(|function| function.name.as_str())),
            "nextFiring": timer.next_firing.map(time),
            "problem": timer.problem,
            "running": timer.running.map(|id| id.to_string()),
            "lastResult": timer.last.as_ref().map(result),
        })
    };
    let store = status.store.as_ref();
    let store =
        store.map(|it| json!({"kind": it.kind, "error": it.error, "bytes": it.bytes, "maxBytes": it.max_bytes}));
    report["store"] = store.into();
    report["queues"] = status.queues.iter().map(queue).collect();
    report["timers"] = status.timers.iter().map(timer).collect();
}
