//! Counts each function's stored calls, and keeps the functions that may have one to offer in turn.

use std::{
    collections::{BTreeMap, VecDeque},
    time::{Duration, Instant},
};

use jiff::Timestamp;

use super::store::calls::Summary;
use crate::contract::{InvocationState, Key, RouterId};

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

#[derive(Default)]
pub(super) struct Backlogs {
    pub of: BTreeMap<Key, Backlog>,
    /// Of all unfinished calls and dead letters.
    pub bytes: u64,
    pub result_bytes: u64,
    /// How many calls of a function are due for a retry at a time that has not come yet.
    retries: BTreeMap<(Timestamp, Key), u64>,
    turns: VecDeque<Key>,
}

/// The calls of one function or version.
#[derive(Default)]
pub(super) struct Backlog {
    pub waiting: u64,
    /// Those of `waiting` that are in `retries`.
    not_due: u64,
    pub running: u64,
    pub dead: u64,
    bytes: u64,
    /// Offers whose routers have not got a call yet.
    pub offered: u64,
    pub oldest: Option<Timestamp>,
    pub is_oldest_stale: bool,
    pub last_router: Option<RouterId>,
    pub pause: Option<Pause>,
    /// Since when its function is known not to exist.
    pub missing_since: Option<Instant>,
    pub totals: Totals,
    has_turn: bool,
}

/// Since this executor began to lead.
#[derive(Clone, Copy, Default)]
pub(super) struct Totals {
    pub accepted: u64,
    pub succeeded: u64,
    pub died: u64,
}

/// A router could get no slot, so the function is not offered for a while.
pub(super) struct Pause {
    pub cause: String,
    length: Duration,
    until: Instant,
}

impl Backlog {
    /// Whether a due call is left for another offer, and `capacity` calls are not running or offered already.
    pub fn can_offer(&self, capacity: u64, now: Instant) -> bool {
        // After a pause, one offer finds out whether slots can be had again.
        let is_paused = self.pause.as_ref().is_some_and(|pause| now < pause.until || self.offered > 0);
        self.offered < self.waiting.saturating_sub(self.not_due) && self.offered + self.running < capacity && !is_paused
    }

    pub fn declined(&mut self, cause: String, now: Instant) {
        let length = match &self.pause {
            Some(pause) if now < pause.until => return,
            Some(pause) => (pause.length * 2).min(LONGEST_PAUSE),
            None => FIRST_PAUSE,
        };
        self.pause = Some(Pause { cause, length, until: now + length });
    }

    /// When its oldest unfinished call was accepted. It may be up to a second behind.
    pub fn oldest(&self) -> Option<Timestamp> {
        self.oldest.filter(|_| self.waiting + self.running > 0)
    }

    pub fn is_empty(&self) -> bool {
        self.waiting + self.running + self.dead + self.offered == 0
    }

    fn count_of(&mut self, state: InvocationState) -> Option<&mut u64> {
        match state {
            InvocationState::Waiting => Some(&mut self.waiting),
            InvocationState::Running => Some(&mut self.running),
            InvocationState::Dead => Some(&mut self.dead),
            InvocationState::Succeeded => None,
        }
    }
}

impl Backlogs {
    /// Gives the function a turn, since the change may let it be offered.
    pub fn edit(&mut self, function: &Key) -> &mut Backlog {
        let backlog = self.of.entry(function.clone()).or_default();
        if !std::mem::replace(&mut backlog.has_turn, true) {
            self.turns.push_back(function.clone());
        }
        backlog
    }

    pub fn next_turn(&mut self) -> Option<(Key, &mut Backlog)> {
        let function = self.turns.pop_front()?;
        let backlog = self.of.entry(function.clone()).or_default();
        backlog.has_turn = false;
        Some((function, backlog))
    }

    /// Forgets the functions that have no calls and that `exists` does not know.
    pub fn prune(&mut self, exists: impl Fn(&Key) -> bool) {
        self.of.retain(|function, backlog| !backlog.is_empty() || exists(function));
        self.turns.retain(|function| self.of.contains_key(function));
    }

    /// The new code may load where the old did not.
    pub fn function_changed(&mut self, function: &Key) {
        if self.of.contains_key(function) {
            self.edit(function).pause.iter_mut().for_each(|pause| pause.until = Instant::now());
        }
    }

    /// A function may hold as much as is then left free. So one can fill half of the store, and none can fill it.
    pub fn has_room(&self, function: &Key, added: u64, max_bytes: u64) -> bool {
        let own = self.of.get(function).map_or(0, |backlog| backlog.bytes) + added;
        own <= max_bytes.saturating_sub(self.bytes + added)
    }

    /// Replaces the counts with those that were read from the database.
    pub fn reset(&mut self, groups: Vec<(Summary, u64)>, now: Timestamp) {
        self.bytes = 0;
        self.result_bytes = 0;
        self.retries.clear();
        for backlog in self.of.values_mut() {
            let Backlog { offered, totals, has_turn, .. } = *backlog;
            *backlog = Backlog { offered, totals, has_turn, ..Backlog::default() };
        }
        groups.iter().for_each(|(summary, calls)| self.add(summary, *calls, now));
    }

    /// Counts `calls` rows, which have `summary.bytes` in all.
    pub fn add(&mut self, summary: &Summary, calls: u64, now: Timestamp) {
        if summary.state == InvocationState::Succeeded {
            self.result_bytes += summary.bytes;
            return;
        }
        self.bytes += summary.bytes;
        let is_later = summary.state == InvocationState::Waiting && summary.since > now;
        if is_later {
            *self.retries.entry((summary.since, summary.function.clone())).or_default() += calls;
        }
        let backlog = self.edit(&summary.function);
        backlog.count_of(summary.state).into_iter().for_each(|count| *count += calls);
        backlog.not_due += if is_later { calls } else { 0 };
        backlog.bytes += summary.bytes;
        backlog.is_oldest_stale = true;
    }

    pub fn remove(&mut self, summary: &Summary) {
        if summary.state == InvocationState::Succeeded {
            self.result_bytes = self.result_bytes.saturating_sub(summary.bytes);
            return;
        }
        self.bytes = self.bytes.saturating_sub(summary.bytes);
        let retry = self.retries.get_mut(&(summary.since, summary.function.clone()));
        let was_later = retry.filter(|calls| **calls > 0).map(|calls| *calls -= 1).is_some();
        let backlog = self.edit(&summary.function);
        backlog.count_of(summary.state).into_iter().for_each(|count| *count = count.saturating_sub(1));
        backlog.not_due = backlog.not_due.saturating_sub(was_later.into());
        backlog.bytes = backlog.bytes.saturating_sub(summary.bytes);
        backlog.is_oldest_stale = true;
    }

    pub fn forget_waiting(&mut self, function: &Key) {
        self.edit(function).waiting = 0;
    }

    /// Makes the retries due whose time has come, and returns when the next one's does.
    pub fn release_retries(&mut self, now: Timestamp) -> Option<Timestamp> {
        while let Some(retry) = self.retries.first_entry().filter(|retry| retry.key().0 <= now) {
            let ((_, function), calls) = retry.remove_entry();
            let backlog = self.edit(&function);
            backlog.not_due = backlog.not_due.saturating_sub(calls);
        }
        self.retries.first_key_value().map(|((time, _), _)| *time)
    }
}
