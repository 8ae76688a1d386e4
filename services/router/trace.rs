//! The router's spans. A warm request that is not sampled has none.

use std::{sync::Arc, time::SystemTime};

use http::{HeaderName, HeaderValue, StatusCode, request::Parts, uri::PathAndQuery};
use opentelemetry::{KeyValue, trace::SpanKind};

use super::{
    function::{Function, Slot},
    headers,
    http1::{Head, Request},
    metrics::{Call, Verb},
    refusal::{CALLER_LEFT, Refusal},
    table::Route,
};
use crate::{
    contract::{FunctionMeta, Grant, LeaseEvent, TraceId},
    telemetry::traces::{self, Context, LEASE_RPC, Service, Span, TRACEPARENT},
};

const TRACESTATE: HeaderName = HeaderName::from_static("tracestate");
const MAX_PATH_BYTES: usize = 256;

/// When a request came. `None` without a collector.
#[derive(Clone, Copy)]
pub(super) struct Arrival(Option<SystemTime>);

impl Arrival {
    pub fn now() -> Self {
        Self(Service::Router.exports().then(SystemTime::now))
    }
}

/// What a server span would need of a request, should it come to have one.
struct Subject {
    began: SystemTime,
    path: PathAndQuery,
    function: Arc<Function>,
    route: Option<Arc<Route>>,
}

/// Ends with the head of the response, so that no span lasts as long as a stream.
pub(super) struct RequestTrace {
    /// `None` without a collector.
    subject: Option<Subject>,
    method: Verb,
    /// With the header as it came.
    caller: Option<(Context, HeaderValue)>,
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

impl RequestTrace {
    /// Takes the caller's `traceparent` out of the head.
    pub fn begin(arrival: Arrival, head: &mut Parts, call: &Call) -> Self {
        let is_single = head.headers.iter().filter(|(name, _)| **name == TRACEPARENT).count() == 1;
        let given = headers::take(&mut head.headers, &TRACEPARENT).filter(|_| is_single);
        let caller = given.and_then(|header| Some((Context::parse(header.as_bytes())?, header)));
        let context = Context::entering(caller.as_ref().map(|(context, _)| *context));
        if caller.is_none() {
            headers::take(&mut head.headers, &TRACESTATE);
        }
        let method = Verb::of(&head.method);
        let server = Span::inert(context);
        let subject = arrival.0.zip(head.uri.path_and_query()).map(|(began, path)| Subject {
            began,
            path: path.clone(),
            function: call.function.clone(),
            route: call.route.clone(),
        });
        let mut trace = Self { subject, method, caller, server, status: CALLER_LEFT };
        if context.is_sampled {
            trace.record();
        }
        trace
    }

    pub fn id(&self) -> TraceId {
        self.server.context().trace_id()
    }

    fn record(&mut self) {
        if let (Some(Subject { began, .. }), false) = (&self.subject, self.server.is_recording()) {
            let caller = self.caller.as_ref().map(|(context, _)| *context);
            self.server = Span::root(Service::Router, "", SpanKind::Server, self.server.context(), caller);
            self.server.backdate(*began);
        }
    }

    /// The span of a wait for a slot. From here on even an unsampled request may turn out to be worth exporting.
    pub fn wait(&mut self) -> Span {
        self.record();
        self.server.child("lease", SpanKind::Internal)
    }

    /// The span of one try at the function.
    pub fn call(&mut self, slot: &Slot, request: &Request) -> Option<Span> {
        if !self.server.is_recording() {
            return None;
        }
        let mut span = self.server.child(self.verb(), SpanKind::Client);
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
                // The query is left out, since it may hold secrets.
                let path = request.path();
                let url = format!("http://{}{}", grant.address, &path[..path.floor_char_boundary(MAX_PATH_BYTES)]);
                [
                    method_attribute(self.method),
                    KeyValue::new("url.full", url),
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

    /// No function is told of a `call` that is not exported.
    pub fn propagate(&self, call: Option<&Span>, head: &mut Head) {
        match (call.filter(|call| call.is_kept()), &self.caller) {
            (None, Some((_, header))) => head.add("Traceparent", header),
            (call, _) => head.add_text("Traceparent", call.unwrap_or(&self.server).context().text()),
        }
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
        self.method.known().unwrap_or("HTTP")
    }
}

impl Drop for RequestTrace {
    fn drop(&mut self) {
        let Some(Subject { path, function, route, .. }) = self.subject.as_ref().filter(|_| self.server.is_recording())
        else {
            return;
        };
        let route = route.as_ref().map_or("/fission-function/{function}", |route| route.trigger.path.template());
        let path = &path.path()[..path.path().floor_char_boundary(MAX_PATH_BYTES)];
        self.server.rename(format!("{} {route}", self.verb()));
        self.server.set_default(|| traces::function_attributes(&function.meta()));
        self.server.set(|| {
            [
                method_attribute(self.method),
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

fn method_attribute(method: Verb) -> KeyValue {
    KeyValue::new("http.request.method", method.known().unwrap_or("_OTHER"))
}
