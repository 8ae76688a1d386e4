//! Holds all that the watches have reported, and keeps the objects of the served namespaces in the store.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    mem,
    sync::Arc,
};

use tracing::{info, warn};

use super::{
    load_request::LoadRequest,
    source::{Source, sources, sources_in},
    stored::{StoredChanges, StoredMetadata, StoredObject},
    tenants::Tenants,
    updates::{Observation, ParsedObject, Update},
};
use crate::{
    catalog::{
        Change, Namespaces, Scope,
        objects::{Id, Kind, Object, Version},
        snapshot::Snapshot,
        store::Store,
    },
    contract::{Key, Namespace, ResourceVersion, Revision},
};

struct Entry {
    version: Version,
    /// Ahead of `version` if the newest version does not parse.
    newest: ResourceVersion,
    /// The last version that parsed, if any did.
    object: Object,
    /// Why the newest version does not parse.
    problem: Option<String>,
    warnings: Vec<String>,
    /// Of the newest version. `None` for a Secret or a ConfigMap, whose watch has only the metadata.
    snapshot: Option<Arc<Snapshot>>,
}

impl Entry {
    fn log_warnings(&self, id: &Id) {
        if !self.warnings.is_empty() {
            warn!("{id}: {}", self.warnings.join("; "));
        }
    }

    fn log_problem(&self, id: &Id) {
        let Some(problem) = &self.problem else { return };
        let outcome = match self.object {
            Object::Undecodable(_) => "it cannot be used",
            _ => "its last good version stays in use",
        };
        warn!("{id}: {}; {outcome}", problem.replace(char::is_control, " "));
    }
}

#[derive(Default)]
pub(super) struct Cache {
    namespaces: Namespaces,
    /// The namespaces whose Environments any function may use.
    shared: BTreeSet<Namespace>,
    /// The namespaces that match the selector, or that `tenants` selects.
    matching: BTreeSet<Namespace>,
    tenants: Tenants,
    /// The sources that have never been listed, and those of them that were forbidden.
    unlisted: HashSet<Source>,
    forbidden: HashSet<Source>,
    objects: HashMap<Namespace, HashMap<Id, Entry>>,
    records: HashMap<Namespace, HashMap<Id, Arc<StoredMetadata>>>,
    /// The Functions and triggers that have changed since `take_stored_changes`.
    changed: HashSet<Id>,
    /// The same for versions and aliases, each with whether a trigger can call it.
    changed_qualified: HashMap<Key, bool>,
    /// The namespaces whose objects are in the store.
    in_store: BTreeSet<Namespace>,
    pub has_seen_time_trigger: bool,
    pub store: Store,
}

impl Cache {
    pub fn new(scope: &Scope) -> Self {
        let tenants = match &scope.namespaces {
            Namespaces::Tenants(tenancy) => Tenants::new(tenancy.clone()),
            _ => Tenants::default(),
        };
        Self {
            tenants,
            namespaces: scope.namespaces.clone(),
            shared: scope.shared.clone(),
            unlisted: sources(&scope.namespaces).into_iter().collect(),
            store: Store::for_cluster(scope.shared.clone()),
            ..Self::default()
        }
    }

    /// Whether every namespace has been either listed or forbidden.
    pub fn has_synced(&self) -> bool {
        let is_forbidden = |namespace| sources_in(Some(namespace)).any(|source| self.forbidden.contains(&source));
        self.unlisted
            .iter()
            .all(|source| matches!(source, Source::Objects(_, Some(namespace)) if is_forbidden(namespace)))
    }

    /// With a fixed list of namespaces, those in which some kind has never been listed.
    pub fn unlisted(&self) -> BTreeSet<Namespace> {
        let namespace = |source: &Source| match source {
            Source::Objects(_, namespace) => namespace.clone(),
            Source::Namespaces(_) | Source::NamespaceLabels | Source::Tenants => None,
        };
        self.unlisted.iter().filter_map(namespace).collect()
    }

    /// Notes the Functions and triggers that are now served differently, although they may not have been edited.
    pub fn mark_changed(&mut self, batch: &[Change]) {
        for change in batch {
            let (kind, key, is_served) = match change {
                Change::Function(function) => (Kind::Function, function.config.meta.key(), true),
                Change::FunctionRemoved(key) => (Kind::Function, key, false),
                Change::Alias(alias) => (Kind::Alias, &alias.key, alias.wanted.is_ok() || alias.last_served.is_some()),
                Change::AliasRemoved(key) => (Kind::Alias, key, false),
                Change::Trigger(trigger) => (Kind::Trigger, &trigger.key, true),
                Change::TriggerRemoved(key) => (Kind::Trigger, key, false),
                Change::TimeTrigger(trigger) => (Kind::TimeTrigger, &trigger.key, true),
                Change::TimeTriggerRemoved(key) => (Kind::TimeTrigger, key, false),
                Change::Edit(_)
                | Change::Environment(_)
                | Change::EnvironmentRemoved(_)
                | Change::UnlistedNamespaces(_) => continue,
            };
            if key.qualifier().is_some() {
                self.changed_qualified.insert(key.clone(), is_served);
            } else {
                self.changed.insert(kind.id(key));
            }
        }
    }

    /// Takes the reason why no TimeTrigger is fired, if there is one.
    pub fn set_timers_off(&mut self, cause: Option<String>) {
        if cause.as_deref() != self.store.timers_off() {
            self.changed.extend(ids_in(&self.records, None).filter(|id| id.kind == Kind::TimeTrigger).cloned());
            self.store.set_timers_off(cause);
        }
    }

    pub fn take_stored_changes(&mut self, unlisted: &BTreeSet<Namespace>) -> StoredChanges {
        let qualified = mem::take(&mut self.changed_qualified);
        let mut changes = StoredChanges { unlisted: unlisted.clone(), qualified, ..StoredChanges::default() };
        changes.tenants = self.tenants.take_stored_changes();
        for id in mem::take(&mut self.changed) {
            if id.kind == Kind::Function {
                let stored = self.stored(&id, self.store.functions.get(&id.key));
                if let Some(request) = stored.as_ref().and_then(|stored| stored.record.load_request.as_ref()) {
                    match self.revision_to_load(&id, request) {
                        Some(outcome) => drop(changes.due_loads.insert(id.key.clone(), outcome)),
                        // It is looked at again with the next changes.
                        None => drop(self.changed.insert(id.clone())),
                    }
                }
                changes.functions.push((id.key.clone(), stored));
            } else if id.kind == Kind::TimeTrigger {
                let stored = self.stored(&id, self.store.time_triggers.get(&id.key));
                changes.time_triggers.push((id.key, stored.filter(|_| self.store.timers_off().is_none())));
            } else if id.kind == Kind::Package {
                changes.packages.push((id.key.clone(), self.stored::<()>(&id, None).map(|stored| stored.record)));
            } else {
                changes.triggers.push((id.key.clone(), self.stored(&id, self.store.triggers.get(&id.key))));
            }
        }
        changes
    }

    /// Returns `None` until the function is served with all the objects that the request names.
    fn revision_to_load(&self, function: &Id, request: &LoadRequest) -> Option<Result<Revision, String>> {
        let unfetched = self.store.data_to_fetch();
        // A request must not find out anything about objects that its function could not use.
        let is_visible = |id: &Id| {
            let is_shared = id.kind == Kind::Environment && self.shared.contains(&id.key.namespace);
            is_shared || id.key.namespace == function.key.namespace
        };
        for (id, wanted) in request.after.iter().filter_map(|it| Some((it.id().filter(is_visible)?, it))) {
            let entry = self.objects.get(&id.key.namespace)?.get(&id)?;
            if !wanted.is_reached_by(&entry.newest) || unfetched.contains_key(&id) {
                return None;
            } else if let Some(problem) = &entry.problem {
                return Some(Err(format!("{id}: {problem}")));
            }
        }
        let is_complete = !self.store.incomplete_functions.contains(&function.key);
        let served = self.store.functions.get(&function.key).filter(|_| is_complete)?;
        Some(served.fault().map_or_else(|| Ok(served.config.revision.clone()), |cause| Err(cause.to_owned())))
    }

    fn stored<T>(&self, id: &Id, served: Option<&Arc<T>>) -> Option<StoredObject<T>> {
        let namespace = &id.key.namespace;
        let record = self.records.get(namespace).filter(|_| self.serves(namespace))?.get(id)?.clone();
        let entry = self.objects.get(namespace).and_then(|entries| entries.get(id));
        Some(StoredObject { record, served: served.cloned(), problem: entry.and_then(|entry| entry.problem.clone()) })
    }

    /// Whether the namespace is served may have changed, and with it which of its objects are reported.
    fn mark_namespace_changed(&mut self, namespace: &Namespace) {
        self.changed.extend(self.records.get(namespace).into_iter().flat_map(HashMap::keys).cloned());
    }

    pub fn apply(&mut self, update: Update) {
        match update {
            Update::Changed(observation) => self.observe(observation),
            // Roles that were written before these kinds existed must not keep the functions from being served.
            Update::Forbidden(source) if source.is_dispensable() && self.unlisted.contains(&source) => {
                self.apply(Update::Listed(source, Vec::new()));
            }
            Update::Forbidden(source) => self.forbidden.extend(self.unlisted.get(&source).cloned()),
            Update::Listed(source, listed) => {
                for observation in self.missed_deletions(&source, &listed).into_iter().chain(listed) {
                    self.observe(observation);
                }
                self.forbidden.remove(&source);
                if self.unlisted.remove(&source) {
                    let namespaces = match source {
                        Source::Objects(_, Some(namespace)) => vec![namespace],
                        _ => self.objects.keys().chain(self.records.keys()).cloned().collect(),
                    };
                    for namespace in &namespaces {
                        self.sync_namespace(namespace);
                        self.mark_namespace_changed(namespace);
                    }
                }
            }
        }
        // This waits until a whole list has been observed, so that a namespace is not dropped halfway through.
        for (namespace, is_selected) in self.tenants.take_selection() {
            self.select(&namespace, is_selected);
        }
    }

    /// The objects that a source had and its new list lacks. They were deleted while the watch was down.
    fn missed_deletions(&self, source: &Source, listed: &[Observation]) -> Vec<Observation> {
        if matches!(source, Source::NamespaceLabels | Source::Tenants) {
            return self.tenants.deletions(source).into_iter().map(Observation::Tenancy).collect();
        }
        let mut ids = HashSet::new();
        let mut namespaces = HashSet::new();
        for observation in listed {
            match observation {
                Observation::Object { id, .. } => ids.insert(id),
                Observation::Namespace { name, .. } => namespaces.insert(name),
                Observation::Tenancy(_) => continue,
            };
        }
        let Source::Objects(kind, only) = source else {
            let missing = self.matching.iter().filter(|name| !namespaces.contains(name));
            return missing.map(|name| Observation::Namespace { name: name.clone(), is_selected: false }).collect();
        };
        let known = ids_in(&self.objects, only.as_ref()).chain(ids_in(&self.records, only.as_ref()));
        known.filter(|id| id.kind == *kind && !ids.contains(id)).cloned().map(Observation::deleted).collect()
    }

    fn observe(&mut self, observation: Observation) {
        match observation {
            Observation::Object { id, spec, record } => {
                match spec {
                    Some(parsed) => self.put(&id, *parsed),
                    None => self.remove(&id),
                }
                self.sync_namespace(&id.key.namespace);
                self.set_record(id, record);
            }
            Observation::Namespace { name, is_selected } => self.select(&name, is_selected),
            Observation::Tenancy(observation) => self.tenants.observe(observation),
        }
    }

    fn select(&mut self, namespace: &Namespace, is_selected: bool) {
        if is_selected && self.matching.insert(namespace.clone()) {
            info!("the namespace {namespace} is selected");
            self.mark_namespace_changed(namespace);
        } else if !is_selected && self.matching.remove(namespace) {
            info!("the namespace {namespace} is no longer selected");
            self.mark_namespace_changed(namespace);
        }
        self.sync_namespace(namespace);
    }

    fn set_record(&mut self, id: Id, record: Option<Arc<StoredMetadata>>) {
        let namespace = &id.key.namespace;
        if let Some(record) = record {
            self.records.entry(namespace.clone()).or_default().insert(id.clone(), record);
            self.changed.insert(id);
        } else if let Some(records) = self.records.get_mut(namespace)
            && records.remove(&id).is_some()
        {
            if records.is_empty() {
                self.records.remove(namespace);
            }
            self.changed.insert(id);
        }
    }

    fn remove(&mut self, id: &Id) {
        self.store.remove(id);
        if let Some(entries) = self.objects.get_mut(&id.key.namespace) {
            entries.remove(id);
            if entries.is_empty() {
                self.objects.remove(&id.key.namespace);
            }
        }
    }

    fn put(&mut self, id: &Id, ParsedObject { version, object: parsed, warnings, written }: ParsedObject) {
        self.has_seen_time_trigger |= id.kind == Kind::TimeTrigger;
        let parsed = parsed.map_err(|error| error.to_string());
        let entries = self.objects.entry(id.key.namespace.clone()).or_default();
        // An object that was deleted and created again has a new UID, and no last good version.
        let before = entries.remove(id).filter(|before| before.version.uid == version.uid);
        let has_new_problem = before.as_ref().and_then(|before| before.problem.as_ref()) != parsed.as_ref().err();
        let has_new_warnings = before.as_ref().is_none_or(|before| before.warnings != warnings);
        let last_good = before.filter(|before| !matches!(before.object, Object::Undecodable(_)));
        let newest = version.resource_version.clone();
        let snapshot = written.as_ref().map(|written| written.snapshot.clone());
        let entry = match (parsed, last_good) {
            (Ok(object), _) => Entry { version, newest, object, problem: None, warnings, snapshot },
            (Err(problem), Some(good)) => Entry { newest, problem: Some(problem), warnings, snapshot, ..good },
            (Err(problem), None) => {
                let object = Object::Undecodable(problem.clone());
                Entry { version, newest, object, problem: Some(problem), warnings, snapshot }
            }
        };
        if self.in_store.contains(&id.key.namespace) {
            if has_new_warnings {
                entry.log_warnings(id);
            }
            if has_new_problem {
                entry.log_problem(id);
            }
            if let Some(written) = &written {
                self.store.record_write(id, written, None);
            }
            self.store.upsert_from_cluster(id.clone(), entry.version.clone(), entry.object.clone());
        }
        entries.insert(id.clone(), entry);
    }

    fn serves(&self, namespace: &Namespace) -> bool {
        let is_listed = |namespace| sources_in(namespace).all(|source| !self.unlisted.contains(&source));
        match &self.namespaces {
            Namespaces::All => is_listed(None),
            Namespaces::Matching(_) | Namespaces::Tenants(_) => is_listed(None) && self.matching.contains(namespace),
            Namespaces::Listed(_) => is_listed(Some(namespace)),
        }
    }

    /// Adds a namespace's objects to the store, or removes them, if whether it is served has changed. Every namespace
    /// goes through here, whenever it appears and however it was selected.
    fn sync_namespace(&mut self, namespace: &Namespace) {
        let entries = self.objects.get(namespace);
        if !self.serves(namespace) || entries.is_none() {
            if self.in_store.remove(namespace) {
                entries.into_iter().flatten().for_each(|(id, _)| self.store.stop_serving(id));
            }
        } else if self.in_store.insert(namespace.clone()) {
            for (id, entry) in entries.into_iter().flatten() {
                entry.log_problem(id);
                entry.log_warnings(id);
                if let Some(snapshot) = &entry.snapshot {
                    self.store.record_first_sight(id, snapshot, None);
                }
                self.store.upsert_from_cluster(id.clone(), entry.version.clone(), entry.object.clone());
            }
        }
    }
}

/// The ids in one namespace or, given `None`, in all.
fn ids_in<'a, T>(
    all: &'a HashMap<Namespace, HashMap<Id, T>>,
    only: Option<&Namespace>,
) -> impl Iterator<Item = &'a Id> {
    let namespaces: Vec<_> = match only {
        Some(namespace) => all.get(namespace).into_iter().collect(),
        None => all.values().collect(),
    };
    namespaces.into_iter().flat_map(HashMap::keys)
}
