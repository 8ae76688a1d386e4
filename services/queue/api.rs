//! Implements the `tapline.v1.Queue` service.

use std::sync::Arc;

use futures_util::StreamExt;
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::UnboundedReceiverStream;

use super::{
    Queue, Settings, Shared, State,
    store::{Read, calls},
    write::{Action, Reply, StreamId, Write},
};
use crate::contract::{
    DeadLetterFilter, Enqueue, Error, FromDeliverer, InvocationId, InvocationState, OpenDelivery, QueueInfo,
    QueueStatus, StoreInfo, StoredCall, ToDeliverer,
    server::{Call, DeliveryGuard, QueueApi},
};

/// The most memory for calls that wait to be committed.
const MAX_UNWRITTEN_BYTES: u64 = 128 << 20;
/// How many dead letters one transaction redrives or purges.
const DEAD_LETTERS_PER_WRITE: u32 = 100;

impl QueueApi for Queue {
    async fn enqueue(&self, enqueue: Enqueue) -> Result<InvocationId, Error> {
        self.settings()?;
        let call = self.0.functions.prepare(enqueue, 0, None)?;
        self.write(|reply| Write::Enqueue { call, reply }).await
    }

    fn deliver(&self, open: OpenDelivery) -> Result<Call<dyn DeliveryGuard, Result<ToDeliverer, Error>>, Error> {
        self.settings()?;
        let (sender, messages) = mpsc::unbounded_channel();
        let id = self.0.update(|state| state.deliveries.open(open, sender));
        let guard = Box::new(StreamGuard { queue: self.0.clone(), id });
        Ok(Call { guard, messages: UnboundedReceiverStream::new(messages).boxed() })
    }

    async fn invocation(&self, id: InvocationId) -> Result<StoredCall, Error> {
        let found = self.read(|connection| Box::pin(calls::get(connection, id))).await?;
        found.map(|row| row.stored).ok_or_else(|| Error::NotFound(format!("there is no call {id}")))
    }

    async fn dead_letters(
        &self,
        filter: &DeadLetterFilter,
        page_size: u32,
        mut after: Option<InvocationId>,
    ) -> Result<Vec<StoredCall>, Error> {
        let mut page = Vec::new();
        // One that is redriven or purged meanwhile is made up for, since a short page says that it is the last.
        while let ids = self.dead_letter_ids(filter, page_size - page.len() as u32, after).await?
            && let Some(&last) = ids.last()
        {
            after = Some(last);
            for id in ids {
                let found = self.read(|connection| Box::pin(calls::get(connection, id))).await?;
                let Some(mut stored) = found.map(|row| row.stored) else { continue };
                stored.call.request = stored.call.request.without_content();
                stored.result = stored.result.map(|result| result.with_body_up_to(0));
                page.extend((stored.state == InvocationState::Dead).then_some(stored));
            }
        }
        Ok(page)
    }

    async fn redrive(&self, filter: DeadLetterFilter) -> Result<u64, Error> {
        self.change_dead_letters(Action::Redrive, &filter).await
    }

    async fn purge(&self, filter: DeadLetterFilter) -> Result<u64, Error> {
        self.change_dead_letters(Action::Purge, &filter).await
    }

    fn status(&self) -> QueueStatus {
        let state = self.0.state.lock();
        let store = self.0.settings.as_ref().map(|settings| StoreInfo {
            kind: settings.location.kind().to_owned(),
            error: state.failure.clone(),
            bytes: state.backlogs.bytes,
            max_bytes: settings.max_bytes,
        });
        let queues = state.backlogs.of.iter().map(|(function, backlog)| QueueInfo {
            function: function.clone(),
            waiting: backlog.waiting,
            running: backlog.running,
            dead_letters: backlog.dead,
            oldest: backlog.oldest(),
            blocked: backlog.pause.as_ref().filter(|_| backlog.waiting > 0).map(|pause| pause.cause.clone()),
        });
        let mut timers = state.timers.infos();
        for timer in timers.iter_mut().filter(|_| store.is_none()) {
            timer.problem.get_or_insert_with(|| Error::NoStore.to_string());
        }
        QueueStatus { store, queues: queues.collect(), timers }
    }
}

impl Queue {
    fn settings(&self) -> Result<&Settings, Error> {
        self.0.settings.as_ref().ok_or(Error::NoStore)
    }

    /// Returns once the write is committed.
    async fn write<T>(&self, write: impl FnOnce(Reply<T>) -> Write) -> Result<T, Error> {
        let (reply, outcome) = oneshot::channel();
        let write = write(reply);
        self.0.update(|state| {
            if let Some(cause) = &state.failure {
                return Err(Error::StoreUnavailable(cause.clone()));
            }
            if state.unwritten_bytes + write.bytes() > MAX_UNWRITTEN_BYTES {
                return Err(Error::StoreUnavailable("calls arrive faster than the database stores them".into()));
            }
            state.unwritten_bytes += write.bytes();
            state.writes.push_back(write);
            Ok(())
        })?;
        outcome.await.unwrap_or(Err(Error::Standby(None)))
    }

    async fn read<T>(&self, read: impl Read<T>) -> Result<T, Error> {
        self.0.reader.read(&self.settings()?.location, read).await.map_err(|error| Error::from(&error))
    }

    async fn dead_letter_ids(
        &self,
        filter: &DeadLetterFilter,
        limit: u32,
        after: Option<InvocationId>,
    ) -> Result<Vec<InvocationId>, Error> {
        self.read(|connection| Box::pin(calls::dead_letters(connection, filter.clone(), limit, after))).await
    }

    /// It goes through the ids once, so it ends even if the calls that it redrives die again at once.
    async fn change_dead_letters(&self, action: Action, filter: &DeadLetterFilter) -> Result<u64, Error> {
        self.settings()?;
        let change = |ids| self.write(move |reply| Write::DeadLetters { action, ids, reply });
        let mut count = 0;
        for ids in filter.ids.chunks(DEAD_LETTERS_PER_WRITE as usize) {
            count += change(ids.to_vec()).await?;
        }
        let mut after = None;
        while filter.ids.is_empty()
            && let ids = self.dead_letter_ids(filter, DEAD_LETTERS_PER_WRITE, after).await?
            && let Some(&last) = ids.last()
        {
            after = Some(last);
            count += change(ids).await?;
        }
        Ok(count)
    }
}

struct StreamGuard {
    queue: Arc<Shared>,
    id: StreamId,
}

impl DeliveryGuard for StreamGuard {
    fn on_message(&mut self, message: FromDeliverer) {
        self.queue.update(|State { writes, deliveries, backlogs, .. }| {
            writes.extend(deliveries.message(self.id, message, backlogs));
        });
    }
}

impl Drop for StreamGuard {
    fn drop(&mut self) {
        self.queue.update(|State { writes, deliveries, backlogs, .. }| {
            writes.extend(deliveries.ended(self.id, backlogs));
        });
    }
}
