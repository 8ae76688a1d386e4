//! The one task that writes to the store. It commits all that is waiting in one transaction, so that many calls share
//! one wait for the disk.

use std::{
    convert::Infallible,
    future::pending,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::{
    Queue, Settings, Shared, State,
    batch::Batch,
    store::{self, Store, StoreError, calls, within_timeout},
    write::{Effect, Outcome, Sweep, Write},
};
use crate::contract::{Error, InvocationState};

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
const REOPEN_INTERVAL: Duration = Duration::from_millis(500);
/// With these, a transaction stays well within its time limit even over a slow network.
const MAX_BATCH_WRITES: usize = 256;
const MAX_BATCH_BYTES: u64 = 16 << 20;
/// A function that is deleted and made again within this time keeps its calls.
const DELETED_FUNCTION_WAIT: Duration = Duration::from_secs(5);
/// How long a router has to resume an attempt that an earlier leader gave it. It has as long to resume its leases.
const RESUME_WAIT: Duration = Duration::from_secs(10);
/// The same where workers end with their executor, so that only a result that was on its way can still come.
const LOCAL_RESUME_WAIT: Duration = Duration::from_secs(1);

impl Queue {
    /// Must not run before `Functions` shows the whole catalog, or it would take every function for deleted.
    pub async fn run(self) -> Infallible {
        let Some(settings) = &self.0.settings else { return pending().await };
        let writer = Writer { queue: &self.0, settings, term: fastrand::i64(1..) };
        loop {
            let Err(error) = writer.serve().await;
            writer.queue.update(|state| state.fail(&error));
            sleep(REOPEN_INTERVAL).await;
        }
    }
}

struct Writer<'a> {
    queue: &'a Shared,
    settings: &'a Settings,
    term: i64,
}

impl Writer<'_> {
    async fn serve(&self) -> Result<Infallible, StoreError> {
        let opened = Store::open(&self.settings.location, self.term, || self.queue.functions.is_leading()).await;
        self.queue.reader.note_opening(&opened);
        let mut store = opened?;
        self.load(&mut store).await?;
        let mut next_sweep = Instant::now();
        loop {
            let is_sweep_due = next_sweep <= Instant::now();
            if is_sweep_due {
                next_sweep = Instant::now() + SWEEP_INTERVAL;
            }
            let (writes, next_work) = self.queue.update(|state| self.collect(state, is_sweep_due));
            if writes.is_empty() {
                let wait = next_work.min(next_sweep.saturating_duration_since(Instant::now()));
                let _ = timeout(wait, self.queue.has_work.notified()).await;
                continue;
            }
            match within_timeout(self.commit(&mut store, &writes)).await {
                Ok((outcomes, effects)) => {
                    if outcomes.iter().any(|outcome| matches!(outcome, Outcome::Swept { has_more: true })) {
                        next_sweep = Instant::now();
                    }
                    self.queue.update(|state| state.committed(writes.into_iter().zip(outcomes), effects));
                }
                Err(error) => {
                    self.queue.state.lock().writes.extend(writes);
                    return Err(error);
                }
            }
        }
    }

    /// Reads the counts and the timers. It has no time limit, since it reads every row.
    async fn load(&self, store: &mut Store) -> Result<(), StoreError> {
        let now = Timestamp::now();
        let mut transaction = store.begin().await?;
        let totals = calls::totals(&mut transaction, now).await?;
        let running = calls::running(&mut transaction).await?;
        let timers = store::timers::all(&mut transaction).await?;
        transaction.commit().await?;
        let has_failover = self.settings.has_failover;
        self.queue.update(|state| {
            if state.failure.take().is_some() {
                info!("the store can be used again");
            }
            state.backlogs.reset(totals, now);
            let wait = if has_failover { RESUME_WAIT } else { LOCAL_RESUME_WAIT };
            state.deliveries.inherit(running, Instant::now() + wait);
            state.timers.reset(timers, has_failover.then_some(now));
        });
        Ok(())
    }

    /// Returns the next transaction's writes, and how soon a retry or a timer is due.
    fn collect(&self, state: &mut State, is_sweep_due: bool) -> (Vec<Write>, Duration) {
        let now = Timestamp::now();
        let State { timers, backlogs, .. } = state;
        let has_room = |call: &calls::NewCall| {
            backlogs.has_room(&call.function, call.bytes(), self.settings.max_bytes)
                && self.settings.location.free_bytes() > 0
        };
        // These come first, since they were worked out from the rows as they are before this transaction.
        let mut writes = timers.due(now, &self.queue.functions, has_room, MAX_BATCH_WRITES);
        let mut bytes = 0;
        while writes.len() < MAX_BATCH_WRITES
            && bytes < MAX_BATCH_BYTES
            && let Some(write) = state.writes.pop_front()
        {
            bytes += write.bytes();
            writes.push(write);
        }
        if is_sweep_due {
            writes.push(Write::Sweep(self.plan_sweep(state)));
        }
        let next = state.backlogs.release_retries(now).into_iter().fold(state.timers.next_check(), Timestamp::min);
        (writes, now.duration_until(next).try_into().unwrap_or_default())
    }

    fn plan_sweep(&self, state: &mut State) -> Sweep {
        let now = Instant::now();
        let functions = &self.queue.functions;
        state.writes.extend(state.deliveries.give_up_inherited(now));
        state.backlogs.prune(|function| functions.function(function).is_some());
        let excess_result_bytes = state.backlogs.result_bytes.saturating_sub(self.settings.max_bytes / 4);
        let mut sweep = Sweep { deleted_functions: Vec::new(), changed_functions: Vec::new(), excess_result_bytes };
        let active = state.backlogs.of.iter().filter(|(_, backlog)| backlog.waiting > 0 || backlog.is_oldest_stale);
        for function in active.map(|(function, _)| function.clone()).collect::<Vec<_>>() {
            // This also gives a turn to a function whose pause is over.
            let backlog = state.backlogs.edit(&function);
            let is_missing = functions.target(&function).is_none() && functions.is_listed(&function.namespace);
            backlog.missing_since = is_missing.then(|| backlog.missing_since.unwrap_or(now));
            if backlog.missing_since.is_some_and(|since| now >= since + DELETED_FUNCTION_WAIT) {
                sweep.deleted_functions.push(function.clone());
            }
            if sweep.changed_functions.len() < MAX_BATCH_WRITES && std::mem::take(&mut backlog.is_oldest_stale) {
                sweep.changed_functions.push(function);
            }
        }
        sweep
    }

    async fn commit(&self, store: &mut Store, writes: &[Write]) -> Result<(Vec<Outcome>, Vec<Effect>), StoreError> {
        let mut transaction = store.begin().await?;
        let mut batch = Batch::new(self.queue, self.settings, &mut transaction);
        let mut outcomes = Vec::with_capacity(writes.len());
        for write in writes {
            outcomes.push(batch.write(write).await?);
        }
        let effects = batch.effects;
        transaction.commit().await?;
        Ok((outcomes, effects))
    }
}

impl State {
    fn committed(&mut self, writes: impl Iterator<Item = (Write, Outcome)>, effects: Vec<Effect>) {
        let now = Timestamp::now();
        for effect in effects {
            self.repeat(effect, now);
        }
        for (write, outcome) in writes {
            // A caller that has left needs no answer.
            match (write, outcome) {
                (Write::Enqueue { call, reply }, Outcome::Enqueued(result)) => {
                    self.unwritten_bytes = self.unwritten_bytes.saturating_sub(call.bytes());
                    let _ = reply.send(result);
                }
                (Write::Take { stream, function }, Outcome::Taken(taken)) => {
                    self.writes.extend(self.deliveries.taken(stream, &function, taken, &mut self.backlogs));
                }
                (Write::End { attempt, stream, .. }, _) => self.deliveries.recorded(attempt, stream),
                (Write::DeadLetters { reply, .. }, Outcome::Counted(count)) => drop(reply.send(Ok(count))),
                _ => {}
            }
        }
    }

    fn repeat(&mut self, effect: Effect, now: Timestamp) {
        match effect {
            Effect::Call { before, after } => {
                before.iter().for_each(|before| self.backlogs.remove(before));
                let Some(after) = after else { return };
                self.backlogs.add(&after, 1, now);
                let backlog = self.backlogs.edit(&after.function);
                if before.is_none() && backlog.waiting + backlog.running == 1 {
                    backlog.oldest = Some(after.since);
                }
                backlog.totals.accepted += u64::from(before.is_none());
                backlog.totals.succeeded += u64::from(after.state == InvocationState::Succeeded);
                backlog.totals.died += u64::from(after.state == InvocationState::Dead);
            }
            Effect::Timer(trigger, row) => self.timers.set_row(&trigger, row),
            Effect::Oldest(function, oldest) => self.backlogs.edit(&function).oldest = oldest,
            Effect::NoneWaiting(function) => self.backlogs.forget_waiting(&function),
        }
    }

    /// Refuses the writes that somebody waits for. The ends of attempts are kept for when the store is back.
    fn fail(&mut self, error: &StoreError) {
        if self.failure.replace(error.to_string()) != self.failure {
            warn!("asynchronous calls are refused and timers wait, since the store cannot be used: {error}");
        }
        if let StoreError::TakenOver = error {
            self.deliveries.refuse_all(&Error::Standby(None));
        }
        self.unwritten_bytes = 0;
        for write in std::mem::take(&mut self.writes) {
            match write {
                Write::Enqueue { reply, .. } => drop(reply.send(Err(error.into()))),
                Write::DeadLetters { reply, .. } => drop(reply.send(Err(error.into()))),
                Write::Take { stream, function } => {
                    self.deliveries.taken(stream, &function, None, &mut self.backlogs);
                }
                Write::End { .. } => self.writes.push_back(write),
                Write::Timer { .. } | Write::Sweep(_) => {}
            }
        }
    }
}
