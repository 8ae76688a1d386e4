//! The socket that hyper reads from and writes to, above TLS if there is any. It limits buffer memory, feeds the
//! scanner, and writes what [`Caller`] has queued.

use std::{
    io::{self, ErrorKind, IoSlice},
    pin::Pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll, ready},
};

use bytes::Buf;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tracing::debug;

use super::{handshake::Transport, scanner::Scanner};
use crate::router::{
    budget::{Budget, Reservation, UNCOUNTED_BYTES},
    caller::Caller,
};

const LAST_CHUNK: &[u8] = b"0\r\n\r\n";
/// A head can be in memory twice: hyper fills a new buffer while the last is in use, and the scanner copies a line.
const COPIES: usize = 2;
const NO_ROOM: &[u8] =
    b"HTTP/1.1 503 Service Unavailable\r\nRetry-After: 1\r\nConnection: close\r\nContent-Length: 40\r\n\r\n\
    the router has no room for a large head\n";

pub(super) struct CallerSocket {
    pub caller: Arc<Caller>,
    pub scanner: Arc<Mutex<Scanner>>,
    transport: Transport,
    /// Covers hyper's read buffer, which grows with large heads and large reads.
    buffers: Reservation,
}

impl CallerSocket {
    pub fn new(caller: Arc<Caller>, transport: Transport, budget: &Arc<Budget>) -> Self {
        Self { caller, scanner: Arc::default(), transport, buffers: Reservation::empty(budget) }
    }

    /// hyper doubles its buffer whenever a read fills it, so reads are no larger than the reservation covers.
    fn read_within_budget(&mut self, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let limit = UNCOUNTED_BYTES.max(self.buffers.bytes() / COPIES);
        if buffer.remaining() <= limit {
            return Pin::new(&mut self.transport).poll_read(cx, buffer);
        }
        let mut limited = ReadBuf::new(buffer.initialize_unfilled_to(limit));
        ready!(Pin::new(&mut self.transport).poll_read(cx, &mut limited))?;
        let count = limited.filled().len();
        if count == limit {
            self.buffers.grow_if_spare(COPIES * buffer.remaining());
        }
        buffer.advance(count);
        Poll::Ready(Ok(()))
    }

    /// Whether what hyper is about to write is a last chunk that has already been written, with its trailers.
    fn skips_write(&self) -> bool {
        self.caller.skips_last_chunk.load(Relaxed) && self.caller.skips_last_chunk.swap(false, Relaxed)
    }
}

impl AsyncRead for CallerSocket {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        let before = buffer.filled().len();
        ready!(this.read_within_budget(cx, buffer))?;
        let mut scanner = this.scanner.lock();
        scanner.scan(&mut buffer.filled_mut()[before..]);
        let head = scanner.largest_head();
        if head <= UNCOUNTED_BYTES || this.buffers.grow_to(COPIES * head) {
            return Poll::Ready(Ok(()));
        }
        debug!("closing a connection, since --max-buffered-mib leaves no room for its large head");
        if !scanner.is_http2() {
            // The connection is closed whether or not this write succeeds.
            let _ = Pin::new(&mut this.transport).poll_write(cx, NO_ROOM);
        }
        buffer.set_filled(before);
        Poll::Ready(Err(ErrorKind::OutOfMemory.into()))
    }
}

impl AsyncWrite for CallerSocket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        if self.skips_write() {
            return Poll::Ready(Ok(LAST_CHUNK.len()));
        }
        Pin::new(&mut self.transport).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if self.skips_write() {
            return Poll::Ready(Ok(LAST_CHUNK.len()));
        }
        Pin::new(&mut self.transport).poll_write_vectored(cx, pieces)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { caller, transport, .. } = self.get_mut();
        if caller.has_queued.load(Relaxed) {
            let mut queued = caller.queued.lock();
            while !queued.is_empty() {
                let count = ready!(Pin::new(&mut *transport).poll_write(cx, &queued))?;
                queued.advance(count);
            }
            *queued = Default::default();
            caller.has_queued.store(false, Relaxed);
            cx.waker().wake_by_ref();
        }
        Pin::new(transport).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.transport).poll_shutdown(cx)
    }
}
