//! Takes a slot, and gets one request to its pod at most once.

use std::{
    future::poll_fn,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use http::{Method, Response, StatusCode, header::CONTENT_TYPE, response::Parts};
use hyper::upgrade::OnUpgrade;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::{Instant, timeout_at},
};

use super::{
    body::{Body, Download, broken},
    clock::Clock,
    function::{Function, Slot},
    headers,
    http1::{Connection, Failure, Request},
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
    mut request: Box<Request>,
    websocket: Option<OnUpgrade>,
    stream_idle_timeout: Duration,
    trace: &mut RequestTrace,
) -> Result<Response<Body>, Refusal> {
    let mut may_replay = !request.has_body && matches!(request.method, Method::GET | Method::HEAD);
    let (mut setbacks, mut held) = (0, None);

    while setbacks < MAX_SETBACKS {
        let slot = match held.take() {
            Some(slot) => slot,
            None => function.slot(setbacks > 0, trace).await?,
        };
        let span = trace.call(&slot);
        let Some((connection, slot)) = connect(slot).await? else {
            setbacks += 1;
            continue;
        };
        let is_reused = connection.is_reused;
        if !connection.is_open() {
            (setbacks, held) = (setbacks + u32::from(!is_reused), Some(slot));
            continue;
        }
        request.address(|head| {
            head.add("Host", &slot.pod().host);
            head.append(&slot.identity().lines);
            trace.propagate(span.as_ref(), head);
        });
        let clock = Clock::start(&slot, stream_idle_timeout);
        let (outcome, mut download) = match clock {
            Clock::Fixed(deadline) => exchange(Download { connection, slot }, request, deadline).await,
            Clock::Open { .. } => Box::pin(open_stream(Download { connection, slot }, request, clock)).await?,
        };
        let failure = match outcome {
            Ok(head) => {
                trace::answered(span, head.status);
                let mut response = respond(head, download, clock, websocket)?;
                if sniff::is_needed(response.headers())
                    && let Some(content_type) = response.body_mut().peek().await.map(|start| sniff::content_type(start))
                {
                    response.headers_mut().insert(CONTENT_TYPE, content_type);
                }
                return Ok(response);
            }
            Err(failure) => failure,
        };
        match failure {
            Failure::Unsent => setbacks += u32::from(!is_reused),
            Failure::Unanswered(_) if may_replay && is_reused => may_replay = false,
            _ => return Err(give_up(failure, download)),
        }
        request = download.connection.take_request().ok_or_else(|| broken(failure))?;
        held = Some(download.slot);
    }
    Err(Refusal::ConnectionRefused)
}

/// `None` if the request needs another lease.
async fn connect(slot: Slot) -> Result<Option<(Box<Connection>, Slot)>, Refusal> {
    if let Some(connection) = slot.pod().kept_connection() {
        return Ok(Some((connection, slot)));
    }
    let limit = slot.route().limits.function_timeout;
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

/// The head of the response, or how the pod failed to send one.
type Outcome = (Result<Parts, Failure>, Download);

async fn exchange(mut download: Download, request: Box<Request>, deadline: Instant) -> Outcome {
    download.connection.begin(request, deadline);
    Awaited(Some(download)).await
}

/// A stream that does not begin in time is abandoned: the function has `functionTimeout` more to show that it is well.
async fn open_stream(download: Download, request: Box<Request>, clock: Clock) -> Result<Outcome, Refusal> {
    let (now, grace) = (Instant::now(), download.slot.route().limits.function_timeout);
    let (expiry, why) = clock.expiry(now).unwrap_or((now + grace, Refusal::TimedOut));
    timeout_at(expiry, exchange(download, request, expiry + grace)).await.map_err(|_| why)
}

fn give_up(failure: Failure, download: Download) -> Refusal {
    match failure {
        Failure::Late => {
            download.slot.report(Fault::TimedOut);
            Refusal::TimedOut
        }
        Failure::CallerLeft => {
            tokio::spawn(await_reaction(download));
            Refusal::CallerLeft
        }
        Failure::Malformed(_) => broken(failure),
        Failure::Unsent | Failure::Unanswered(_) | Failure::Cut(_) => {
            download.slot.pod().broke_a_request();
            broken(failure)
        }
    }
}

/// The upload broke off, but the function may be running. It is shown the end of its input, and waited for.
async fn await_reaction(Download { connection, slot }: Download) {
    let (deadline, (mut socket, read_ahead)) = (connection.deadline(), connection.into_socket());
    if read_ahead.is_empty()
        && socket.shutdown().await.is_ok()
        && timeout_at(deadline, socket.read(&mut [0])).await.is_err()
    {
        slot.report(Fault::TimedOut);
    }
}

fn respond(
    mut head: Parts,
    download: Download,
    clock: Clock,
    websocket: Option<OnUpgrade>,
) -> Result<Response<Body>, Refusal> {
    if head.status != StatusCode::SWITCHING_PROTOCOLS {
        return Ok(Response::from_parts(head, download.into_body(clock)));
    }
    let caller = websocket.ok_or_else(|| broken("it switched protocols unasked"))?;
    tokio::spawn(tunnel::run(caller, download, clock));
    headers::mark_websocket(&mut head.headers);
    Ok(Response::from_parts(head, Body::default()))
}

/// A wait for the head that goes on even if it is dropped: a caller that hangs up does not stop the function, so the
/// slot stays taken until the answer, which is then discarded.
struct Awaited(Option<Download>);

impl Future for Awaited {
    type Output = Outcome;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Outcome> {
        let Some(download) = &mut self.0 else { return Poll::Pending };
        let head = ready!(download.connection.poll_head(context));
        self.0.take().map_or(Poll::Pending, |download| Poll::Ready((head, download)))
    }
}

impl Drop for Awaited {
    fn drop(&mut self) {
        let Some(mut download) = self.0.take() else { return };
        tokio::spawn(async move {
            if let Err(failure) = poll_fn(|context| download.connection.poll_head(context)).await {
                give_up(failure, download);
            }
        });
    }
}
