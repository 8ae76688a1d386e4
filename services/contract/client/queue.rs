//! The client's side of the `Queue` service.

use futures_util::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Code, Response, Status};

use super::{Client, LeaderChannel, decode_stream};
use crate::contract::{
    DeadLetterFilter, Enqueue, Error, FromDeliverer, InvocationId, OpenDelivery, QueueStatus, StoredCall, ToDeliverer,
    wire::{MAX_MESSAGE_BYTES, pb, queue as wire},
};

impl Client {
    fn queue(&self) -> pb::queue_client::QueueClient<LeaderChannel> {
        pb::queue_client::QueueClient::new(self.channel.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub(crate) async fn enqueue(&self, enqueue: &Enqueue) -> Result<InvocationId, Error> {
        Ok(reply(self.queue().enqueue(wire::encode_enqueue(enqueue)).await)?.id.parse()?)
    }

    pub(crate) async fn deliver(&self, open: OpenDelivery) -> Result<DeliveryStream, Error> {
        // It needs no bound, since a stream has at most two further messages.
        let (sender, later) = mpsc::unbounded_channel();
        let later = UnboundedReceiverStream::new(later).map(wire::encode_from_deliverer);
        let responses = reply(self.queue().deliver(stream::iter([wire::encode_open(open)]).chain(later)).await)?;
        Ok(DeliveryStream { sender, responses: decode_stream(responses, wire::decode_to_deliverer) })
    }

    pub(crate) async fn invocation(&self, id: InvocationId) -> Result<StoredCall, Error> {
        let found = reply(self.queue().get_invocation(pb::GetInvocationRequest { id: id.hex() }).await)?;
        Ok(wire::decode_stored(found.invocation)?)
    }

    /// One page, and the id after which the next begins.
    pub(crate) async fn dead_letters(
        &self,
        filter: &DeadLetterFilter,
        page_size: u32,
        after: Option<InvocationId>,
    ) -> Result<(Vec<StoredCall>, Option<InvocationId>), Error> {
        let request = pb::ListDeadLettersRequest {
            filter: Some(wire::encode_filter(filter)),
            page_size: Some(page_size),
            page_token: after.map(InvocationId::hex),
        };
        let page = reply(self.queue().list_dead_letters(request).await)?;
        let dead_letters = page.dead_letters.into_iter().map(wire::decode_stored).collect::<Result<_, _>>()?;
        Ok((dead_letters, page.next_page_token.map(|id| id.parse()).transpose()?))
    }

    pub(crate) async fn redrive(&self, filter: &DeadLetterFilter) -> Result<u64, Error> {
        let request = pb::RedriveDeadLettersRequest { filter: wire::encode_filter(filter) };
        Ok(reply(self.queue().redrive_dead_letters(request).await)?.count)
    }

    pub(crate) async fn purge(&self, filter: &DeadLetterFilter) -> Result<u64, Error> {
        let request = pb::PurgeDeadLettersRequest { filter: wire::encode_filter(filter) };
        Ok(reply(self.queue().purge_dead_letters(request).await)?.count)
    }

    pub(crate) async fn queue_status(&self) -> Result<QueueStatus, Error> {
        match reply(self.queue().get_queue_status(pb::GetQueueStatusRequest {}).await) {
            Err(Error::NoStore) => Ok(QueueStatus::default()),
            status => Ok(wire::decode_status(status?)?),
        }
    }
}

/// An executor of a release without this service has no store either.
fn reply<Message>(reply: Result<Response<Message>, Status>) -> Result<Message, Error> {
    let error = |status: Status| match status.code() {
        Code::Unimplemented => Error::NoStore,
        _ => Error::from_status(status),
    };
    reply.map(Response::into_inner).map_err(error)
}

/// One `Deliver` stream. However it ends, a call that it holds without a result is back in the queue.
#[must_use = "dropping this gives the call back"]
pub(crate) struct DeliveryStream {
    sender: mpsc::UnboundedSender<FromDeliverer>,
    responses: BoxStream<'static, Result<ToDeliverer, Error>>,
}

impl DeliveryStream {
    /// If the stream has ended, the next read says why.
    pub fn send(&self, message: FromDeliverer) {
        let _ = self.sender.send(message);
    }

    /// This is safe to cancel.
    pub async fn next(&mut self) -> Result<ToDeliverer, Error> {
        self.responses.try_next().await?.ok_or_else(|| Error::Unreachable("the executor ended the delivery".into()))
    }

    /// Half-closes and reads to the end, so that the stream is not reset. Returns whether a result was recorded.
    pub async fn close(self) -> Result<bool, Error> {
        drop(self.sender);
        self.responses.try_fold(false, async |seen, message| Ok(seen || message == ToDeliverer::Recorded)).await
    }
}
