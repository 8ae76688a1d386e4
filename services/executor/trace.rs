//! The executor's spans: those of each acquire, and of the pod starts that it caused.

use std::{
    collections::HashMap,
    time::{Instant, SystemTime},
};

use opentelemetry::KeyValue;
use tracing::{Span, field, info_span};

use super::ledger::{QueuePlace, StartReason};
use crate::{
    contract::{Acquire, Error, FunctionMeta, LeaseEvent, LeaseId},
    telemetry::traces::{self, Component, Sampling, Unsampled},
};

/// The spans of an acquire that has had no answer yet. Dropping it ends them.
pub(super) struct AcquireTrace {
    /// It ends when a pod is started for this acquire.
    queue: Span,
    server: Span,
    from_router: bool,
    /// `None` if no request waits for it, as for the one that a router keeps open for the next replica.
    began: Option<Instant>,
}

impl AcquireTrace {
    pub fn begin(acquire: &Acquire) -> Self {
        let server = traces::lease_server_span(acquire.trace, &acquire.function);
        let queue = if server.is_disabled() { Span::none() } else { info_span!(parent: &server, "queue") };
        Self {
            queue,
            server,
            from_router: acquire.router_lease.is_some(),
            began: acquire.trace.map(|_| Instant::now()),
        }
    }

    /// Says what the acquire waits for. `place` is called only if the span is recorded.
    pub fn queued(&self, place: impl FnOnce() -> Option<QueuePlace>) {
        let attributes = |QueuePlace { position, reason, kind, holders }| {
            let holders = Vec::from_iter(holders.iter().map(|(holder, slots)| format!("{slots} by {holder}")));
            let own = [
                KeyValue::new("tapline.queue.position", position as i64),
                KeyValue::new("tapline.wait.reason", reason.code),
                KeyValue::new("tapline.wait.detail", reason.text),
                KeyValue::new("tapline.slots.holders", holders.join(", ")),
            ];
            own.into_iter().chain(traces::limit_attributes(kind))
        };
        traces::set(&self.queue, || place().into_iter().flat_map(attributes));
    }

    /// Records a refusal. Returns true if the router must be sent [`LeaseEvent::Traced`].
    pub fn refused(&self, error: &Error) -> bool {
        traces::fail(&self.server, error);
        self.export(Unsampled::Failed)
    }

    /// Returns true if the router must be sent [`LeaseEvent::Traced`].
    fn export_if_slow(&self) -> bool {
        self.began.is_some_and(|began| traces::is_slow(began.elapsed())) && self.export(Unsampled::Slow)
    }

    fn export(&self, why: Unsampled) -> bool {
        if traces::is_kept(&self.server) || !Component::Executor.may_export(why) {
            return false;
        }
        traces::set(&self.server, || why.attribute());
        self.keep()
    }

    /// Has the spans exported. Returns true if they were not sampled, and a router has the rest of the trace.
    fn keep(&self) -> bool {
        traces::keep(&self.server) && self.from_router
    }
}

#[derive(Default)]
pub(super) struct AcquireTraces(HashMap<LeaseId, AcquireTrace>);

impl AcquireTraces {
    pub fn insert(&mut self, id: &LeaseId, trace: AcquireTrace) {
        traces::set(&trace.server, || [KeyValue::new("tapline.lease.id", id.to_string())]);
        self.0.insert(id.clone(), trace);
    }

    pub fn withdraw(&mut self, id: &LeaseId) {
        // The request may have got one of its router's own slots. If that took long, the router exports it too.
        self.0.remove(id).as_ref().map(AcquireTrace::export_if_slow);
    }

    /// Ends an acquire's spans. Returns true if the router must first be sent [`LeaseEvent::Traced`].
    pub fn answer(&mut self, id: &LeaseId, event: &LeaseEvent) -> bool {
        let Some(trace) = self.0.remove(id) else { return false };
        match event {
            LeaseEvent::Ended(Err(error)) => return trace.refused(error),
            LeaseEvent::Granted(grant) => traces::set(&trace.server, || {
                [KeyValue::new("tapline.pod", grant.pod.to_string()), KeyValue::new("faas.coldstart", grant.cold_start)]
            }),
            _ => {}
        }
        trace.export_if_slow()
    }

    /// Makes the span of a pod's start, which is always exported. `cause` is the acquire that the pod is started for.
    /// Also returns whether that acquire's router must be sent [`LeaseEvent::Traced`].
    pub fn start(&mut self, cause: Option<&LeaseId>, function: &FunctionMeta, reason: &StartReason) -> (Span, bool) {
        let reason_code = || [KeyValue::new("tapline.cold_start.reason", reason.code())];
        let span = info_span!(parent: None, "start pod", trace_id = field::Empty);
        let mut must_tell_router = false;
        match cause.and_then(|cause| self.0.get_mut(cause)) {
            Some(acquire) => {
                acquire.queue = Span::none();
                traces::set(&acquire.server, reason_code);
                traces::set_parent(&span, &acquire.server);
                must_tell_router = acquire.keep();
            }
            None => traces::start_root(&span, Component::Executor, Sampling::decide(None), SystemTime::now()),
        }
        traces::keep(&span);
        traces::set(&span, || {
            let detail = KeyValue::new("tapline.cold_start.detail", reason.to_string());
            let own = reason_code().into_iter().chain([detail, KeyValue::new("faas.coldstart", true)]);
            own.chain(traces::function_attributes(function))
        });
        (span, must_tell_router)
    }
}
