//! One HTTP/1.1 connection to a pod.
//!
//! Whoever uses it also drives it. With no task of its own it costs no hand-over between tasks, and dropping it closes
//! the socket at once.

use std::{
    future::poll_fn,
    io,
    pin::{Pin, pin},
    task::{Context, Poll, Waker},
};

use bytes::Bytes;
use http::{Request, Response};
use http_body::{Body, Frame};
use hyper::{
    body::Incoming,
    client::conn::{TrySendError, http1},
};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpStream, task::unconstrained};

use super::body::Upload;

pub(super) struct Connection {
    sender: http1::SendRequest<Upload>,
    /// `None` once HTTP has ended on it.
    driver: Option<Box<http1::Connection<TokioIo<TcpStream>, Upload>>>,
    /// What was left then: the socket, and the bytes that were read but not understood.
    remains: Option<Box<(TcpStream, Bytes)>>,
    pub is_reused: bool,
}

/// For what only `drive` can make ready, so that a wake-up would be a second one.
fn silent() -> Context<'static> {
    Context::from_waker(Waker::noop())
}

impl Connection {
    pub async fn new(socket: TcpStream) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        let handshake = http1::Builder::new().title_case_headers(true).handshake(TokioIo::new(socket)).await;
        let (sender, driver) = handshake.map_err(io::Error::other)?;
        Ok(Self { sender, driver: Some(Box::new(driver)), remains: None, is_reused: false })
    }

    /// An error reaches the response or its body, so it is not kept here.
    fn drive(&mut self, context: &mut Context<'_>) {
        if let Some(driver) = self.driver.take_if(|driver| driver.poll_without_shutdown(context).is_ready()) {
            let parts = driver.into_parts();
            self.remains = Some(Box::new((parts.io.into_inner(), parts.read_buf)));
        }
    }

    pub async fn send(
        &mut self,
        request: Request<Upload>,
    ) -> Result<Response<Incoming>, TrySendError<Request<Upload>>> {
        // Under tokio's budget it could be put off, and nobody would hear of its wake-up.
        let mut response = pin!(unconstrained(self.sender.try_send_request(request)));
        poll_fn(|context| {
            self.drive(context);
            response.as_mut().poll(&mut silent())
        })
        .await
    }

    pub fn poll_frame(
        &mut self,
        body: &mut Incoming,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        if let ready @ Poll::Ready(_) = Pin::new(&mut *body).poll_frame(&mut silent()) {
            return ready;
        }
        self.drive(context);
        Pin::new(body).poll_frame(&mut silent())
    }

    /// `None` unless it can take another request.
    pub fn parked(mut self) -> Option<Self> {
        // This also forgets the last user's task, which the next request would wake for nothing.
        let settle = poll_fn(|context| {
            self.drive(context);
            Poll::Ready(())
        });
        let _ = pin!(unconstrained(settle)).poll(&mut silent());
        self.is_reused = true;
        (self.driver.is_some() && self.sender.is_ready()).then_some(self)
    }

    pub fn has_unread_reply(&self) -> bool {
        self.remains.as_ref().is_some_and(|remains| !remains.1.is_empty())
    }

    /// The bare socket and what was read ahead, once HTTP has ended on it.
    pub async fn into_socket(mut self) -> Option<(TcpStream, Bytes)> {
        poll_fn(|context| {
            self.drive(context);
            if self.driver.is_none() { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
        self.remains.map(|remains| *remains)
    }
}
