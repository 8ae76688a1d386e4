//! Responses are read as hyper's client reads them, and hyper's server reads requests as they were meant.

use std::{convert::Infallible, future::poll_fn, pin::Pin};

use bytes::{Bytes, BytesMut};
use http::{HeaderMap, Method, Response, request::Parts};
use http_body_util::{BodyExt, Empty};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::rt::TokioIo;
use proptest::{collection::vec, prelude::*, sample::select};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex},
    sync::mpsc,
};

use super::{Request, framing::Framing, response};
use crate::{
    router::message::{HeadBuffer, RequestBody, headers},
    testing::{fuzzing, text_of},
};

const STATUS_LINES: &[&str] = &[
    "HTTP/1.1 200 OK\r\n",
    "HTTP/1.1 200 OK\r\n",
    "HTTP/1.1 404 Gone fishing\n",
    "HTTP/1.1 204\r\n",
    "HTTP/1.1 304 Not Modified\r\n",
    "HTTP/1.0 200 OK\r\n",
    "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: a\r\n\r\nHTTP/1.1 200 OK\r\n",
    "\r\nHTTP/1.1 200 OK\r\n",
    "HTTP/1.1 099 Low\r\n",
    "HTTP/2 200\r\n",
];
const HEADERS: &[&str] = &[
    "Transfer-Encoding: chunked\r\n",
    "Transfer-Encoding: chunked\r\n",
    "transfer-encoding: gzip, Chunked\r\n",
    "Transfer-Encoding: chunked, gzip\r\n",
    "Content-Length: 0\r\n",
    "Content-Length: 5\r\n",
    "Content-Length: 5, 5\r\n",
    "Connection: close\r\n",
    "X-Value: é\t \r\n",
    "X-Value:\n",
];
const CHUNKS: &[&str] = &["5\r\nhello\r\n", "1;a=b\r\n\n\r\n", "00A \r\n0\r\n\r\n56789\r\n"];
const ENDS: &[&str] = &["0\r\n\r\n", "0\r\n\r\n", "0;last\r\nX-Sum: 7\r\nX-Sum: 8\r\n\r\n", "0\r\n", ""];
const FLAWS: &[&str] = &["", " ", "\r", "\n", "\0", ":", "-", "+", "6", "g", "FFFFFFFFFFFFFFFFF"];

#[derive(Debug, Default, PartialEq)]
struct Message {
    start: String,
    values: Vec<Vec<u8>>,
    body: Vec<u8>,
    trailers: HeaderMap,
}

impl Message {
    fn new(start: impl ToString, headers: &HeaderMap) -> Self {
        let values = headers.get_all("x-value").iter().map(|value| value.as_bytes().to_vec()).collect();
        Self { start: start.to_string(), values, ..Self::default() }
    }

    async fn with(self, body: Incoming) -> Option<Self> {
        let body = body.collect().await.ok()?;
        Some(Self { trailers: body.trailers().cloned().unwrap_or_default(), body: body.to_bytes().into(), ..self })
    }
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(work)
}

fn read_by_us(reply: &[u8], method: &Method, piece_bytes: usize) -> Option<Message> {
    let mut pieces = reply.chunks(piece_bytes);
    let mut unread = BytesMut::new();
    let mut section = Default::default();
    let response::ResponseHead { head, mut framing, .. } = loop {
        unread.extend_from_slice(pieces.next()?);
        if let Some(reply) = response::take(&mut section, &mut unread, method, &mut HeaderMap::new(), |_| {}).ok()? {
            break reply;
        }
    };
    let mut message = Message::new(head.status, &head.headers);
    while framing != Framing::Ended {
        match framing.take(&mut unread).ok()?.map(|frame| frame.into_data()) {
            Some(Ok(data)) => message.body.extend(data),
            Some(Err(frame)) => message.trailers = frame.into_trailers().unwrap(),
            None if let Some(piece) = pieces.next() => unread.extend_from_slice(piece),
            None => return matches!(framing, Framing::Ended | Framing::UntilClose).then_some(message),
        }
    }
    Some(message)
}

async fn read_by_hyper(reply: Vec<u8>, method: Method) -> Option<Message> {
    let (near, mut far) = duplex(4096);
    tokio::spawn(async move {
        far.read_u8().await.unwrap();
        far.write_all(&reply).await.unwrap();
    });
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(near)).await.unwrap();
    tokio::spawn(connection);
    let request = http::Request::builder().method(method).body(Empty::<Bytes>::new()).unwrap();
    let (head, body) = sender.send_request(request).await.ok()?.into_parts();
    Message::new(head.status, &head.headers).with(body).await
}

fn replies() -> impl Strategy<Value = (String, Method, usize)> {
    let parts = (select(STATUS_LINES), text_of(HEADERS, 3), text_of(CHUNKS, 3), select(ENDS));
    let reply = parts.prop_map(|(status, headers, chunks, end)| [status, &headers, "\r\n", &chunks, end].concat());
    (reply, select(&[Method::GET, Method::POST, Method::HEAD][..]), prop_oneof![1..8_usize, Just(4096)])
}

/// The request that hyper's server reads from the socket.
async fn accept(socket: DuplexStream) -> (Parts, Incoming) {
    let (sender, mut requests) = mpsc::unbounded_channel();
    let service = service_fn(move |request: http::Request<Incoming>| {
        sender.send(request.into_parts()).unwrap();
        std::future::pending::<Result<Response<Empty<Bytes>>, Infallible>>()
    });
    tokio::spawn(hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(socket), service));
    requests.recv().await.unwrap()
}

/// Passes a caller's request on through a socket that takes only so many bytes at a time.
async fn relayed(sent: &str, value: &str, room: usize) -> Option<Message> {
    let (mut caller, near) = duplex(4096);
    let (mut socket, pod) = duplex(room);
    caller.write_all(sent.as_bytes()).await.unwrap();
    let (mut head, body) = accept(near).await;
    headers::sanitize_request(&mut head.headers);
    let lines = HeadBuffer::new(&[head.method.as_str().as_bytes(), b" /a?b HTTP/1.1"]);
    let body = RequestBody::new(&head, body);
    let mut request = Request::new(head.method, lines, head.headers, body);
    request.finish_head(|lines| lines.add_escaped("X-Value", "for a pod that was not reached"));
    request.finish_head(|lines| lines.add_escaped("X-Value", value));
    let written = poll_fn(|cx| request.poll_write(Pin::new(&mut socket), cx));
    let read = async {
        let (head, body) = accept(pod).await;
        Message::new(format!("{} {}", head.method, head.uri), &head.headers).with(body).await
    };
    let (written, message) = tokio::join!(written, read);
    message.filter(|_| written.is_ok() && request.is_written())
}

proptest! {
    #![proptest_config(fuzzing(1024))]

    #[test]
    fn a_reply_is_read_as_hyper_reads_it_however_it_is_cut((reply, method, piece_bytes) in replies()) {
        let ours = read_by_us(reply.as_bytes(), &method, piece_bytes);
        prop_assert_eq!(ours, block_on(read_by_hyper(reply.into(), method)));
    }

    /// Either may refuse what the other takes, but they never take it for different things.
    #[test]
    fn a_flawed_reply_is_never_read_otherwise(
        (reply, method, piece_bytes) in replies(),
        (at, length, flaw) in (any::<prop::sample::Index>(), 0..2_usize, select(FLAWS)),
    ) {
        let at = at.index(reply.len());
        let mut reply = reply.clone().into_bytes();
        reply.splice(at..at + length, flaw.bytes());
        let ours = read_by_us(&reply, &method, piece_bytes);
        prop_assert_eq!(&ours, &read_by_us(&reply, &method, usize::MAX));
        if let (Some(ours), Some(hypers)) = (ours, block_on(read_by_hyper(reply, method))) {
            prop_assert_eq!(ours, hypers);
        }
    }

    #[test]
    fn a_request_arrives_whole_however_little_is_written_at_a_time(
        method in select(&["GET", "POST"][..]),
        pieces in vec("[a0\r\n]{1,20}", 0..4),
        is_chunked: bool,
        value in "a[a\r\n\0é]{0,4}",
        room in 1..200_usize,
    ) {
        let body = pieces.concat();
        let chunks: String = pieces.iter().map(|piece| format!("{:x}\r\n{piece}\r\n", piece.len())).collect();
        let trailers = "X-Sum: 7\r\nX-Unannounced: 1\r\nHost: b\r\nX-Fission-Function-Name: forged\r\n";
        let rest = if is_chunked {
            format!("Transfer-Encoding: chunked\r\n\r\n{chunks}0\r\n{trailers}\r\n")
        } else {
            format!("Content-Length: {}\r\n\r\n{body}", body.len())
        };
        let sent = format!("{method} / HTTP/1.1\r\nTrailer: X-Sum, Host, X-Fission-Function-Name\r\n{rest}");
        let expected = Message {
            start: format!("{method} /a?b"),
            values: vec![value.replace('\r', "%0D").replace('\n', "%0A").replace('\0', "%00").into()],
            body: body.into(),
            trailers: is_chunked.then(|| ("x-sum".parse().unwrap(), headers::text("7"))).into_iter().collect(),
        };
        prop_assert_eq!(block_on(relayed(&sent, &value, room)), Some(expected));
    }
}
