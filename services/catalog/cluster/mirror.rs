//! What the watches have seen, and which of it is served. It does no I/O.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use serde_json::Value;
use tracing::{info, warn};

use super::{
    Overview, Record, Standing,
    source::{KINDS, Source},
};
use crate::{
    catalog::{
        Namespaces, Scope,
        objects::{Build, FAILED_BUILD, Id, Kind, Object, Parsed, Version, unsupported},
        store::Store,
    },
    contract::Namespace,
};

pub(super) enum Update {
    /// All that a source holds. It is sent only once the list is complete.
    Listed(Source, Vec<Sighting>),
    Seen(Sighting),
    Forbidden(Source),
}

pub(super) enum Sighting {
    /// With warnings, such as of the fields that are not honoured.
    Object(Id, Version, Parsed<Object>, Vec<String>),
    ObjectGone(Id),
    /// A function or trigger, with what its sighting leaves out. One that is being deleted is gone, yet has a record.
    Recorded(Id, Arc<Record>, Box<Sighting>),
    Namespace(Namespace),
    NamespaceGone(Namespace),
}

impl Sighting {
    /// Keeps of a document only what is needed. An API server gives every object a usable name and version.
    pub fn of(source: &Source, document: &Value, scope: &Scope) -> Option<Self> {
        let &Source::Objects(kind, _) = source else { return namespace(document).map(Self::Namespace) };
        let sighting = Self::of_object(source, kind, document, scope)?;
        Some(match Record::read(kind, document) {
            Some((id, record)) => Self::Recorded(id, record, Box::new(sighting)),
            None => sighting,
        })
    }

    fn of_object(source: &Source, kind: Kind, document: &Value, scope: &Scope) -> Option<Self> {
        // A finalizer may hold it for ever, and a deletion in the foreground waits for its pods to go.
        if matches!(kind, Kind::Environment | Kind::Function | Kind::Trigger)
            && document["metadata"]["deletionTimestamp"].is_string()
        {
            return Self::gone(source, document);
        }
        let id = Id::read(kind, document).ok()?;
        let version = Version::read(kind, document).ok()?;
        let object = Object::parse_stored(&id, &version, document, scope);
        let mut warnings = unsupported(kind, document);
        if matches!(object, Ok(Object::Build(Build::Failed(_)))) {
            warnings.push(format!("{FAILED_BUILD}. Its functions stay on their last good archive, if they have one"));
        }
        Some(Self::Object(id, version, object, warnings))
    }

    pub fn gone(source: &Source, document: &Value) -> Option<Self> {
        match source {
            Source::Objects(kind, _) => Id::read(*kind, document).ok().map(Self::ObjectGone),
            Source::Namespaces(_) => namespace(document).map(Self::NamespaceGone),
        }
    }
}

fn namespace(document: &Value) -> Option<Namespace> {
    Namespace::new(document["metadata"]["name"].as_str()?).ok()
}

struct Entry {
    version: Version,
    /// The last version that parsed, if any did.
    object: Object,
    /// Why the newest does not.
    problem: Option<String>,
    unsupported: Vec<String>,
}

impl Entry {
    fn report_unsupported(&self, id: &Id) {
        if !self.unsupported.is_empty() {
            warn!("{id}: {}", self.unsupported.join("; "));
        }
    }

    fn report(&self, id: &Id) {
        let Some(problem) = &self.problem else { return };
        let outcome = match self.object {
            Object::Undecodable(_) => "it cannot be used",
            _ => "its last good version stays in use",
        };
        warn!("{id}: {}; {outcome}", problem.replace(char::is_control, " "));
    }
}

pub(super) struct Mirror {
    namespaces: Namespaces,
    /// The namespaces that match the selector, if there is one.
    matching: BTreeSet<Namespace>,
    /// The sources that have never been listed, and those of them that were refused.
    unlisted: HashSet<Source>,
    forbidden: HashSet<Source>,
    objects: HashMap<Namespace, HashMap<Id, Entry>>,
    records: HashMap<Id, Arc<Record>>,
    /// The namespaces whose objects are in the store.
    open: BTreeSet<Namespace>,
    pub store: Store,
}

impl Mirror {
    pub fn new(scope: &Scope) -> Self {
        Self {
            namespaces: scope.namespaces.clone(),
            matching: BTreeSet::new(),
            unlisted: sources(&scope.namespaces).into_iter().collect(),
            forbidden: HashSet::new(),
            objects: HashMap::new(),
            records: HashMap::new(),
            open: BTreeSet::new(),
            store: Store::for_cluster(scope.shared.clone()),
        }
    }

    /// Whether every namespace has been either listed or refused.
    pub fn has_settled(&self) -> bool {
        let is_refused = |namespace| sources_in(Some(namespace)).any(|source| self.forbidden.contains(&source));
        self.unlisted
            .iter()
            .all(|source| matches!(source, Source::Objects(_, Some(namespace)) if is_refused(namespace)))
    }

    /// The namespaces of a fixed list of which some kind has never been listed.
    pub fn unlisted(&self) -> BTreeSet<Namespace> {
        let namespace = |source: &Source| match source {
            Source::Objects(_, namespace) => namespace.clone(),
            Source::Namespaces(_) => None,
        };
        self.unlisted.iter().filter_map(namespace).collect()
    }

    pub fn overview(&self, unread: &BTreeSet<Namespace>) -> Overview {
        let mut overview = Overview { unread: unread.clone(), ..Overview::default() };
        for (id, record) in self.records.iter().filter(|(id, _)| self.serves(&id.key.namespace)) {
            let entry = self.objects.get(&id.key.namespace).and_then(|entries| entries.get(id));
            let record = record.clone();
            let problem = entry.and_then(|entry| entry.problem.clone());
            match id.kind {
                Kind::Function => {
                    overview.functions.push(Standing { record, served: self.store.function(&id.key), problem })
                }
                _ => overview.triggers.push(Standing { record, served: self.store.trigger(&id.key), problem }),
            }
        }
        overview
    }

    pub fn apply(&mut self, update: Update) {
        match update {
            Update::Seen(sighting) => self.see(sighting),
            Update::Forbidden(source) => self.forbidden.extend(self.unlisted.get(&source).cloned()),
            Update::Listed(source, sightings) => {
                for sighting in self.absent(&source, &sightings).into_iter().chain(sightings) {
                    self.see(sighting);
                }
                self.forbidden.remove(&source);
                if self.unlisted.remove(&source) {
                    let namespaces = match source {
                        Source::Objects(_, Some(namespace)) => vec![namespace],
                        _ => self.objects.keys().cloned().collect(),
                    };
                    namespaces.iter().for_each(|namespace| self.open_or_close(namespace));
                }
            }
        }
    }

    /// What was deleted while nobody watched: all that a source held and its new list lacks.
    fn absent(&self, source: &Source, listed: &[Sighting]) -> Vec<Sighting> {
        let mut ids = HashSet::new();
        let mut namespaces = HashSet::new();
        for sighting in listed {
            match sighting {
                Sighting::Object(id, ..) | Sighting::ObjectGone(id) | Sighting::Recorded(id, ..) => ids.insert(id),
                Sighting::Namespace(name) | Sighting::NamespaceGone(name) => namespaces.insert(name),
            };
        }
        match source {
            Source::Objects(kind, only) => (self.objects.iter())
                .filter(|(namespace, _)| only.as_ref().is_none_or(|only| only == *namespace))
                .flat_map(|(_, entries)| entries.keys())
                .chain(self.records.keys().filter(|id| only.as_ref().is_none_or(|only| *only == id.key.namespace)))
                .filter(|id| id.kind == *kind && !ids.contains(id))
                .map(|id| Sighting::ObjectGone(id.clone()))
                .collect(),
            Source::Namespaces(_) => self
                .matching
                .iter()
                .filter(|name| !namespaces.contains(name))
                .cloned()
                .map(Sighting::NamespaceGone)
                .collect(),
        }
    }

    fn see(&mut self, sighting: Sighting) {
        let namespace = match sighting {
            Sighting::Object(id, version, object, unsupported) => {
                self.put(&id, version, object, unsupported);
                id.key.namespace
            }
            Sighting::Recorded(id, record, sighting) => {
                self.see(*sighting);
                self.records.insert(id, record);
                return;
            }
            Sighting::ObjectGone(id) => {
                self.records.remove(&id);
                self.store.remove(&id);
                if let Some(entries) = self.objects.get_mut(&id.key.namespace) {
                    entries.remove(&id);
                    if entries.is_empty() {
                        self.objects.remove(&id.key.namespace);
                    }
                }
                id.key.namespace
            }
            Sighting::Namespace(namespace) => {
                if self.matching.insert(namespace.clone()) {
                    info!("the namespace {namespace} matches the selector");
                }
                namespace
            }
            Sighting::NamespaceGone(namespace) => {
                if self.matching.remove(&namespace) {
                    info!("the namespace {namespace} no longer matches the selector");
                }
                namespace
            }
        };
        self.open_or_close(&namespace);
    }

    fn put(&mut self, id: &Id, version: Version, parsed: Parsed<Object>, unsupported: Vec<String>) {
        // The last good version of such a trigger would go on calling the code that it no longer names.
        let is_refused = id.kind == Kind::Trigger && parsed.as_ref().is_err_and(|error| error.is_unimplemented);
        let parsed = parsed.map_err(|error| error.to_string());
        let entries = self.objects.entry(id.key.namespace.clone()).or_default();
        // An object that was deleted and made again inherits nothing.
        let before = entries.remove(id).filter(|before| before.version.uid == version.uid);
        let is_news = before.as_ref().and_then(|before| before.problem.as_ref()) != parsed.as_ref().err();
        let asks_anew = before.as_ref().is_none_or(|before| before.unsupported != unsupported);
        let last_good = before.filter(|before| !is_refused && !matches!(before.object, Object::Undecodable(_)));
        let entry = match (parsed, last_good) {
            (Ok(object), _) => Entry { version, object, problem: None, unsupported },
            (Err(problem), Some(good)) => Entry { problem: Some(problem), unsupported, ..good },
            (Err(problem), None) => {
                Entry { version, object: Object::Undecodable(problem.clone()), problem: Some(problem), unsupported }
            }
        };
        if self.open.contains(&id.key.namespace) {
            if asks_anew {
                entry.report_unsupported(id);
            }
            if is_news {
                entry.report(id);
            }
            self.store.upsert_stored(id.clone(), entry.version.clone(), entry.object.clone());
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

    /// The one way in and out for a namespace, whenever it appears and however it was chosen.
    fn open_or_close(&mut self, namespace: &Namespace) {
        let entries = self.objects.get(namespace);
        if !self.serves(namespace) || entries.is_none() {
            if self.open.remove(namespace) {
                entries.into_iter().flatten().for_each(|(id, _)| self.store.remove(id));
            }
        } else if self.open.insert(namespace.clone()) {
            for (id, entry) in entries.into_iter().flatten() {
                entry.report(id);
                entry.report_unsupported(id);
                self.store.upsert_stored(id.clone(), entry.version.clone(), entry.object.clone());
            }
        }
    }
}

/// All that must be watched. A selector filters cluster-wide watches, so their number does not grow with the tenants.
pub(super) fn sources(namespaces: &Namespaces) -> Vec<Source> {
    match namespaces {
        Namespaces::All => sources_in(None).collect(),
        Namespaces::Matching(selector) => sources_in(None).chain([Source::Namespaces(selector.clone())]).collect(),
        Namespaces::Listed(listed) => listed.iter().flat_map(|namespace| sources_in(Some(namespace))).collect(),
    }
}

fn sources_in(namespace: Option<&Namespace>) -> impl Iterator<Item = Source> {
    KINDS.into_iter().map(move |kind| Source::Objects(kind, namespace.cloned()))
}
