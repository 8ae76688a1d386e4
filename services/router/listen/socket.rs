//! The socket that hyper reads from and writes to. It limits buffer memory and write stalls, and feeds the scanner.

use std::{
    io::{self, ErrorKind, IoSlice, Write},
    net::{IpAddr, Shutdown},
    pin::Pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Buf;
use parking_lot::Mutex;
use socket2::SockRef;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpStream, tcp::OwnedReadHalf},
    sync::OwnedSemaphorePermit,
    time::{Sleep, sleep},
};
use tracing::debug;

use super::scanner::Scanner;
use crate::router::{
    budget::{Budget, Reservation, UNCOUNTED_BYTES},
    caller::{Caller, Port},
};

/// Up to this size, copying a response into one buffer and calling `send` is quicker than calling `writev`.
const MAX_JOINED_BYTES: usize = 1024;
const LAST_CHUNK: &[u8] = b"0\r\n\r\n";
/// A head can be in memory twice: hyper fills a new buffer while the last is in use, and the scanner copies a line.
const COPIES: usize = 2;
const NO_ROOM: &[u8] =
    b"HTTP/1.1 503 Service Unavailable\r\nRetry-After: 1\r\nConnection: close\r\nContent-Length: 40\r\n\r\n\
    the router has no room for a large head\n";

pub(super) struct CallerSocket {
    pub caller: Arc<Caller>,
    pub scanner: Arc<Mutex<Scanner>>,
    reader: OwnedReadHalf,
    /// Covers hyper's read buffer, which grows with large heads and large reads.
    buffers: Reservation,
    write_timeout: Duration,
    /// Runs only while a write is blocked, so an ordinary request sets no timer.
    stall: Option<Pin<Box<Sleep>>>,
    /// Counts the connection until the socket is closed, which for a WebSocket is long after hyper is done with it.
    _permit: OwnedSemaphorePermit,
}

impl CallerSocket {
    pub fn new(
        socket: TcpStream,
        peer: IpAddr,
        port: Port,
        permit: OwnedSemaphorePermit,
        budget: &Arc<Budget>,
        write_timeout: Duration,
    ) -> Self {
        let (reader, writer) = socket.into_split();
        Self {
            caller: Arc::new(Caller::new(writer, peer, port)),
            scanner: Arc::default(),
            reader,
            buffers: Reservation::empty(budget),
            write_timeout,
            stall: None,
            _permit: permit,
        }
    }

    pub async fn peek(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.reader.peek(buffer).await
    }

    /// hyper doubles its buffer whenever a read fills it, so reads are no larger than the reservation covers.
    fn read_within_budget(&mut self, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let limit = UNCOUNTED_BYTES.max(self.buffers.bytes() / COPIES);
        if buffer.remaining() <= limit {
            return Pin::new(&mut self.reader).poll_read(cx, buffer);
        }
        let mut limited = ReadBuf::new(buffer.initialize_unfilled_to(limit));
        ready!(Pin::new(&mut self.reader).poll_read(cx, &mut limited))?;
        let count = limited.filled().len();
        if count == limit {
            self.buffers.grow_if_spare(COPIES * buffer.remaining());
        }
        buffer.advance(count);
        Poll::Ready(Ok(()))
    }

    fn write_with(
        &mut self,
        cx: &mut Context<'_>,
        write: impl Fn(&TcpStream) -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        if self.caller.skips_last_chunk.load(Relaxed) {
            self.caller.skips_last_chunk.store(false, Relaxed);
            return Poll::Ready(Ok(LAST_CHUNK.len()));
        }
        let socket = self.caller.writer.as_ref();
        while socket.poll_write_ready(cx)?.is_ready() {
            match write(socket) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                written => {
                    self.stall = None;
                    return Poll::Ready(written);
                }
            }
        }
        let stall = self.stall.get_or_insert_with(|| Box::pin(sleep(self.write_timeout)));
        stall.as_mut().poll(cx).map(|()| Err(ErrorKind::TimedOut.into()))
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
            let _ = this.caller.writer.try_write(NO_ROOM);
        }
        buffer.set_filled(before);
        Poll::Ready(Err(ErrorKind::OutOfMemory.into()))
    }
}

impl AsyncWrite for CallerSocket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.write_with(cx, |socket| socket.try_write(bytes))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if pieces.iter().map(|piece| piece.len()).sum::<usize>() <= MAX_JOINED_BYTES {
            let mut joined = [0; MAX_JOINED_BYTES];
            let length = (&mut joined[..]).write_vectored(pieces)?;
            return self.poll_write(cx, &joined[..length]);
        }
        self.write_with(cx, |socket| socket.try_write_vectored(pieces))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.caller.has_queued.load(Relaxed) {
            return Poll::Ready(Ok(()));
        }
        let caller = self.caller.clone();
        let mut queued = caller.queued.lock();
        while !queued.is_empty() {
            let count = ready!(self.write_with(cx, |socket| socket.try_write(&queued)))?;
            queued.advance(count);
        }
        *queued = Default::default();
        caller.has_queued.store(false, Relaxed);
        cx.waker().wake_by_ref();
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(SockRef::from(self.caller.writer.as_ref()).shutdown(Shutdown::Write))
    }
}
