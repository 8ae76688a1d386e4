//! Runs the asynchronous calls that the executor offers. Each gets its slot as any request does, and is taken from the
//! queue only then.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures_util::future::join_all;
use http::{HeaderName, header::CONTENT_TYPE};
use http_body_util::BodyExt;
use tokio::{
    sync::Semaphore,
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tower::ServiceExt;
use tracing::{Span, debug, warn};

use super::{
    error::InvocationError,
    layers::{Delivery, INVOCATION_ID, Invocation, Mode},
    leases::{Acquired, Function, Slot},
    message::{Request, RequestId, Response, headers},
    stack::Stack,
    upstream::Forwarding,
};
use crate::contract::{
    AsyncCall, AttemptId, AttemptResult, DeliveryStream, Error, FromDeliverer, Key, MAX_ASYNC_BODY_BYTES, OpenDelivery,
    ToDeliverer, TraceParent,
};

const ATTEMPT: HeaderName = HeaderName::from_static("x-fission-invocation-attempt");
const DEPTH: HeaderName = HeaderName::from_static("x-fission-invocation-depth");
/// How many streams wait for an offer, so that a burst is not paced by the time that opening one takes.
const WAITING_STREAMS: usize = 8;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);
/// How long a result is kept for an executor. It outlasts the slowest fail-over.
const REPORT_TIMEOUT: Duration = Duration::from_secs(60);
const REPORT_TIMEOUT_AT_STOP: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(super) struct Deliverer {
    stack: Stack,
    /// Has a permit for each call that may wait for a slot or run.
    calls: Arc<Semaphore>,
    tasks: TaskTracker,
    stop: CancellationToken,
}

impl Deliverer {
    pub fn new(stack: Stack, max_calls: usize) -> Self {
        Self {
            stack,
            calls: Arc::new(Semaphore::new(max_calls)),
            tasks: TaskTracker::new(),
            stop: CancellationToken::new(),
        }
    }

    pub async fn run(&self) -> Infallible {
        self.stack.routes.synced().await;
        self.stop.run_until_cancelled(join_all((0..WAITING_STREAMS).map(|_| self.take_offers()))).await;
        std::future::pending().await
    }

    /// No further call is taken.
    pub fn stop(&self) {
        self.stop.cancel();
        self.tasks.close();
    }

    /// Resolves once it has stopped, and the calls that it had taken have ended.
    pub async fn finished(&self) {
        self.tasks.wait().await;
    }

    async fn take_offers(&self) {
        while let Ok(permit) = self.calls.clone().acquire_owned().await {
            let connection = self.stack.functions.until_connected().await;
            let offer = async {
                let mut stream =
                    connection.client.deliver(OpenDelivery::New(connection.session.router.clone())).await?;
                Ok((stream.next().await?, stream))
            };
            match connection.closed.run_until_cancelled(offer).await {
                Some(Ok((ToDeliverer::Offer(function), stream))) => {
                    let deliverer = self.clone();
                    self.tasks.spawn(async move {
                        deliverer.deliver(&function, stream).await;
                        drop(permit);
                    });
                }
                Some(Err(Error::NoStore)) => connection.closed.cancelled().await,
                _ => sleep(PAUSE_AFTER_ERROR).await,
            }
        }
    }

    async fn deliver(&self, key: &Key, mut stream: DeliveryStream) {
        let Some((function, slot)) = self.wait_for_slot(key, &mut stream).await else {
            let _ = stream.close().await;
            return;
        };
        stream.send(FromDeliverer::Take);
        let Ok(ToDeliverer::Delivery(attempt, call)) = stream.next().await else {
            drop(slot);
            let _ = stream.close().await;
            return;
        };
        let result = tokio::select! {
            result = self.invoke(function, slot, attempt, *call) => result,
            never = self.hold(&mut stream, attempt) => match never {},
        };
        let given_up = async {
            let _ = timeout(REPORT_TIMEOUT, self.stop.cancelled()).await;
            sleep(REPORT_TIMEOUT_AT_STOP).await;
        };
        tokio::select! {
            () = self.report(stream, attempt, result) => {}
            () = given_up => warn!(function = %key, "an asynchronous call's result was not recorded, so it may run again"),
        }
    }

    async fn wait_for_slot(&self, key: &Key, stream: &mut DeliveryStream) -> Option<(Arc<Function>, Slot)> {
        let acquire = async {
            let function = self.stack.functions.get_or_create(key, &self.stack.routes);
            let function = function.ok_or(InvocationError::NotFound)?;
            let slot = match function.clone().acquire(false, None, TraceParent::random(), Span::none)? {
                Acquired::Ready(slot) => slot,
                Acquired::Queued(pending) => pending.slot().await?,
            };
            Ok::<_, InvocationError>((function, slot))
        };
        let acquired = tokio::select! {
            acquired = acquire => acquired,
            _ = stream.next() => return None,
            () = self.stop.cancelled() => return None,
        };
        acquired.inspect_err(|error| stream.send(FromDeliverer::Decline(error.to_string()))).ok()
    }

    /// Keeps the call across a fail-over, so that the next leader does not run it a second time.
    async fn hold(&self, stream: &mut DeliveryStream, attempt: AttemptId) -> Infallible {
        loop {
            if stream.next().await.is_err() {
                *stream = self.resume(attempt).await;
            }
        }
    }

    async fn resume(&self, attempt: AttemptId) -> DeliveryStream {
        loop {
            sleep(PAUSE_AFTER_ERROR).await;
            let connection = self.stack.functions.until_connected().await;
            match connection.client.deliver(OpenDelivery::Resume(attempt)).await {
                Ok(stream) => return stream,
                Err(error) => debug!("cannot resume an asynchronous call: {error}"),
            }
        }
    }

    async fn report(&self, mut stream: DeliveryStream, attempt: AttemptId, result: AttemptResult) {
        loop {
            stream.send(FromDeliverer::Result(result.clone()));
            if stream.close().await == Ok(true) {
                return;
            }
            stream = self.resume(attempt).await;
        }
    }

    async fn invoke(&self, function: Arc<Function>, slot: Slot, attempt: AttemptId, call: AsyncCall) -> AttemptResult {
        let stored = call.request;
        let mut request = Request::new(stored.body.into());
        *request.method_mut() = stored.method;
        *request.uri_mut() = stored.url.into();
        request.headers_mut().extend(stored.headers);
        request.headers_mut().extend([
            (INVOCATION_ID, headers::text(&attempt.id.to_string())),
            (ATTEMPT, attempt.number.into()),
            (DEPTH, call.depth.into()),
        ]);
        let request_id = RequestId::of(request.headers());
        let forwarding = Forwarding { target: stored.target, parameters: stored.parameters, request_id, caller: None };
        // The call may have been accepted after a change that the slot's pod does not have.
        let slot = Some(slot).filter(|slot| !slot.is_outdated() && !slot.is_recalled());
        let invocation = Invocation {
            route: stored.trigger.and_then(|trigger| self.stack.routes.table.read().trigger(&trigger).cloned()),
            mode: Mode::Deliver(Box::new(Delivery { attempt, is_timer: call.time_trigger.is_some(), slot })),
            ..Invocation::new(function, request, forwarding)
        };
        let result = async { read_result(self.stack.invoke().oneshot(invocation).await?).await };
        result.await.unwrap_or_else(|error| AttemptResult {
            error: Some(error.reason().to_owned()),
            ..AttemptResult::without_body(error.status())
        })
    }
}

/// It reads the body to its end, since a response that is cut short would tell the function to stop.
async fn read_result(response: Response) -> Result<AttemptResult, InvocationError> {
    let (head, mut body) = response.into_parts();
    let mut kept = Vec::new();
    let mut is_truncated = false;
    while let Some(frame) = body.frame().await {
        let Ok(bytes) = frame?.into_data() else { continue };
        let room = MAX_ASYNC_BODY_BYTES - kept.len();
        is_truncated |= bytes.len() > room;
        kept.extend_from_slice(&bytes[..bytes.len().min(room)]);
    }
    let content_type = head.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).map(str::to_owned);
    Ok(AttemptResult { status: head.status, content_type, body: kept.into(), is_truncated, error: None })
}
