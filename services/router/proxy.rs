//! Takes a slot, and gets one request to its pod at most once.

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use futures_util::poll;
use http::{
    Method, Response, StatusCode, Version,
    header::{CONTENT_LENGTH, CONTENT_TYPE},
    response::Parts,
};
use hyper::upgrade::OnUpgrade;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::{Instant, timeout_at},
};

use super::{
    body::{Body, Download, broken},
    caller::Caller,
    clock::Clock,
    function::{Function, Slot},
    headers,
    http1::{Connection, Failure, NotIdle, Request},
    pod::DialError,
    refusal::Refusal,
    sniff,
    trace::{self, RequestTrace},
    tunnel, waiting,
};
use crate::contract::Fault;

/// Pods that take no connection, or close new ones unasked, before a request is given up.
const MAX_SETBACKS: u32 = 5;

/// Why a request got no response from its function.
pub(super) enum Unserved {
    Refused(Refusal),
    /// The function went away while the request waited. Nothing of it has been sent.
    Withdrawn(Box<Request>),
}

impl From<Refusal> for Unserved {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

/// `websocket` is the caller's side of the upgrade that it asked for.
pub(super) async fn forward(
    function: &Arc<Function>,
    mut request: Box<Request>,
    caller: &Caller,
    version: Version,
    websocket: Option<OnUpgrade>,
    stream_idle_timeout: Duration,
    trace: &mut RequestTrace,
) -> Result<Response<Body>, Unserved> {
    let mut may_replay = !request.has_body && matches!(request.method, Method::GET | Method::HEAD);
    let mut setbacks = 0;
    let mut held = None;
    let mut is_retry = false;
    let mut is_untouched = true;
    // HTTP/1.0 has no interim responses, and hyper cannot send them over HTTP/2.
    let interim_to = (version == Version::HTTP_11).then_some(caller);

    while setbacks < MAX_SETBACKS {
        let slot = match held.take() {
            Some(slot) => slot,
            None => {
                let mut slot = pin!(function.slot(is_retry, trace));
                let slot = match poll!(slot.as_mut()) {
                    Poll::Ready(slot) => slot,
                    // Boxed, so that warm requests do not carry its size.
                    Poll::Pending => Box::pin(waiting::wait(slot, function, &mut request, caller, version)).await,
                };
                match slot {
                    Err(Refusal::NotFound) if is_untouched => return Err(Unserved::Withdrawn(request)),
                    slot => slot?,
                }
            }
        };
        is_retry = true;
        let span = trace.call(&slot, &request);
        let (connection, slot) = match connect(slot).await? {
            Connect::Ready(connection, slot) => (connection, slot),
            Connect::Outdated => continue,
            Connect::Failed => {
                setbacks += 1;
                continue;
            }
        };
        let is_reused = connection.is_reused;
        if let Err(closed) = connection.check_idle() {
            if closed == NotIdle::StrayBytes {
                slot.pod().sent_stray_bytes();
            }
            (setbacks, held) = (setbacks + u32::from(!is_reused), Some(slot));
            continue;
        }
        request.address(|head| {
            head.add("Host", &slot.pod().host);
            head.append(&slot.identity().lines);
            trace.propagate(span.as_ref(), head);
        });
        is_untouched = false;
        let clock = Clock::start(&slot, stream_idle_timeout);
        let (outcome, mut download) = match clock {
            Clock::Fixed(deadline) => exchange(Download { connection, slot }, request, deadline, interim_to).await,
            Clock::Open { .. } => {
                Box::pin(open_stream(Download { connection, slot }, request, clock, interim_to)).await?
            }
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
            _ => return Err(give_up(failure, download).into()),
        }
        request = download.connection.take_request().ok_or_else(|| broken(failure))?;
        held = Some(download.slot);
    }
    Err(Refusal::ConnectionRefused.into())
}

enum Connect {
    Ready(Box<Connection>, Slot),
    /// The function changed during the dial, so the request needs a lease on the new code.
    Outdated,
    /// The request needs a lease on another pod.
    Failed,
}

async fn connect(slot: Slot) -> Result<Connect, Refusal> {
    if let Some(connection) = slot.pod().kept_connection() {
        return Ok(Connect::Ready(connection, slot));
    }
    let limit = slot.route().limits.function_timeout;
    // Boxed, so that warm requests do not carry its size.
    match Box::pin(tokio::time::timeout(limit, slot.pod().dial(|| slot.is_recalled() || slot.is_outdated()))).await {
        Ok(Ok(_) | Err(DialError::Unwanted)) if slot.is_outdated() => return Ok(Connect::Outdated),
        Ok(Ok(connection)) => return Ok(Connect::Ready(connection, slot)),
        Ok(Err(DialError::Unreachable)) => slot.report(Fault::Unreachable),
        Ok(Err(DialError::Unwanted)) => {}
        Ok(Err(DialError::Local(error))) => return Err(Refusal::CannotDial(error.to_string().into())),
        Err(_) => {
            slot.report(Fault::Unreachable);
            return Err(Refusal::TimedOut);
        }
    }
    Ok(Connect::Failed)
}

/// The head of the response, or how the pod failed to send one.
type Outcome = (Result<Parts, Failure>, Download);

async fn exchange(
    mut download: Download,
    request: Box<Request>,
    deadline: Instant,
    interim_to: Option<&Caller>,
) -> Outcome {
    download.connection.begin(request, deadline);
    Awaited { download: Some(download), interim_to }.await
}

/// A stream that does not begin in time is abandoned: the function has `functionTimeout` more to show that it is well.
async fn open_stream(
    download: Download,
    request: Box<Request>,
    clock: Clock,
    interim_to: Option<&Caller>,
) -> Result<Outcome, Refusal> {
    let now = Instant::now();
    let grace = download.slot.route().limits.function_timeout;
    let (expiry, why) = clock.expiry(now).unwrap_or((now + grace, Refusal::TimedOut));
    timeout_at(expiry, exchange(download, request, expiry + grace, interim_to)).await.map_err(|_| why)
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
        Failure::Malformed(_) => {
            // The likely cause on a kept connection is the end of an earlier reply, which came late.
            if download.connection.is_reused {
                download.slot.pod().sent_stray_bytes();
            }
            broken(failure)
        }
        Failure::Unsent | Failure::Unanswered(_) | Failure::Cut(_) => {
            download.slot.pod().broke_a_request();
            broken(failure)
        }
    }
}

/// The upload broke off, but the function may be running. It is shown the end of its input, and waited for.
async fn await_reaction(Download { connection, slot }: Download) {
    let deadline = connection.deadline();
    let (mut socket, read_ahead) = connection.into_socket();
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
    if head.status == StatusCode::NOT_MODIFIED {
        // As in Go. A cache would put them in place of those that it has stored.
        head.headers.remove(CONTENT_LENGTH);
        head.headers.remove(CONTENT_TYPE);
    }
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
struct Awaited<'a> {
    download: Option<Download>,
    interim_to: Option<&'a Caller>,
}

impl Future for Awaited<'_> {
    type Output = Outcome;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Outcome> {
        let Self { download: Some(download), interim_to } = &mut *self else { return Poll::Pending };
        let pass_on = |interim: &Parts| interim_to.iter().for_each(|caller| caller.queue_interim(interim));
        let head = ready!(download.connection.poll_head(context, pass_on));
        self.download.take().map_or(Poll::Pending, |download| Poll::Ready((head, download)))
    }
}

impl Drop for Awaited<'_> {
    fn drop(&mut self) {
        let Some(mut download) = self.download.take() else { return };
        tokio::spawn(async move {
            if let Err(failure) = poll_fn(|context| download.connection.poll_head(context, |_| {})).await {
                give_up(failure, download);
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;
    use crate::{
        contract::{Grant, PodName},
        router::pod::Pod,
        testing::{limits, meta, route},
    };

    #[tokio::test]
    async fn a_slot_is_given_up_if_its_function_changes_during_the_dial() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let revision = |generation| route("f", generation, limits(1, 1));
        for generation in [1, 2] {
            let pod = Pod::new(&Grant {
                lease_id: "1".into(),
                address: listener.local_addr().unwrap(),
                pod: PodName::new("pod").unwrap(),
                revision: revision(1).revision.clone(),
                function: meta("f", 1),
                witness: None,
                once: false,
                shared: false,
                cold_start: false,
            });
            let (function, slot) = Slot::detached(revision(1), pod);
            let mut dial = pin!(connect(slot));
            assert!(poll!(dial.as_mut()).is_pending());
            function.set_route(revision(generation));
            let outcome = dial.await;
            assert!(matches!((generation, outcome), (1, Ok(Connect::Ready(..))) | (2, Ok(Connect::Outdated))));
        }
    }
}
