//! Records warnings as Kubernetes Events, where the owner of a function can see them.

use std::{sync::Arc, time::Duration};

use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
    jiff::Timestamp,
};
use kube::api::PostParams;
use tokio::time::Instant;

use super::{context::Context, state::QuotaRefusal};
use crate::{
    contract::{FunctionConfig, FunctionMeta, Namespace},
    executor::backend::Warning,
    kubernetes::api,
};

const REPEAT_INTERVAL: Duration = Duration::from_secs(60);
/// Of a longer message, this much of the start and of the end is kept. A traceback names its error last.
const HEAD_BYTES: usize = 1 << 10;
const TAIL_BYTES: usize = 3 << 10;

/// Records an Event on the Function, unless this revision had the same warning within the last minute.
pub(super) fn warn(ctx: &Arc<Context>, function: &FunctionConfig, warning: Warning, message: &str) {
    let now = Instant::now();
    let kind = (function.meta.key().clone(), function.revision.clone(), warning);
    {
        let warned = &mut ctx.state.lock().warned;
        warned.retain(|_, at| now < *at + REPEAT_INTERVAL);
        if warned.contains_key(&kind) {
            return;
        }
        warned.insert(kind, now);
    }
    let reason = match warning {
        Warning::LoadFailed => "LoadFailed",
        Warning::NoPod => "NoPod",
        Warning::OutOfMemory => "OOMKilled",
        Warning::RuntimeEnded => "RuntimeEnded",
    };
    record(ctx, function.meta.namespace(), reference_to(&function.meta), reason, message);
}

/// Logs that a quota left a function without a pod, and records an Event in the quota's namespace.
pub(super) fn quota_exceeded(
    ctx: &Arc<Context>,
    namespace: &Namespace,
    function: &FunctionMeta,
    refusal: &QuotaRefusal,
) {
    let message = format!("function {function} has no pod: {}", refusal.describe(namespace));
    tracing::warn!("{message}");
    let quota = ObjectReference {
        api_version: Some("v1".into()),
        kind: Some("ResourceQuota".into()),
        name: Some(refusal.quota.clone()),
        ..ObjectReference::default()
    };
    // An Event must be in the namespace of its subject.
    let subject = if function.namespace() == namespace { reference_to(function) } else { quota };
    record(ctx, namespace, subject, "QuotaExceeded", &message);
}

fn reference_to(function: &FunctionMeta) -> ObjectReference {
    ObjectReference {
        api_version: Some("fission.io/v1".into()),
        kind: Some("Function".into()),
        name: Some(function.name().to_string()),
        uid: Some(function.uid().to_string()),
        ..ObjectReference::default()
    }
}

/// Records a warning about an object of the namespace, in the background.
fn record(ctx: &Arc<Context>, namespace: &Namespace, subject: ObjectReference, reason: &str, message: &str) {
    let now = Time(Timestamp::now());
    let event = Event {
        metadata: ObjectMeta { generate_name: Some("tapline-".into()), ..ObjectMeta::default() },
        involved_object: ObjectReference { namespace: Some(namespace.to_string()), ..subject },
        type_: Some("Warning".into()),
        reason: Some(reason.into()),
        message: Some(shortened(message)),
        source: Some(EventSource { component: Some("tapline-executor".into()), host: None }),
        count: Some(1),
        first_timestamp: Some(now.clone()),
        last_timestamp: Some(now),
        ..Event::default()
    };
    let events = ctx.api::<Event>(namespace);
    let namespace = namespace.clone();
    let shared = ctx.clone();
    ctx.spawn_write(async move {
        if let Err(error) = shared.throttled(&namespace, api::call(events.create(&PostParams::default(), &event))).await
        {
            tracing::warn!("cannot record an Event in namespace {namespace}: {error}");
        }
    });
}

fn shortened(message: &str) -> String {
    if message.len() <= HEAD_BYTES + TAIL_BYTES {
        return message.to_owned();
    }
    let head = &message[..message.floor_char_boundary(HEAD_BYTES)];
    let tail = &message[message.ceil_char_boundary(message.len() - TAIL_BYTES)..];
    format!("{head} [...] {tail}")
}
