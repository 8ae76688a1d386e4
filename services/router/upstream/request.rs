//! Turns a caller's request into the one that the function gets, with the headers that Fission's router adds.

use std::sync::Arc;

use http::{HeaderName, HeaderValue, Method, Version, header::FORWARDED, request::Parts, uri::PathAndQuery};
use hyper::upgrade::OnUpgrade;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::http1;
use crate::{
    contract::{FunctionMeta, TraceParent},
    router::{
        admission::Permit,
        caller::Caller,
        message::{HeadBuffer, REQUEST_ID, Request, RequestBody, RequestId, headers, target::with_sent_query},
    },
};

const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const UNQUOTABLE: &AsciiSet = &CONTROLS.add(b'"').add(b'\\');

/// What the function is told about a request, apart from the request itself.
pub(crate) struct Forwarding {
    /// The path and query that the function sees.
    pub target: PathAndQuery,
    /// The values of the route's variables, as `X-Fission-Params-*` headers.
    pub parameters: Vec<(HeaderName, HeaderValue)>,
    pub request_id: RequestId,
    /// `None` if the request did not come over a connection.
    pub caller: Option<Arc<Caller>>,
}

/// A request that is ready to be written to any pod of its function.
pub(crate) struct PodRequest {
    pub(super) message: Box<http1::Request>,
    pub caller: Option<Arc<Caller>>,
    /// The HTTP version that the caller used.
    pub version: Version,
    /// What the function gets as `traceparent`.
    pub trace_parent: TraceParent,
    /// The caller's end of the WebSocket that it asked for.
    pub(super) websocket: Option<OnUpgrade>,
    /// Whether it may be sent again if a kept-alive connection closes without a response. That is allowed once, and
    /// only for a GET or HEAD without a body.
    pub(super) may_replay: bool,
    /// Whether writing it to a pod has been tried.
    pub was_sent: bool,
    /// The exchange takes it for as long as an attempt lasts.
    pub(super) permit: Permit,
}

impl PodRequest {
    pub fn new(request: Request, forwarding: Forwarding, trace_parent: TraceParent, permit: Permit) -> Self {
        let (mut parts, body) = request.into_parts();
        let Forwarding { target, parameters, request_id, caller } = forwarding;
        let websocket = parts.extensions.remove::<OnUpgrade>().filter(|_| headers::is_websocket(&parts.headers));
        headers::take(&mut parts.headers, &REQUEST_ID);
        headers::sanitize_request(&mut parts.headers);
        if websocket.is_some() {
            headers::mark_websocket(&mut parts.headers);
        }

        let target = with_sent_query(Some(&target), &parts);
        let mut head = HeadBuffer::new(&[parts.method.as_str().as_bytes(), b" ", &target, b" HTTP/1.1"]);
        for (name, value) in &parameters {
            head.copy(name, value);
        }
        add_forwarding_headers(&mut head, &mut parts, caller.as_deref());
        head.add("X-Fission-Request-Id", request_id.as_bytes());

        let may_replay = matches!(parts.method, Method::GET | Method::HEAD) && http_body::Body::is_end_stream(&body);
        let message = Box::new(http1::Request::new(parts.method, head, parts.headers, body));
        Self { message, caller, version: parts.version, trace_parent, websocket, may_replay, was_sent: false, permit }
    }

    /// Ends the head with the headers that differ from one attempt to the next.
    pub(super) fn address_to(&mut self, host: &HeaderValue, function: &FunctionMeta) {
        self.was_sent = true;
        self.message.finish_head(|head| {
            head.add("Host", host);
            head.add("X-Fission-Function-Uid", function.uid().as_str());
            head.add("X-Fission-Function-Name", function.name().as_str());
            head.add("X-Fission-Function-Namespace", function.namespace().as_str());
            head.add("X-Fission-Function-Resourceversion", function.resource_version().as_str());
            head.add("Traceparent", self.trace_parent.text());
        });
    }

    pub fn method(&self) -> &Method {
        &self.message.method
    }

    /// The path that the function sees.
    pub fn path(&self) -> &str {
        self.message.path()
    }

    pub fn head_bytes(&self) -> usize {
        self.message.head_bytes()
    }

    /// The body, if some of it has yet to be read from the caller.
    pub fn incoming_body(&mut self) -> Option<&mut RequestBody> {
        self.message.body().filter(|body| body.is_incoming())
    }

    /// The whole body, provided that the request has not been sent.
    pub fn into_body(mut self) -> RequestBody {
        self.message.body().map(std::mem::take).unwrap_or_default()
    }
}

fn add_forwarding_headers(head: &mut HeadBuffer, parts: &mut Parts, caller: Option<&Caller>) {
    head.add_escaped("X-Fission-Full-Url", with_sent_query(parts.uri.path_and_query(), parts));
    let Parts { headers, uri, .. } = parts;
    if let Some(caller) = caller {
        head.add("X-Forwarded-For", &*headers::take_forwarded_for(headers, &caller.address));
        caller.set_forwarded_proto(headers);
    }
    // A timer's call, or one to a destination, was sent to no host.
    if headers::get(headers, &FORWARDED).is_none()
        && headers::get(headers, &FORWARDED_HOST).is_none()
        && let Some(host) = headers::host(uri, headers).or(caller.map(|_| &[][..]))
    {
        let mut forwarded = forwarded(host);
        if caller.is_some_and(|caller| caller.has_tls)
            && headers.get(headers::FORWARDED_PROTO).is_some_and(|it| it == "https")
        {
            forwarded.extend_from_slice(b"proto=https");
        }
        head.add("Forwarded", forwarded);
        head.add("X-Forwarded-Host", host);
    }
}

/// An ordinary host is written unquoted, as Fission writes it. Any other is quoted, so that it cannot add a field.
fn forwarded(host: &[u8]) -> Vec<u8> {
    if host.iter().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'-' | b'_' | b':')) {
        return [b"host=", host, b";"].concat();
    }
    format!("host=\"{}\";", utf8_percent_encode(&String::from_utf8_lossy(host), UNQUOTABLE)).into_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_cannot_add_a_field_to_forwarded() {
        assert_eq!(forwarded(b"[::1]:80"), b"host=\"[::1]:80\";");
        assert_eq!(forwarded(b"a\";proto=https"), b"host=\"a%22;proto=https\";");
    }
}
