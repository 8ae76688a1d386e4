//! What each function's and trigger's conditions should say, with Fission v1.27's types and reasons.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
};

use crate::{
    catalog::{Overview, Record, Standing},
    contract::{Key, Trigger, TriggerPath},
};

const READY: &str = "Ready";
const ADMITTED: &str = "RouteAdmitted";
const MAX_MESSAGE_BYTES: usize = 1_024;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Verdict {
    pub kind: &'static str,
    pub holds: bool,
    pub reason: &'static str,
    pub message: String,
}

impl Verdict {
    fn new(kind: &'static str, holds: bool, reason: &'static str, message: &str) -> Self {
        Self { kind, holds, reason, message: message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)].into() }
    }
}

type Verdicts<'a> = Vec<(&'a Record, Vec<Verdict>)>;

fn can_be_judged(overview: &Overview, record: &Record) -> bool {
    record.deleted_at.is_none() && !overview.unread.contains(&record.key.namespace)
}

pub(super) fn of_functions(overview: &Overview) -> Verdicts<'_> {
    let judged = overview.functions.iter().filter(|function| can_be_judged(overview, &function.record));
    let verdicts = judged.filter_map(|Standing { record, served, problem }| {
        let verdict = match (problem, served.as_ref().map(|function| function.fault().map_or(Ok(()), Err))) {
            (Some(problem), _) => Verdict::new(READY, false, "InvalidSpec", problem),
            (None, Some(Err(cause))) if cause.contains(crate::catalog::FAILED_BUILD) => {
                Verdict::new(READY, false, "PackageBuildFailed", cause)
            }
            (None, Some(Err(cause))) => Verdict::new(READY, false, "Unavailable", cause),
            (None, Some(Ok(_))) => Verdict::new(READY, true, "Available", "the function can be called"),
            (None, None) => return None,
        };
        Some((&**record, vec![verdict]))
    });
    verdicts.collect()
}

/// `refusals` says why a trigger does not have the Ingress that it asks for.
pub(super) fn of_triggers<'a>(overview: &'a Overview, refusals: &HashMap<Key, String>) -> Verdicts<'a> {
    let functions = overview.functions.iter().filter(|function| function.served.is_some());
    let functions: HashSet<_> = functions.map(|function| &function.record.key).collect();
    let missing = |trigger: &Trigger| {
        let key = |name: &_| Key { namespace: trigger.key.namespace.clone(), name: Clone::clone(name) };
        trigger.functions.iter().map(|(name, _)| key(name)).find(|key| !functions.contains(key))
    };
    let served = overview.triggers.iter().filter_map(|trigger| trigger.served.as_deref());
    let conflicts = conflicts(served.filter(|trigger| missing(trigger).is_none()).collect());

    let judged = overview.triggers.iter().filter(|trigger| can_be_judged(overview, &trigger.record));
    let verdicts = judged.filter_map(|Standing { record, served, problem }| {
        let fault = match problem {
            Some(problem) => Some((reason_of(problem), problem.clone())),
            None => missing(served.as_ref()?)
                .map(|function| ("FunctionNotFound", format!("there is no function {function}")))
                .or_else(|| Some(("RouteConflict", conflicts.get(&record.key)?.clone()))),
        };
        let admitted = match &fault {
            Some((reason, message)) => Verdict::new(ADMITTED, false, reason, message),
            None => Verdict::new(ADMITTED, true, ADMITTED, "the route is served"),
        };
        let ready = match refusals.get(&record.key) {
            Some(cause) if admitted.holds => Verdict::new(READY, false, "InvalidIngressConfig", cause),
            _ => Verdict { kind: READY, ..admitted.clone() },
        };
        Some((&**record, vec![admitted, ready]))
    });
    verdicts.collect()
}

/// A problem starts with the field that has it.
fn reason_of(problem: &str) -> &'static str {
    let is_in = |field| problem.starts_with(field);
    if is_in("spec.relativeurl") || is_in("spec.prefix") {
        "InvalidRouteTemplate"
    } else if is_in("spec.corsConfig") {
        "InvalidCorsConfig"
    } else {
        "MuxBuildFailed"
    }
}

/// The triggers that lose a method to another of the same host and path.
fn conflicts(mut triggers: Vec<&Trigger>) -> HashMap<&Key, String> {
    let prefix =
        |trigger: &Trigger| matches!(trigger.path, TriggerPath::Prefix { .. }).then(|| trigger.path.template().len());
    // The router's precedence.
    triggers.sort_by_key(|&trigger| (Reverse(prefix(trigger)), trigger.created, &trigger.key));
    let mut winners = HashMap::new();
    let mut losers = HashMap::new();
    for trigger in triggers {
        let place = (trigger.host.to_ascii_lowercase(), prefix(trigger).is_some(), shape(trigger.path.template()));
        for method in &trigger.methods {
            let winner: &Key = winners.entry((place.clone(), method)).or_insert(&trigger.key);
            if *winner != trigger.key {
                // One tenant is not told another's names.
                let winner = match winner.namespace == trigger.key.namespace {
                    true => format!("the trigger {}", winner.name),
                    false => "a trigger of another namespace".to_owned(),
                };
                losers.entry(&trigger.key).or_insert_with(|| format!("{winner} takes {method} on this host and path"));
            }
        }
    }
    losers
}

/// The template without the names of its variables.
fn shape(template: &str) -> String {
    let mut depth = 0_usize;
    let mut is_in_name = false;
    let is_kept = |&character: &char| {
        let was_in_name = is_in_name;
        match character {
            '{' => (is_in_name, depth) = (depth == 0, depth + 1),
            '}' => (is_in_name, depth) = (false, depth.saturating_sub(1)),
            ':' => is_in_name = false,
            _ => {}
        }
        !(was_in_name && is_in_name)
    };
    template.chars().filter(is_kept).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_shape_has_the_patterns_but_not_the_names() {
        assert_eq!(super::shape("/a:b/{id}/{file:[a-z]{3}}.x"), "/a:b/{}/{:[a-z]{3}}.x");
    }
}
