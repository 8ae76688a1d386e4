//! Holds a source's objects, and turns edits to them into `Change`s.
//!
//! Resolving an Environment or a Function records every object that it looked for, found or not. An edit then
//! re-resolves only what looked for the edited object.

mod cluster;
mod index;
mod resolve;
#[cfg(test)]
mod tests;
mod variables;

use std::{
    collections::{BTreeSet, HashMap},
    mem,
    sync::Arc,
};

use self::{cluster::ClusterState, index::ReverseIndex, resolve::Resolver};
use super::{
    Change, Environment, Function, Severity,
    objects::{Id, Kind, Object, Version},
};
use crate::contract::{Key, Trigger};

/// Why an Environment or a Function cannot run.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct ResolveError {
    /// `None` if it only repeats the fault of the function's Environment, and so need not be reported again.
    pub severity: Option<Severity>,
    pub message: String,
}

#[derive(Default)]
pub(super) struct Store {
    /// The Environments, as `name` or `namespace/name`, for which `--runtime` gives a command.
    custom_runtimes: BTreeSet<String>,
    /// `None` for a spec folder.
    cluster: Option<ClusterState>,
    objects: HashMap<Id, (Version, Object)>,
    edited: BTreeSet<Id>,
    index: ReverseIndex,
    // What has been reported as changes so far.
    environments: HashMap<Key, Arc<Environment>>,
    functions: HashMap<Key, Arc<Function>>,
    triggers: HashMap<Key, Arc<Trigger>>,
    faults: HashMap<Id, ResolveError>,
}

impl Store {
    pub fn new(custom_runtimes: BTreeSet<String>) -> Self {
        Self { custom_runtimes, ..Self::default() }
    }

    pub fn upsert(&mut self, id: Id, version: Version, object: Object) {
        self.edited.insert(id.clone());
        self.objects.insert(id, (version, object));
    }

    pub fn remove(&mut self, id: &Id) {
        if self.objects.remove(id).is_some() {
            self.edited.insert(id.clone());
        }
    }

    /// The function as of the last `take_changes`.
    pub fn function(&self, key: &Key) -> Option<Arc<Function>> {
        self.functions.get(key).cloned()
    }

    /// The trigger as of the last `take_changes`.
    pub fn trigger(&self, key: &Key) -> Option<Arc<Trigger>> {
        self.triggers.get(key).cloned()
    }

    /// The faults as of the last `take_changes`.
    pub fn faults(&self) -> &HashMap<Id, ResolveError> {
        &self.faults
    }

    /// Returns what the edits since the last call have changed, in the order that [`Change`] documents.
    ///
    /// An Environment that cannot run is left out, so that no pool is started for it.
    pub fn take_changes(&mut self) -> Vec<Change> {
        self.edited.extend(self.incomplete_functions().map(|key| Kind::Function.id(key)).collect::<Vec<_>>());
        let stale = self.take_stale();
        let keys = |kind| stale.iter().filter(move |id| id.kind == kind).map(|id| &id.key);
        let mut changes = Vec::new();
        changes.extend(keys(Kind::Environment).filter_map(|key| self.refresh_environment(key)));
        changes.extend(keys(Kind::Function).filter_map(|key| self.refresh_function(key)));
        changes.extend(keys(Kind::Trigger).filter_map(|key| self.refresh_trigger(key)));
        changes.sort_by_key(Change::rank);
        changes
    }

    /// The edited objects, and all that depend on them however indirectly.
    fn take_stale(&mut self) -> BTreeSet<Id> {
        let mut stale = mem::take(&mut self.edited);
        let mut unvisited: Vec<Id> = stale.iter().cloned().collect();
        while let Some(id) = unvisited.pop() {
            unvisited.extend(self.index.readers(&id).filter(|&reader| stale.insert(reader.clone())).cloned());
        }
        stale
    }

    fn refresh_environment(&mut self, key: &Key) -> Option<Change> {
        let id = Kind::Environment.id(key);
        let mut resolver = Resolver::new(self);
        let outcome = match self.objects.get(&id) {
            Some((_, Object::Environment(spec))) => resolver.environment(key, spec).map(Some),
            Some((_, Object::Undecodable(cause))) => Err(ResolveError::broken(cause)),
            _ => Ok(None),
        };
        self.record(id, resolver.reads, outcome.as_ref().err().cloned());
        publish(&mut self.environments, key, outcome.ok().flatten(), Change::Environment, Change::EnvironmentRemoved)
    }

    fn refresh_function(&mut self, key: &Key) -> Option<Change> {
        if self.cluster.is_some() {
            return self.refresh_cluster_function(key);
        }
        let id = Kind::Function.id(key);
        let mut resolver = Resolver::new(self);
        let resolved = match self.objects.get(&id) {
            Some((version, Object::Function(spec))) => Some(resolver.function(key, version, spec)),
            _ => None,
        };
        let (function, fault) = resolved.unzip();
        self.record(id, resolver.reads, fault.flatten());
        publish(&mut self.functions, key, function, Change::Function, Change::FunctionRemoved)
    }

    fn refresh_trigger(&mut self, key: &Key) -> Option<Change> {
        let trigger = match self.objects.get(&Kind::Trigger.id(key)) {
            Some((_, Object::Trigger(trigger))) => Some(Trigger::clone(trigger)),
            _ => None,
        };
        publish(&mut self.triggers, key, trigger, Change::Trigger, Change::TriggerRemoved)
    }

    fn record(&mut self, id: Id, reads: Vec<Id>, fault: Option<ResolveError>) {
        self.index.replace(&id, reads);
        match fault {
            Some(fault) => self.faults.insert(id, fault),
            None => self.faults.remove(&id),
        };
    }
}

/// Brings one entry of `published` up to date, and returns the change if there was one.
fn publish<T: PartialEq>(
    published: &mut HashMap<Key, Arc<T>>,
    key: &Key,
    current: Option<T>,
    changed: fn(Arc<T>) -> Change,
    removed: fn(Key) -> Change,
) -> Option<Change> {
    let Some(current) = current else {
        return published.remove(key).map(|_| removed(key.clone()));
    };
    if published.get(key).is_some_and(|before| **before == current) {
        return None;
    }
    let current = Arc::new(current);
    published.insert(key.clone(), current.clone());
    Some(changed(current))
}
