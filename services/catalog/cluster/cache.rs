//! Holds all that the watches have reported, and keeps the objects of the served namespaces in the store.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use tracing::{info, warn};

use super::{
    snapshot::{ClusterSnapshot, StoredMetadata, StoredObject},
    source::{Source, sources, sources_in},
    updates::{Observation, ParsedObject, Update},
};
use crate::{
    catalog::{
        Namespaces, Scope,
        objects::{Id, Kind, Object, Version},
        store::Store,
    },
    contract::Namespace,
};

struct Entry {
    version: Version,
    /// The last version that parsed, if any did.
    object: Object,
    /// Why the newest version does not parse.
    problem: Option<String>,
    warnings: Vec<String>,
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
    /// The namespaces that match the selector, if there is one.
    matching: BTreeSet<Namespace>,
    /// The sources that have never been listed, and those of them that were forbidden.
    unlisted: HashSet<Source>,
    forbidden: HashSet<Source>,
    objects: HashMap<Namespace, HashMap<Id, Entry>>,
    records: HashMap<Id, Arc<StoredMetadata>>,
    /// The namespaces whose objects are in the store.
    in_store: BTreeSet<Namespace>,
    pub store: Store,
}

impl Cache {
    pub fn new(scope: &Scope) -> Self {
        Self {
            namespaces: scope.namespaces.clone(),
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
            Source::Namespaces(_) => None,
        };
        self.unlisted.iter().filter_map(namespace).collect()
    }

    pub fn snapshot(&self, unlisted: &BTreeSet<Namespace>) -> ClusterSnapshot {
        let mut snapshot = ClusterSnapshot { unlisted: unlisted.clone(), ..ClusterSnapshot::default() };
        for (id, record) in self.records.iter().filter(|(id, _)| self.serves(&id.key.namespace)) {
            let entry = self.objects.get(&id.key.namespace).and_then(|entries| entries.get(id));
            let record = record.clone();
            let problem = entry.and_then(|entry| entry.problem.clone());
            if id.kind == Kind::Function {
                let served = self.store.functions.get(&id.key).cloned();
                snapshot.functions.push(StoredObject { record, served, problem });
            } else {
                let served = self.store.triggers.get(&id.key).cloned();
                snapshot.triggers.push(StoredObject { record, served, problem });
            }
        }
        snapshot
    }

    pub fn apply(&mut self, update: Update) {
        match update {
            Update::Changed(observation) => self.observe(observation),
            Update::Forbidden(source) => self.forbidden.extend(self.unlisted.get(&source).cloned()),
            Update::Listed(source, listed) => {
                for observation in self.missed_deletions(&source, &listed).into_iter().chain(listed) {
                    self.observe(observation);
                }
                self.forbidden.remove(&source);
                if self.unlisted.remove(&source) {
                    let namespaces = match source {
                        Source::Objects(_, Some(namespace)) => vec![namespace],
                        _ => self.objects.keys().cloned().collect(),
                    };
                    namespaces.iter().for_each(|namespace| self.sync_namespace(namespace));
                }
            }
        }
    }

    /// The objects that a source had and its new list lacks. They were deleted while the watch was down.
    fn missed_deletions(&self, source: &Source, listed: &[Observation]) -> Vec<Observation> {
        let mut ids = HashSet::new();
        let mut namespaces = HashSet::new();
        for observation in listed {
            match observation {
                Observation::Object { id, .. } => ids.insert(id),
                Observation::Namespace { name, .. } => namespaces.insert(name),
            };
        }
        let Source::Objects(kind, only) = source else {
            let missing = self.matching.iter().filter(|name| !namespaces.contains(name));
            return missing.map(|name| Observation::Namespace { name: name.clone(), is_selected: false }).collect();
        };
        let is_covered = |namespace: &Namespace| only.as_ref().is_none_or(|only| only == namespace);
        let objects =
            self.objects.iter().filter(|(namespace, _)| is_covered(namespace)).flat_map(|(_, all)| all.keys());
        let known = objects.chain(self.records.keys().filter(|id| is_covered(&id.key.namespace)));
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
                match record {
                    Some(record) => self.records.insert(id, record),
                    None => self.records.remove(&id),
                };
            }
            Observation::Namespace { name, is_selected } => {
                if is_selected && self.matching.insert(name.clone()) {
                    info!("the namespace {name} matches the selector");
                } else if !is_selected && self.matching.remove(&name) {
                    info!("the namespace {name} no longer matches the selector");
                }
                self.sync_namespace(&name);
            }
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

    fn put(&mut self, id: &Id, ParsedObject { version, object: parsed, warnings }: ParsedObject) {
        // A trigger that asks for something unimplemented, such as an alias, does not fall back to its last good
        // version. That would go on calling code that the trigger no longer names.
        let is_refused = id.kind == Kind::Trigger && parsed.as_ref().is_err_and(|error| error.is_unimplemented);
        let parsed = parsed.map_err(|error| error.to_string());
        let entries = self.objects.entry(id.key.namespace.clone()).or_default();
        // An object that was deleted and created again has a new UID, and no last good version.
        let before = entries.remove(id).filter(|before| before.version.uid == version.uid);
        let has_new_problem = before.as_ref().and_then(|before| before.problem.as_ref()) != parsed.as_ref().err();
        let has_new_warnings = before.as_ref().is_none_or(|before| before.warnings != warnings);
        let last_good = before.filter(|before| !is_refused && !matches!(before.object, Object::Undecodable(_)));
        let entry = match (parsed, last_good) {
            (Ok(object), _) => Entry { version, object, problem: None, warnings },
            (Err(problem), Some(good)) => Entry { problem: Some(problem), warnings, ..good },
            (Err(problem), None) => {
                Entry { version, object: Object::Undecodable(problem.clone()), problem: Some(problem), warnings }
            }
        };
        if self.in_store.contains(&id.key.namespace) {
            if has_new_warnings {
                entry.log_warnings(id);
            }
            if has_new_problem {
                entry.log_problem(id);
            }
            self.store.upsert_from_cluster(id.clone(), entry.version.clone(), entry.object.clone());
        }
        entries.insert(id.clone(), entry);
    }

    fn serves(&self, namespace: &Namespace) -> bool {
        let is_listed = |namespace| sources_in(namespace).all(|source| !self.unlisted.contains(&source));
        match &self.namespaces {
            Namespaces::All => is_listed(None),
            Namespaces::Matching(_) => is_listed(None) && self.matching.contains(namespace),
            Namespaces::Listed(_) => is_listed(Some(namespace)),
        }
    }

    /// Adds a namespace's objects to the store, or removes them, if whether it is served has changed. Every namespace
    /// goes through here, whenever it appears and however it was selected.
    fn sync_namespace(&mut self, namespace: &Namespace) {
        let entries = self.objects.get(namespace);
        if !self.serves(namespace) || entries.is_none() {
            if self.in_store.remove(namespace) {
                entries.into_iter().flatten().for_each(|(id, _)| self.store.remove(id));
            }
        } else if self.in_store.insert(namespace.clone()) {
            for (id, entry) in entries.into_iter().flatten() {
                entry.log_problem(id);
                entry.log_warnings(id);
                self.store.upsert_from_cluster(id.clone(), entry.version.clone(), entry.object.clone());
            }
        }
    }
}
