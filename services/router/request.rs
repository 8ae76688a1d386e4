//! A request's way through the router, from top to bottom.

use http::{HeaderValue, Response, Version, request::Parts};
use hyper::upgrade::OnUpgrade;
use tracing::{debug, warn};

use super::{
    Access, ErrorStyle, Router,
    access_log::Entry,
    body::Body,
    caller::Caller,
    cors::{self, Grant},
    fallback::{Fallback, Unrouted},
    headers::{self, REQUEST_ID},
    http1,
    matching::{Answer, Routed},
    metrics::Call,
    path,
    proxy::{self, Unserved},
    refusal::Refusal,
    server::Port,
    table::Match,
    trace::{Arrival, RequestTrace},
    upload::{CallerBody, Upload},
    validation,
};

pub(super) const PROBES: [&str; 2] = ["/router-healthz", "/readyz"];

/// A request with all done for it that needs no waiting.
pub(super) struct Received {
    next: Step,
    entry: Option<Box<Entry>>,
}

/// All is boxed, as are the futures of the rare steps: hyper copies a request's future whole.
enum Step {
    /// A login or a signed call, whose body comes first.
    Admit(Box<(Parts, CallerBody, Arrival)>),
    Call(Box<http1::Request>, Box<Outbound>),
    Pass(Box<(Fallback, Parts, Upload)>),
    Answer(Answer),
}

/// What stays behind when a request is sent.
struct Outbound {
    id: HeaderValue,
    version: Version,
    call: Call,
    trace: RequestTrace,
    errors: ErrorStyle,
    websocket: Option<OnUpgrade>,
    cors: Option<Box<Grant>>,
    /// With a fallback, the head as it came. The request goes there if its function is withdrawn while it waits.
    for_fallback: Option<Box<(Fallback, Parts)>>,
}

impl Router {
    /// Apart from `answer`, so that the head is gone before hyper reads again: it then needs no new buffer.
    /// `sent_target` is the target as the caller sent it, if hyper was shown another.
    pub(super) fn receive(
        &self,
        mut head: Parts,
        body: CallerBody,
        sent_target: Option<&[u8]>,
        caller: &Caller,
    ) -> Received {
        let arrival = Arrival::now();
        let validity = path::normalize(&mut head, sent_target).and_then(|()| validation::check_headers(&head));
        if head.version == Version::HTTP_2 {
            headers::join_cookies(&mut head.headers);
        }
        let Access { login, signatures, is_logged, .. } = &self.options.access;
        let is_probe = || PROBES.contains(&head.uri.path());
        let mut entry = (*is_logged && !is_probe()).then(|| Entry::begin(&head, caller));
        let needs_body = match caller.port {
            Port::Public => login.as_ref().is_some_and(|login| head.uri.path() == login.path),
            Port::Internal => signatures.is_some() && !is_probe(),
        };
        let next = if let Err(invalid) = validity {
            self.answer_alone(&head, invalid.response(head.version).into())
        } else if needs_body {
            Step::Admit(Box::new((head, body, arrival)))
        } else {
            self.direct(head, Upload::Caller(body), arrival, caller, entry.as_deref_mut())
        };
        Received { next, entry }
    }

    pub(super) async fn answer(&self, Received { mut next, mut entry }: Received, caller: &Caller) -> Response<Body> {
        let mut response = loop {
            match next {
                Step::Admit(request) => next = Box::pin(self.admit(*request, caller, entry.as_deref_mut())).await,
                Step::Call(request, outbound) => break self.call(request, outbound, caller).await,
                Step::Pass(request) => break Box::pin(self.pass(*request, &caller.address)).await,
                Step::Answer(answer) => break *answer,
            }
        };
        if self.options.access.adds_security_headers {
            cors::add_security_headers(response.headers_mut());
        }
        if let Some(entry) = &mut entry {
            entry.status = response.status().as_u16();
        }
        response
    }

    async fn admit(
        &self,
        (head, body, arrival): (Parts, CallerBody, Arrival),
        caller: &Caller,
        entry: Option<&mut Entry>,
    ) -> Step {
        let Access { login, signatures, .. } = &self.options.access;
        let body = match (caller.port, login, signatures) {
            (Port::Public, Some(login), _) => Err(login.answer(&head, body).await),
            (Port::Internal, _, Some(signatures)) => {
                signatures.verified(&head, body).await.map(Upload::Held).map_err(|rejection| rejection.response())
            }
            _ => Ok(Upload::Caller(body)),
        };
        match body {
            Ok(body) => self.direct(head, body, arrival, caller, entry),
            Err(answer) => self.answer_alone(&head, answer.into()),
        }
    }

    fn direct(
        &self,
        mut head: Parts,
        body: Upload,
        arrival: Arrival,
        caller: &Caller,
        entry: Option<&mut Entry>,
    ) -> Step {
        let for_fallback = self.fallback(caller.port).map(|fallback| Box::new((fallback.clone(), head.clone())));
        let Routed { found: Match { function, route, .. }, mut lines, websocket, cors } =
            match self.route(&mut head, caller) {
                Ok(routed) => routed,
                Err(answer) => match (for_fallback, answer.extensions().get()) {
                    (Some(kept), Some(Unrouted)) => return Step::Pass(Box::new((kept.0, head, body))),
                    _ => return self.answer_alone(&head, answer),
                },
            };
        let errors = self.options.access.errors.for_request(&head.headers);
        let id = headers::request_id(headers::take(&mut head.headers, &REQUEST_ID));
        lines.add("X-Fission-Request-Id", &id);
        let call = Call::begin(function, route, &head.method);
        let trace = RequestTrace::begin(arrival, &mut head, &call);
        if let Some(entry) = entry {
            entry.calls(&call.function.key, &id, trace.id());
        }
        let request = http1::Request::new(head.method, lines, head.headers, body);
        Step::Call(
            Box::new(request),
            Box::new(Outbound { id, version: head.version, call, trace, errors, websocket, cors, for_fallback }),
        )
    }

    async fn call(&self, request: Box<http1::Request>, mut outbound: Box<Outbound>, caller: &Caller) -> Response<Body> {
        let Outbound { call: Call { function, .. }, trace, websocket, version, .. } = &mut *outbound;
        let idle_timeout = self.options.stream_idle_timeout;
        let outcome = proxy::forward(function, request, caller, *version, websocket.take(), idle_timeout, trace).await;
        let outcome = match outcome {
            Ok(response) => Ok(response),
            Err(Unserved::Refused(refusal)) => Err(refusal),
            Err(Unserved::Withdrawn(request)) => match outbound.for_fallback.take().map(|kept| *kept) {
                Some((to, head)) => Ok(Box::pin(self.pass((to, head, request.into_body()), &caller.address)).await),
                None => Err(Refusal::NotFound),
            },
        };
        let Outbound { id, mut call, mut trace, errors, cors, .. } = *outbound;
        let function = &call.function;
        let trace_id = trace.id();
        let mut response = outcome.unwrap_or_else(|refusal| {
            trace.refused(&refusal);
            let function = &function.key;
            let request = id.to_str().unwrap_or_default();
            match refusal {
                Refusal::Broken(_) | Refusal::CannotDial(_) | Refusal::ConnectionRefused | Refusal::TimedOut => {
                    warn!(%function, request, %trace_id, "a request failed: {refusal}");
                }
                // These come in floods, and a failed start is logged once by the executor.
                _ => debug!(%function, request, %trace_id, "a request was refused: {refusal}"),
            }
            self.traffic.refused(&refusal);
            refusal.response(&id, trace_id, errors)
        });
        let status = response.status().as_u16();
        debug!(function = %function.key, request = id.to_str().ok(), %trace_id, status, "answered a request");
        trace.end(status);
        call.answered(response.status());
        response.body_mut().count_at_end(call);
        response.headers_mut().insert(REQUEST_ID, id);
        if let Some(cors) = cors {
            cors.add_to(response.headers_mut());
        }
        response
    }

    fn fallback(&self, port: Port) -> Option<&Fallback> {
        match port {
            Port::Public => self.options.fallback.as_ref(),
            Port::Internal => self.options.internal_fallback.as_ref(),
        }
    }

    fn answer_alone(&self, head: &Parts, mut answer: Answer) -> Step {
        answer.headers_mut().insert(REQUEST_ID, headers::request_id(head.headers.get(REQUEST_ID).cloned()));
        self.traffic.answered_alone(head.uri.path(), &head.method, answer.status());
        Step::Answer(answer)
    }
}
