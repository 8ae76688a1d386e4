//! The connection that a request came on, for the things that Fission's Go server does and hyper does not.
//!
//! Over HTTP/1, hyper sends no interim response but `100 Continue`, drops trailers unless both sides asked for them,
//! and does not notice a hang-up behind an unread body. [`Caller`] is shared between the requests above hyper and the
//! socket below it, so that they can do these things together.

use std::{
    io::ErrorKind,
    mem::MaybeUninit,
    net::IpAddr,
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

use super::{
    activity::Activity,
    message::{HeadBuffer, headers},
};

/// Further interim responses are dropped until the caller has read these.
const MAX_INTERIM_BYTES: usize = 32 << 10;

/// Which of the router's listeners a caller connected to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Port {
    Public,
    Internal,
}

/// The other end of a connection.
#[derive(Clone, Copy)]
pub(crate) struct Peer {
    pub ip: IpAddr,
    pub is_trusted_proxy: bool,
}

pub(crate) struct Caller {
    pub peer: Peer,
    /// The IP address, as a header value.
    pub address: HeaderValue,
    pub port: Port,
    /// Whether the port has TLS. No request reaches a function without it then.
    pub has_tls: bool,
    pub activity: Arc<Activity>,
    pub writer: OwnedWriteHalf,
    /// Bytes that the socket writes when hyper next flushes it, which is after everything that hyper has buffered.
    pub queued: Mutex<BytesMut>,
    /// While this is set, hyper must be given nothing to write. The socket clears it and wakes the connection's task.
    pub has_queued: AtomicBool,
    /// Set when the last chunk has been written with its trailers, so that the socket drops the one that hyper writes.
    pub skips_last_chunk: AtomicBool,
}

/// What a read of the socket would find.
#[derive(PartialEq, Eq)]
pub(crate) enum Unread {
    Nothing,
    Bytes,
    Closed,
}

impl Caller {
    pub fn new(writer: OwnedWriteHalf, peer: Peer, port: Port, has_tls: bool, activity: Arc<Activity>) -> Self {
        Self {
            peer,
            address: headers::text(&peer.ip.to_string()),
            port,
            has_tls,
            activity,
            writer,
            queued: Mutex::default(),
            has_queued: AtomicBool::new(false),
            skips_last_chunk: AtomicBool::new(false),
        }
    }

    /// Over TLS, says so in `X-Forwarded-Proto`, unless a trusted proxy has said how its own caller came.
    pub fn set_forwarded_proto(&self, request: &mut HeaderMap) {
        if self.has_tls && !(self.peer.is_trusted_proxy && request.contains_key(headers::FORWARDED_PROTO)) {
            request.insert(headers::FORWARDED_PROTO, HeaderValue::from_static("https"));
        }
    }

    pub fn unread(&self) -> Unread {
        match SockRef::from(self.writer.as_ref()).peek(&mut [MaybeUninit::uninit()]) {
            Ok(1..) => Unread::Bytes,
            Err(error) if error.kind() == ErrorKind::WouldBlock => Unread::Nothing,
            Ok(0) | Err(_) => Unread::Closed,
        }
    }

    /// Resolves once the caller has closed its end, even if earlier bytes are unread. Only Linux reports that.
    pub async fn hung_up(&self) {
        // `PRIORITY` is the only interest that reports a close without also reporting unread bytes.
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

    /// Queues the last chunk of a chunked response, with its trailers.
    pub fn queue_last_chunk(&self, trailers: &HeaderMap) {
        self.queue("0", trailers);
    }

    fn queue(&self, first_line: &str, headers: &HeaderMap) {
        let mut head = HeadBuffer::new(&[first_line.as_bytes()]);
        for (name, value) in headers {
            head.copy(name, value);
        }
        head.finish();
        self.queued.lock().extend_from_slice(&head.0);
        self.has_queued.store(true, Relaxed);
    }
}
