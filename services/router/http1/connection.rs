//! One connection to a pod.
//!
//! Whoever uses it also drives it. With no task of its own it costs no hand-over between tasks, and dropping it closes
//! the socket at once.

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

use super::{
    Failure, Request,
    framing::Framing,
    reply::{self, Section},
};

const SMALLEST_READ: usize = 4 << 10;
const LARGEST_READ: usize = 256 << 10;
const STATUS_LINE_START: &[u8] = b"HTTP/1.";

/// Why a kept connection cannot take a request.
#[derive(Debug, PartialEq, Eq)]
pub(in crate::router) enum NotIdle {
    Closed,
    StrayBytes,
}

pub(in crate::router) struct Connection {
    socket: TcpStream,
    unread: BytesMut,
    /// Follows the size of the last read, so that only a large body has a large buffer.
    next_read: usize,
    /// An upload goes on for as long as the reply does.
    request: Option<Box<Request>>,
    /// For the reply's head. Putting a timer off costs less than making one.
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

    /// It makes no system call unless tokio has seen the socket become readable.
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
        (self.request, self.is_writing, self.has_replied) = (Some(request), true, false);
    }

    /// For another try, after a failure.
    pub fn take_request(&mut self) -> Option<Box<Request>> {
        self.request.take()
    }

    pub fn deadline(&self) -> Instant {
        self.deadline.deadline()
    }

    /// `on_interim` is shown each response such as `103 Early Hints` that comes before the final one.
    pub fn poll_head(
        &mut self,
        context: &mut Context<'_>,
        on_interim: impl Fn(&Parts),
    ) -> Poll<Result<Parts, Failure>> {
        let head = self.read_head(context, on_interim);
        // Unconstrained, since a pod that keeps sending could use up the task's budget each time.
        if head.is_pending() && pin!(unconstrained(self.deadline.as_mut())).poll(context).is_ready() {
            return Poll::Ready(Err(Failure::Late));
        }
        head
    }

    fn read_head(&mut self, context: &mut Context<'_>, on_interim: impl Fn(&Parts)) -> Poll<Result<Parts, Failure>> {
        self.write(context)?;
        loop {
            ready!(self.poll_read(context)).map_err(if self.has_replied {
                Failure::Cut
            } else {
                Failure::Unanswered
            })?;
            self.has_replied = true;
            let Request { method, spare_headers, .. } = self.request.as_deref_mut().ok_or(Failure::Unsent)?;
            if let Some(reply) = reply::take(&mut self.head, &mut self.unread, method, spare_headers, &on_interim)? {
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

    pub fn poll_frame(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<Frame<Bytes>>, Failure>> {
        self.write(context)?;
        loop {
            let frame = self.take_frame()?;
            if frame.is_some() || self.has_ended() {
                return Poll::Ready(Ok(frame));
            }
            // A write that meets a reset takes the error with it, and the read then sees an ordinary end.
            let was_reset = !self.is_writing && self.request.as_ref().is_some_and(|request| !request.is_written());
            match ready!(self.poll_read(context)) {
                Err(error)
                    if error.kind() == ErrorKind::UnexpectedEof && self.body == Framing::UntilClose && !was_reset =>
                {
                    self.body = Framing::Ended;
                }
                outcome => outcome.map_err(Failure::Cut)?,
            }
        }
    }

    pub fn has_ended(&self) -> bool {
        self.body == Framing::Ended
    }

    /// Whether more has come than the reply announced. The empty line that some servers add does no harm.
    pub fn has_stray_bytes(&self) -> bool {
        self.keeps_alive && !self.forbids_body && !self.unread.trim_ascii().is_empty()
    }

    /// Closes with a reset. An ordinary close holds a local port for a minute, and a busy function would use them up.
    pub fn abort(self) {
        // If this fails, the close is an ordinary one.
        let _ = SockRef::from(&self.socket).set_linger(Some(Duration::ZERO));
    }

    /// `None` unless it can take another request. It cannot before an upload has ended, even if the pod has answered.
    pub fn parked(mut self: Box<Self>) -> Option<Box<Self>> {
        let is_complete = self.request.take()?.is_written() && self.has_ended() && self.unread.is_empty();
        // Runtimes send a body where HTTP forbids one, and it may come at any time: Fission's Python does after HEAD.
        if self.forbids_body && self.keeps_alive {
            self.abort();
            return None;
        }
        if !self.unread.try_reclaim(SMALLEST_READ) || self.unread.capacity() > 4 * SMALLEST_READ {
            self.unread = BytesMut::new();
        }
        (self.is_reused, self.next_read) = (true, SMALLEST_READ);
        (is_complete && self.keeps_alive).then_some(self)
    }

    /// The bare socket, and what was read ahead.
    pub fn into_socket(self) -> (TcpStream, Bytes) {
        (self.socket, self.unread.freeze())
    }

    /// Writes what can be written now.
    fn write(&mut self, context: &mut Context<'_>) -> Result<(), Failure> {
        if let Some(request) = self.request.as_mut().filter(|_| self.is_writing) {
            self.acks_at_once = false;
            self.is_writing = request.poll_write(Pin::new(&mut self.socket), context)?.is_pending();
        }
        Ok(())
    }

    fn poll_read(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.unread.reserve(self.next_read);
        let Poll::Ready(count) = poll_read_buf(Pin::new(&mut self.socket), context, &mut self.unread)? else {
            if self.has_replied && !std::mem::replace(&mut self.acks_at_once, true) {
                self.acknowledge();
            }
            return Poll::Pending;
        };
        self.next_read = (4 * count).clamp(SMALLEST_READ, LARGEST_READ);
        Poll::Ready(if count == 0 { Err(ErrorKind::UnexpectedEof.into()) } else { Ok(()) })
    }

    /// On a kept connection Linux delays ACKs by 40 ms. A runtime that leaves Nagle's algorithm on holds back the rest
    /// of its reply until the first part is acknowledged. A reply that comes whole does not pay for this system call.
    fn acknowledge(&self) {
        // If this fails, the reply is only slower.
        #[cfg(target_os = "linux")]
        let _ = self.socket.set_quickack(true);
    }

    #[cfg(test)]
    pub(super) fn socket(&self) -> &TcpStream {
        &self.socket
    }
}
