//! The history that the `Admin` service reports: changes to objects, together with the events of pods and routers.

use std::time::SystemTime;

use super::{Event, Key};

/// The most fields, functions or pods that a listing has for one change.
pub(crate) const MAX_LISTED_PER_CHANGE: usize = 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct HistoryEntry {
    /// Rises with each entry that is recorded, also from one executor to the next.
    pub id: u64,
    pub item: HistoryItem,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum HistoryItem {
    Change(ObjectChange),
    Event(Event),
}

/// A change to an object. `history.proto` describes its fields.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ObjectChange {
    pub time: SystemTime,
    pub kind: String,
    pub object: Key,
    pub action: String,
    pub fields: Abridged<String>,
    pub managers: Vec<String>,
    pub functions: Abridged<Key>,
    /// Each with its function.
    pub replaced_pods: Abridged<(Key, String)>,
    pub is_late: bool,
}

/// The beginning of a list, or all of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Abridged<T> {
    pub first: Vec<T>,
    pub omitted: usize,
}

/// What an executor leaves for the next.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct StoredHistory {
    pub time: SystemTime,
    pub entries: Vec<HistoryEntry>,
}

impl<T> Abridged<T> {
    pub fn whole(items: Vec<T>) -> Self {
        Self { first: items, omitted: 0 }
    }

    pub fn of<'a>(items: impl IntoIterator<Item = &'a T>) -> Self
    where
        T: Clone + 'a,
    {
        let mut items = items.into_iter().fuse();
        Self { first: items.by_ref().take(MAX_LISTED_PER_CHANGE).cloned().collect(), omitted: items.count() }
    }

    pub fn total(&self) -> usize {
        self.first.len() + self.omitted
    }

    /// Such as `a, b and 7 more`, with at most `shown` items named.
    pub fn describe(&self, shown: usize, name: impl Fn(&T) -> String) -> String {
        let names = Vec::from_iter(self.first.iter().take(shown).map(name));
        match self.total() - names.len() {
            0 => names.join(", "),
            more => format!("{} and {more} more", names.join(", ")),
        }
    }
}

impl HistoryEntry {
    pub fn time(&self) -> SystemTime {
        match &self.item {
            HistoryItem::Change(change) => change.time,
            HistoryItem::Event(event) => event.time,
        }
    }
}
