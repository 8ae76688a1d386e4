//! The forms that a request takes on its way through the layers.

use std::{
    sync::{Arc, LazyLock},
    time::SystemTime,
};

use futures_util::future::BoxFuture;
use http::HeaderName;
use tracing::Span;

use crate::{
    contract::{AttemptId, StickyKey, TRACEPARENT, TraceParent},
    router::{
        admission::Permit,
        leases::{Function, Slot},
        message::{Request, RequestBody, Response, headers},
        routes::{Match, Route},
        stats::RequestKey,
        upstream::{Forwarding, PodRequest},
    },
    telemetry::traces::Sampling,
};

pub(super) const TRACESTATE: HeaderName = HeaderName::from_static("tracestate");

/// An extension of a request that was held up before it was routed, so that its span still begins when it arrived.
#[derive(Clone)]
pub(super) struct ArrivedAt(pub SystemTime);

/// A request with the route that it matched. No function has been chosen yet.
pub(crate) struct Matched {
    pub request: Request,
    pub route: Match,
    /// Whether it is a CORS preflight that the route's policy answers.
    pub is_preflight: bool,
}

/// "Call this function with this request."
pub(crate) struct Invocation {
    pub function: Arc<Function>,
    pub request: Request,
    pub forwarding: Forwarding,
    /// The trigger that led here, which labels metrics and spans. `None` stands for the function's internal route.
    pub route: Option<Arc<Route>>,
    pub trace: RequestTrace,
    /// Gets the request's body, and answers instead, if the function is deleted while the request waits.
    pub if_deleted: Option<IfDeleted>,
    /// It counts nothing until the request has been admitted.
    pub permit: Permit,
    pub mode: Mode,
}

pub(crate) enum Mode {
    /// The caller waits for the function's answer.
    Wait,
    /// The call is to be stored, and run later.
    Enqueue,
    Deliver(Box<Delivery>),
}

/// One attempt of a stored call.
pub(crate) struct Delivery {
    pub attempt: AttemptId,
    pub is_timer: bool,
    /// The slot for which the call was taken from the queue, if that is still usable.
    pub slot: Option<Slot>,
}

impl Mode {
    pub fn delivery(&self) -> Option<&Delivery> {
        if let Self::Deliver(delivery) = self { Some(delivery) } else { None }
    }
}

pub(crate) type IfDeleted = Box<dyn FnOnce(RequestBody) -> BoxFuture<'static, Response> + Send>;

impl Invocation {
    /// Takes `traceparent` out of the request, and decides whether the request is sampled.
    pub fn new(function: Arc<Function>, mut request: Request, forwarding: Forwarding) -> Self {
        let headers = request.headers_mut();
        let is_single = headers.iter().filter(|(name, _)| **name == TRACEPARENT).count() == 1;
        let given = headers::take(headers, &TRACEPARENT).filter(|_| is_single);
        let caller = given.and_then(|header| TraceParent::parse(header.as_bytes()));
        // W3C Trace Context says to drop `tracestate` when a new trace begins.
        if caller.is_none() {
            headers::take(headers, &TRACESTATE);
        }
        let trace = RequestTrace { sampling: Sampling::decide(caller), span: None, stats_key: None };
        Self {
            function,
            request,
            forwarding,
            route: None,
            trace,
            if_deleted: None,
            permit: Permit::default(),
            mode: Mode::Wait,
        }
    }
}

/// One try at getting a request to a pod. It has no slot yet, unless the last attempt left one.
pub(crate) struct Attempt {
    pub function: Arc<Function>,
    pub request: PodRequest,
    pub trace: RequestTrace,
    pub sticky_key: Option<StickyKey>,
    pub slot: Option<Slot>,
    pub is_retry: bool,
}

/// An attempt that has its slot.
pub(crate) struct Leased {
    pub slot: Slot,
    pub request: PodRequest,
    pub trace: RequestTrace,
}

/// A request's place in its trace, and its span.
#[derive(Clone)]
pub(crate) struct RequestTrace {
    pub sampling: Sampling,
    /// Set by the trace layer if spans are wanted at all. For an unsampled request the span is built only when the
    /// request waits, fails or is slow, so that a warm one costs almost nothing.
    pub span: Option<Arc<LazySpan>>,
    /// Set by the metrics layer. With it the layers below add to the record that the executor gets.
    pub stats_key: Option<RequestKey>,
}

type LazySpan = LazyLock<Span, Box<dyn FnOnce() -> Span + Send>>;

impl RequestTrace {
    /// The request's span, if it has been built.
    pub fn built_span(&self) -> Option<&Span> {
        LazyLock::get(self.span.as_ref()?)
    }

    /// The request's span, which is built now if need be.
    pub fn force_span(&self) -> Option<&Span> {
        Some(LazyLock::force(self.span.as_ref()?))
    }
}
