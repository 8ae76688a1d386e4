//! The executor's end of one lease stream.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use futures_util::{FutureExt, Stream, StreamExt, stream::BoxStream};
use tokio::time::Sleep;
use tonic::{Status, Streaming};

use super::{Call, SlotGuard, invalid, stream_limit::StreamPermit};
use crate::contract::{
    InvalidField, LeaseEvent,
    wire::{
        duration,
        lease::encode_grant,
        pb::{self, lease_request::Kind as Request, lease_response::Kind as Response},
    },
};

/// After a release, how long to wait for the client to half-close. Ending the stream before that would reset it.
const HALF_CLOSE_WAIT: Duration = Duration::from_secs(1);

/// The response stream of a `Lease` call. It owns the slot and also reads the requests, with no task of its own.
/// hyper drops it however the call ends, so the slot cannot leak.
pub(in crate::contract) struct LeaseResponses {
    /// `None` after the half-close.
    requests: Option<Streaming<pb::LeaseRequest>>,
    events: BoxStream<'static, LeaseEvent>,
    /// `None` once the slot has been given back.
    slot: Option<Box<dyn SlotGuard>>,
    from_router: bool,
    granted: bool,
    closing: Option<Pin<Box<Sleep>>>,
    _permit: StreamPermit,
}

impl LeaseResponses {
    pub(super) fn new(
        requests: Streaming<pb::LeaseRequest>,
        call: Call<dyn SlotGuard, LeaseEvent>,
        from_router: bool,
        permit: StreamPermit,
    ) -> Self {
        let Call { guard, messages: events } = call;
        Self {
            requests: Some(requests),
            events,
            slot: Some(guard),
            from_router,
            granted: false,
            closing: None,
            _permit: permit,
        }
    }

    fn read_requests(&mut self, context: &mut Context<'_>) -> Result<(), Status> {
        while let Some(Poll::Ready(request)) = self.requests.as_mut().map(|requests| requests.poll_next_unpin(context))
        {
            match request.transpose()?.map(|request| request.kind) {
                Some(Some(Request::Release(release))) => {
                    if let Some(slot) = self.slot.take() {
                        slot.release(duration(release.idle_millis()));
                    }
                }
                Some(Some(Request::Acquire(_))) => {
                    return Err(invalid(InvalidField::new("acquire", "may come only once on a stream")));
                }
                Some(None) => {}
                None => self.requests = None,
            }
        }
        // A half-close ends the lease, but a client such as grpcurl, which half-closes at once, gets its grant first.
        if self.requests.is_none() && (self.granted || self.from_router) {
            self.slot = None;
        }
        Ok(())
    }
}

impl Stream for LeaseResponses {
    type Item = Result<pb::LeaseResponse, Status>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.read_requests(context)?;
        if self.slot.is_none() {
            if self.requests.is_some() {
                let closing = self.closing.get_or_insert_with(|| Box::pin(tokio::time::sleep(HALF_CLOSE_WAIT)));
                ready!(closing.poll_unpin(context));
            }
            return Poll::Ready(None);
        }
        let kind = match ready!(self.events.poll_next_unpin(context)) {
            Some(LeaseEvent::Granted(grant)) => {
                self.granted = true;
                Response::Granted(encode_grant(&grant))
            }
            Some(LeaseEvent::Traced) => Response::Traced(pb::Traced {}),
            Some(LeaseEvent::Recalled) => Response::Recall(pb::Recall {}),
            Some(LeaseEvent::Ended(Err(refusal))) => return Poll::Ready(Some(Err(refusal.into_status()))),
            // The ledger has already ended the lease, for instance because the control stream reported it first.
            Some(LeaseEvent::Ended(Ok(()))) | None => {
                self.slot = None;
                return self.poll_next(context);
            }
        };
        Poll::Ready(Some(Ok(pb::LeaseResponse { kind: Some(kind) })))
    }
}
