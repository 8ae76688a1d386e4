//! Asynchronous calls and timers. The executor owns this, and routers reach it through `tapline.v1.Queue`.
//!
//! - `api` takes a call, and `writer` commits it to the `store` together with whatever else is waiting.
//! - `backlogs` counts the rows, so that `deliveries` can offer a function to a router without asking the database.
//!   The router gets a slot first, and only then takes the call.
//! - `batch` has what each write does to the rows. `retry` and `destination` say what follows an attempt.
//! - `timers` says when a TimeTrigger fires. A firing is a call like any other.
//!
//! The database is the truth. Memory changes only after a commit, and is read again after any failure.

mod api;
mod backlogs;
mod batch;
mod deliveries;
mod destination;
mod functions;
mod metrics;
mod retry;
mod store;
#[cfg(test)]
mod tests;
mod timers;
mod write;
mod writer;

use std::{collections::VecDeque, num::NonZeroU32, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::sync::Notify;

use self::{backlogs::Backlogs, deliveries::Deliveries, store::Reader, timers::Timers, write::Write};
pub(crate) use self::{functions::Functions, store::Location};
use crate::{catalog::Change, contract::Error};

#[derive(Clone)]
pub(crate) struct Settings {
    pub location: Location,
    /// For unfinished calls and dead letters. Results may take a quarter of it besides.
    pub max_bytes: u64,
    /// The most calls of one function that run at once, unless the function says otherwise.
    pub concurrency: NonZeroU32,
    pub result_ttl: Duration,
    pub dead_letter_ttl: Duration,
    /// Whether executors take over from one another, so that a start is a fail-over and not the end of an outage.
    pub has_failover: bool,
}

#[derive(Clone)]
pub(crate) struct Queue(Arc<Shared>);

struct Shared {
    /// `None` if there is no store.
    settings: Option<Settings>,
    functions: Arc<dyn Functions>,
    /// Never held across an await. `functions` may be asked while it is held.
    state: Mutex<State>,
    /// Wakes the writer.
    has_work: Notify,
    reader: Reader,
}

#[derive(Default)]
struct State {
    /// Why the store cannot be used. `None` also while it is first being opened, when writes and reads wait.
    failure: Option<String>,
    writes: VecDeque<Write>,
    /// The size of the new calls in `writes`.
    unwritten_bytes: u64,
    backlogs: Backlogs,
    deliveries: Deliveries,
    timers: Timers,
}

impl Queue {
    pub fn new(settings: Option<Settings>, functions: Arc<dyn Functions>) -> Self {
        let state = Mutex::default();
        Self(Arc::new(Shared { settings, functions, state, has_work: Notify::new(), reader: Reader::default() }))
    }

    /// Takes note of changes that `Functions` already shows.
    pub fn apply(&self, changes: &[Change]) {
        self.0.update(|state| {
            for change in changes {
                match change {
                    Change::TimeTrigger(trigger) => state.timers.set_trigger(&trigger.key, Some(trigger.clone())),
                    Change::TimeTriggerRemoved(key) => state.timers.set_trigger(key, None),
                    Change::Function(function) => state.backlogs.function_changed(function.config.meta.key()),
                    _ => {}
                }
            }
        });
        self.0.has_work.notify_one();
    }

    /// Once `run` has been dropped, this sends the routers and the callers that still wait to the next leader.
    pub fn stop(&self) {
        let mut state = self.0.state.lock();
        state.failure = Some("the executor is stopping".to_owned());
        state.writes.clear();
        state.deliveries.refuse_all(&Error::Standby(None));
    }
}

impl Shared {
    /// Changes the state, makes the offers that have become possible, and wakes the writer if there is work for it.
    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state);
        let State { failure, writes, backlogs, deliveries, .. } = &mut *state;
        if let Some(settings) = self.settings.as_ref().filter(|_| failure.is_none()) {
            deliveries.make_offers(backlogs, |queue| self.functions.capacity(queue, settings.concurrency));
        }
        if !writes.is_empty() {
            self.has_work.notify_one();
        }
        result
    }
}
