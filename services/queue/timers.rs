//! Decides when each TimeTrigger fires. It reads no clock, and changes its rows only once a write is committed.
//!
//! A trigger has at most one unfinished call. The times that pass meanwhile, or while no executor runs, give one
//! firing together. Only around a fail-over does each of them get its own.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use http::HeaderName;
use jiff::{SignedDuration, Timestamp};

use super::{
    Functions,
    retry::later,
    store::{calls::NewCall, timers::TimerRow},
    write::Write,
};
use crate::{
    catalog::{Schedule, TimeTrigger},
    contract::{AsyncRequest, Enqueue, InvocationId, Key, TimerInfo, choose_by_weight},
};

const TIMER_NAME: HeaderName = HeaderName::from_static("x-fission-timer-name");
const SCHEDULED_TIME: HeaderName = HeaderName::from_static("x-tapline-scheduled-time");
/// A longer gap is an outage, and no fail-over.
const LONGEST_FAILOVER: Duration = Duration::from_secs(60);
/// How long a new leader's first calls may be held up, while it waits for the routers to list their leases.
const RECOVERY_TIME: Duration = Duration::from_secs(15);
/// A trigger that has been off for this long starts afresh, since Fission's timer may have fired it meanwhile.
const FORGET_AFTER: Duration = Duration::from_secs(30);
const RECHECK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Timers {
    timers: BTreeMap<Key, Timer>,
    next_check: Timestamp,
    /// The times up to this one are not merged.
    failover_end: Timestamp,
}

#[derive(Default)]
struct Timer {
    /// `None` if only the row is left.
    trigger: Option<Arc<TimeTrigger>>,
    row: Option<TimerRow>,
    /// The first scheduled time after the row's.
    next: Option<Timestamp>,
    off_since: Option<Timestamp>,
    /// Why a firing that is due cannot be stored.
    problem: Option<String>,
}

impl Timers {
    pub fn set_trigger(&mut self, key: &Key, trigger: Option<Arc<TimeTrigger>>) {
        self.edit(key, |timer| timer.trigger = trigger);
    }

    pub fn set_row(&mut self, key: &Key, row: Option<TimerRow>) {
        self.edit(key, |timer| timer.row = row);
    }

    /// Replaces the rows with those that were read from the database.
    pub fn reset(&mut self, mut rows: BTreeMap<Key, TimerRow>, failover: Option<Timestamp>) {
        self.failover_end = failover.map(|time| later(time, RECOVERY_TIME)).unwrap_or_default();
        for key in self.timers.keys().chain(rows.keys()).cloned().collect::<BTreeSet<_>>() {
            self.set_row(&key, rows.remove(&key));
        }
    }

    fn edit(&mut self, key: &Key, change: impl FnOnce(&mut Timer)) {
        self.next_check = Timestamp::UNIX_EPOCH;
        let timer = self.timers.entry(key.clone()).or_default();
        change(timer);
        timer.problem = None;
        let current = timer.trigger.as_ref().zip(timer.row.as_ref()).filter(|(trigger, row)| trigger.cron == row.cron);
        timer.next = current.and_then(|(trigger, row)| first_after(trigger.schedule.as_ref().ok()?, row.fired_until));
        if timer.trigger.is_none() && timer.row.is_none() {
            self.timers.remove(key);
        }
    }

    pub fn next_check(&self) -> Timestamp {
        self.next_check
    }

    /// The firings that are due, and the changes to rows that the triggers call for.
    pub fn due(
        &mut self,
        now: Timestamp,
        functions: &Arc<dyn Functions>,
        has_room: impl Fn(&NewCall) -> bool,
        limit: usize,
    ) -> Vec<Write> {
        // The second test notices a clock that was set back.
        if now < self.next_check && self.next_check <= later(now, RECHECK_INTERVAL) {
            return Vec::new();
        }
        let coming = self.timers.values().filter_map(|timer| timer.next).filter(|next| *next > now);
        self.next_check = coming.fold(later(now, RECHECK_INTERVAL), Timestamp::min);
        let writes = self.timers.iter_mut().filter_map(|(key, timer)| {
            if let Some(row) = timer.changed_row(now, || functions.is_listed(&key.namespace)) {
                return Some(Write::Timer { trigger: key.clone(), row, firing: None });
            }
            let (trigger, scheduled) = timer.due_time(now, self.failover_end)?;
            let call = firing(&trigger, scheduled, functions)
                .and_then(|call| if has_room(&call) { Ok(call) } else { Err("the store is full".to_owned()) });
            timer.problem = call.as_ref().err().cloned();
            let call = call.ok()?;
            let row = TimerRow { fired_until: scheduled, running: Some(call.id), ..timer.row.clone()? };
            Some(Write::Timer { trigger: key.clone(), row: Some(row), firing: Some(call) })
        });
        writes.take(limit).collect()
    }

    pub fn infos(&self) -> Vec<TimerInfo> {
        let info = |timer: &Timer| {
            let trigger = timer.trigger.as_ref()?;
            Some(TimerInfo {
                key: trigger.key.clone(),
                cron: trigger.cron.clone(),
                functions: trigger.functions.iter().map(|(function, _)| function.clone()).collect(),
                next_firing: timer.next,
                problem: trigger.schedule.as_ref().err().or(timer.problem.as_ref()).cloned(),
                running: timer.row.as_ref().and_then(|row| row.running),
                last: timer.row.as_ref().and_then(|row| row.last.clone()),
            })
        };
        self.timers.values().filter_map(info).collect()
    }
}

impl Timer {
    /// The row that a new, edited or deleted trigger needs in place of the one that it has.
    fn changed_row(&mut self, now: Timestamp, is_listed: impl Fn() -> bool) -> Option<Option<TimerRow>> {
        let Some(trigger) = self.trigger.as_ref().filter(|trigger| trigger.schedule.is_ok()) else {
            let off_since = *self.off_since.get_or_insert(now);
            let is_gone = if self.trigger.is_some() { now >= later(off_since, FORGET_AFTER) } else { is_listed() };
            // The row outlasts its call, so that a trigger which is made again does not overlap with that.
            return self.row.as_ref().filter(|row| is_gone && row.running.is_none()).map(|_| None);
        };
        self.off_since = None;
        let cron = trigger.cron.clone();
        match &self.row {
            Some(row) if row.cron == cron => None,
            Some(row) => Some(Some(TimerRow { cron, fired_until: now, ..row.clone() })),
            None => Some(Some(TimerRow { cron, fired_until: now, running: None, last: None })),
        }
    }

    fn due_time(&self, now: Timestamp, failover_end: Timestamp) -> Option<(Arc<TimeTrigger>, Timestamp)> {
        let is_idle = self.row.as_ref()?.running.is_none();
        let next = self.next.filter(|next| is_idle && *next <= now)?;
        let trigger = self.trigger.clone()?;
        let is_from_failover = next <= failover_end && now <= later(next, LONGEST_FAILOVER);
        let scheduled = if is_from_failover { next } else { last_until(trigger.schedule.as_ref().ok()?, next, now) };
        Some((trigger, scheduled))
    }
}

fn firing(trigger: &TimeTrigger, scheduled: Timestamp, functions: &Arc<dyn Functions>) -> Result<NewCall, String> {
    let function = choose_by_weight(&trigger.functions).ok_or("no function has a weight")?.clone();
    let headers = [(TIMER_NAME, trigger.key.name.to_string()), (SCHEDULED_TIME, format!("{scheduled:.0}"))];
    let headers = headers.into_iter().filter_map(|(name, value)| Some((name, value.try_into().ok()?))).collect();
    let request = AsyncRequest::internal(trigger.method.clone(), trigger.subpath.clone(), headers, Bytes::new());
    let enqueue = Enqueue { id: InvocationId::generate(), function, request, dedup_key: None };
    functions.prepare(enqueue, 0, Some(trigger.key.clone())).map_err(|error| error.to_string())
}

/// As in Fission, `@every` counts from when the trigger was first seen, in whole seconds.
fn first_after(schedule: &Schedule, time: Timestamp) -> Option<Timestamp> {
    match schedule {
        Schedule::Every(seconds) => Timestamp::from_second(time.as_second().checked_add(*seconds)?).ok(),
        _ => schedule.next_after(time),
    }
}

/// The last scheduled time that is not after `now`, given an earlier one.
fn last_until(schedule: &Schedule, known: Timestamp, now: Timestamp) -> Timestamp {
    if let Schedule::Every(seconds) = schedule {
        let passed = now.as_second() - known.as_second();
        return later(known, Duration::from_secs((passed - passed % seconds).cast_unsigned()));
    }
    // It halves the gap, since stepping through a month of a schedule that fires every second would take too long.
    let mut last = known;
    let mut end = now;
    while last.duration_until(end) >= SignedDuration::from_secs(1) {
        let middle = later(last, last.duration_until(end).unsigned_abs() / 2);
        match schedule.next_after(middle).filter(|next| *next <= now) {
            Some(next) => last = next,
            None => end = middle,
        }
    }
    schedule.next_after(last).filter(|next| *next <= now).unwrap_or(last)
}
