//! Gets a slot for each attempt. A warm request gets one at once, from a lease that the router has kept. Any other waits
//! in its function's queue, for a busy slot or for a pod to start.

use std::{sync::Arc, time::Duration};

use futures_util::future::{self, Either};
use http::Version;
use http_body::Body;
use tokio::time::timeout;
use tower::ServiceExt;
use tracing::{Span, info_span};

use super::{
    requests::{Attempt, Leased},
    service::{Handler, Middleware, OrBoxed},
};
use crate::router::{
    budget::{Budget, UNCOUNTED_BYTES},
    caller::{Caller, Unread},
    error::InvocationError,
    leases::{Acquired, PendingSlot, Slot},
    message::{HTTP2_STREAM_WINDOW, RequestBody},
    upstream::{AttemptError, PodRequest},
};

const READ_AHEAD_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct TakeSlot {
    /// The router's memory for requests that wait.
    pub budget: Arc<Budget>,
}

impl<S: Handler<Leased, AttemptError>> Middleware<Attempt, S> for TakeSlot {
    type Inner = Leased;
    type Future = OrBoxed<S::Future>;

    fn call(&self, attempt: Attempt, inner: &mut S) -> Self::Future {
        let Attempt { function, mut request, trace, sticky_key, slot, is_retry } = attempt;
        let acquired = match slot {
            Some(slot) => Ok(Acquired::Ready(slot)),
            None => function.acquire(is_retry, sticky_key, trace.sampling.parent, || {
                // A request that waits may turn out to start a pod, and is then exported even if it was not sampled.
                trace.force_span().map_or_else(Span::none, |parent| info_span!(parent: parent, "lease"))
            }),
        };
        match acquired {
            Ok(Acquired::Ready(slot)) => {
                slot.record_for(trace.stats_key);
                Either::Left(inner.call(Leased { slot, request, trace }))
            }
            Ok(Acquired::Queued(pending)) => {
                pending.record_for(trace.stats_key);
                let inner = inner.clone();
                let budget = self.budget.clone();
                Either::Right(Box::pin(async move {
                    match wait(pending, &mut request, &budget).await {
                        Ok(slot) => {
                            slot.record_for(trace.stats_key);
                            inner.oneshot(Leased { slot, request, trace }).await
                        }
                        Err(error) => Err(no_slot(error, request)),
                    }
                }))
            }
            Err(error) => Either::Right(Box::pin(future::err(no_slot(error, request)))),
        }
    }
}

fn no_slot(error: InvocationError, request: PodRequest) -> AttemptError {
    if error == InvocationError::NotFound && !request.was_sent {
        AttemptError::FunctionDeleted(request)
    } else {
        error.into()
    }
}

/// Waits for the slot. Meanwhile it accounts for the request's memory, and checks that the caller is still there.
async fn wait(pending: PendingSlot, request: &mut PodRequest, budget: &Arc<Budget>) -> Result<Slot, InvocationError> {
    let is_http2 = request.version == Version::HTTP_2;
    let mut bytes = request.head_bytes();
    if let Some(body) = request.incoming_body().filter(|_| is_http2) {
        let window = u64::from(HTTP2_STREAM_WINDOW);
        bytes += body.size_hint().exact().unwrap_or(window).min(window) as usize;
    }
    let reserve =
        || pending.function().budget.reserve(bytes).zip(budget.reserve(bytes)).ok_or(InvocationError::BuffersFull);
    let _reservations = (bytes > UNCOUNTED_BYTES).then(reserve).transpose()?;

    // hyper notices a hang-up and drops the request by itself, except behind an unread HTTP/1 body.
    let caller = request.caller.clone().filter(|_| !is_http2);
    let Some((caller, body)) = caller.zip(request.incoming_body()) else { return pending.slot().await };
    tokio::select! {
        biased;
        () = caller.hung_up() => Err(InvocationError::CallerLeft),
        slot = async {
            let slot = pending.slot().await?;
            if has_left(&caller, body, budget).await { Err(InvocationError::CallerLeft) } else { Ok(slot) }
        } => slot,
    }
}

/// A hang-up arrives only after the bytes sent before it, and our kernel may have had no room for those. So this reads
/// them before the function is made to run for nobody.
async fn has_left(caller: &Caller, body: &mut RequestBody, budget: &Arc<Budget>) -> bool {
    match caller.unread() {
        Unread::Nothing => false,
        Unread::Closed => true,
        Unread::Bytes => {
            let broke_off = matches!(timeout(READ_AHEAD_TIMEOUT, body.read_ahead(budget)).await, Ok(Err(_)));
            broke_off || caller.unread() == Unread::Closed
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::{FutureExt, poll};
    use tower::{Service, service_fn};

    use super::{super::service::Layered, *};
    use crate::router::{
        layers::retry::first_attempt,
        leases::slots::Slots,
        testing::{ANY_ADDRESS, attempt, function, invocation, request, response, slot},
    };

    fn service() -> impl Handler<Attempt, AttemptError> {
        Layered(TakeSlot { budget: Budget::new(0) }, service_fn(async |_| Ok(response(200))))
    }

    #[tokio::test]
    async fn a_request_waits_while_the_only_slot_is_busy_and_not_once_it_is_idle() {
        let function = function();
        let busy = slot(&function, ANY_ADDRESS).await;
        let mut waiting = Box::pin(service().call(attempt(&function)));
        assert!(poll!(&mut waiting).is_pending());
        drop(busy);
        assert!(waiting.await.is_ok());
        assert!(matches!(service().call(attempt(&function)).now_or_never(), Some(Ok(_))));
    }

    #[tokio::test]
    async fn a_request_comes_back_if_its_function_is_deleted_while_it_waits() {
        let function = function();
        let waiting = service().call(attempt(&function));
        function.update(Slots::remove);
        assert!(matches!(waiting.await, Err(AttemptError::FunctionDeleted(_))));
    }

    #[tokio::test]
    async fn a_large_head_cannot_wait_without_memory_for_it() {
        let large = request("GET /", &[("cookie", &"a".repeat(UNCOUNTED_BYTES))]);
        let result = service().call(first_attempt(invocation(&function(), large))).await;
        assert!(matches!(result, Err(AttemptError::Failed(InvocationError::BuffersFull))));
    }
}
