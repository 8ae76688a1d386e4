//! The pod starts that are in progress for one revision of a function, and the back-off after one has failed.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use backon::{BackoffBuilder, ExponentialBuilder};

use crate::executor::{
    backend::StartError,
    ledger::{Command, StartId, context::Context, pod::Origin},
};

/// How many starts may run at once until the code has loaded, so that a broken function does not use up the pool.
const MAX_UNPROVEN_STARTS: usize = 2;
/// The delays after each failure to load, of which the last one repeats. It has no jitter, so the ledger stays
/// deterministic.
const LOAD_BACK_OFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(500))
    .with_max_delay(Duration::from_secs(10))
    .with_max_times(6);
/// The delay after a start that found no pod. It is short, because such a start wastes no pod and one can become
/// available at any moment.
const NO_POD_DELAY: Duration = Duration::from_millis(250);

/// `None` if there has been no failure.
pub(super) fn load_back_off(failures: usize) -> Option<Duration> {
    LOAD_BACK_OFF.build().take(failures).last()
}

#[derive(Default)]
pub(in crate::executor::ledger) struct Starts {
    pub in_progress: BTreeMap<StartId, Origin>,
    /// Those of them that the back end has not yet found a pod for. Only these are cancelled when waiters leave.
    without_pod: BTreeSet<StartId>,
    last_outcome: Option<Result<(), Failure>>,
}

pub(in crate::executor::ledger) struct Failure {
    pub error: StartError,
    pub retry_at: Instant,
    /// How many attempts in a row have failed to load. Starts that ran in parallel count as one attempt, or a single
    /// burst would go straight to the longest delay.
    failed_loads: usize,
    /// Starts with a higher id began after this failure, and so belong to the next attempt.
    last_serial: StartId,
}

impl Starts {
    pub fn len(&self) -> usize {
        self.in_progress.len()
    }

    pub fn insert(&mut self, id: StartId, origin: Origin) {
        self.in_progress.insert(id, origin);
        self.without_pod.insert(id);
    }

    pub fn mark_has_pod(&mut self, id: StartId) {
        self.without_pod.remove(&id);
    }

    pub fn remove(&mut self, id: StartId) -> Option<Origin> {
        self.without_pod.remove(&id);
        self.in_progress.remove(&id)
    }

    pub fn has_any_without_pod(&self) -> bool {
        !self.without_pod.is_empty()
    }

    pub fn cancel_podless_above(&mut self, cx: &mut Context, wanted: usize) {
        while self.len() > wanted
            && let Some(id) = self.without_pod.pop_last()
        {
            self.in_progress.remove(&id);
            cx.commands.push(Command::CancelStart(id));
        }
    }

    /// Also forgets the last outcome, so that new code is tried without a delay.
    pub fn cancel_all(&mut self, cx: &mut Context) {
        cx.commands.extend(std::mem::take(self).in_progress.into_keys().map(Command::CancelStart));
    }

    /// How many more starts may run beside those in progress.
    pub fn allowed_in_parallel(&self) -> usize {
        let limit = match self.last_outcome {
            None => MAX_UNPROVEN_STARTS,
            Some(Ok(())) => usize::MAX,
            Some(Err(_)) => 1,
        };
        limit.saturating_sub(self.len())
    }

    pub fn last_failure(&self) -> Option<&Failure> {
        self.last_outcome.as_ref()?.as_ref().err()
    }

    pub fn record_success(&mut self) {
        self.last_outcome = Some(Ok(()));
    }

    pub fn record_failure(&mut self, cx: &Context, id: StartId, error: StartError) {
        let failed_loads = match (&error, self.last_failure()) {
            (StartError::NoPod(_), _) => 0,
            (StartError::Load(_), Some(last)) => last.failed_loads + usize::from(id > last.last_serial),
            (StartError::Load(_), None) => 1,
        };
        let retry_at = cx.now + load_back_off(failed_loads).unwrap_or(NO_POD_DELAY);
        self.last_outcome = Some(Err(Failure { error, retry_at, failed_loads, last_serial: cx.last_serial }));
    }
}
