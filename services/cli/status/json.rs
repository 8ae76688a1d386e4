//! Formats a report as JSON.

use std::time::SystemTime;

use serde_json::{Value, json};

use super::{
    policy, queue,
    report::{Function, Report, lease_state, pod_state},
    traffic,
};
use crate::{
    cli::output::{json_document, json_line, rfc3339 as time},
    contract::{AliasInfo, Event, LeaseInfo, PodInfo, Reason, TraceId, WaiterInfo},
};

pub(super) fn document(report: &Report) -> String {
    json_document(&value(report))
}

pub(super) fn line(report: &anyhow::Result<Report>) -> String {
    let value = report
        .as_ref()
        .map_or_else(|error| json!({"time": time(SystemTime::now()), "error": error.to_string()}), value);
    json_line(&value)
}

fn value(report: &Report) -> Value {
    let functions: Value = report.functions.iter().map(|it| function(it, report.is_detailed)).collect();
    let mut value = json!({"time": time(report.time), "functions": functions});
    value["namespaces"] = report.costs.iter().map(traffic::cost_json).collect();
    queue::add_json(&mut value, &report.queue);
    value
}

fn function(function: &Function, is_detailed: bool) -> Value {
    let info = &function.info;
    let mut value = json!({
        "namespace": info.meta.namespace().as_str(),
        "name": info.meta.name().as_str(),
        "uid": info.meta.uid().as_str(),
        "resourceVersion": info.meta.resource_version().as_str(),
        "generation": info.meta.generation().get(),
        "servingPods": info.pods,
        "startingPods": info.starting_pods,
        "drainingPods": info.draining_pods,
        "busySlots": info.busy_leases,
        "idleSlots": function.idle_slots(),
        "waiting": info.waiters,
        "requests": info.requests,
        "coldStarts": info.cold_starts,
        "reuse": function.reuse(),
        "lastError": info.last_error,
        "traffic": info.traffic.as_ref().map(traffic::summary_json),
        "policy": info.policy.as_ref().map(policy::json),
    });
    if let Some(version) = info.meta.version() {
        value["version"] = version.into();
    }
    if !function.versions.is_empty() || !info.aliases.is_empty() {
        value["versions"] = function.versions.iter().map(|version| self::function(version, is_detailed)).collect();
        value["aliases"] = info.aliases.iter().map(alias).collect();
    }
    if is_detailed {
        value["pods"] = function.pods.iter().map(pod).collect();
        value["leases"] = function.leases.iter().map(lease).collect();
        value["waiters"] = function.waiters.iter().map(waiter).collect();
        value["errors"] = traffic::errors_json(function);
        value["events"] = function.events.iter().map(event).collect();
    }
    value
}

fn alias(alias: &AliasInfo) -> Value {
    json!({
        "name": alias.name,
        "version": alias.version,
        "secondaryVersion": alias.secondary_version,
        "weight": alias.weight,
        "pending": alias.pending.as_ref().map(reason),
    })
}

fn pod(pod: &PodInfo) -> Value {
    json!({
        "pod": pod.pod,
        "address": pod.address,
        "state": pod_state(pod.state),
        "since": time(pod.since),
        "reason": reason(&pod.reason),
        "traceId": trace(pod.trace_id),
        "drainReason": pod.drain_reason.as_ref().map(reason),
        "slots": pod.slots,
        "leases": pod.leases,
        "busyLeases": pod.busy_leases,
        "idleSince": pod.idle_since.and_then(time),
    })
}

fn lease(lease: &LeaseInfo) -> Value {
    json!({
        "leaseId": lease.lease_id,
        "pod": lease.pod,
        "holder": lease.holder,
        "state": lease_state(lease.state),
        "since": time(lease.since),
        "requests": lease.requests,
        "recalled": lease.recalled,
        "traceId": trace(lease.trace_id),
    })
}

fn waiter(waiter: &WaiterInfo) -> Value {
    json!({
        "holder": waiter.holder,
        "requests": waiter.requests,
        "since": time(waiter.since),
        "traceId": trace(waiter.trace_id),
        "reason": reason(&waiter.reason),
    })
}

pub(in crate::cli) fn event(event: &Event) -> Value {
    json!({
        "serial": event.serial,
        "time": time(event.time),
        "kind": event.kind.name(),
        "pod": event.pod,
        "reason": reason(&event.reason),
        "error": event.error,
        "tookMillis": event.took.and_then(|took| u64::try_from(took.as_millis()).ok()),
        "traceId": trace(event.trace_id),
    })
}

fn reason(reason: &Reason) -> Value {
    json!({"code": reason.code, "text": reason.text})
}

fn trace(id: Option<TraceId>) -> Option<String> {
    id.map(|id| id.to_string())
}
