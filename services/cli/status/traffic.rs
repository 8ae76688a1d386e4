//! Formats the last minute's requests, the last errors, and what pods have cost.

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use super::report::Function;
use crate::{
    cli::output::{or_dash, rfc3339, table},
    contract::{Namespace, Percentiles, PodTime, RequestInfo, TrafficSummary},
    text::{age, latency, summary},
};

/// It leaves out the functions that have had no request in the last minute.
pub(super) fn requests<'a>(functions: impl IntoIterator<Item = &'a Function>) -> String {
    let row = |Function { info, .. }: &Function| {
        let traffic = info.traffic.as_ref()?;
        let times = traffic.times()?.map(|it| format!("{}/{}", latency(it.p50), latency(it.p99)));
        let errors = or_dash(traffic.error_share().map(|share| format!("{:.1}%", (share * 1000.0).ceil() / 10.0)));
        let rate = format!("{:.*}/s", if traffic.rate() < 10.0 { 2 } else { 0 }, traffic.rate());
        Some([info.meta.to_string(), rate, errors, times.total, times.queue, times.cold_start, times.run])
    };
    let headings = ["LAST MINUTE", "RATE", "ERRORS", "P50/P99", "QUEUE", "COLD START", "RUN"];
    table(headings, functions.into_iter().filter_map(row))
}

pub(super) fn pod_seconds(rows: impl IntoIterator<Item = (String, PodTime)>) -> String {
    let seconds = |time: Duration| format!("{:.1}", time.as_secs_f64());
    let row = |(name, time): (String, PodTime)| [name, seconds(time.busy), seconds(time.idle)];
    table(["POD-SECONDS", "BUSY", "IDLE"], rows.into_iter().filter(|(_, time)| *time != PodTime::default()).map(row))
}

pub(super) fn errors(function: &Function, now: SystemTime) -> String {
    let row = |request: &RequestInfo| {
        [
            age(now, request.end()),
            or_dash(request.status),
            request.id.clone(),
            or_dash(function.trace(request.trace_id)),
            or_dash(request.error.as_deref().map(summary)),
        ]
    };
    table(["FAILED AGO", "STATUS", "REQUEST", "TRACE", "CAUSE"], function.last_errors().map(row))
}

pub(super) fn summary_json(traffic: &TrafficSummary) -> Value {
    let millis = |time: Duration| time.as_micros() as f64 / 1000.0;
    let percentiles = |it: &Percentiles| json!({"p50": millis(it.p50), "p99": millis(it.p99)});
    let times = traffic.times().map(|times| times.map(percentiles));
    json!({
        "windowSeconds": traffic.window.as_secs_f64(),
        "requests": traffic.requests,
        "errors": traffic.errors,
        "rate": traffic.rate(),
        "errorShare": traffic.error_share(),
        "lastError": traffic.last_error,
        "millis": times.map(|it| json!({"total": it.total, "queue": it.queue, "coldStart": it.cold_start, "run": it.run})),
        "podSeconds": pod_time_json(traffic.pod_time),
    })
}

fn pod_time_json(time: PodTime) -> Value {
    json!({"busy": time.busy.as_secs_f64(), "idle": time.idle.as_secs_f64()})
}

pub(super) fn cost_json((namespace, time): &(Namespace, PodTime)) -> Value {
    json!({"namespace": namespace.as_str(), "podSeconds": pod_time_json(*time)})
}

pub(super) fn errors_json(function: &Function) -> Value {
    let error = |request: &RequestInfo| {
        json!({
            "time": rfc3339(request.end()),
            "status": request.status,
            "requestId": request.id,
            "pod": request.pod.as_ref().map(ToString::to_string),
            "cause": request.error,
            "trace": function.trace(request.trace_id),
        })
    };
    function.last_errors().map(error).collect()
}
