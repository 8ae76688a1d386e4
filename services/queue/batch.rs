//! Carries out writes inside one transaction, and lists their effects.

use http::StatusCode;
use jiff::Timestamp;
use sqlx::AnyConnection;
use tracing::{debug, warn};

use super::{
    Settings, Shared, destination,
    retry::{self, Failure, Next, later},
    store::{
        StoreError,
        calls::{self, CallRow, NewCall, Summary},
        timers::{self, TimerRow},
    },
    write::{Action, Effect, Ending, Outcome, Sweep, Write},
};
use crate::contract::{
    AttemptId, AttemptResult, Enqueue, Error, InvocationId, InvocationState, Key, StoredCall, TimerResult,
};

/// The most rows of one kind that a sweep changes, so that it does not hold up the calls behind it.
const SWEEP_ROWS: usize = 100;

pub(super) struct Batch<'a> {
    queue: &'a Shared,
    settings: &'a Settings,
    connection: &'a mut AnyConnection,
    now: Timestamp,
    /// The size of the calls that have been inserted, which the counts do not show yet.
    added_bytes: u64,
    free_disk_bytes: u64,
    pub effects: Vec<Effect>,
}

impl<'a> Batch<'a> {
    pub fn new(queue: &'a Shared, settings: &'a Settings, connection: &'a mut AnyConnection) -> Self {
        let free_disk_bytes = settings.location.free_bytes();
        Self {
            queue,
            settings,
            connection,
            now: Timestamp::now(),
            added_bytes: 0,
            free_disk_bytes,
            effects: Vec::new(),
        }
    }

    pub async fn write(&mut self, write: &Write) -> Result<Outcome, StoreError> {
        match write {
            Write::Enqueue { call, .. } => return self.enqueue(call).await.map(Outcome::Enqueued),
            Write::Take { function, .. } => return self.take(function).await,
            Write::DeadLetters { action, ids, .. } => return self.change_dead_letters(*action, ids).await,
            Write::Sweep(sweep) => return self.sweep(sweep).await,
            Write::End { attempt, ending, .. } => self.end_attempt(*attempt, ending).await?,
            Write::Timer { trigger, row, firing } => {
                if let Some(call) = firing {
                    self.insert(call).await?;
                }
                self.set_timer(trigger, row.clone()).await?;
            }
        }
        Ok(Outcome::Done)
    }

    async fn enqueue(&mut self, call: &NewCall) -> Result<Result<InvocationId, Error>, StoreError> {
        if let Some(dedup) = &call.dedup
            && let Some(id) = calls::with_dedup(self.connection, dedup).await?
        {
            return Ok(Ok(id));
        }
        let added = self.added_bytes + call.bytes();
        if added > self.free_disk_bytes {
            return Ok(Err(Error::LimitReached("the store's disk is nearly full".into())));
        }
        if !self.queue.state.lock().backlogs.has_room(&call.function, added, self.settings.max_bytes) {
            return Ok(Err(Error::LimitReached(format!("{} has its share of --store-max-mib", call.function))));
        }
        self.insert(call).await?;
        Ok(Ok(call.id))
    }

    async fn insert(&mut self, call: &NewCall) -> Result<(), StoreError> {
        self.added_bytes += call.bytes();
        let after = calls::insert(self.connection, call).await?;
        self.effects.push(Effect::Call { before: None, after });
        Ok(())
    }

    async fn update(&mut self, before: Summary, stored: &StoredCall) -> Result<(), StoreError> {
        let after = calls::update(self.connection, stored).await?;
        self.effects.push(Effect::Call { before: Some(before), after: Some(after) });
        Ok(())
    }

    async fn delete(&mut self, id: InvocationId, state: InvocationState) -> Result<bool, StoreError> {
        let before = calls::delete(self.connection, id, state).await?;
        let was_there = before.is_some();
        self.effects.push(Effect::Call { before, after: None });
        Ok(was_there)
    }

    async fn set_timer(&mut self, trigger: &Key, row: Option<TimerRow>) -> Result<(), StoreError> {
        timers::set(self.connection, trigger, row.as_ref()).await?;
        self.effects.push(Effect::Timer(trigger.clone(), row));
        Ok(())
    }

    /// The attempt is counted before it begins, so that a call which kills its router cannot do so for ever.
    async fn take(&mut self, function: &Key) -> Result<Outcome, StoreError> {
        let Some(row) = calls::next_waiting(self.connection, function).await? else {
            self.effects.push(Effect::NoneWaiting(function.clone()));
            return Ok(Outcome::Taken(None));
        };
        if row.stored.expires_at <= self.now {
            self.move_on(row, Next::Fail(Failure::Expired)).await?;
            return Ok(Outcome::Taken(None));
        }
        let CallRow { mut stored, summary } = row;
        stored.state = InvocationState::Running;
        stored.attempts += 1;
        stored.since = self.now;
        self.update(summary, &stored).await?;
        Ok(Outcome::Taken(Some((AttemptId { id: stored.id, number: stored.attempts }, Box::new(stored.call)))))
    }

    /// A repeat is harmless, since a write is tried again if its commit may have failed.
    async fn end_attempt(&mut self, attempt: AttemptId, ending: &Ending) -> Result<(), StoreError> {
        let row = calls::get(self.connection, attempt.id).await?;
        let is_open = |row: &CallRow| row.stored.attempts == attempt.number && !row.stored.state.is_finished();
        let Some(mut row) = row.filter(is_open) else { return Ok(()) };
        let stored = &mut row.stored;
        let next = match ending {
            // A result counts even if the call has gone back to the queue, as long as nobody has taken it again.
            Ending::Result(result) => {
                stored.result = Some(result.clone());
                retry::after_attempt(stored, result.status, self.now, fastrand::f64())
            }
            _ if stored.state != InvocationState::Running => return Ok(()),
            Ending::HolderLost => retry::after_lost_holder(stored),
            Ending::NotSent => {
                stored.attempts = stored.attempts.saturating_sub(1);
                Next::RetryAt(stored.accepted_at)
            }
        };
        self.move_on(row, next).await
    }

    async fn move_on(&mut self, row: CallRow, next: Next) -> Result<(), StoreError> {
        let CallRow { mut stored, summary } = row;
        stored.since = self.now;
        match next {
            Next::RetryAt(due) => {
                stored.state = InvocationState::Waiting;
                stored.since = due;
            }
            Next::Succeed => {
                stored.state = InvocationState::Succeeded;
                stored.expires_at = later(self.now, self.settings.result_ttl);
                self.tell_destination(&stored, stored.call.policy.on_success.as_ref(), "Success").await?;
                stored.call.request = stored.call.request.without_content();
            }
            Next::Fail(failure) => {
                debug!(function = %stored.function, reason = failure.reason(), "a call is a dead letter");
                stored.state = InvocationState::Dead;
                stored.reason = Some(failure.reason().to_owned());
                stored.expires_at = later(self.now, self.settings.dead_letter_ttl);
                self.tell_destination(&stored, stored.call.policy.on_failure.as_ref(), failure.condition()).await?;
            }
        }
        // What is left of a nearly full disk must last until the backlog has run.
        if self.free_disk_bytes == 0 {
            stored.result = stored.result.map(|result| result.with_body_up_to(0));
        }
        if stored.state.is_finished() {
            self.tell_timer(&stored).await?;
        }
        self.update(summary, &stored).await
    }

    /// The call is stored even beyond the store's limit, since nobody could be told to try again.
    async fn tell_destination(
        &mut self,
        ended: &StoredCall,
        to: Option<&Key>,
        condition: &str,
    ) -> Result<(), StoreError> {
        let Some(destination) = to else { return Ok(()) };
        let function = &ended.function;
        if ended.call.depth >= destination::MAX_DEPTH {
            warn!(%function, %destination, "a destination is not called, since the chain of them is too long");
            return Ok(());
        }
        let request = destination::request(ended, condition);
        let enqueue = Enqueue { id: InvocationId::generate(), function: destination.clone(), request, dedup_key: None };
        match self.queue.functions.prepare(enqueue, ended.call.depth + 1, None) {
            Ok(call) => self.insert(&call).await?,
            Err(error) => warn!(%function, "a destination is not called: {error}"),
        }
        Ok(())
    }

    async fn tell_timer(&mut self, ended: &StoredCall) -> Result<(), StoreError> {
        let Some(trigger) = &ended.call.time_trigger else { return Ok(()) };
        let row = timers::get(self.connection, trigger).await?;
        let Some(row) = row.filter(|row| row.running == Some(ended.id)) else { return Ok(()) };
        let status = ended.result.as_ref().map(|result| result.status.as_u16().into());
        let last = TimerResult { id: ended.id, finished_at: self.now, status, reason: ended.reason.clone() };
        self.set_timer(trigger, Some(TimerRow { running: None, last: Some(last), ..row })).await
    }

    async fn change_dead_letters(&mut self, action: Action, ids: &[InvocationId]) -> Result<Outcome, StoreError> {
        let mut count = 0;
        for &id in ids {
            count += u64::from(match action {
                Action::Redrive => self.redrive(id).await?,
                Action::Purge => self.delete(id, InvocationState::Dead).await?,
            });
        }
        Ok(Outcome::Counted(count))
    }

    async fn redrive(&mut self, id: InvocationId) -> Result<bool, StoreError> {
        let row = calls::get(self.connection, id).await?.filter(|row| row.stored.state == InvocationState::Dead);
        let Some(CallRow { stored, summary }) = row else { return Ok(false) };
        let stored = StoredCall {
            state: InvocationState::Waiting,
            attempts: 0,
            accepted_at: self.now,
            since: self.now,
            expires_at: later(self.now, stored.call.policy.max_age),
            result: None,
            reason: None,
            ..stored
        };
        self.update(summary, &stored).await?;
        Ok(true)
    }

    async fn sweep(&mut self, sweep: &Sweep) -> Result<Outcome, StoreError> {
        let mut has_more = self.expire_waiting().await? == SWEEP_ROWS;
        has_more |= self.fail_calls_of(&sweep.deleted_functions).await? == SWEEP_ROWS;
        has_more |= self.delete_expired(InvocationState::Dead).await? == SWEEP_ROWS;
        has_more |= self.delete_expired(InvocationState::Succeeded).await? == SWEEP_ROWS;
        has_more |= self.delete_oldest_results(sweep.excess_result_bytes).await? == SWEEP_ROWS;
        for function in &sweep.changed_functions {
            let oldest = calls::oldest(self.connection, function).await?;
            self.effects.push(Effect::Oldest(function.clone(), oldest));
        }
        self.settings.location.shrink(self.connection).await?;
        Ok(Outcome::Swept { has_more })
    }

    async fn expire_waiting(&mut self) -> Result<usize, StoreError> {
        let expired = calls::first_to_expire(self.connection, InvocationState::Waiting, self.now, SWEEP_ROWS).await?;
        for (id, _) in &expired {
            if let Some(row) = calls::get(self.connection, *id).await? {
                self.move_on(row, Next::Fail(Failure::Expired)).await?;
            }
        }
        Ok(expired.len())
    }

    /// As in Fission, such a call ends as if it had been answered with 404.
    async fn fail_calls_of(&mut self, deleted: &[Key]) -> Result<usize, StoreError> {
        let error = Some("function_not_found".to_owned());
        let result = AttemptResult { error, ..AttemptResult::without_body(StatusCode::NOT_FOUND) };
        let mut count = 0;
        for function in deleted {
            while count < SWEEP_ROWS
                && let Some(mut row) = calls::next_waiting(self.connection, function).await?
            {
                row.stored.result = Some(result.clone());
                self.move_on(row, Next::Fail(Failure::Http4xx)).await?;
                count += 1;
            }
        }
        Ok(count)
    }

    async fn delete_expired(&mut self, state: InvocationState) -> Result<usize, StoreError> {
        let expired = calls::first_to_expire(self.connection, state, self.now, SWEEP_ROWS).await?;
        for (id, _) in &expired {
            self.delete(*id, state).await?;
        }
        Ok(expired.len())
    }

    async fn delete_oldest_results(&mut self, mut excess_bytes: u64) -> Result<usize, StoreError> {
        let state = InvocationState::Succeeded;
        let limit = if excess_bytes == 0 { 0 } else { SWEEP_ROWS };
        let mut count = 0;
        for (id, bytes) in calls::first_to_expire(self.connection, state, Timestamp::MAX, limit).await? {
            if excess_bytes > 0 {
                self.delete(id, state).await?;
                excess_bytes = excess_bytes.saturating_sub(bytes);
                count += 1;
            }
        }
        Ok(count)
    }
}
