//! One connection to a pod.
//!
//! It has no task of its own: the request's task polls it. That saves a switch between tasks, and lets dropping it
//! close the socket at once.

use std::{
    io::{self, ErrorKind},
    pin::{Pin, pin},
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::{Bytes, BytesMut};
use http::response::Parts;
use http_body::Frame;
use socket2::SockRef;
use tokio::{
    net::TcpStream,
    task::unconstrained,
    time::{Instant, Sleep, sleep_until},
};
use tokio_util::io::poll_read_buf;

use super::{Failure, fields::Section, framing::Framing, request::Request, response};

const SMALLEST_READ: usize = 4 << 10;
const LARGEST_READ: usize = 256 << 10;
const STATUS_LINE_START: &[u8] = b"HTTP/1.";

/// Why a kept connection cannot take a request.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum NotIdle {
    Closed,
    StrayBytes,
}

pub(crate) struct Connection {
    socket: TcpStream,
    unread: BytesMut,
    /// The buffer space for the next read. It follows the last read, so that only a large body gets a large buffer.
    next_read: usize,
    /// It is kept until the response ends, because an upload may still be going on.
    request: Option<Box<Request>>,
    /// The deadline for the response's head. Resetting a timer costs less than making a new one.
    deadline: Pin<Box<Sleep>>,
    is_writing: bool,
    has_replied: bool,
    /// Whether the kernel has been told to stop delaying ACKs, since we last wrote.
    acks_at_once: bool,
    head: Section,
    body: Framing,
    keeps_alive: bool,
    forbids_body: bool,
    pub is_reused: bool,
}

impl Connection {
    pub fn new(socket: TcpStream) -> io::Result<Box<Self>> {
        socket.set_nodelay(true)?;
        Ok(Box::new(Self {
            socket,
            unread: BytesMut::new(),
            next_read: SMALLEST_READ,
            request: None,
            deadline: Box::pin(sleep_until(Instant::now())),
            is_writing: false,
            has_replied: false,
            acks_at_once: false,
            head: Section::default(),
            body: Framing::Ended,
            keeps_alive: false,
            forbids_body: false,
            is_reused: false,
        }))
    }

    /// Checks that the pod has neither closed nor written. It makes no system call unless the socket is readable.
    pub fn check_idle(&self) -> Result<(), NotIdle> {
        let mut start = [0; STATUS_LINE_START.len()];
        match self.socket.try_read(&mut start) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(()),
            // Some servers send a 408 before they close an idle connection.
            Ok(1..) if start != STATUS_LINE_START => Err(NotIdle::StrayBytes),
            _ => Err(NotIdle::Closed),
        }
    }

    pub fn begin(&mut self, request: Box<Request>, deadline: Instant) {
        self.deadline.as_mut().reset(deadline);
        self.request = Some(request);
        self.is_writing = true;
        self.has_replied = false;
    }

    /// Gives the request back after a failure, for another attempt.
    pub fn take_request(&mut self) -> Option<Box<Request>> {
        self.request.take()
    }

    pub fn is_request_written(&self) -> bool {
        self.request.as_ref().is_some_and(|request| request.is_written())
    }

    /// The last moment at which there was nothing to write because the caller had not sent it yet.
    pub fn last_wait_for_upload(&self) -> Option<Instant> {
        self.request.as_ref()?.last_wait_for_upload()
    }

    /// `on_interim` is shown each response such as `103 Early Hints` that comes before the final one.
    pub fn poll_head(&mut self, cx: &mut Context<'_>, on_interim: impl Fn(&Parts)) -> Poll<Result<Parts, Failure>> {
        let head = self.read_head(cx, on_interim);
        // The timer is exempt from tokio's cooperative budget, which a pod that keeps sending could use up at every
        // poll.
        if head.is_pending() && pin!(unconstrained(self.deadline.as_mut())).poll(cx).is_ready() {
            return Poll::Ready(Err(Failure::TimedOut));
        }
        head
    }

    fn read_head(&mut self, cx: &mut Context<'_>, on_interim: impl Fn(&Parts)) -> Poll<Result<Parts, Failure>> {
        self.write(cx)?;
        loop {
            ready!(self.poll_read(cx)).map_err(if self.has_replied {
                Failure::Truncated
            } else {
                Failure::Unanswered
            })?;
            self.has_replied = true;
            let Request { method, spare_headers, .. } = self.request.as_deref_mut().ok_or(Failure::Unsent)?;
            if let Some(reply) = response::take(&mut self.head, &mut self.unread, method, spare_headers, &on_interim)? {
                self.body = reply.framing;
                self.keeps_alive = reply.keeps_alive;
                self.forbids_body = reply.forbids_body;
                return Poll::Ready(Ok(reply.head));
            }
        }
    }

    /// The next frame of the body, if it has been read already.
    pub fn take_frame(&mut self) -> Result<Option<Frame<Bytes>>, Failure> {
        self.body.take(&mut self.unread)
    }

    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Frame<Bytes>>, Failure>> {
        self.write(cx)?;
        loop {
            let frame = self.take_frame()?;
            if frame.is_some() || self.has_ended() {
                return Poll::Ready(Ok(frame));
            }
            // If a write has met a reset, it consumed the error, and the read then sees what looks like an ordinary
            // end.
            let was_reset = !self.is_writing && self.request.as_ref().is_some_and(|request| !request.is_written());
            match ready!(self.poll_read(cx)) {
                Err(error)
                    if error.kind() == ErrorKind::UnexpectedEof && self.body == Framing::UntilClose && !was_reset =>
                {
                    self.body = Framing::Ended;
                }
                outcome => outcome.map_err(Failure::Truncated)?,
            }
        }
    }

    pub fn has_ended(&self) -> bool {
        self.body == Framing::Ended
    }

    /// Whether more has come than the response announced. The empty line that some servers add does no harm.
    pub fn has_stray_bytes(&self) -> bool {
        self.keeps_alive && !self.forbids_body && !self.unread.trim_ascii().is_empty()
    }

    /// Closes with a reset. An ordinary close holds a local port for a minute, and a busy function would use them up.
    pub fn abort(self) {
        // If this fails, the close is an ordinary one.
        let _ = SockRef::from(&self.socket).set_linger(Some(Duration::ZERO));
    }

    /// Returns the connection if it can take another request. It cannot if an upload is unfinished.
    pub fn into_reusable(mut self: Box<Self>) -> Option<Box<Self>> {
        let is_complete = self.request.take()?.is_written() && self.has_ended() && self.unread.is_empty();
        // Some runtimes send a body where HTTP forbids one, as Fission's Python does after HEAD. It could arrive late
        // and be read as the next response.
        if self.forbids_body && self.keeps_alive {
            self.abort();
            return None;
        }
        if !self.unread.try_reclaim(SMALLEST_READ) || self.unread.capacity() > 4 * SMALLEST_READ {
            self.unread = BytesMut::new();
        }
        self.is_reused = true;
        self.next_read = SMALLEST_READ;
        (is_complete && self.keeps_alive).then_some(self)
    }

    /// The bare socket, and what was read ahead.
    pub fn into_socket(self) -> (TcpStream, Bytes) {
        (self.socket, self.unread.freeze())
    }

    /// Writes what can be written now.
    fn write(&mut self, cx: &mut Context<'_>) -> Result<(), Failure> {
        if let Some(request) = self.request.as_mut().filter(|_| self.is_writing) {
            self.acks_at_once = false;
            self.is_writing = request.poll_write(Pin::new(&mut self.socket), cx)?.is_pending();
        }
        Ok(())
    }

    fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.unread.reserve(self.next_read);
        let Poll::Ready(count) = poll_read_buf(Pin::new(&mut self.socket), cx, &mut self.unread)? else {
            if self.has_replied && !std::mem::replace(&mut self.acks_at_once, true) {
                self.acknowledge();
            }
            return Poll::Pending;
        };
        self.next_read = (4 * count).clamp(SMALLEST_READ, LARGEST_READ);
        Poll::Ready(if count == 0 { Err(ErrorKind::UnexpectedEof.into()) } else { Ok(()) })
    }

    /// On a kept connection Linux delays ACKs by 40 ms. A runtime that leaves Nagle's algorithm on holds back the rest
    /// of its response until the first part is acknowledged. A response that comes whole does not pay for this system
    /// call.
    fn acknowledge(&self) {
        // If this fails, the response is only slower.
        #[cfg(target_os = "linux")]
        let _ = self.socket.set_quickack(true);
    }

    #[cfg(test)]
    pub(super) fn socket(&self) -> &TcpStream {
        &self.socket
    }
}
