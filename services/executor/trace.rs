//! The executor's spans: one tree for each acquire, with the starts that it caused.

use std::collections::HashMap;

use opentelemetry::{KeyValue, trace::SpanKind};

use super::{
    backend::{StartError, StartedPod},
    ledger::StartReason,
};
use crate::{
    contract::{Acquire, Error, FunctionMeta, LeaseEvent, LeaseId},
    telemetry::traces::{self, Context, LEASE_RPC, Service, Span},
};

/// An acquire that has had no answer yet.
pub(super) struct AcquireTrace {
    /// `None` once a pod is being started for it.
    queue: Option<Span>,
    server: Span,
    from_router: bool,
}

impl AcquireTrace {
    pub fn begin(acquire: &Acquire, caller: Option<Context>) -> Self {
        let mut server = Span::root(Service::Executor, LEASE_RPC, SpanKind::Server, Context::entering(caller), caller);
        server.set(|| traces::lease_rpc_attributes().into_iter().chain(traces::function_attributes(&acquire.function)));
        Self { queue: Some(server.child("queue", SpanKind::Internal)), server, from_router: acquire.holder.is_some() }
    }

    /// Whether the holder is to be sent [`LeaseEvent::Traced`].
    pub fn refused(&mut self, error: &Error) -> bool {
        self.server.fail(error);
        !self.server.is_kept() && Service::Executor.affords_failure() && self.keep()
    }

    fn keep(&self) -> bool {
        self.server.keep() && self.from_router
    }
}

#[derive(Default)]
pub(super) struct Acquires(HashMap<LeaseId, AcquireTrace>);

impl Acquires {
    pub fn insert(&mut self, id: &LeaseId, mut trace: AcquireTrace) {
        trace.server.set(|| [KeyValue::new("tapline.lease.id", id.to_string())]);
        self.0.insert(id.clone(), trace);
    }

    pub fn withdraw(&mut self, id: &LeaseId) {
        self.0.remove(id);
    }

    /// Ends the acquire's span. True if the holder is to be sent [`LeaseEvent::Traced`] first.
    pub fn answer(&mut self, id: &LeaseId, event: &LeaseEvent) -> bool {
        let Some(mut trace) = self.0.remove(id) else { return false };
        match event {
            LeaseEvent::Ended(Err(error)) => return trace.refused(error),
            LeaseEvent::Granted(grant) => trace.server.set(|| {
                [KeyValue::new("tapline.pod", grant.pod.to_string()), KeyValue::new("faas.coldstart", grant.cold_start)]
            }),
            _ => {}
        }
        false
    }

    /// The span of a start, which is always exported, and whether `cause` is to be sent [`LeaseEvent::Traced`].
    pub fn start(&mut self, cause: Option<&LeaseId>, function: &FunctionMeta, reason: &StartReason) -> (Span, bool) {
        let why = || [KeyValue::new("tapline.cold_start.reason", reason.code())];
        let (mut span, tell) = match cause.and_then(|cause| self.0.get_mut(cause)) {
            Some(acquire) => {
                acquire.queue = None;
                acquire.server.set(why);
                (acquire.server.child("start pod", SpanKind::Internal), acquire.keep())
            }
            None => {
                (Span::root(Service::Executor, "start pod", SpanKind::Internal, Context::entering(None), None), false)
            }
        };
        span.keep();
        span.set(|| traces::function_attributes(function).into_iter().chain(why()));
        span.set(|| {
            [KeyValue::new("faas.coldstart", true), KeyValue::new("tapline.cold_start.detail", reason.to_string())]
        });
        (span, tell)
    }
}

pub(super) fn start_ended(span: Option<Span>, outcome: &Result<StartedPod, StartError>) {
    let Some(mut span) = span else { return };
    span.conclude(outcome);
    span.set(|| outcome.iter().map(|pod| KeyValue::new("tapline.pod", pod.name.to_string())));
}
