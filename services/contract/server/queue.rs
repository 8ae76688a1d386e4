//! `tapline.v1.Queue`, on top of [`QueueApi`].

use std::task::Poll;

use futures_util::{StreamExt, stream, stream::BoxStream};
use tonic::{Request, Response, Status, Streaming};

use super::{Adapter, Call, Peer, Reply, first, invalid, stream_limit::StreamLimit};
use crate::contract::{
    DEFAULT_DEAD_LETTER_PAGE, DeadLetterFilter, Enqueue, Error, FromDeliverer, InvalidField, InvocationId,
    MAX_DEAD_LETTER_PAGE, OpenDelivery, QueueStatus, StoredCall, ToDeliverer,
    wire::{pb, queue as wire},
};

/// The implementation of the `tapline.v1.Queue` service.
pub(crate) trait QueueApi: Send + Sync + 'static {
    fn enqueue(&self, enqueue: Enqueue) -> impl Future<Output = Result<InvocationId, Error>> + Send;
    fn deliver(&self, open: OpenDelivery) -> Result<Call<dyn DeliveryGuard, Result<ToDeliverer, Error>>, Error>;
    fn invocation(&self, id: InvocationId) -> impl Future<Output = Result<StoredCall, Error>> + Send;
    fn dead_letters(
        &self,
        filter: &DeadLetterFilter,
        page_size: u32,
        after: Option<InvocationId>,
    ) -> impl Future<Output = Result<Vec<StoredCall>, Error>> + Send;
    fn redrive(&self, filter: DeadLetterFilter) -> impl Future<Output = Result<u64, Error>> + Send;
    fn purge(&self, filter: DeadLetterFilter) -> impl Future<Output = Result<u64, Error>> + Send;
    fn status(&self) -> QueueStatus;
}

/// A router's hold on an offer or a call. Dropping it says that no further message will come.
pub(crate) trait DeliveryGuard: Send {
    fn on_message(&mut self, message: FromDeliverer);
}

pub(super) struct QueueService<Api> {
    pub adapter: Adapter<Api>,
    pub streams: StreamLimit,
}

fn reply<Message>(result: Result<Message, Error>) -> Reply<Message> {
    result.map(Response::new).map_err(Error::into_status)
}

#[tonic::async_trait]
impl<Api: QueueApi> pb::queue_server::Queue for QueueService<Api> {
    type DeliverStream = BoxStream<'static, Result<pb::DeliverResponse, Status>>;

    async fn enqueue(&self, request: Request<pb::EnqueueRequest>) -> Reply<pb::EnqueueResponse> {
        let enqueue = wire::decode_enqueue(request.into_inner()).map_err(invalid)?;
        reply(self.adapter.api()?.enqueue(enqueue).await.map(|id| pb::EnqueueResponse { id: id.hex() }))
    }

    async fn deliver(&self, request: Request<Streaming<pb::DeliverRequest>>) -> Reply<Self::DeliverStream> {
        let client = Peer::of(&request).map(|peer| peer.address.ip());
        let permit = self.streams.try_acquire(client).map_err(Error::into_status)?;
        let mut requests = request.into_inner();
        let open = wire::decode_open(first(&mut requests).await?).map_err(invalid)?;
        let Call { guard, mut messages } = self.adapter.api()?.deliver(open).map_err(Error::into_status)?;
        let mut guard = Some(guard);
        // The response stream owns the guard and reads the requests, so no task can outlive the call.
        let responses = stream::poll_fn(move |context| {
            let _permit = &permit;
            while let Some(holder) = &mut guard
                && let Poll::Ready(request) = requests.poll_next_unpin(context)
            {
                match request.map(|request| wire::decode_from_deliverer(request?).map_err(invalid)) {
                    Some(Ok(Some(message))) => holder.on_message(message),
                    Some(Ok(None)) => {}
                    Some(Err(status)) => return Poll::Ready(Some(Err(status))),
                    None => guard = None,
                }
            }
            let encode = |message: Result<_, _>| message.map(wire::encode_to_deliverer).map_err(Error::into_status);
            messages.poll_next_unpin(context).map(|message| message.map(encode))
        });
        Ok(Response::new(responses.boxed()))
    }

    async fn get_invocation(&self, request: Request<pb::GetInvocationRequest>) -> Reply<pb::GetInvocationResponse> {
        let id = request.into_inner().id.parse().map_err(invalid)?;
        let stored = self.adapter.api()?.invocation(id).await;
        reply(stored.map(|stored| pb::GetInvocationResponse { invocation: wire::encode_stored(stored) }))
    }

    async fn list_dead_letters(
        &self,
        request: Request<pb::ListDeadLettersRequest>,
    ) -> Reply<pb::ListDeadLettersResponse> {
        let pb::ListDeadLettersRequest { filter, page_size, page_token } = request.into_inner();
        let filter = wire::decode_filter(filter.unwrap_or_default()).map_err(invalid)?;
        if !filter.ids.is_empty() {
            return Err(invalid(InvalidField::new("ids", "must be empty here; use GetInvocation")));
        }
        let size = page_size.filter(|size| *size > 0).unwrap_or(DEFAULT_DEAD_LETTER_PAGE).min(MAX_DEAD_LETTER_PAGE);
        let after = page_token.filter(|token| !token.is_empty()).map(|token| token.parse()).transpose();
        let page = self.adapter.api()?.dead_letters(&filter, size, after.map_err(invalid)?).await;
        reply(page.map(|page| pb::ListDeadLettersResponse {
            next_page_token: page.last().filter(|_| page.len() == size as usize).map(|last| last.id.hex()),
            dead_letters: page.into_iter().map(wire::encode_stored).collect(),
        }))
    }

    async fn redrive_dead_letters(
        &self,
        request: Request<pb::RedriveDeadLettersRequest>,
    ) -> Reply<pb::RedriveDeadLettersResponse> {
        let filter = wire::decode_filter(request.into_inner().filter).map_err(invalid)?;
        reply(self.adapter.api()?.redrive(filter).await.map(|count| pb::RedriveDeadLettersResponse { count }))
    }

    async fn purge_dead_letters(
        &self,
        request: Request<pb::PurgeDeadLettersRequest>,
    ) -> Reply<pb::PurgeDeadLettersResponse> {
        let filter = wire::decode_filter(request.into_inner().filter).map_err(invalid)?;
        reply(self.adapter.api()?.purge(filter).await.map(|count| pb::PurgeDeadLettersResponse { count }))
    }

    async fn get_queue_status(&self, _: Request<pb::GetQueueStatusRequest>) -> Reply<pb::GetQueueStatusResponse> {
        Ok(Response::new(wire::encode_status(self.adapter.api()?.status())))
    }
}
