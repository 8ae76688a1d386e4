//! What each function's and trigger's conditions should say, with Fission v1.27's types and reasons.

use std::collections::HashMap;

use super::objects::Objects;
use crate::{
    catalog::{FAILED_BUILD, StoredMetadata, StoredObject},
    contract::Key,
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

/// An object with the conditions that it should have, or `None` if it is gone or gets none.
pub(super) type Desired<'a> = Option<(&'a StoredMetadata, Vec<DesiredCondition>)>;

fn gets_conditions(objects: &Objects, record: &StoredMetadata) -> bool {
    record.deleted_at.is_none() && !objects.unlisted.contains(&record.key.namespace)
}

pub(super) fn of_function<'a>(objects: &'a Objects, key: &Key) -> Desired<'a> {
    let StoredObject { record, served, problem } =
        objects.functions.get(key).filter(|function| gets_conditions(objects, &function.record))?;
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
    Some((record, vec![ready]))
}

/// `ingress_errors` says why a trigger does not have the Ingress that it asks for.
pub(super) fn of_trigger<'a>(
    objects: &'a Objects,
    key: &Key,
    ingress_errors: Option<&HashMap<Key, String>>,
) -> Desired<'a> {
    let StoredObject { record, served, problem } =
        objects.triggers.get(key).filter(|trigger| gets_conditions(objects, &trigger.record))?;
    let fault = match problem {
        Some(problem) => Some((reason_of(problem), problem.clone())),
        None => objects
            .missing_function(served.as_ref()?)
            .map(|function| ("FunctionNotFound", format!("there is no function {function}")))
            .or_else(|| Some(("RouteConflict", objects.routes.conflict(key)?))),
    };
    let admitted = match &fault {
        Some((reason, message)) => DesiredCondition::new(ADMITTED, false, reason, message),
        None => DesiredCondition::new(ADMITTED, true, ADMITTED, "the route is served"),
    };
    let ready = match ingress_errors.and_then(|errors| errors.get(key)) {
        Some(cause) if admitted.is_true => DesiredCondition::new(READY, false, "InvalidIngressConfig", cause),
        _ => DesiredCondition { kind: READY, ..admitted.clone() },
    };
    Some((record, vec![admitted, ready]))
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
