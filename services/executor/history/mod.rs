//! Keeps the last changes to objects and the last events, for `tapline events`. The next executor goes on from them.

#[cfg(test)]
mod tests;

use std::{
    collections::{HashMap, VecDeque},
    time::{Duration, SystemTime},
};

use crate::{
    catalog::{Action, Edit},
    contract::{
        Abridged, Event, Filter, HistoryEntry, HistoryItem, Key, ObjectChange, Page, PodName, Query, StoredHistory,
    },
    text::summary,
};

/// Changes and events have a limit each, so that pods which come and go do not push out what changed.
const MAX_CHANGES: usize = 1000;
const MAX_EVENTS: usize = 2000;
/// The most functions and pods that all changes together name. One Environment can have thousands.
const MAX_NAMES: usize = 100_000;
/// How much later than its write a change may be recorded, and how far the API server's clock may be from ours.
const WATCH_LAG: Duration = Duration::from_secs(5);

pub(super) struct History {
    /// Both are in order of id.
    changes: VecDeque<(u64, ObjectChange)>,
    events: VecDeque<(u64, Event)>,
    last_id: u64,
    names: usize,
    began: SystemTime,
    /// Whatever was written before this is either recorded, or older than the history.
    complete_until: SystemTime,
    /// The changes of the last batch that named each function. Locally a build may come between them and its new pods.
    causes: HashMap<Key, Vec<u64>>,
    first_id_of_batch: u64,
    pub writes: Writes,
    /// `writes` when the history was last stored.
    pub stored_writes: Writes,
}

/// How often something has been added to the history.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Writes {
    pub changes: u64,
    pub events: u64,
}

impl History {
    pub fn new(now: SystemTime) -> Self {
        Self {
            changes: VecDeque::new(),
            events: VecDeque::new(),
            last_id: 0,
            names: 0,
            began: now,
            complete_until: now,
            causes: HashMap::new(),
            first_id_of_batch: 0,
            writes: Writes::default(),
            stored_writes: Writes::default(),
        }
    }

    /// Must be called before anything is recorded.
    pub fn restore(&mut self, StoredHistory { time, entries }: StoredHistory) {
        self.complete_until = time.min(self.began);
        for HistoryEntry { id, item } in entries {
            self.last_id = self.last_id.max(id);
            match item {
                HistoryItem::Change(change) => self.push_change(id, change),
                HistoryItem::Event(event) => self.events.push_back((id, event)),
            }
        }
        self.stored_writes = self.writes;
    }

    pub fn to_stored(&self, now: SystemTime) -> StoredHistory {
        StoredHistory { time: now, entries: self.entries(0, |change| Some(change.clone()), |_| true) }
    }

    /// An id follows the clock, so it rises even if the last executor's final entries were never stored.
    fn next_id(&mut self, now: SystemTime) -> u64 {
        let micros = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_micros() as u64;
        self.last_id = micros.max(self.last_id.saturating_add(1));
        self.last_id
    }

    pub fn record_event(&mut self, event: &Event) {
        let id = self.next_id(event.time);
        // An error can have a function's whole traceback, and the history is stored where more people can read it.
        let error = event.error.as_deref().map(summary);
        self.events.push_back((id, Event { serial: 0, error, ..event.clone() }));
        self.events.drain(..self.events.len().saturating_sub(MAX_EVENTS));
        self.writes.events += 1;
    }

    pub fn begin_batch(&mut self) {
        self.first_id_of_batch = self.last_id.saturating_add(1);
    }

    pub fn record_edit(&mut self, now: SystemTime, edit: &Edit) {
        if edit.written_at.is_some_and(|time| time + WATCH_LAG < self.complete_until || self.has_write(edit, time)) {
            return;
        }
        let late =
            edit.written_at.filter(|time| *time + WATCH_LAG < now || *time + Duration::from_secs(1) < self.began);
        let id = self.next_id(now);
        for function in edit.functions.iter().filter(|_| edit.may_replace_pods && late.is_none()) {
            let causes = self.causes.entry(function.clone()).or_default();
            causes.retain(|cause| *cause >= self.first_id_of_batch);
            causes.push(id);
        }
        let change = ObjectChange {
            time: late.unwrap_or(now),
            kind: edit.kind.to_owned(),
            object: edit.object.clone(),
            action: edit.action.name().to_owned(),
            fields: Abridged::of(&edit.fields),
            managers: edit.managers.clone(),
            functions: Abridged::whole(edit.functions.clone()),
            replaced_pods: Abridged::whole(Vec::new()),
            is_late: late.is_some(),
        };
        self.push_change(id, change);
    }

    /// Whether the object's write at this time has been recorded already.
    fn has_write(&self, edit: &Edit, time: SystemTime) -> bool {
        let mut changes = self.changes.iter().map(|(_, change)| change);
        let last = changes.rfind(|change| change.object == edit.object && change.kind == edit.kind);
        last.is_some_and(|last| last.time >= time && last.action != Action::Deleted.name())
    }

    fn push_change(&mut self, id: u64, change: ObjectChange) {
        let names = |change: &ObjectChange| change.functions.first.len() + change.replaced_pods.first.len();
        self.names += names(&change);
        while (self.changes.len() >= MAX_CHANGES || self.names > MAX_NAMES)
            && let Some((_, oldest)) = self.changes.pop_front()
        {
            self.names -= names(&oldest);
        }
        self.changes.push_back((id, change));
        self.writes.changes += 1;
    }

    /// The function has a new revision or is gone, so its `pods` go out of service.
    pub fn record_replaced(&mut self, function: &Key, pods: impl FnOnce() -> Vec<PodName>) {
        let Some(causes) = self.causes.remove(function) else { return };
        let pods = pods();
        for cause in causes.iter().filter(|_| !pods.is_empty()) {
            let Ok(index) = self.changes.binary_search_by_key(cause, |(id, _)| *id) else { continue };
            let replaced = pods.iter().map(|pod| (function.clone(), pod.to_string()));
            self.changes[index].1.replaced_pods.first.extend(replaced);
            self.names += pods.len();
            self.writes.changes += 1;
        }
    }

    /// Returns one page, oldest first.
    pub fn page(&self, query: &Query<u64>, since: Option<SystemTime>) -> Page<HistoryEntry, u64> {
        let is_recent = |time| since.is_none_or(|since| time >= since);
        let change = |change: &ObjectChange| narrowed(Some(change).filter(|it| is_recent(it.time))?, &query.filter);
        let is_wanted = |event: &Event| is_recent(event.time) && concerns(&query.filter, event);
        query.page(self.entries(query.after.unwrap_or(0), change, is_wanted).into_iter(), |entry| entry.id)
    }

    fn entries(
        &self,
        after: u64,
        select_change: impl Fn(&ObjectChange) -> Option<ObjectChange>,
        is_event_wanted: impl Fn(&Event) -> bool,
    ) -> Vec<HistoryEntry> {
        let changes = self.changes.iter().filter(|(id, _)| *id > after);
        let changes = changes.filter_map(|(id, change)| Some((*id, HistoryItem::Change(select_change(change)?))));
        let events = self.events.iter().filter(|(id, event)| *id > after && is_event_wanted(event));
        let events = events.map(|(id, event)| (*id, HistoryItem::Event(event.clone())));
        let mut entries = Vec::from_iter(changes.chain(events).map(|(id, item)| HistoryEntry { id, item }));
        entries.sort_by_key(|entry| entry.id);
        entries
    }
}

fn concerns(filter: &Filter, event: &Event) -> bool {
    match &event.function {
        Some((namespace, name)) => filter.matches_qualified(namespace, name),
        None => filter.matches_event(event),
    }
}

/// The change as a listing shows it, with only the functions and pods that were asked for.
fn narrowed(change: &ObjectChange, filter: &Filter) -> Option<ObjectChange> {
    let is_own = filter.matches(&change.object);
    let is_wanted = |function: &Key| is_own || filter.matches(function);
    let functions = Abridged::of(change.functions.first.iter().filter(|function| is_wanted(function)));
    (is_own || functions.total() > 0).then(|| ObjectChange {
        time: change.time,
        kind: change.kind.clone(),
        object: change.object.clone(),
        action: change.action.clone(),
        fields: change.fields.clone(),
        managers: change.managers.clone(),
        functions,
        replaced_pods: Abridged::of(change.replaced_pods.first.iter().filter(|(function, _)| is_wanted(function))),
        is_late: change.is_late,
    })
}
