//! A request as it is written to a pod.

use std::{
    collections::VecDeque,
    io::IoSlice,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::{Buf, Bytes};
use http::{
    HeaderMap, HeaderName, HeaderValue, Method,
    header::{CONTENT_LENGTH, HOST, TRAILER},
};
use http_body::{Body, Frame};
use tokio::io::AsyncWrite;

use super::Failure;
use crate::router::{
    headers,
    upload::{CallerBody, Upload},
};

/// Enough for the router's headers and a plain caller's.
const USUAL_HEAD_BYTES: usize = 1024;

/// Lines of a head, or of trailers.
#[derive(Default)]
pub(in crate::router) struct Head(Vec<u8>);

impl Head {
    pub fn new(method: &Method, target: &[u8]) -> Self {
        let mut head = Self(Vec::with_capacity(USUAL_HEAD_BYTES));
        for text in [method.as_str().as_bytes(), b" ", target, b" HTTP/1.1\r\n"] {
            head.0.extend_from_slice(text);
        }
        head
    }

    /// `name` is written as it is.
    #[inline]
    pub fn add(&mut self, name: &'static str, value: &HeaderValue) {
        self.0.extend_from_slice(name.as_bytes());
        self.end_line(value.as_bytes());
    }

    /// No text can end the line.
    #[inline]
    pub fn add_text(&mut self, name: &'static str, text: impl AsRef<[u8]>) {
        self.0.extend_from_slice(name.as_bytes());
        self.end_line(&headers::escaped(text.as_ref()));
    }

    /// The name goes out as Go spells it, which is what functions have been seeing.
    pub fn copy(&mut self, name: &HeaderName, value: &HeaderValue) {
        let mut begins_word = true;
        self.0.extend(name.as_str().bytes().map(|byte| {
            if std::mem::replace(&mut begins_word, byte == b'-') { byte.to_ascii_uppercase() } else { byte }
        }));
        self.end_line(value.as_bytes());
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn append(&mut self, lines: &Self) {
        self.0.extend_from_slice(&lines.0);
    }

    #[inline]
    fn end_line(&mut self, value: &[u8]) {
        self.0.extend_from_slice(b": ");
        self.0.extend_from_slice(value);
        self.0.extend_from_slice(b"\r\n");
    }
}

/// What is left of a body.
enum Rest {
    Nothing,
    Bytes(Upload, u64),
    /// With the trailers that the head announced.
    Chunks(Upload, Vec<HeaderName>),
}

/// It can be written again for as long as nothing of its body has been.
pub(in crate::router) struct Request {
    pub method: Method,
    pub has_body: bool,
    head: Head,
    /// Where the lines begin that differ from pod to pod.
    common_bytes: usize,
    written_of_head: usize,
    /// One frame of the body, between its chunk's marks.
    unwritten: VecDeque<Bytes>,
    rest: Rest,
    /// The caller's map, emptied. The reply fills it again, which saves making one.
    pub(super) spare_headers: HeaderMap,
}

impl Request {
    /// Adds the caller's headers, which must be free of hop-by-hop ones. The framing is the body's own, whatever they say.
    pub fn new(method: Method, mut head: Head, mut headers: HeaderMap, body: Upload) -> Self {
        for (name, value) in &headers {
            match *name {
                CONTENT_LENGTH | HOST => {}
                _ => head.copy(name, value),
            }
        }
        let has_body = !body.is_end_stream();
        let length = body.size_hint().exact();
        // As in Go. Some servers answer these methods with 411 if they have no length.
        let needs_length = matches!(method, Method::POST | Method::PUT | Method::PATCH);
        match length {
            Some(length) if has_body || needs_length => head.add_text("Content-Length", length.to_string()),
            Some(_) => {}
            None => head.add_text("Transfer-Encoding", "chunked"),
        }
        let rest = match length {
            Some(0) => Rest::Nothing,
            Some(length) => Rest::Bytes(body, length),
            None => Rest::Chunks(body, headers::names_in(&headers, &TRAILER).collect()),
        };
        headers.clear();
        let common_bytes = head.0.len();
        let unwritten = VecDeque::new();
        Self { method, has_body, head, common_bytes, written_of_head: 0, unwritten, rest, spare_headers: headers }
    }

    pub fn head_bytes(&self) -> usize {
        self.head.0.len()
    }

    /// The path that the function sees.
    pub fn path(&self) -> &str {
        let path = self.head.0.split(|byte| b" ?".contains(byte)).nth(1);
        path.and_then(|path| str::from_utf8(path).ok()).unwrap_or_default()
    }

    /// `None` unless some of the body has yet to be taken from the caller.
    pub fn caller_body(&mut self) -> Option<&mut CallerBody> {
        match &mut self.rest {
            Rest::Bytes(Upload::Caller(body), _) | Rest::Chunks(Upload::Caller(body), _) => Some(body),
            _ => None,
        }
    }

    /// The whole body, provided that nothing has been written.
    pub fn into_body(self) -> Upload {
        match self.rest {
            Rest::Nothing => Upload::Held(Bytes::new()),
            Rest::Bytes(body, _) | Rest::Chunks(body, _) => body,
        }
    }

    /// Ends the head with the lines for one pod, in place of those for the last.
    pub fn address(&mut self, add_lines: impl FnOnce(&mut Head)) {
        self.head.0.truncate(self.common_bytes);
        add_lines(&mut self.head);
        self.head.0.extend_from_slice(b"\r\n");
        self.written_of_head = 0;
    }

    pub(super) fn is_written(&self) -> bool {
        self.written_of_head == self.head.0.len() && self.unwritten.is_empty() && matches!(self.rest, Rest::Nothing)
    }

    /// Also ready if the pod stopped taking it, since it may have answered all the same.
    pub(super) fn poll_write(
        &mut self,
        mut socket: Pin<&mut impl AsyncWrite>,
        context: &mut Context<'_>,
    ) -> Poll<Result<(), Failure>> {
        while !self.is_written() {
            // What is there of the body goes with the head, but the head does not wait for it.
            let is_starved = self.unwritten.is_empty() && self.poll_body(context)?.is_pending();
            let head = &self.head.0[self.written_of_head..];
            let written = match (head, self.unwritten.len()) {
                ([], 0) if is_starved => return Poll::Pending,
                ([], 0) => continue,
                (_, 0) => ready!(socket.as_mut().poll_write(context, head)),
                _ => {
                    let piece = |index| self.unwritten.get(index).map_or(&[][..], |piece: &Bytes| piece);
                    let pieces = [head, piece(0), piece(1), piece(2)].map(IoSlice::new);
                    ready!(socket.as_mut().poll_write_vectored(context, &pieces))
                }
            };
            match written {
                Ok(count @ 1..) => self.advance(count),
                _ if self.written_of_head == 0 => return Poll::Ready(Err(Failure::Unsent)),
                _ => break,
            }
        }
        Poll::Ready(Ok(()))
    }

    fn advance(&mut self, mut count: usize) {
        let of_head = count.min(self.head.0.len() - self.written_of_head);
        self.written_of_head += of_head;
        count -= of_head;
        while let Some(piece) = self.unwritten.pop_front_if(|piece| piece.len() <= count) {
            count -= piece.len();
        }
        self.unwritten.front_mut().into_iter().for_each(|piece| piece.advance(count));
    }

    /// Moves one frame to `unwritten`.
    fn poll_body(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        let (Rest::Bytes(body, _) | Rest::Chunks(body, _)) = &mut self.rest else { return Poll::Ready(Ok(())) };
        let frame = ready!(Pin::new(body).poll_frame(context)).transpose().map_err(|_| Failure::CallerLeft)?;
        match (&mut self.rest, frame.map(Frame::into_data)) {
            // An empty chunk would end the body.
            (_, Some(Ok(data))) if data.is_empty() => {}
            (Rest::Bytes(_, left), Some(Ok(data))) if data.len() as u64 <= *left => {
                *left -= data.len() as u64;
                self.unwritten.push_back(data);
                if *left == 0 {
                    self.rest = Rest::Nothing;
                }
            }
            (Rest::Chunks(..), Some(Ok(data))) => {
                self.unwritten.extend([format!("{:x}\r\n", data.len()).into(), data, Bytes::from_static(b"\r\n")]);
            }
            (Rest::Chunks(_, announced), end) => {
                let trailers = end.and_then(|frame| frame.err()?.into_trailers().ok()).unwrap_or_default();
                self.unwritten.push_back(last_chunk(&trailers, announced));
                self.rest = Rest::Nothing;
            }
            // It is not as long as was promised.
            _ => return Poll::Ready(Err(Failure::CallerLeft)),
        }
        Poll::Ready(Ok(()))
    }
}

fn last_chunk(trailers: &HeaderMap, announced: &[HeaderName]) -> Bytes {
    let mut lines = Head(b"0\r\n".to_vec());
    for (name, value) in trailers.iter().filter(|(name, _)| announced.contains(name)) {
        lines.copy(name, value);
    }
    lines.0.extend_from_slice(b"\r\n");
    lines.0.into()
}
