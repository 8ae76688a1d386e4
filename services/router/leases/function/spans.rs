//! Records in spans what a request waited for, and how its acquire was answered.

use opentelemetry::KeyValue;
use tracing::Span;

use super::{Assignment, LeaseCall};
use crate::{contract::LeaseEvent, router::leases::slots::Slots, telemetry::traces};

const MAX_NAMED_TRACES: usize = 5;

/// Describes the queue that a request has just joined.
pub(super) fn record_queue(span: &Span, slots: &Slots, position: u32) {
    traces::set(span, || {
        let ahead = slots.traces_on_leases().take(MAX_NAMED_TRACES).map(|trace| trace.to_string());
        let own = [
            KeyValue::new("tapline.queue.position", i64::from(position)),
            KeyValue::new("tapline.slots.held", slots.held_leases() as i64),
            KeyValue::new("tapline.slots.traces", Vec::from_iter(ahead).join(", ")),
            KeyValue::new("tapline.wait.reason", if slots.is_connected() { "busy_slots" } else { "no_executor" }),
        ];
        own.into_iter().chain(traces::limit_attributes(slots.config().limits.kind))
    });
}

/// Names the slot that ends a request's wait, and the pod's start if the request waited for that.
pub(super) fn record_slot(span: &Span, Assignment { grant, waited, .. }: &Assignment) {
    traces::set(span, || traces::grant_attributes(grant));
    let cold_start = waited.as_ref().map(|waited| &waited.cold_start).filter(|time| !time.is_empty());
    if let Some((start, time)) = grant.start.as_ref().zip(cold_start) {
        traces::set(span, || {
            [
                KeyValue::new("tapline.wait.reason", "cold_start"),
                KeyValue::new("tapline.cold_start.reason", start.reason.clone()),
                KeyValue::new("tapline.cold_start.waited_ms", (time.end - time.start).as_millis() as i64),
            ]
        });
    }
}

impl LeaseCall {
    pub(super) fn record_in_span(&mut self, event: &LeaseEvent) {
        match event {
            LeaseEvent::Traced => {
                traces::keep(&self.span);
                self.trace = traces::trace_parent(&self.span);
                return;
            }
            LeaseEvent::Granted(grant) => traces::set(&self.span, || traces::grant_attributes(grant)),
            LeaseEvent::Ended(Err(error)) => traces::fail(&self.span, error),
            LeaseEvent::Ended(Ok(())) | LeaseEvent::Recalled => {}
        }
        self.span = Span::none();
    }
}
