//! A caller's TCP connection, below TLS if there is any. It limits write stalls, and the size of a TLS handshake.

use std::{
    io::{self, ErrorKind, IoSlice, Write},
    net::Shutdown,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use socket2::SockRef;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpStream, tcp::OwnedReadHalf},
    time::{Sleep, sleep},
};

use super::limit::Registration;
use crate::router::caller::Caller;

/// Up to this size, copying a response into one buffer and calling `send` is quicker than calling `writev`.
const MAX_JOINED_BYTES: usize = 1024;

pub(super) struct Tcp {
    pub caller: Arc<Caller>,
    /// While this is set, reads fail once they have used it up.
    pub read_allowance: Option<usize>,
    reader: OwnedReadHalf,
    write_timeout: Duration,
    /// Runs only while a write is blocked, so an ordinary request sets no timer.
    stall: Option<Pin<Box<Sleep>>>,
    _registration: Registration,
}

impl Tcp {
    pub fn new(
        caller: Arc<Caller>,
        reader: OwnedReadHalf,
        registration: Registration,
        write_timeout: Duration,
    ) -> Self {
        Self { caller, read_allowance: None, reader, write_timeout, stall: None, _registration: registration }
    }

    pub async fn peek(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.reader.peek(buffer).await
    }

    fn write_with(
        &mut self,
        cx: &mut Context<'_>,
        write: impl Fn(&TcpStream) -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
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

impl AsyncRead for Tcp {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if self.read_allowance == Some(0) {
            return Poll::Ready(Err(io::Error::other("the caller sent too many bytes")));
        }
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.reader).poll_read(cx, buffer))?;
        if let Some(allowance) = &mut self.read_allowance {
            *allowance = allowance.saturating_sub(buffer.filled().len() - before);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Tcp {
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

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(SockRef::from(self.caller.writer.as_ref()).shutdown(Shutdown::Write))
    }
}
