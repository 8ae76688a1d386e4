//! The innermost service. It makes one attempt to send a request to the pod of a slot.
//!
//! It gives the request back for a retry only if the function provably did not get it, or if it may be replayed.

use std::{sync::Arc, time::Duration};

use futures_util::future::{BoxFuture, Either};
use http::{
    StatusCode, Version,
    header::{CONTENT_LENGTH, CONTENT_TYPE},
    response::Parts,
};
use hyper::upgrade::OnUpgrade;
use tokio::time::timeout;
use tower::{Service, service_fn};

use super::{
    body,
    connections::{ConnectionCache, DialError, PodConnections},
    exchange::Exchange,
    http1::{Connection, Failure, NotIdle},
    request::PodRequest,
    time_limit::TimeLimit,
    tunnel,
};
use crate::{
    contract::Fault,
    router::{
        error::InvocationError,
        leases::Slot,
        message::{Body, Response, headers},
    },
};

/// Why one attempt got no response.
pub(crate) enum AttemptError {
    Failed(InvocationError),
    /// The request may be tried again.
    Retry {
        request: PodRequest,
        /// The attempt's slot, if its pod is still usable.
        slot: Option<Slot>,
        /// False if the cause was an ordinary race, such as an idle connection that had just been closed.
        is_pod_at_fault: bool,
    },
    /// The function was deleted while the request waited, and no pod has seen the request.
    FunctionDeleted(PodRequest),
}

impl From<InvocationError> for AttemptError {
    fn from(error: InvocationError) -> Self {
        Self::Failed(error)
    }
}

impl From<AttemptError> for InvocationError {
    /// The error to report if no further attempt is made.
    fn from(error: AttemptError) -> Self {
        match error {
            AttemptError::Failed(error) => error,
            AttemptError::Retry { .. } => Self::ConnectionRefused,
            AttemptError::FunctionDeleted(_) => Self::NotFound,
        }
    }
}

pub(crate) fn proxy(
    connections: Arc<ConnectionCache>,
    stream_idle_timeout: Duration,
) -> impl Service<(Slot, PodRequest), Response = Response, Error = AttemptError, Future: Send> + Clone + Send {
    service_fn(move |(slot, request): (Slot, PodRequest)| {
        send(connections.of(slot.grant()), slot, request, stream_idle_timeout)
    })
}

async fn send(
    pod: Arc<PodConnections>,
    slot: Slot,
    mut request: PodRequest,
    stream_idle_timeout: Duration,
) -> Result<Response, AttemptError> {
    let (connection, slot) = match pod.idle_connection() {
        Some(connection) => (connection, slot),
        // Boxed, so that the future of a warm request stays small.
        None => match Box::pin(dial(&pod, slot)).await? {
            Dialed::Connected(connection, slot) => (connection, slot),
            Dialed::NeedsAnotherSlot { is_pod_at_fault } => {
                return Err(AttemptError::Retry { request, slot: None, is_pod_at_fault });
            }
        },
    };
    let is_reused = connection.is_reused;
    if let Err(not_idle) = connection.check_idle() {
        if not_idle == NotIdle::StrayBytes {
            pod.record_stray_bytes();
        }
        return Err(AttemptError::Retry { request, slot: Some(slot), is_pod_at_fault: !is_reused });
    }

    request.address_to(&pod.host, &slot.config().meta);
    let limit = TimeLimit::start(&slot, stream_idle_timeout);
    // HTTP/1.0 has no interim responses, and hyper cannot send them over HTTP/2.
    let interim_to = request.caller.as_deref().filter(|_| request.version == Version::HTTP_11);
    let exchange = Exchange { connection, pod, slot, permit: request.permit };
    let streaming = match exchange.send(request.message, limit, interim_to).await? {
        (Ok(head), exchange) => match respond(head, exchange, limit, request.websocket)? {
            Either::Left(response) => return Ok(response),
            Either::Right(streaming) => streaming,
        },
        (Err(failure), mut exchange) => {
            let is_pod_at_fault = match failure {
                Failure::Unsent => !is_reused,
                Failure::Unanswered(_) if is_reused && std::mem::take(&mut request.may_replay) => false,
                _ => return Err(exchange.fail(failure).into()),
            };
            request.message = exchange.connection.take_request().ok_or_else(|| InvocationError::broken(failure))?;
            request.permit = exchange.permit;
            return Err(AttemptError::Retry { request, slot: Some(exchange.slot), is_pod_at_fault });
        }
    };
    Ok(streaming.await)
}

enum Dialed {
    Connected(Box<Connection>, Slot),
    NeedsAnotherSlot { is_pod_at_fault: bool },
}

async fn dial(pod: &PodConnections, slot: Slot) -> Result<Dialed, InvocationError> {
    let is_cancelled = || slot.is_recalled() || slot.is_outdated();
    match timeout(slot.config().limits.function_timeout, pod.dial(is_cancelled)).await {
        // The function changed during the dial, so the request needs a pod with the new code.
        Ok(Ok(_) | Err(DialError::Cancelled)) if slot.is_outdated() => {
            Ok(Dialed::NeedsAnotherSlot { is_pod_at_fault: false })
        }
        Ok(Ok(connection)) => Ok(Dialed::Connected(connection, slot)),
        Ok(Err(DialError::Cancelled)) => Ok(Dialed::NeedsAnotherSlot { is_pod_at_fault: true }),
        Ok(Err(DialError::Unreachable)) => {
            slot.report(Fault::Unreachable);
            Ok(Dialed::NeedsAnotherSlot { is_pod_at_fault: true })
        }
        Ok(Err(DialError::Local(error))) => Err(InvocationError::CannotDial(error.to_string().into())),
        Err(_) => {
            slot.report(Fault::Unreachable);
            Err(InvocationError::TimedOut)
        }
    }
}

fn respond(
    mut head: Parts,
    exchange: Exchange,
    limit: TimeLimit,
    websocket: Option<OnUpgrade>,
) -> Result<Either<Response, BoxFuture<'static, Response>>, InvocationError> {
    if head.status == StatusCode::SWITCHING_PROTOCOLS {
        let caller = websocket.ok_or_else(|| InvocationError::broken("it switched protocols unasked"))?;
        tokio::spawn(tunnel::run(caller, exchange, limit));
        headers::mark_websocket(&mut head.headers);
        return Ok(Either::Left(Response::from_parts(head, Body::EMPTY)));
    }
    if head.status == StatusCode::NOT_MODIFIED {
        // Go's server removes these too, since a cache would put them in place of the ones that it has stored.
        head.headers.remove(CONTENT_LENGTH);
        head.headers.remove(CONTENT_TYPE);
    }
    Ok(body::response(head, exchange, limit))
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::poll;
    use tokio::net::TcpListener;

    use super::*;
    use crate::{
        router::testing::{function, slot},
        testing::{config, limits},
    };

    #[tokio::test]
    async fn a_slot_is_given_up_if_its_function_changes_during_the_dial() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        for generation in [1, 2] {
            let function = function();
            let slot = slot(&function, listener.local_addr().unwrap()).await;
            let pod = ConnectionCache::default().of(slot.grant());
            let mut dial = pin!(dial(&pod, slot));
            assert!(poll!(dial.as_mut()).is_pending());
            function.update(|slots, now| slots.set_config(now, config("f", generation, limits(1, 1))));
            assert!(matches!(
                (generation, dial.await),
                (1, Ok(Dialed::Connected(..))) | (2, Ok(Dialed::NeedsAnotherSlot { is_pod_at_fault: false }))
            ));
        }
    }
}
