//! Holds a source's objects, and turns edits to them into `Change`s.
//!
//! Resolving an Environment or a Function records every object that it looked for, found or not. An edit then
//! re-resolves only what looked for the edited object.

mod cluster;
mod data;
mod edits;
mod index;
mod resolve;
#[cfg(test)]
mod tests;
mod variables;
mod versions;

use std::{
    collections::{BTreeSet, HashMap},
    mem,
    sync::Arc,
};

use self::{cluster::LastGood, edits::Edits, index::ReverseIndex, resolve::Resolver};
use super::{
    Alias, Change, Environment, Function, Severity, TimeTrigger, Variables,
    objects::{FunctionSpec, Id, Kind, Object, Version},
};
use crate::contract::{AliasTarget, Key, Namespace, Trigger};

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
    /// Those of a project's `.env`, which override each Environment's.
    project_variables: Variables,
    is_cluster: bool,
    /// Why no TimeTrigger is fired, if none is.
    timers_off: Option<String>,
    /// The namespaces of a cluster whose Environments any function may use.
    shared: BTreeSet<Namespace>,
    /// The served namespaces whose objects are not in the store yet.
    pub unlisted: BTreeSet<Namespace>,
    /// The Secrets and ConfigMaps of a cluster whose data is held, with the version at which it was read.
    fetched: HashMap<Id, Version>,
    /// Those of them that changed while they were being read, and so must be read again.
    outdated: BTreeSet<Id>,
    /// Those of them that may have lost their last reader.
    maybe_unused: BTreeSet<Id>,
    objects: HashMap<Id, (Version, Object)>,
    edited: BTreeSet<Id>,
    edits: Edits,
    index: ReverseIndex,
    /// The last spec and archive with which each function could load.
    last_good: HashMap<Key, LastGood>,
    /// The qualified keys of each function's versions, whether or not the function exists.
    pub versions: HashMap<Key, BTreeSet<Key>>,
    /// What the state folder says that each alias serves, by its qualified key. A cluster has that in the alias.
    pub served_targets: HashMap<Key, AliasTarget>,
    // What `take_changes` has found so far.
    environments: HashMap<Key, Arc<Environment>>,
    pub functions: HashMap<Key, Arc<Function>>,
    /// By the key of the object.
    pub aliases: HashMap<Key, Arc<Alias>>,
    pub triggers: HashMap<Key, Arc<Trigger>>,
    pub time_triggers: HashMap<Key, Arc<TimeTrigger>>,
    pub faults: HashMap<Id, ResolveError>,
    /// The functions that need an object which has not been read yet. No change is reported for them until it has.
    pub incomplete_functions: BTreeSet<Key>,
}

impl Store {
    pub fn new(custom_runtimes: BTreeSet<String>) -> Self {
        Self { custom_runtimes, ..Self::default() }
    }

    pub fn set_project_variables(&mut self, variables: Variables) {
        if variables != self.project_variables {
            self.record_project_variables(&variables);
            self.project_variables = variables;
            self.edited.extend(self.objects.keys().filter(|id| id.kind == Kind::Environment).cloned());
        }
    }

    pub fn upsert(&mut self, id: Id, version: Version, object: Object) {
        self.edited.insert(id.clone());
        self.objects.insert(id, (version, object));
    }

    pub fn remove(&mut self, id: &Id) {
        self.record_deletion(id);
        if self.objects.remove(id).is_some() {
            self.edited.insert(id.clone());
        }
    }

    /// Returns what the edits since the last call have changed, in the order that [`Change`] documents.
    ///
    /// An Environment that cannot run is left out, so that no pool is started for it.
    pub fn take_changes(&mut self) -> Vec<Change> {
        self.edited.extend(self.incomplete_functions.iter().map(|key| Kind::Function.id(key)));
        self.index_edited_versions();
        let edited = mem::take(&mut self.edited);
        let stale = self.with_dependents(edited);
        let keys = |kind| stale.iter().filter(move |id| id.kind == kind).map(|id| &id.key);
        let mut changes = Vec::new();
        changes.extend(keys(Kind::Environment).filter_map(|key| self.refresh_environment(key)));
        changes.extend(keys(Kind::Function).filter_map(|key| match key.qualifier() {
            None => self.refresh_function(key),
            Some(_) => self.refresh_version(key),
        }));
        changes.extend(keys(Kind::Alias).flat_map(|key| self.refresh_alias(key)));
        changes.extend(keys(Kind::Trigger).filter_map(|key| self.refresh_trigger(key)));
        changes.extend(keys(Kind::TimeTrigger).filter_map(|key| self.refresh_time_trigger(key)));
        changes.sort_by_key(Change::rank);
        changes
    }

    /// Adds all that depend on the objects however indirectly.
    fn with_dependents(&self, mut ids: BTreeSet<Id>) -> BTreeSet<Id> {
        let mut unvisited: Vec<Id> = ids.iter().cloned().collect();
        while let Some(id) = unvisited.pop() {
            unvisited.extend(self.index.readers(&id).filter(|&reader| ids.insert(reader.clone())).cloned());
        }
        ids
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
        let id = Kind::Function.id(key);
        let declared = match self.objects.get(&id) {
            Some((version, Object::Function(spec))) => Some((version, spec.clone())),
            Some((version, _)) => FunctionSpec::blank(key).map(|spec| (version, spec.into())),
            None => None,
        };
        let mut resolver = Resolver::new(self);
        let mut resolved = None;
        let mut last_good = None;
        if let Some((version, spec)) = declared {
            let (function, fault) = resolver.function(key, version, &spec);
            let content = resolver.content.filter(|_| fault.is_none()).cloned();
            last_good = content.map(|content| LastGood { version: version.clone(), spec: spec.clone(), content });
            resolved = Some((function, fault));
            // Keep the old metadata too: a rebuild edits the Function, and its new generation would replace the pods.
            if let Some(before) = self.last_good.get(key).filter(|before| before.version.uid == version.uid)
                && resolver.package.is_some_and(|package| before.is_kept_during(package, &spec))
            {
                last_good = Some(before.clone());
                resolver.is_incomplete = false;
                resolver.content = Some(&before.content);
                resolved = Some(resolver.function(key, &before.version, &before.spec));
            }
        }
        let is_incomplete = resolver.is_incomplete;
        let (function, fault) = resolved.unzip();
        self.record(id, resolver.reads, fault.flatten());
        if is_incomplete {
            self.incomplete_functions.insert(key.clone());
            return None;
        }
        self.incomplete_functions.remove(key);
        match last_good {
            Some(last_good) => self.last_good.insert(key.clone(), last_good),
            None => self.last_good.remove(key),
        };
        publish(&mut self.functions, key, function, Change::Function, Change::FunctionRemoved)
    }

    fn refresh_trigger(&mut self, key: &Key) -> Option<Change> {
        let trigger = match self.objects.get(&Kind::Trigger.id(key)) {
            Some((_, Object::Trigger(trigger))) => Some(Trigger::clone(trigger)),
            _ => None,
        };
        publish(&mut self.triggers, key, trigger, Change::Trigger, Change::TriggerRemoved)
    }

    fn refresh_time_trigger(&mut self, key: &Key) -> Option<Change> {
        let id = Kind::TimeTrigger.id(key);
        let trigger = match self.objects.get(&id) {
            Some((_, Object::TimeTrigger(trigger))) => Some(TimeTrigger::clone(trigger)),
            _ => None,
        };
        let fault = trigger.as_ref().and_then(|trigger| trigger.schedule.as_ref().err()).map(ResolveError::broken);
        self.record(id, Vec::new(), fault);
        let trigger = trigger.map(|trigger| match &self.timers_off {
            Some(cause) if trigger.schedule.is_ok() => TimeTrigger { schedule: Err(cause.clone()), ..trigger },
            _ => trigger,
        });
        publish(&mut self.time_triggers, key, trigger, Change::TimeTrigger, Change::TimeTriggerRemoved)
    }

    fn record(&mut self, id: Id, reads: Vec<Id>, fault: Option<ResolveError>) {
        self.maybe_unused.extend(self.index.reads(&id).iter().filter(|read| self.fetched.contains_key(read)).cloned());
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
