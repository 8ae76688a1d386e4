//! An HTTP/1.1 client that sends a target as it is spelled, retries nothing, and can stream or hang up.

use std::{convert::Infallible, fmt, net::SocketAddr};

use bytes::Bytes;
use futures_util::{StreamExt, future::BoxFuture};
use http::{HeaderMap, Request, Response, header, request};
use http_body_util::{BodyExt, Empty, Full, StreamBody, combinators::BoxBody};
use hyper::body::{Frame, Incoming};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::{net::TcpStream, sync::mpsc};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::task::AbortOnDropHandle;

use super::with_timeout;

/// One request on a connection of its own. Awaiting it gives the whole reply.
#[must_use]
pub struct Call {
    server: SocketAddr,
    head: request::Builder,
    body: BoxBody<Bytes, Infallible>,
}

impl Call {
    pub fn new(server: SocketAddr, method: &str, target: &str) -> Self {
        Self { server, head: Request::builder().method(method).uri(target), body: Empty::new().boxed() }
    }

    pub fn header(self, name: &str, value: &str) -> Self {
        Self { head: self.head.header(name, value), ..self }
    }

    pub fn body(self, body: impl Into<Bytes>) -> Self {
        Self { body: Full::new(body.into()).boxed(), ..self }
    }

    /// Sends each piece as a chunk. The body ends when the channel closes.
    pub fn chunks(self, pieces: mpsc::UnboundedReceiver<Bytes>) -> Self {
        let frames = UnboundedReceiverStream::new(pieces).map(|piece| Ok(Frame::data(piece)));
        Self { body: BodyExt::boxed(StreamBody::new(frames)), ..self }
    }

    /// Sends the request while the test goes on.
    pub fn start(self) -> PendingCall {
        PendingCall(AbortOnDropHandle::new(tokio::spawn(self.into_future())))
    }

    /// Returns as soon as the response's head has come.
    pub async fn open(self) -> Streaming {
        let what = self.description();
        self.try_open().await.expect(&what)
    }

    /// An error means that the reply was cut short, perhaps before its head.
    pub async fn try_reply(self) -> hyper::Result<Reply> {
        self.try_open().await?.rest().await
    }

    fn description(&self) -> String {
        format!("an answer to {} {}", self.head.method_ref().unwrap(), self.head.uri_ref().unwrap())
    }

    async fn try_open(self) -> hyper::Result<Streaming> {
        let what = self.description();
        let mut request = self.head.body(self.body).unwrap();
        request.headers_mut().entry(header::HOST).or_insert(self.server.to_string().parse().unwrap());
        let stream = TcpStream::connect(self.server).await.expect(&what);
        stream.set_nodelay(true).unwrap();
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.unwrap();
        let connection = AbortOnDropHandle::new(tokio::spawn(connection));
        let response = with_timeout(&what, sender.send_request(request)).await?;
        Ok(Streaming { response, _connection: connection })
    }
}

impl IntoFuture for Call {
    type Output = Reply;
    type IntoFuture = BoxFuture<'static, Reply>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async { self.open().await.rest().await.expect("a complete body") })
    }
}

/// A request under way.
#[must_use = "dropping this hangs up"]
pub struct PendingCall(AbortOnDropHandle<Reply>);

impl PendingCall {
    pub async fn reply(self) -> Reply {
        self.0.await.unwrap()
    }

    pub async fn hang_up(self) {
        self.0.abort();
        self.0.await.expect_err("the request was answered before it could be abandoned");
    }
}

/// A response whose body is still coming. Dropping it hangs up.
pub struct Streaming {
    response: Response<Incoming>,
    _connection: AbortOnDropHandle<hyper::Result<()>>,
}

impl Streaming {
    /// Reads frames of the body until what has been read ends with a newline.
    pub async fn line(&mut self) -> String {
        let mut line = Vec::new();
        while !line.ends_with(b"\n") {
            let frame = with_timeout("more of the body", self.response.frame()).await.expect("more of the body");
            line.extend(frame.unwrap().into_data().unwrap());
        }
        String::from_utf8(line).unwrap()
    }

    /// An error means that the body was cut short.
    pub async fn rest(self) -> hyper::Result<Reply> {
        let (head, body) = self.response.into_parts();
        let body = with_timeout("the end of the body", body.collect()).await?.to_bytes();
        Ok(Reply { status: head.status.as_u16(), headers: head.headers, body })
    }
}

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Reply {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    /// Asserts that the status is 200, and returns the body.
    #[track_caller]
    pub fn ok(&self) -> String {
        assert_eq!(self.status, 200, "{self:?}");
        self.text()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    /// Asserts that the router itself answered, with this status and reason.
    #[track_caller]
    pub fn assert_router_error(&self, status: u16, reason: &str) {
        let body = self.json();
        assert_eq!((self.status, body["reason"].as_str()), (status, Some(reason)), "{self:?}");
        for field in ["component", "requestId", "traceId"] {
            assert!(body[field].as_str().is_some_and(|text| !text.is_empty()), "no {field}: {self:?}");
        }
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?} {:.2000}", self.status, self.headers, self.text())
    }
}
