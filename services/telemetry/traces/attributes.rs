//! The attributes and spans that the router and the executor both use.

use std::time::SystemTime;

use opentelemetry::KeyValue;
use tracing::{Span, info_span};

use super::{
    exporters::{Component, Sampling},
    spans::{set, set_parent, start_root},
};
use crate::contract::{FunctionKind, FunctionMeta, Grant, TraceParent};

const LEASE_RPC: &str = "tapline.v1.Executor/Lease";

pub(crate) fn function_attributes(function: &FunctionMeta) -> impl Iterator<Item = KeyValue> + use<> {
    let version = function.version().map(|version| KeyValue::new("tapline.function.version", version.to_owned()));
    [
        KeyValue::new("tapline.function.namespace", function.namespace().to_string()),
        KeyValue::new("tapline.function.name", function.name().to_string()),
        KeyValue::new("tapline.function.uid", function.uid().to_string()),
        KeyValue::new("tapline.function.resource_version", function.resource_version().to_string()),
        KeyValue::new("tapline.function.generation", function.generation().get()),
    ]
    .into_iter()
    .chain(version)
}

pub(crate) fn grant_attributes(grant: &Grant) -> [KeyValue; 2] {
    [KeyValue::new("tapline.lease.id", grant.lease_id.clone()), KeyValue::new("tapline.pod", grant.pod.to_string())]
}

/// Replicas have no limit.
pub(crate) fn limit_attributes(kind: FunctionKind) -> Vec<KeyValue> {
    let FunctionKind::Pooled(limits) = kind else { return Vec::new() };
    vec![
        KeyValue::new("tapline.limit.concurrency", i64::from(limits.concurrency.get())),
        KeyValue::new("tapline.limit.requests_per_pod", i64::from(limits.requests_per_pod.get())),
    ]
}

/// The router's span for an acquire. It may outlive `wait`, the span of the request that it was sent for.
pub(crate) fn lease_client_span(wait: &Span, function: &FunctionMeta) -> Span {
    if wait.is_disabled() {
        return Span::none();
    }
    let span = info_span!(parent: None, LEASE_RPC, otel.kind = "client");
    set_parent(&span, wait);
    set(&span, || lease_attributes(function));
    span
}

/// The executor's span for an acquire. It is built even if it is not sampled, since the acquire may start a pod.
pub(crate) fn lease_server_span(caller: Option<TraceParent>, function: &FunctionMeta) -> Span {
    if !Component::Executor.is_exported() {
        return Span::none();
    }
    let span = info_span!(parent: None, LEASE_RPC, otel.kind = "server");
    start_root(&span, Component::Executor, Sampling::decide(caller), SystemTime::now());
    set(&span, || lease_attributes(function));
    span
}

fn lease_attributes(function: &FunctionMeta) -> impl Iterator<Item = KeyValue> {
    let rpc = [KeyValue::new("rpc.system.name", "grpc"), KeyValue::new("rpc.method", LEASE_RPC)];
    rpc.into_iter().chain(function_attributes(function))
}
