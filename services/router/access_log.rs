//! One line for each request. It has no query and no header but the request's id, since those carry secrets.

use std::time::Instant;

use http::{HeaderValue, Method, request::Parts};
use tracing::info;

use super::{caller::Caller, refusal::CALLER_LEFT};
use crate::contract::{Key, TraceId};

const MAX_PATH_BYTES: usize = 1024;
const MAX_METHOD_BYTES: usize = 32;

/// Written when it is dropped, so that a request whose caller leaves has its line too.
pub(super) struct Entry {
    began: Instant,
    peer: HeaderValue,
    method: Method,
    path: String,
    call: Option<(String, HeaderValue, TraceId)>,
    pub status: u16,
}

impl Entry {
    pub fn begin(head: &Parts, caller: &Caller) -> Box<Self> {
        let method = head.method.clone();
        let path = cut(head.uri.path(), MAX_PATH_BYTES).to_owned();
        let peer = caller.address.clone();
        Box::new(Self { began: Instant::now(), peer, method, path, call: None, status: CALLER_LEFT })
    }

    pub fn calls(&mut self, function: &Key, request_id: &HeaderValue, trace: TraceId) {
        self.call = Some((function.to_string(), request_id.clone(), trace));
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        let call = self.call.as_ref();
        // As `str`, a field is quoted and escaped.
        info!(
            target: "access",
            peer = self.peer.to_str().ok(),
            method = cut(self.method.as_str(), MAX_METHOD_BYTES),
            path = self.path.as_str(),
            status = self.status,
            millis = self.began.elapsed().as_micros() as f64 / 1000.0,
            function = call.map(|(function, ..)| function.as_str()),
            request = call.and_then(|(_, id, _)| id.to_str().ok()),
            trace_id = call.map(|(.., trace)| tracing::field::display(trace)),
            "access"
        );
    }
}

fn cut(text: &str, max_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(max_bytes)]
}
