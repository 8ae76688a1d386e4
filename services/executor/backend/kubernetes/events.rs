//! Records Kubernetes Events.

use std::time::Duration;

use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
    jiff::Timestamp,
};
use kube::api::PostParams;
use tokio::time::Instant;

use super::{Shared, api};
use crate::{
    contract::{FunctionMeta, FunctionRoute, Namespace},
    executor::backend::Warning,
};

const REPEAT_INTERVAL: Duration = Duration::from_secs(60);
/// Of a longer message, this much of the start and of the end is kept. A traceback's point is at its end.
const HEAD_BYTES: usize = 1 << 10;
const TAIL_BYTES: usize = 3 << 10;

/// Records an Event on the Function, unless this revision has just had the same kind.
pub(super) fn warn(shared: &Shared, function: &FunctionRoute, warning: Warning, message: &str) {
    let now = Instant::now();
    let kind = (function.meta.key().clone(), function.revision.clone(), warning);
    {
        let warned = &mut shared.state.lock().warned;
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
    record(shared, function.meta.namespace(), reference_to(&function.meta), reason, message);
}

pub(super) fn reference_to(function: &FunctionMeta) -> ObjectReference {
    ObjectReference {
        api_version: Some("fission.io/v1".into()),
        kind: Some("Function".into()),
        name: Some(function.name().to_string()),
        uid: Some(function.uid().to_string()),
        ..ObjectReference::default()
    }
}

/// Records a warning about an object of the namespace, in the background.
pub(super) fn record(shared: &Shared, namespace: &Namespace, subject: ObjectReference, reason: &str, message: &str) {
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
    let events = shared.api::<Event>(namespace);
    let namespace = namespace.clone();
    shared.write(async move {
        if let Err(error) = api::call(events.create(&PostParams::default(), &event)).await {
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
