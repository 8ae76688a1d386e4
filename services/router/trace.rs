//! The router's spans. A warm request that is not sampled has none.

use std::time::SystemTime;

use http::{HeaderMap, Method, StatusCode, Uri, request::Parts};
use opentelemetry::{KeyValue, trace::SpanKind};

use super::{
    function::{Function, Slot},
    refusal::{CALLER_LEFT, Refusal},
};
use crate::{
    contract::{FunctionMeta, Grant, LeaseEvent, TraceId},
    telemetry::traces::{self, Context, LEASE_RPC, Service, Span, TRACEPARENT},
};

const MAX_PATH_BYTES: usize = 256;

/// What a server span would need of a request, should it come to have one. `None` without a collector.
pub(super) struct Arrival(Option<(SystemTime, Uri)>);

impl Arrival {
    pub fn of(head: &Parts) -> Self {
        Self(Service::Router.exports().then(|| (SystemTime::now(), head.uri.clone())))
    }
}

/// Ends with the head of the response, so that no span lasts as long as a stream.
pub(super) struct RequestTrace<'a> {
    function: &'a Function,
    route: &'a str,
    method: &'static str,
    arrival: Arrival,
    caller: Option<Context>,
    server: Span,
    status: u16,
}

/// The lease that a request runs on.
pub(super) struct Tenure<'a> {
    pub grant: &'a Grant,
    /// Whether an earlier request has used it.
    pub is_kept: bool,
    pub acquire: Option<Context>,
}

impl<'a> RequestTrace<'a> {
    /// `route` is empty for an internal one.
    pub fn begin(arrival: Arrival, head: &mut Parts, function: &'a Function, route: &'a str) -> Self {
        let mut given = head.headers.get_all(TRACEPARENT).iter();
        let caller = given.next().filter(|_| given.next().is_none()).and_then(|it| Context::parse(it.as_bytes()));
        let context = Context::entering(caller);
        if caller.is_none() {
            head.headers.remove("tracestate");
            head.headers.insert(TRACEPARENT, context.header());
        }
        let (method, server) = (known_method(&head.method), Span::inert(context));
        let mut trace = Self { function, route, method, arrival, caller, server, status: CALLER_LEFT };
        if context.is_sampled {
            trace.record();
        }
        trace
    }

    pub fn id(&self) -> TraceId {
        self.server.context().trace_id()
    }

    fn record(&mut self) {
        if let (Some((began, _)), false) = (&self.arrival.0, self.server.is_recording()) {
            self.server = Span::root(Service::Router, "", SpanKind::Server, self.server.context(), self.caller);
            self.server.backdate(*began);
        }
    }

    /// The span of a wait for a slot. From here on even an unsampled request may turn out to be worth exporting.
    pub fn wait(&mut self) -> Span {
        self.record();
        self.server.child("lease", SpanKind::Internal)
    }

    /// The span of one try at the function, whose context goes into the headers.
    pub fn call(&mut self, slot: &Slot, headers: &mut HeaderMap) -> Option<Span> {
        if !self.server.is_recording() {
            return None;
        }
        let mut span = self.server.child(self.verb(), SpanKind::Client);
        // No function is told of a parent that is not exported.
        if span.is_kept() {
            headers.insert(TRACEPARENT, span.context().header());
        }
        slot.tenure(|Tenure { grant, is_kept, acquire }| {
            self.server.set(|| traces::function_attributes(&grant.function));
            self.server.set(|| grant_attributes(grant));
            let is_cold = grant.cold_start && !is_kept;
            self.server
                .set(|| [KeyValue::new("tapline.lease.kept", is_kept), KeyValue::new("faas.coldstart", is_cold)]);
            if let Some(acquire) = acquire.filter(|acquire| is_kept || acquire.trace_id() != self.id()) {
                self.server.link(acquire);
            }
            span.set(|| {
                [
                    KeyValue::new("http.request.method", self.method),
                    KeyValue::new("server.address", grant.address.ip().to_string()),
                    KeyValue::new("server.port", i64::from(grant.address.port())),
                    KeyValue::new("faas.invoked_name", grant.function.name().to_string()),
                    KeyValue::new("tapline.pod", grant.pod.to_string()),
                ]
            });
        });
        span.fail("no answer came");
        Some(span)
    }

    pub fn refused(&mut self, refusal: &Refusal) {
        if *refusal == Refusal::CallerLeft {
            return;
        }
        if !self.server.is_kept() && Service::Router.affords_failure() {
            self.record();
            self.server.keep();
        }
        self.server.fail(refusal);
        self.server.set(|| [KeyValue::new("error.type", refusal.reason())]);
    }

    pub fn end(mut self, status: u16) {
        self.status = status;
    }

    fn verb(&self) -> &'static str {
        if self.method == OTHER_METHOD { "HTTP" } else { self.method }
    }
}

impl Drop for RequestTrace<'_> {
    fn drop(&mut self) {
        let Some((_, uri)) = self.arrival.0.as_ref().filter(|_| self.server.is_recording()) else { return };
        let route = if self.route.is_empty() { "/fission-function/{function}" } else { self.route };
        let path = &uri.path()[..uri.path().floor_char_boundary(MAX_PATH_BYTES)];
        self.server.rename(format!("{} {route}", self.verb()));
        self.server.set_default(|| traces::function_attributes(&self.function.meta()));
        self.server.set(|| {
            [
                KeyValue::new("http.request.method", self.method),
                KeyValue::new("http.route", route.to_owned()),
                KeyValue::new("http.response.status_code", i64::from(self.status)),
                KeyValue::new("url.scheme", "http"),
                KeyValue::new("url.path", path.to_owned()),
                KeyValue::new("faas.trigger", "http"),
            ]
        });
        if self.status >= 500 && !self.server.has_failed() {
            self.server.fail("");
            self.server.set(|| [KeyValue::new("error.type", self.status.to_string())]);
        }
    }
}

/// Ends the span of [`RequestTrace::call`].
pub(super) fn answered(call: Option<Span>, status: StatusCode) {
    let Some(mut span) = call else { return };
    span.set(|| [KeyValue::new("http.response.status_code", i64::from(status.as_u16()))]);
    span.conclude(&if status.as_u16() < 400 { Ok(()) } else { Err("") });
}

/// The client's end of an acquire, below the wait on whose behalf it is made.
pub(super) fn acquire(wait: &Span, function: &FunctionMeta) -> Span {
    let mut span = wait.child(LEASE_RPC, SpanKind::Client);
    span.set(|| traces::lease_rpc_attributes().into_iter().chain(traces::function_attributes(function)));
    span
}

/// Ends an acquire's span at its grant or refusal, and then returns its context.
pub(super) fn acquire_heard(acquire: &mut Option<Span>, event: &LeaseEvent) -> Option<Context> {
    let span = acquire.as_mut()?;
    match event {
        LeaseEvent::Traced => {
            span.keep();
            return None;
        }
        LeaseEvent::Granted(grant) => span.set(|| grant_attributes(grant)),
        LeaseEvent::Ended(outcome) => span.conclude(outcome),
        LeaseEvent::Recalled => {}
    }
    acquire.take().filter(Span::is_recording).map(|span| span.context())
}

fn grant_attributes(grant: &Grant) -> [KeyValue; 2] {
    [KeyValue::new("tapline.lease.id", grant.lease_id.clone()), KeyValue::new("tapline.pod", grant.pod.to_string())]
}

const OTHER_METHOD: &str = "_OTHER";

/// Callers can make up methods, and span names must be few.
fn known_method(method: &Method) -> &'static str {
    let known = ["GET", "POST", "PUT", "DELETE", "HEAD", "PATCH", "OPTIONS", "CONNECT", "TRACE"];
    known.into_iter().find(|known| method == known).unwrap_or(OTHER_METHOD)
}
