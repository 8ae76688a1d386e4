//! What each function's, trigger's and tenant's conditions should say, with Fission v1.27's types and reasons.

use super::{external_routes::RouteFault, finalizer, objects::Objects};
use crate::{
    catalog::{FAILED_BUILD, ProvisionedStatus, StoredMetadata, StoredObject, TenantState},
    contract::Key,
};

const READY: &str = "Ready";
const ADMITTED: &str = "RouteAdmitted";
const SCHEDULED: &str = "Scheduled";
const PROVISIONED: &str = "Provisioned";
const MAX_MESSAGE_BYTES: usize = 1_024;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct DesiredCondition {
    pub kind: &'static str,
    pub is_true: bool,
    pub reason: &'static str,
    pub message: String,
    /// Fields of the status that are written together with the condition.
    pub counts: Vec<(&'static str, u32)>,
}

impl DesiredCondition {
    fn new(kind: &'static str, is_true: bool, reason: &'static str, message: &str) -> Self {
        Self {
            kind,
            is_true,
            reason,
            message: message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)].into(),
            counts: Vec::new(),
        }
    }
}

/// An object with the conditions that it should have, or `None` if it is gone or gets none.
pub(super) type Desired<'a> = Option<(&'a StoredMetadata, Vec<DesiredCondition>)>;

fn gets_conditions(objects: &Objects, record: &StoredMetadata) -> bool {
    record.deleted_at.is_none() && !objects.unlisted.contains(&record.key.namespace)
}

pub(super) fn of_function<'a>(objects: &'a Objects, key: &Key, provisioned: Option<ProvisionedStatus>) -> Desired<'a> {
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
    // A function whose provisioned concurrency has been removed must not go on showing the old numbers.
    let had_one = record.conditions.iter().any(|condition| condition.r#type == PROVISIONED);
    let provisioned = provisioned.or(had_one.then(ProvisionedStatus::default)).map(of_provisioned);
    Some((record, [ready].into_iter().chain(provisioned).collect()))
}

fn of_provisioned(ProvisionedStatus { ready, target, spec_target, wanted }: ProvisionedStatus) -> DesiredCondition {
    let progress = format!("{ready} of {target} pods are ready");
    let (is_true, reason, message) = if wanted == 0 {
        (false, "ProvisionedDisabled", "the target is 0".to_owned())
    } else if ready < target {
        (false, "ProvisionedWarming", progress)
    } else if target < wanted {
        (false, "ProvisionedClamped", format!("{progress}; {wanted} would pass concurrency or --max-provisioned-pods"))
    } else {
        (true, "ProvisionedSatisfied", "all provisioned pods are ready".to_owned())
    };
    let counts =
        vec![("provisionedReady", ready), ("provisionedTarget", target), ("provisionedSpecTarget", spec_target)];
    DesiredCondition { counts, ..DesiredCondition::new(PROVISIONED, is_true, reason, &message) }
}

pub(super) fn of_trigger<'a>(objects: &'a Objects, key: &Key, route_fault: Option<RouteFault>) -> Desired<'a> {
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
    let ready = match route_fault {
        Some(fault) if admitted.is_true => DesiredCondition::new(READY, false, fault.reason, &fault.message),
        _ => DesiredCondition { kind: READY, ..admitted.clone() },
    };
    Some((record, vec![admitted, ready]))
}

pub(super) fn of_time_trigger<'a>(objects: &'a Objects, key: &Key, has_store: bool) -> Desired<'a> {
    let StoredObject { record, served, problem } =
        objects.time_triggers.get(key).filter(|trigger| trigger.record.deleted_at.is_none())?;
    let (is_true, reason, message) = match problem {
        Some(problem) => (false, "InvalidSpec", problem.as_str()),
        None => match &served.as_ref()?.schedule {
            Err(cause) => (false, "InvalidCron", cause.as_str()),
            Ok(_) if has_store => (true, "CronRegistered", "the trigger is scheduled"),
            Ok(_) => (false, "NoStore", "timers are off, since the executor has no --store"),
        },
    };
    Some((record, [SCHEDULED, READY].map(|kind| DesiredCondition::new(kind, is_true, reason, message)).into()))
}

/// Fission's tenant controller adds its finalizer before it does anything else, and then the status is left to it.
pub(super) fn of_tenant<'a>(objects: &'a Objects, key: &Key) -> Desired<'a> {
    let StoredObject { record, served, .. } = objects.tenants.get(key)?;
    if record.deleted_at.is_some() || record.finalizers.iter().any(|it| it == finalizer::OF_TENANT) {
        return None;
    }
    let (is_true, reason, message) = match served.as_deref()? {
        TenantState::Onboarded => (true, "Onboarded", "is served"),
        TenantState::NamespaceNotFound => (false, "NamespaceNotFound", "does not exist"),
        TenantState::NamespaceDisabled => (false, "NamespaceDisabled", "is labelled fission.io/enabled=false"),
    };
    let message = format!("the namespace {} {message}", key.namespace);
    Some((record, vec![DesiredCondition::new(READY, is_true, reason, &message)]))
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
