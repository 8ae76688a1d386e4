//! Formats a report as tables, for people.

use std::time::SystemTime;

use super::{
    policy, queue,
    report::{Function, Report, lease_state, pod_state},
    traffic,
};
use crate::{
    cli::output::{or_dash, table},
    contract::FunctionInfo,
    text::{age, describe, sanitize, summary},
};

pub(super) fn page(report: &Report) -> String {
    functions(report) + &queue::text(&report.queue, report.time)
}

fn functions(report: &Report) -> String {
    let shown = report.functions.iter().flat_map(Function::with_used_versions);
    if report.functions.is_empty() {
        "There are no functions.\n".to_owned()
    } else if report.is_detailed {
        shown.map(|function| details(function, report.time)).collect::<Vec<_>>().join("\n")
    } else {
        let costs = traffic::pod_seconds(report.costs.iter().map(|(namespace, time)| (namespace.to_string(), *time)));
        join([overview(shown.clone()), traffic::requests(shown.clone()), aliases(&report.functions), costs])
            + &policy::summary(shown.filter_map(|it| it.info.policy.as_ref()))
    }
}

fn join(sections: impl IntoIterator<Item = String>) -> String {
    Vec::from_iter(sections.into_iter().filter(|section| !section.is_empty())).join("\n")
}

fn aliases(functions: &[Function]) -> String {
    let rows = functions.iter().flat_map(|Function { info, .. }| {
        info.aliases.iter().map(move |alias| {
            let serves = match (alias.weight, &alias.secondary_version) {
                (Some(weight), Some(secondary)) => {
                    format!(
                        "{weight}% {}, {}% {secondary}",
                        or_dash(alias.version.as_ref()),
                        100_u32.saturating_sub(weight)
                    )
                }
                _ => or_dash(alias.version.as_ref()),
            };
            let pending = alias.pending.as_ref().map(|reason| match reason.text.split_once(": ") {
                Some((what, cause)) => format!("{what}: {}", summary(cause)),
                None => reason.text.clone(),
            });
            [format!("{}:{}", info.meta, alias.name), serves, or_dash(pending)]
        })
    });
    table(["ALIAS", "SERVES", "PENDING"], rows)
}

fn overview<'a>(functions: impl IntoIterator<Item = &'a Function>) -> String {
    let row = |function: &Function| {
        let info = &function.info;
        [
            info.meta.key().to_string(),
            pod_counts(info),
            info.busy_leases.to_string(),
            function.idle_slots().to_string(),
            info.waiters.to_string(),
            info.requests.to_string(),
            info.cold_starts.to_string(),
            // Rounded down, so that 100% means no start at all.
            or_dash(function.reuse().map(|share| format!("{:.1}%", (share * 1000.0).floor() / 10.0))),
            or_dash(info.last_error.as_deref().or_else(|| info.traffic.as_ref()?.last_error.as_deref()).map(summary)),
        ]
    };
    let headings = ["FUNCTION", "PODS", "BUSY", "IDLE", "WAITING", "REQUESTS", "STARTS", "REUSE", "LAST ERROR"];
    table(headings, functions.into_iter().map(row))
}

fn pod_counts(info: &FunctionInfo) -> String {
    let others = [(info.starting_pods, "starting"), (info.draining_pods, "draining")];
    let others = others.into_iter().filter(|(count, _)| *count > 0);
    others.fold(info.pods.to_string(), |text, (count, state)| format!("{text} +{count} {state}"))
}

fn details(function: &Function, now: SystemTime) -> String {
    let age = |since| age(now, since);
    let pods = function.pods.iter().map(|pod| {
        let leaving = pod.drain_reason.as_ref().map(|reason| format!("; leaving: {}", reason.text));
        [
            or_dash(pod.pod.as_ref()),
            pod_state(pod.state).to_owned(),
            age(pod.since),
            format!("{}/{}", pod.busy_leases, pod.slots),
            pod.reason.text.clone() + &leaving.unwrap_or_default(),
        ]
    });
    let leases = function.leases.iter().map(|lease| {
        [
            lease.holder.clone(),
            lease.pod.clone(),
            format!("{}{}", lease_state(lease.state), if lease.recalled { ", recalled" } else { "" }),
            age(lease.since),
            lease.requests.to_string(),
            or_dash(function.trace(lease.trace_id)),
        ]
    });
    let waiters = function.waiters.iter().map(|it| {
        [
            it.holder.clone(),
            it.requests.to_string(),
            age(it.since),
            or_dash(function.trace(it.trace_id)),
            it.reason.text.clone(),
        ]
    });
    let events = function.events.iter().map(|event| {
        [age(event.time), event.kind.name().replace('_', " "), or_dash(event.pod.as_ref()), describe(event)]
    });
    let last_error = function.info.last_error.as_ref().map(|error| {
        error.lines().fold("LAST ERROR\n".to_owned(), |text, line| format!("{text}  {}\n", sanitize(line)))
    });
    let pod_time = function.info.traffic.as_ref().map(|traffic| (function.info.meta.to_string(), traffic.pod_time));
    join([
        overview([function]),
        traffic::requests([function]),
        aliases(std::slice::from_ref(function)),
        table(["POD", "STATE", "AGE", "BUSY", "WHY IT EXISTS"], pods),
        table(["HOLDER", "POD", "STATE", "FOR", "REQUESTS", "TRACE"], leases),
        table(["WAITING AT", "REQUESTS", "FOR", "TRACE", "WHY"], waiters),
        function.info.policy.as_ref().map(policy::details).unwrap_or_default(),
        traffic::pod_seconds(pod_time),
        traffic::errors(function, now),
        table(["AGO", "EVENT", "POD", "WHY"], events),
        last_error.unwrap_or_default(),
    ])
}
