//! A caller's connection, for the few things that Go's HTTP/1 server does and hyper's does not.
//!
//! hyper refuses some targets that Go takes, sends no interim response but `100 Continue`, drops trailers unless both
//! sides asked for them, and does not notice a hang-up behind an unread body. [`Caller`] is shared between the socket,
//! which is below hyper, and the requests above it, so that they can do these things together.

mod scanner;
mod socket;

use std::{
    io::ErrorKind,
    mem::MaybeUninit,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use bytes::BytesMut;
use http::{HeaderMap, HeaderValue, response::Parts};
use parking_lot::Mutex;
use socket2::SockRef;
use tokio::net::tcp::OwnedWriteHalf;

use self::scanner::Scanner;
pub(super) use self::{scanner::RequestLine, socket::CallerSocket};
use super::{budget::Budget, http1::Head, server::Port};

/// Further interim responses are dropped until the caller has taken these.
const MAX_INTERIM_BYTES: usize = 32 << 10;

pub(super) struct Caller {
    pub address: HeaderValue,
    pub port: Port,
    pub budget: Arc<Budget>,
    writer: OwnedWriteHalf,
    scanner: Mutex<Scanner>,
    /// Bytes that the socket writes when hyper next flushes it, which is after all that hyper has buffered.
    queued: Mutex<BytesMut>,
    has_queued: AtomicBool,
    /// The last chunk was queued with its trailers, so the socket leaves out the one that hyper writes next.
    skips_last_chunk: AtomicBool,
}

/// What a read of the socket would find.
#[derive(PartialEq, Eq)]
pub(super) enum Unread {
    Nothing,
    Bytes,
    Closed,
}

impl Caller {
    /// To be called once for each HTTP/1 request, in order.
    pub fn next_request(&self) -> RequestLine {
        self.scanner.lock().next_request()
    }

    /// Whether the last byte of that request's body has been read from the socket.
    pub fn has_sent_all_of(&self, request: u64) -> bool {
        self.scanner.lock().is_complete(request)
    }

    /// The connection's next response says 101, so what follows is not HTTP.
    pub fn switch_protocols(&self) {
        self.scanner.lock().stop();
    }

    pub fn unread(&self) -> Unread {
        match SockRef::from(self.writer.as_ref()).peek(&mut [MaybeUninit::uninit()]) {
            Ok(1..) => Unread::Bytes,
            Err(error) if error.kind() == ErrorKind::WouldBlock => Unread::Nothing,
            Ok(0) | Err(_) => Unread::Closed,
        }
    }

    /// Resolves once the caller has closed its end, even if bytes before that are unread. Only Linux tells us that.
    pub async fn hung_up(&self) {
        // This is the one interest that reports a close without reporting unread bytes too.
        #[cfg(target_os = "linux")]
        if self.writer.ready(tokio::io::Interest::PRIORITY).await.is_ok_and(|ready| ready.is_read_closed()) {
            return;
        }
        std::future::pending().await
    }

    /// Queues a response such as `103 Early Hints`, for an HTTP/1.1 caller.
    pub fn queue_interim(&self, head: &Parts) {
        if self.queued.lock().len() < MAX_INTERIM_BYTES {
            let reason = head.status.canonical_reason().unwrap_or_default();
            self.queue(&format!("HTTP/1.1 {} {reason}", head.status.as_str()), &head.headers);
        }
    }

    /// Queues the end of a chunked response. Once it is written, call [`Self::skip_last_chunk`] and end the body.
    pub fn queue_last_chunk(&self, trailers: &HeaderMap) {
        self.queue("0", trailers);
    }

    pub fn skip_last_chunk(&self) {
        self.skips_last_chunk.store(true, Relaxed);
    }

    /// While this holds, hyper must be given nothing to write. The socket wakes the connection's task when it ends.
    pub fn has_queued(&self) -> bool {
        self.has_queued.load(Relaxed)
    }

    fn queue(&self, first_line: &str, headers: &HeaderMap) {
        let mut lines = Head::default();
        for (name, value) in headers {
            lines.copy(name, value);
        }
        let mut queued = self.queued.lock();
        for piece in [first_line.as_bytes(), b"\r\n", lines.as_bytes(), b"\r\n"] {
            queued.extend_from_slice(piece);
        }
        self.has_queued.store(true, Relaxed);
    }
}
