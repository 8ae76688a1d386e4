//! `tapline.v1.Executor`, on top of [`ExecutorApi`].

use std::task::Poll;

use futures_util::{StreamExt, stream, stream::BoxStream};
use tonic::{Request, Response, Status, Streaming};

use super::{Adapter, Call, ExecutorApi, Reply, first, invalid, lease::LeaseResponses, stream_limit::StreamLimit};
use crate::contract::{
    Acquire, Error, TraceParent,
    wire::{self, pb},
};

pub(super) struct ExecutorService<Api> {
    pub adapter: Adapter<Api>,
    pub streams: StreamLimit,
}

#[tonic::async_trait]
impl<Api: ExecutorApi> pb::executor_server::Executor for ExecutorService<Api> {
    type LeaseStream = LeaseResponses;
    type ControlStream = BoxStream<'static, Result<pb::ControlResponse, Status>>;
    type WatchRoutesStream = BoxStream<'static, Result<pb::WatchRoutesResponse, Status>>;

    async fn lease(&self, request: Request<Streaming<pb::LeaseRequest>>) -> Reply<LeaseResponses> {
        let peer = super::Peer::of(&request).map(|peer| peer.address);
        let permit = self.streams.try_acquire(peer.map(|peer| peer.ip())).map_err(Error::into_status)?;
        let trace = request.metadata().get("traceparent").and_then(|it| TraceParent::parse(it.as_bytes()));
        let mut requests = request.into_inner();
        let acquire = wire::lease::decode_acquire(first(&mut requests).await?).map_err(invalid)?;
        let from_router = acquire.router_lease.is_some();
        let call = self.adapter.api()?.acquire(Acquire { trace, ..acquire }, peer).map_err(Error::into_status)?;
        Ok(Response::new(LeaseResponses::new(requests, call, from_router, permit)))
    }

    async fn control(&self, request: Request<Streaming<pb::ControlRequest>>) -> Reply<Self::ControlStream> {
        let mut requests = request.into_inner();
        let hello = wire::control::decode_hello(first(&mut requests).await?).map_err(invalid)?;
        let Call { mut guard, mut messages } = self.adapter.api()?.hello(hello).map_err(Error::into_status)?;
        // The response stream owns the guard and reads the requests, so no task can outlive the call.
        let responses = stream::poll_fn(move |context| {
            while let Poll::Ready(request) = requests.poll_next_unpin(context) {
                let Some(Ok(request)) = request else { return Poll::Ready(None) };
                match wire::control::decode_request(request) {
                    Ok(Some(message)) => guard.on_message(message),
                    Ok(None) => {}
                    Err(field) => return Poll::Ready(Some(Err(invalid(field)))),
                }
            }
            messages.poll_next_unpin(context).map(|message| message.map(wire::control::encode_response).map(Ok))
        });
        Ok(Response::new(responses.boxed()))
    }

    async fn watch_routes(&self, _: Request<pb::WatchRoutesRequest>) -> Reply<Self::WatchRoutesStream> {
        Ok(Response::new(self.adapter.api()?.watch_routes().map(wire::routes::encode_update).map(Ok).boxed()))
    }

    async fn get_term(&self, _: Request<pb::GetTermRequest>) -> Reply<pb::GetTermResponse> {
        let term = self.adapter.api()?.term();
        Ok(Response::new(pb::GetTermResponse { term: pb::Term { id: term.id, expired: Some(term.is_expired) } }))
    }
}
