//! What each function's and trigger's conditions should say, with Fission v1.27's types and reasons.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
};

use crate::{
    catalog::{ClusterSnapshot, FAILED_BUILD, StoredMetadata, StoredObject},
    contract::{Key, Trigger, TriggerPath},
};

const READY: &str = "Ready";
const ADMITTED: &str = "RouteAdmitted";
const MAX_MESSAGE_BYTES: usize = 1_024;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct DesiredCondition {
    pub kind: &'static str,
    pub is_true: bool,
    pub reason: &'static str,
    pub message: String,
}

impl DesiredCondition {
    fn new(kind: &'static str, is_true: bool, reason: &'static str, message: &str) -> Self {
        Self { kind, is_true, reason, message: message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)].into() }
    }
}

/// Objects, each with the conditions that it should have.
pub(super) type Desired<'a> = Vec<(&'a StoredMetadata, Vec<DesiredCondition>)>;

fn gets_conditions(snapshot: &ClusterSnapshot, record: &StoredMetadata) -> bool {
    record.deleted_at.is_none() && !snapshot.unlisted.contains(&record.key.namespace)
}

pub(super) fn of_functions(snapshot: &ClusterSnapshot) -> Desired<'_> {
    let known = snapshot.functions.iter().filter(|function| gets_conditions(snapshot, &function.record));
    let desired = known.filter_map(|StoredObject { record, served, problem }| {
        let fault = match problem {
            Some(problem) => Some(("InvalidSpec", problem.as_str())),
            None => served
                .as_ref()?
                .fault()
                .map(|cause| (if cause.contains(FAILED_BUILD) { "PackageBuildFailed" } else { "Unavailable" }, cause)),
        };
        let ready = match fault {
            Some((reason, message)) => DesiredCondition::new(READY, false, reason, message),
            None => DesiredCondition::new(READY, true, "Available", "the function can be called"),
        };
        Some((&**record, vec![ready]))
    });
    desired.collect()
}

/// `ingress_errors` says why a trigger does not have the Ingress that it asks for.
pub(super) fn of_triggers<'a>(snapshot: &'a ClusterSnapshot, ingress_errors: &HashMap<Key, String>) -> Desired<'a> {
    let functions = snapshot.functions.iter().filter(|function| function.served.is_some());
    let functions: HashSet<_> = functions.map(|function| &function.record.key).collect();
    let missing = |trigger: &Trigger| {
        let key = |name: &_| Key { namespace: trigger.key.namespace.clone(), name: Clone::clone(name) };
        trigger.functions.iter().map(|(name, _)| key(name)).find(|key| !functions.contains(key))
    };
    let served = snapshot.triggers.iter().filter_map(|trigger| trigger.served.as_deref());
    let conflicts = conflicts(served.filter(|trigger| missing(trigger).is_none()).collect());

    let known = snapshot.triggers.iter().filter(|trigger| gets_conditions(snapshot, &trigger.record));
    let desired = known.filter_map(|StoredObject { record, served, problem }| {
        let fault = match problem {
            Some(problem) => Some((reason_of(problem), problem.clone())),
            None => missing(served.as_ref()?)
                .map(|function| ("FunctionNotFound", format!("there is no function {function}")))
                .or_else(|| Some(("RouteConflict", conflicts.get(&record.key)?.clone()))),
        };
        let admitted = match &fault {
            Some((reason, message)) => DesiredCondition::new(ADMITTED, false, reason, message),
            None => DesiredCondition::new(ADMITTED, true, ADMITTED, "the route is served"),
        };
        let ready = match ingress_errors.get(&record.key) {
            Some(cause) if admitted.is_true => DesiredCondition::new(READY, false, "InvalidIngressConfig", cause),
            _ => DesiredCondition { kind: READY, ..admitted.clone() },
        };
        Some((&**record, vec![admitted, ready]))
    });
    desired.collect()
}

/// Picks Fission's reason by the name of the invalid field, with which the message starts.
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

/// The triggers whose requests of some method go to another trigger with the same host and path, each with a message.
fn conflicts(mut triggers: Vec<&Trigger>) -> HashMap<&Key, String> {
    let prefix =
        |trigger: &Trigger| matches!(trigger.path, TriggerPath::Prefix { .. }).then(|| trigger.path.template().len());
    // This is the order in which the router tries them.
    triggers.sort_by_key(|&trigger| (Reverse(prefix(trigger)), trigger.created, &trigger.key));
    let mut winners = HashMap::new();
    let mut losers = HashMap::new();
    for trigger in triggers {
        let route =
            (trigger.host.to_ascii_lowercase(), prefix(trigger).is_some(), without_names(trigger.path.template()));
        for method in &trigger.methods {
            let winner: &Key = winners.entry((route.clone(), method)).or_insert(&trigger.key);
            if *winner != trigger.key {
                // One tenant is not told another's names.
                let winner = if winner.namespace == trigger.key.namespace {
                    format!("the trigger {}", winner.name)
                } else {
                    "a trigger of another namespace".to_owned()
                };
                losers.entry(&trigger.key).or_insert_with(|| format!("{winner} takes {method} on this host and path"));
            }
        }
    }
    losers
}

/// The template without the names of its variables.
fn without_names(template: &str) -> String {
    let mut depth = 0_usize;
    let mut is_in_name = false;
    let is_kept = |&character: &char| {
        match character {
            '{' => depth += 1,
            '}' => depth = depth.saturating_sub(1),
            ':' => {}
            _ => return !is_in_name,
        }
        is_in_name = character == '{' && depth == 1;
        true
    };
    template.chars().filter(is_kept).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn variables_lose_their_names_but_keep_their_patterns() {
        assert_eq!(super::without_names("/a:b/{id}/{file:[a-z]{3}}.x"), "/a:b/{}/{:[a-z]{3}}.x");
    }
}
