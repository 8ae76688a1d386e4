//! Decides when a function gets another pod.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use super::{
    Command, Desk, RetireReason, StartId, StartReason,
    account::Account,
    pod::{Origin, Pod},
    routers::PAUSED_AFTER,
};
use crate::{
    contract::{Answer, Error, PodName, RouterId},
    executor::backend::{Endpoint, StartError},
};

const ANSWER_TIMEOUT: Duration = Duration::from_millis(250);
/// A holder that is no router can't be asked, but its next acquire can overtake its release all the same.
const RELEASE_GRACE: Duration = Duration::from_millis(25);
/// Starts at once of code that has never loaded, so that a broken function burns no pool.
const MAX_UNPROVEN_STARTS: usize = 2;
const FIRST_BACK_OFF: Duration = Duration::from_millis(500);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(10);
/// Such a start spoils no pod, and room can appear at any moment.
const NO_POD_BACK_OFF: Duration = Duration::from_millis(250);
/// The most holders that the reason for a start names.
const MAX_NAMED_HOLDERS: usize = 8;

pub(super) struct Supply {
    pub starts: BTreeMap<StartId, Origin>,
    /// Those of `starts` that still wait for a pod to load into.
    queued: BTreeSet<StartId>,
    /// How many pods someone asked for, until they serve or one fails.
    pub pods_to_warm: usize,
    /// Why the next pod is started, if the function has none by then.
    pub next_reason: StartReason,
    record: Record,
    round: Option<Round>,
}

/// How starts of the current revision have gone.
enum Record {
    Unproven,
    Loads,
    Failing {
        pause: Duration,
        /// Starts with a higher id began after the failure.
        retries_after: StartId,
        retry_at: Instant,
        error: StartError,
    },
}

/// Asks every holder whether its leases are really busy.
struct Round {
    id: u64,
    /// The last place in the queue when it opened. The answers say nothing of those who came later.
    through: u64,
    awaited: BTreeSet<RouterId>,
    earliest_end: Instant,
    deadline: Instant,
}

impl Default for Supply {
    fn default() -> Self {
        Self {
            starts: BTreeMap::new(),
            queued: BTreeSet::new(),
            pods_to_warm: 0,
            next_reason: StartReason::FirstCall,
            record: Record::Unproven,
            round: None,
        }
    }
}

impl Supply {
    pub fn start_over(&mut self, desk: &mut Desk) {
        desk.commands.extend(std::mem::take(&mut self.starts).into_keys().map(Command::CancelStart));
        self.queued.clear();
        self.pods_to_warm = 0;
        self.record = Record::Unproven;
        self.round = None;
    }

    pub fn note_that_it_began(&mut self, start: StartId) {
        self.queued.remove(&start);
    }

    fn remove_start(&mut self, start: StartId) -> Option<Origin> {
        self.queued.remove(&start);
        self.starts.remove(&start)
    }

    pub fn note_that_it_loads(&mut self) {
        self.record = Record::Loads;
    }

    pub fn round_awaiting(&self, router: &RouterId) -> Option<u64> {
        self.round.as_ref().filter(|round| round.awaited.contains(router)).map(|round| round.id)
    }

    pub fn answered(&mut self, desk: &mut Desk, router: &RouterId, answer: &Answer) {
        let Some(round) = self.round.as_mut().filter(|round| round.id == answer.round) else { return };
        if answer.has_idle {
            // A new number asks again, but under the same deadline.
            round.id = desk.next_serial();
        } else {
            round.awaited.remove(router);
        }
    }

    pub fn last_error(&self) -> Option<&StartError> {
        match &self.record {
            Record::Failing { error, .. } => Some(error),
            _ => None,
        }
    }
}

impl Account {
    /// False if the start was cancelled meanwhile, so that the pod is not wanted.
    pub fn started(&mut self, desk: &mut Desk, start: StartId, name: PodName, endpoint: Endpoint) -> bool {
        let Some(origin) = self.supply.remove_start(start) else {
            return self.outdated_started(desk, start, name, endpoint);
        };
        self.discard_outdated(desk, &RetireReason::Changed);
        self.supply.note_that_it_loads();
        self.cold_starts += 1;
        self.pods.insert(name, Pod::new(origin, endpoint, self.route.limits.function_timeout, desk.now));
        if self.counted_pods() - self.supply.starts.len() >= self.supply.pods_to_warm {
            self.supply.pods_to_warm = 0;
        }
        true
    }

    pub fn warm(&mut self, desk: &Desk, pods: usize) {
        self.pods.values_mut().for_each(|pod| pod.last_used = desk.now);
        let pods = pods.min(self.route.limits.concurrency.get() as usize);
        if pods > self.counted_pods() - self.supply.starts.len() {
            self.supply.pods_to_warm = self.supply.pods_to_warm.max(pods);
        }
    }

    pub fn warm_pods(&mut self, desk: &mut Desk) {
        if self.supply.pods_to_warm == 0 {
            return;
        }
        for _ in 0..self.supply.pods_to_warm.saturating_sub(self.counted_pods()).min(self.room()) {
            self.start(desk, StartReason::Warmed);
        }
    }

    pub fn start_failed(&mut self, desk: &mut Desk, start: StartId, error: StartError) {
        if self.supply.remove_start(start).is_none() {
            return self.outdated_start_failed(start);
        }
        self.supply.pods_to_warm = 0;
        // Starts that ran side by side are one attempt, or a burst would go straight to the longest pause.
        let pause = match self.supply.record {
            _ if matches!(error, StartError::NoPod(_)) => NO_POD_BACK_OFF,
            Record::Failing { pause, retries_after, .. } if start > retries_after => (pause * 2).min(LONGEST_BACK_OFF),
            Record::Failing { pause, .. } => pause,
            _ => FIRST_BACK_OFF,
        };
        self.supply.record = Record::Failing { pause, retries_after: desk.serial, retry_at: desk.now + pause, error };
    }

    pub fn starting_slots(&self) -> usize {
        if self.is_replicated() {
            return if self.serving_pods() == 0 { usize::MAX } else { 0 };
        }
        self.supply.starts.len().saturating_mul(self.slots_per_pod())
    }

    /// Cancels the starts that nobody waits for and that have not begun, newest first.
    pub fn cancel_surplus_starts(&mut self, desk: &mut Desk) {
        if self.supply.queued.is_empty() {
            return;
        }
        let for_waiters = self.queue.len().div_ceil(self.slots_per_pod());
        let for_warming = self.supply.pods_to_warm.saturating_sub(self.counted_pods() - self.supply.starts.len());
        // Otherwise a function whose callers give up before a pod is to be had would never get one.
        let for_next_caller = usize::from(self.serving_pods() == 0);
        while self.supply.starts.len() > for_waiters.max(for_warming).max(for_next_caller)
            && let Some(id) = self.supply.queued.pop_last()
        {
            self.supply.starts.remove(&id);
            desk.commands.push(Command::CancelStart(id));
        }
    }

    /// Starts the pods that are known to be needed, and says when more may be known.
    pub fn start_pods(&mut self, desk: &mut Desk) -> Option<Instant> {
        // After a pause of the executor's own, answers that came in time may still be unread.
        let round = self.supply.round.take().filter(|round| desk.now < round.deadline + PAUSED_AFTER);
        if !self.is_short() {
            return None;
        }
        if let Record::Failing { retry_at, error, .. } = &self.supply.record
            && desk.now < *retry_at
        {
            let retry_at = *retry_at;
            let refusal = refusal(error);
            if self.serving_pods() == 0 && self.supply.starts.is_empty() {
                self.refuse_waiters(desk, &refusal);
            }
            return (!self.queue.is_empty()).then_some(retry_at);
        }
        if self.serving_pods() == 0 {
            self.start_for(desk, self.queue.len());
            return None;
        }
        let mut round = round.unwrap_or_else(|| self.open_round(desk));
        round.awaited.retain(|router| self.holders.with_a_stake().any(|holder| holder == router));
        let end = if round.awaited.is_empty() { round.earliest_end } else { round.deadline };
        if desk.now < end {
            self.supply.round = Some(round);
            return Some(end);
        }
        self.start_for(desk, self.queue.len_through(round.through));
        // Those who came during the round need one of their own.
        self.start_pods(desk)
    }

    /// Whether some waiter has no slot coming, and another pod is allowed.
    fn is_short(&self) -> bool {
        self.queue.len() > self.starting_slots() && self.room() > 0
    }

    fn room(&self) -> usize {
        let starting = self.supply.starts.len();
        let at_once = match self.supply.record {
            Record::Unproven => MAX_UNPROVEN_STARTS,
            Record::Loads => usize::MAX,
            Record::Failing { .. } => 1,
        };
        (self.route.limits.concurrency.get() as usize)
            .saturating_sub(self.counted_pods())
            .min(at_once.saturating_sub(starting))
    }

    fn open_round(&self, desk: &mut Desk) -> Round {
        // Holders that are no routers sort first.
        let has_plain_holder = self.leases.first_key_value().is_some_and(|(id, _)| id.router.is_none());
        Round {
            id: desk.next_serial(),
            through: self.queue.last_place(),
            awaited: self.holders.with_a_stake().cloned().collect(),
            earliest_end: desk.now + if has_plain_holder { RELEASE_GRACE } else { Duration::ZERO },
            deadline: desk.now + ANSWER_TIMEOUT,
        }
    }

    fn start_for(&mut self, desk: &mut Desk, waiters: usize) {
        let needed = waiters.saturating_sub(self.starting_slots()).div_ceil(self.slots_per_pod());
        for _ in 0..needed.min(self.room()) {
            self.start(desk, self.reason_to_start());
        }
    }

    fn start(&mut self, desk: &mut Desk, reason: StartReason) {
        let waiter = self.queue.iter().nth(self.starting_slots()).filter(|_| reason != StartReason::Warmed);
        let id = desk.next_serial();
        let cause = waiter.map(|it| it.id.clone());
        let trace = waiter.and_then(|it| it.trace);
        self.supply.starts.insert(id, Origin { reason: reason.clone(), since: desk.now, trace });
        self.supply.queued.insert(id);
        desk.commands.push(Command::Start { id, function: self.route.clone(), reason, cause, trace });
    }

    fn reason_to_start(&self) -> StartReason {
        if self.route.limits.once_only || (self.serving_pods() == 0 && self.supply.starts.is_empty()) {
            return self.supply.next_reason.clone();
        }
        let mut holders = BTreeMap::new();
        for id in self.pods.values().filter(|pod| pod.is_serving()).flat_map(|pod| &pod.leases) {
            if let Some(lease) = self.leases.get(id) {
                *holders.entry(lease.holder(id)).or_default() += 1;
            }
        }
        StartReason::AllBusy(holders.into_iter().take(MAX_NAMED_HOLDERS).collect())
    }
}

pub(super) fn refusal(error: &StartError) -> Error {
    match error {
        StartError::Load(cause) => Error::LoadFailed(cause.clone()),
        StartError::NoPod(cause) => Error::NoPod(cause.clone()),
    }
}
