use std::{future::poll_fn, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, Method, response::Parts};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    time::{Instant, timeout},
};

use super::*;
use crate::router::message::HeadBuffer;

const TIMEOUT: Duration = Duration::from_secs(20);

/// A connection on which a POST has begun, and the pod's end of it.
async fn posting(body: Vec<u8>) -> (Box<Connection>, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut connection = Connection::new(TcpStream::connect(listener.local_addr().unwrap()).await.unwrap()).unwrap();
    let head = HeadBuffer::new(&[b"POST / HTTP/1.1"]);
    let mut request = Request::new(Method::POST, head, HeaderMap::new(), Bytes::from(body).into());
    request.finish_head(|_| {});
    connection.begin(request.into(), Instant::now() + TIMEOUT);
    (connection, listener.accept().await.unwrap().0)
}

async fn read(connection: &mut Connection) -> Result<(Parts, Bytes), Failure> {
    let head = poll_fn(|cx| connection.poll_head(cx, |_| {})).await?;
    let mut body = Vec::new();
    while let Some(frame) = poll_fn(|cx| connection.poll_frame(cx)).await? {
        body.extend(frame.into_data().unwrap_or_default());
    }
    Ok((head, body.into()))
}

/// The pod reads a little, sends `response`, and says no more.
async fn answered(upload: Vec<u8>, reply: impl Into<Vec<u8>>) -> (Result<(Parts, Bytes), Failure>, Box<Connection>) {
    let (mut connection, mut pod) = posting(upload).await;
    let reply = reply.into();
    let pod = tokio::spawn(async move {
        pod.read_u8().await.unwrap();
        let _ = pod.write_all(&reply).await;
        let _ = pod.shutdown().await;
        pod
    });
    let outcome = read(&mut connection).await;
    pod.abort();
    (outcome, connection)
}

#[tokio::test]
async fn only_a_connection_that_ended_its_reply_cleanly_is_kept() {
    for (reply, is_kept) in [
        ("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok", true),
        ("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n", true),
        ("HTTP/1.0 200 OK\r\nConnection: Keep-Alive\r\nContent-Length: 2\r\n\r\nok", true),
        ("HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\nok", false),
        ("HTTP/1.1 200 OK\r\nConnection: a, close\r\nContent-Length: 2\r\n\r\nok", false),
        ("HTTP/1.1 200 OK\r\n\r\nok", false),
        ("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nokHTTP/1.1 200 OK\r\n\r\nfor the next caller", false),
        ("HTTP/1.1 200 OK\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n", false),
    ] {
        let (outcome, connection) = answered(Vec::new(), reply).await;
        let (head, body) = outcome.unwrap();
        assert_eq!((&body[..], connection.into_reusable().is_some()), (&b"ok"[..], is_kept), "{reply}");
        assert!(head.headers.iter().all(|(name, value)| name == "content-length" && value == "2"), "{head:?}");
    }
}

#[tokio::test]
async fn an_answer_that_comes_before_the_upload_ends_is_passed_on_and_ends_the_connection() {
    let (outcome, connection) = answered(vec![0; 64 << 20], "HTTP/1.1 413 No\r\nContent-Length: 0\r\n\r\n").await;
    assert_eq!((outcome.unwrap().0.status.as_u16(), connection.into_reusable().is_some()), (413, false));
}

#[tokio::test]
async fn a_reset_during_an_upload_is_not_the_end_of_a_reply_without_a_length() {
    let (mut connection, mut pod) = posting(vec![0; 64 << 20]).await;
    let answer = async {
        pod.read_u8().await.unwrap();
        pod.write_all(b"HTTP/1.0 200 OK\r\n\r\nhalf").await.unwrap();
    };
    tokio::join!(poll_fn(|cx| connection.poll_head(cx, |_| {})), answer).0.unwrap();
    assert!(connection.take_frame().unwrap().is_some());
    // What it has not read turns this into a reset.
    drop(pod);
    assert!(matches!(poll_fn(|cx| connection.poll_frame(cx)).await, Err(Failure::Truncated(_))));
}

#[tokio::test]
async fn each_failure_says_what_was_wrong() {
    let head = |headers: &str| format!("HTTP/1.1 200 OK\r\n{headers}\r\n\r\n");
    let chunked = |body: &str| head("Transfer-Encoding: chunked") + body;
    for (reply, expected) in [
        (String::new(), "no reply came: unexpected end of file"),
        ("HTTP/1.1 200".to_owned(), "its reply broke off: unexpected end of file"),
        (head("Content-Length: 3") + "ab", "its reply broke off: unexpected end of file"),
        ("SSH-2.0\r\n".to_owned(), "its reply has no HTTP/1 status line"),
        (head("Content-Length: 1\r\nContent-Length: 2"), "its reply has an invalid Content-Length"),
        (head("Content-Length: +1"), "its reply has an invalid Content-Length"),
        (head(&vec!["A: b"; 101].join("\r\n")), "its reply has more than 100 headers"),
        (head(&format!("A: {}", "b".repeat(512 << 10))), "its reply has more than 512 KiB of headers"),
        (chunked(&format!("0\r\nA: {}", "b".repeat(512 << 10))), "its reply has more than 512 KiB of headers"),
        (chunked(&format!("1;{}", "a".repeat(16 << 10))), "its reply has an invalid chunk"),
        (chunked("\r\n\r\n"), "its reply has an invalid chunk"),
        (chunked("1\r\nab\r\n"), "its reply has an invalid chunk"),
    ] {
        assert_eq!(answered(Vec::new(), &*reply).await.0.unwrap_err().to_string(), expected, "{reply:.80}");
    }
}

#[tokio::test]
async fn a_pod_that_sends_hints_without_end_runs_out_of_time() {
    let (mut connection, mut pod) = posting(Vec::new()).await;
    let request = connection.take_request().unwrap();
    connection.begin(request, Instant::now() + Duration::from_millis(50));
    let hints = "HTTP/1.1 103 Early Hints\r\n\r\n".repeat(100);
    tokio::spawn(async move { while pod.write_all(hints.as_bytes()).await.is_ok() {} });
    assert!(matches!(timeout(TIMEOUT, read(&mut connection)).await, Ok(Err(Failure::TimedOut))));
}

#[tokio::test]
async fn a_pod_that_closed_or_spoke_unasked_is_noticed() {
    let cases = [
        ("", NotIdle::Closed),
        ("HTTP/1.1 408 Request Timeout\r\n\r\n", NotIdle::Closed),
        ("0\r\n\r\n", NotIdle::StrayBytes),
    ];
    for (unasked, expected) in cases {
        let (connection, mut pod) = posting(Vec::new()).await;
        assert!(connection.check_idle().is_ok());
        pod.write_all(unasked.as_bytes()).await.unwrap();
        let _pod = (!unasked.is_empty()).then_some(pod);
        let noticed = async {
            connection.socket().readable().await.unwrap();
            connection.check_idle()
        };
        assert_eq!(timeout(TIMEOUT, noticed).await.unwrap(), Err(expected));
    }
}

#[tokio::test]
async fn a_connection_is_not_kept_after_a_reply_that_may_have_no_body() {
    for reply in ["HTTP/1.1 204 No Content\r\n\r\n", "HTTP/1.1 304 Not Modified\r\nContent-Length: 2\r\n\r\n"] {
        let (outcome, connection) = answered(Vec::new(), reply).await;
        assert!(outcome.unwrap().1.is_empty());
        assert!(connection.into_reusable().is_none(), "{reply}");
    }
}

#[tokio::test]
async fn a_folded_header_is_joined_and_one_with_a_space_before_its_colon_is_dropped() {
    let reply = "HTTP/1.1 200 OK\r\nX-A : a\r\nX-B: b \r\n \t c\r\n d\r\nContent-Length: 2\r\n\r\nok";
    let (head, body) = answered(Vec::new(), reply).await.0.unwrap();
    assert_eq!(format!("{:?} {body:?}", head.headers), r#"{"x-b": "b c d", "content-length": "2"} b"ok""#);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn acks_are_not_delayed_while_the_rest_of_a_reply_is_awaited() {
    let (mut connection, mut pod) = posting(Vec::new()).await;
    let answer = async {
        pod.read_u8().await.unwrap();
        pod.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n").await.unwrap();
    };
    tokio::join!(poll_fn(|cx| connection.poll_head(cx, |_| {})), answer).0.unwrap();
    // Linux does this by itself after a few exchanges.
    connection.socket().set_quickack(false).unwrap();
    assert!(futures_util::poll!(poll_fn(|cx| connection.poll_frame(cx))).is_pending());
    assert!(connection.socket().quickack().unwrap());
}
