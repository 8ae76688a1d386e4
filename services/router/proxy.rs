//! Takes a slot, and gets one request to its pod at most once.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use http::{
    Method, Request, Response, StatusCode, Version,
    header::{CONTENT_TYPE, HOST},
};
use http_body::Body as _;
use hyper::{body::Incoming, upgrade::OnUpgrade};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::{Instant, timeout_at},
};

use super::{
    body::{Body, Download, Upload},
    clock::Clock,
    connection::Connection,
    function::{Function, Slot},
    headers,
    pod::DialError,
    refusal::Refusal,
    sniff,
    trace::{self, RequestTrace},
    tunnel,
};
use crate::contract::Fault;

/// Pods that take no connection, or close new ones unasked, before a request is given up.
const MAX_SETBACKS: u32 = 5;

/// `websocket` is the caller's side of the upgrade that it asked for.
pub(super) async fn forward(
    function: &Arc<Function>,
    request: Request<Upload>,
    websocket: Option<OnUpgrade>,
    stream_idle_timeout: Duration,
    trace: &mut RequestTrace<'_>,
) -> Result<Response<Body>, Refusal> {
    let (mut head, body) = request.into_parts();
    head.version = Version::HTTP_11;
    headers::frame_upload(&mut head.headers, &body);
    let mut request = Request::from_parts(head, body);
    let has_body = !request.body().is_end_stream();
    let mut may_replay = !has_body && matches!(*request.method(), Method::GET | Method::HEAD);
    let (mut setbacks, mut held) = (0, None);

    while setbacks < MAX_SETBACKS {
        let slot = match held.take() {
            Some(slot) => slot,
            None => function.slot(setbacks > 0, trace).await?,
        };
        let span = trace.call(&slot, request.headers_mut());
        let Some((connection, slot)) = connect(slot).await? else {
            setbacks += 1;
            continue;
        };
        slot.identity().stamp(request.headers_mut());
        request.headers_mut().insert(HOST, slot.pod().host.clone());
        let is_reused = connection.is_reused;
        let spare = (may_replay && is_reused).then(|| copy_head(&request));
        let clock = Clock::start(&slot, stream_idle_timeout);
        let outcome = match clock {
            Clock::Fixed(deadline) => Unabandoned::new(exchange(connection, request, slot, deadline)).await,
            Clock::Open { .. } => Box::pin(open_stream(connection, request, slot, clock)).await,
        };
        match outcome {
            Outcome::Answered(head, download) => {
                trace::answered(span, head.status);
                let (mut head, mut body) = respond(head, download, clock, websocket)?.into_parts();
                if sniff::is_needed(&head.headers)
                    && let Some(start) = body.peek().await
                {
                    head.headers.insert(CONTENT_TYPE, sniff::content_type(start));
                }
                return Ok(Response::from_parts(head, body));
            }
            Outcome::Unsent(unsent, slot) => {
                setbacks += u32::from(!is_reused);
                (request, held) = (unsent, Some(slot));
            }
            Outcome::Unanswered(refusal, slot) => {
                (request, held, may_replay) = (spare.ok_or(refusal)?, Some(slot), false);
            }
            Outcome::Failed(refusal) => return Err(refusal),
        }
    }
    Err(Refusal::ConnectionRefused)
}

/// `None` if the request needs another lease.
async fn connect(slot: Slot) -> Result<Option<(Connection, Slot)>, Refusal> {
    if let Some(connection) = slot.pod().kept_connection() {
        return Ok(Some((connection, slot)));
    }
    let limit = slot.identity().route.limits.function_timeout;
    // Boxed, so that warm requests do not carry its size.
    match Box::pin(tokio::time::timeout(limit, slot.pod().dial(|| slot.is_recalled()))).await {
        Ok(Ok(connection)) => return Ok(Some((connection, slot))),
        Ok(Err(DialError::Unreachable)) => slot.report(Fault::Unreachable),
        Ok(Err(DialError::Unwanted)) => {}
        Ok(Err(DialError::Local(error))) => return Err(Refusal::CannotDial(error.to_string().into())),
        Err(_) => {
            slot.report(Fault::Unreachable);
            return Err(Refusal::TimedOut);
        }
    }
    Ok(None)
}

fn copy_head(request: &Request<Upload>) -> Request<Upload> {
    let mut copy = Request::new(Upload::default());
    *copy.method_mut() = request.method().clone();
    *copy.uri_mut() = request.uri().clone();
    *copy.headers_mut() = request.headers().clone();
    copy
}

enum Outcome {
    Answered(http::response::Parts, Download),
    /// Not a byte of it was written.
    Unsent(Request<Upload>, Slot),
    /// The connection closed before any reply, so the function may or may not have run.
    Unanswered(Refusal, Slot),
    Failed(Refusal),
}

async fn exchange(mut connection: Connection, request: Request<Upload>, slot: Slot, deadline: Instant) -> Outcome {
    let upload = request.body().progress();
    let error = match timeout_at(deadline, connection.send(request)).await {
        Ok(Ok(response)) => {
            let (head, body) = Response::<Incoming>::into_parts(response);
            return Outcome::Answered(head, Download { body, connection, upload, slot });
        }
        Ok(Err(mut error)) => match error.take_message() {
            Some(request) => return Outcome::Unsent(request, slot),
            None => error.into_error(),
        },
        Err(_) => {
            slot.report(Fault::TimedOut);
            return Outcome::Failed(Refusal::TimedOut);
        }
    };
    if error.is_user() {
        if Box::pin(timeout_at(deadline, await_reaction(connection))).await.is_err() {
            slot.report(Fault::TimedOut);
        }
        return Outcome::Failed(Refusal::CallerLeft);
    }
    let has_replied = error.is_parse() || connection.has_unread_reply();
    let refusal = Refusal::Broken(format!("{:#}", anyhow::Error::from(error)).into());
    if has_replied { Outcome::Failed(refusal) } else { Outcome::Unanswered(refusal, slot) }
}

/// A stream that does not begin in time is abandoned: the function has `functionTimeout` more to show that it is well.
async fn open_stream(connection: Connection, request: Request<Upload>, slot: Slot, clock: Clock) -> Outcome {
    let (now, grace) = (Instant::now(), slot.identity().route.limits.function_timeout);
    let (expiry, why) = clock.expiry(now).unwrap_or((now + grace, Refusal::TimedOut));
    let answer = Unabandoned::new(exchange(connection, request, slot, expiry + grace));
    timeout_at(expiry, answer).await.unwrap_or(Outcome::Failed(why))
}

/// The upload broke off, but the function may be running. It is shown the end of its input, and waited for.
async fn await_reaction(connection: Connection) {
    if let Some((mut socket, read_ahead)) = connection.into_socket().await
        && read_ahead.is_empty()
        && socket.shutdown().await.is_ok()
    {
        let _ = socket.read(&mut [0]).await;
    }
}

fn respond(
    mut head: http::response::Parts,
    download: Download,
    clock: Clock,
    websocket: Option<OnUpgrade>,
) -> Result<Response<Body>, Refusal> {
    head.version = Version::HTTP_11;
    headers::prepare_response(&mut head.headers);
    if head.status != StatusCode::SWITCHING_PROTOCOLS {
        return Ok(Response::from_parts(head, download.into_body(clock)));
    }
    let caller = websocket.ok_or_else(|| Refusal::Broken("it switched protocols unasked".into()))?;
    tokio::spawn(tunnel::run(caller, download.connection, download.slot, clock));
    headers::mark_websocket(&mut head.headers);
    Ok(Response::from_parts(head, Body::default()))
}

/// A future that runs to its end even if its owner is dropped: a caller that hangs up does not stop the function, so
/// the slot stays taken until the answer, which is then discarded.
struct Unabandoned<F: Future<Output: Send> + Send + 'static>(Option<Pin<Box<F>>>);

impl<F: Future<Output: Send> + Send + 'static> Unabandoned<F> {
    fn new(future: F) -> Self {
        Self(Some(Box::pin(future)))
    }
}

impl<F: Future<Output: Send> + Send + 'static> Future for Unabandoned<F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        let Some(future) = &mut self.0 else { return Poll::Pending };
        let output = ready!(future.as_mut().poll(context));
        self.0 = None;
        Poll::Ready(output)
    }
}

impl<F: Future<Output: Send> + Send + 'static> Drop for Unabandoned<F> {
    fn drop(&mut self) {
        if let Some(future) = self.0.take() {
            tokio::spawn(future);
        }
    }
}
