//! Formats a report as tables, for people.

use std::time::SystemTime;

use super::{
    policy,
    report::{Function, Report, event_kind, lease_state, pod_state},
    table::{sanitize, table},
};
use crate::contract::{Event, FunctionInfo};

const MAX_SUMMARY_CHARACTERS: usize = 100;

pub(super) fn page(report: &Report) -> String {
    let shown = report.functions.iter().flat_map(Function::with_used_versions);
    if report.functions.is_empty() {
        "There are no functions.\n".to_owned()
    } else if report.is_detailed {
        shown.map(|function| details(function, report.time)).collect::<Vec<_>>().join("\n")
    } else {
        let aliases = aliases(&report.functions);
        let gap = if aliases.is_empty() { "" } else { "\n" };
        overview(shown.clone()) + gap + &aliases + &policy::summary(shown.filter_map(|it| it.info.policy.as_ref()))
    }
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
            or_dash(info.last_error.as_deref().map(summary)),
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
            or_dash(lease.trace_id),
        ]
    });
    let waiters = function.waiters.iter().map(|it| {
        [it.holder.clone(), it.requests.to_string(), age(it.since), or_dash(it.trace_id), it.reason.text.clone()]
    });
    let events = function.events.iter().map(|event| {
        [age(event.time), event_kind(event.kind).replace('_', " "), or_dash(event.pod.as_ref()), describe(event)]
    });
    let last_error = function.info.last_error.as_ref().map(|error| {
        error.lines().fold("LAST ERROR\n".to_owned(), |text, line| format!("{text}  {}\n", sanitize(line)))
    });
    let sections = [
        overview([function]),
        aliases(std::slice::from_ref(function)),
        table(["POD", "STATE", "AGE", "BUSY", "WHY IT EXISTS"], pods),
        table(["HOLDER", "POD", "STATE", "FOR", "REQUESTS", "TRACE"], leases),
        table(["WAITING AT", "REQUESTS", "FOR", "TRACE", "WHY"], waiters),
        function.info.policy.as_ref().map(policy::details).unwrap_or_default(),
        table(["AGO", "EVENT", "POD", "WHY"], events),
        last_error.unwrap_or_default(),
    ];
    sections.into_iter().filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n")
}

fn describe(event: &Event) -> String {
    let took = event.took.map(|took| format!(", in {} ms", took.as_millis())).unwrap_or_default();
    let error = event.error.as_deref().map(|error| format!(": {}", summary(error))).unwrap_or_default();
    format!("{}{took}{error}", event.reason.text)
}

fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

/// Picks the message out of a stack trace. It is the last line that is not indented, since stack frames are.
fn summary(error: &str) -> String {
    let line = error.lines().rfind(|line| line.starts_with(char::is_alphabetic)).unwrap_or(error.trim());
    match line.char_indices().nth(MAX_SUMMARY_CHARACTERS) {
        Some((end, _)) => format!("{}...", &line[..end]),
        None => line.to_owned(),
    }
}

/// Formats the time since `since`. It is zero if the executor's clock is ahead of ours.
fn age(now: SystemTime, since: SystemTime) -> String {
    match now.duration_since(since).unwrap_or_default().as_secs() {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{}s", seconds / 60, seconds % 60),
        seconds @ ..86_400 => format!("{}h{}m", seconds / 3600, seconds % 3600 / 60),
        seconds => format!("{}d{}h", seconds / 86_400, seconds % 86_400 / 3600),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_summary_of_a_stack_trace_is_its_message() {
        assert_eq!(summary("Traceback:\n  File \"a.py\"\nValueError: no\n"), "ValueError: no");
        assert_eq!(summary("TypeError: no\n    at main (a.js:1)\n}"), "TypeError: no");
        assert_eq!(summary(&"é".repeat(101)), "é".repeat(100) + "...");
    }

    #[test]
    fn an_age_has_two_units_at_most_and_is_never_negative() {
        let at = |seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        assert_eq!([59, 61, 3725, 90_000].map(|now| age(at(now), at(0))), ["59s", "1m1s", "1h2m", "1d1h"]);
        assert_eq!(age(at(0), at(5)), "0s");
    }
}
