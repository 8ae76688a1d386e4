//! A request as it is written to a pod.

use std::{
    collections::VecDeque,
    io::IoSlice,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::{Buf, Bytes};
use http::{
    HeaderMap, HeaderName, Method,
    header::{CONTENT_LENGTH, HOST, TRAILER},
};
use http_body::{Body, Frame};
use tokio::{io::AsyncWrite, time::Instant};

use super::Failure;
use crate::router::message::{HeadBuffer, RequestBody, headers};

/// What is left to write of a body.
enum Rest {
    Nothing,
    Bytes(RequestBody, u64),
    /// With the trailers that the head announced.
    Chunks(RequestBody, Vec<HeaderName>),
}

/// It can be written again, to another connection, as long as nothing of its body has been written.
pub(crate) struct Request {
    pub method: Method,
    head: HeadBuffer,
    /// The length of the part of the head that is the same for every attempt.
    common_bytes: usize,
    written_of_head: usize,
    /// One frame of the body. In a chunked body, also the size line before it and the line end after it.
    unwritten: VecDeque<Bytes>,
    rest: Rest,
    is_waiting_for_upload: bool,
    last_wait_ended: Option<Instant>,
    /// The caller's header map, emptied. The response's headers are parsed into it, which saves an allocation.
    pub(super) spare_headers: HeaderMap,
}

impl Request {
    /// Adds the caller's headers, which must be free of hop-by-hop ones. The framing headers come from the body itself.
    pub fn new(method: Method, mut head: HeadBuffer, mut headers: HeaderMap, body: RequestBody) -> Self {
        for (name, value) in &headers {
            match *name {
                CONTENT_LENGTH | HOST => {}
                _ => head.copy(name, value),
            }
        }
        let has_body = !body.is_end_stream();
        let length = body.size_hint().exact();
        // Some servers answer these methods with 411 if they have no length, so Go's client sends one too.
        let needs_length = matches!(method, Method::POST | Method::PUT | Method::PATCH);
        match length {
            Some(length) if has_body || needs_length => head.add("Content-Length", length.to_string()),
            Some(_) => {}
            None => head.add("Transfer-Encoding", "chunked"),
        }
        let rest = match length {
            Some(0) => Rest::Nothing,
            Some(length) => Rest::Bytes(body, length),
            None => Rest::Chunks(body, headers::names_in(&headers, &TRAILER).collect()),
        };
        headers.clear();
        let common_bytes = head.0.len();
        let unwritten = VecDeque::new();
        Self {
            method,
            head,
            common_bytes,
            written_of_head: 0,
            unwritten,
            rest,
            is_waiting_for_upload: false,
            last_wait_ended: None,
            spare_headers: headers,
        }
    }

    pub fn head_bytes(&self) -> usize {
        self.head.0.len()
    }

    /// The path that the function sees.
    pub fn path(&self) -> &str {
        let path = self.head.0.split(|byte| b" ?".contains(byte)).nth(1);
        path.and_then(|path| str::from_utf8(path).ok()).unwrap_or_default()
    }

    /// What has not been written of the body.
    pub fn body(&mut self) -> Option<&mut RequestBody> {
        match &mut self.rest {
            Rest::Nothing => None,
            Rest::Bytes(body, _) | Rest::Chunks(body, _) => Some(body),
        }
    }

    /// Ends the head with the headers for one attempt, in place of those for the last.
    pub fn finish_head(&mut self, add_headers: impl FnOnce(&mut HeadBuffer)) {
        self.head.0.truncate(self.common_bytes);
        add_headers(&mut self.head);
        self.head.finish();
        self.written_of_head = 0;
    }

    pub(super) fn is_written(&self) -> bool {
        self.written_of_head == self.head.0.len() && self.unwritten.is_empty() && matches!(self.rest, Rest::Nothing)
    }

    pub(super) fn last_wait_for_upload(&self) -> Option<Instant> {
        if self.is_waiting_for_upload { Some(Instant::now()) } else { self.last_wait_ended }
    }

    /// It is also ready if the pod has stopped reading, since the pod may have answered all the same.
    pub(super) fn poll_write(
        &mut self,
        mut socket: Pin<&mut impl AsyncWrite>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Failure>> {
        while !self.is_written() {
            // Body bytes that have already arrived are written with the head, but the head does not wait for them.
            let is_starved = self.unwritten.is_empty() && self.poll_body(cx)?.is_pending();
            let head = &self.head.0[self.written_of_head..];
            let written = match (head, self.unwritten.len()) {
                ([], 0) if is_starved => return Poll::Pending,
                ([], 0) => continue,
                (_, 0) => ready!(socket.as_mut().poll_write(cx, head)),
                _ => {
                    let piece = |index| self.unwritten.get(index).map_or(&[][..], |piece: &Bytes| piece);
                    let pieces = [head, piece(0), piece(1), piece(2)].map(IoSlice::new);
                    ready!(socket.as_mut().poll_write_vectored(cx, &pieces))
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
    fn poll_body(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        let (Rest::Bytes(body, _) | Rest::Chunks(body, _)) = &mut self.rest else { return Poll::Ready(Ok(())) };
        let frame = Pin::new(body).poll_frame(cx);
        if std::mem::replace(&mut self.is_waiting_for_upload, frame.is_pending()) && frame.is_ready() {
            self.last_wait_ended = Some(Instant::now());
        }
        let frame = ready!(frame).transpose().map_err(|_| Failure::CallerLeft)?;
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
            // The body is not as long as its `Content-Length` said.
            _ => return Poll::Ready(Err(Failure::CallerLeft)),
        }
        Poll::Ready(Ok(()))
    }
}

fn last_chunk(trailers: &HeaderMap, announced: &[HeaderName]) -> Bytes {
    let mut lines = HeadBuffer::new(&[b"0"]);
    for (name, value) in trailers.iter().filter(|(name, _)| announced.contains(name)) {
        lines.copy(name, value);
    }
    lines.finish();
    lines.0.into()
}
