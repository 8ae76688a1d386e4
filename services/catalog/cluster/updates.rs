//! Watches one source, and parses what it reports into updates for the cache.

use std::sync::Arc;

use futures_util::StreamExt;
use kube::Client;
use serde_json::Value;
use tokio::sync::{Semaphore, mpsc};

use super::{document::Document, literal, source::Source, stored::StoredMetadata, tenants::TenancyObservation};
use crate::{
    catalog::{
        Scope,
        literals::LiteralCache,
        objects::{FAILED_BUILD, Id, Kind, Object, Package, Parsed, Version, unsupported},
        snapshot::Written,
    },
    contract::Namespace,
    kubernetes::{self, Definition, WatchEvent},
};

/// How much of the Packages' literals is kept in memory.
const MAX_LITERAL_BYTES: usize = 16 << 20;
/// Each list has a page in memory, and a fixed list of namespaces has a list of every kind for each.
const LISTS_AT_ONCE: usize = 8;

pub(super) enum Update {
    /// A complete list of a source's objects.
    Listed(Source, Vec<Observation>),
    Changed(Observation),
    Forbidden(Source),
}

/// What one document says about its object.
pub(super) enum Observation {
    Object {
        id: Id,
        /// `None` if the object is deleted, or is being deleted.
        spec: Option<Box<ParsedObject>>,
        /// A Function or trigger has one for as long as it is stored, even while it is being deleted.
        record: Option<Arc<StoredMetadata>>,
    },
    Namespace {
        name: Namespace,
        is_selected: bool,
    },
    Tenancy(TenancyObservation),
}

pub(super) struct ParsedObject {
    pub version: Version,
    pub object: Parsed<Object>,
    /// For example, the fields that Tapline ignores.
    pub warnings: Vec<String>,
    /// `None` for a Secret or a ConfigMap.
    pub written: Option<Written>,
}

impl Observation {
    /// Returns `None` for a document with no usable name or version, which an API server never sends.
    pub fn of(source: &Source, document: &Value, scope: &Scope) -> Option<Self> {
        let &Source::Objects(kind, _) = source else { return Self::of_selection(source, document, true) };
        let id = Id::read(kind, document).ok()?;
        let version = Version::read(kind, document).ok()?;
        let record = StoredMetadata::read(&id, &version, document);
        // These count as gone once their deletion has begun. A finalizer may keep the object for ever, and a deletion
        // in the foreground waits for its pods to go.
        if matches!(
            kind,
            Kind::Environment
                | Kind::Function
                | Kind::FunctionVersion
                | Kind::Alias
                | Kind::Trigger
                | Kind::TimeTrigger
        ) && document["metadata"]["deletionTimestamp"].is_string()
        {
            return Some(Self::Object { id, spec: None, record });
        }
        let object = Object::parse_from_cluster(&id, &version, document, scope);
        let mut warnings = unsupported(kind, document);
        if matches!(object, Ok(Object::Package(Package::Failed(_)))) {
            warnings.push(format!("{FAILED_BUILD}. Its functions stay on their last good archive, if they have one"));
        }
        let written = (!source.is_metadata_only()).then(|| Written::of(kind, document));
        Some(Self::Object { id, spec: Some(Box::new(ParsedObject { version, object, warnings, written })), record })
    }

    pub fn with_literal_in(mut self, cache: &Arc<LiteralCache>) -> Self {
        if let Self::Object { id, spec: Some(parsed), .. } = &mut self
            && let Ok(object) = &mut parsed.object
        {
            literal::move_to_cache(id, &parsed.version, object, cache);
        }
        self
    }

    pub fn deleted(id: Id) -> Self {
        Self::Object { id, spec: None, record: None }
    }

    fn of_deleted(source: &Source, document: &Value) -> Option<Self> {
        match source {
            Source::Objects(kind, _) => Id::read(*kind, document).ok().map(Self::deleted),
            _ => Self::of_selection(source, document, false),
        }
    }

    /// For a source that says which namespaces are served.
    fn of_selection(source: &Source, document: &Value, exists: bool) -> Option<Self> {
        let Source::Namespaces(_) = source else {
            return TenancyObservation::of(source, document, exists).map(Self::Tenancy);
        };
        let name = Namespace::new(document["metadata"]["name"].as_str()?).ok()?;
        Some(Self::Namespace { name, is_selected: exists })
    }
}

/// What all the watches of a catalog have in common.
#[derive(Clone)]
pub(super) struct Watches {
    client: Client,
    scope: Arc<Scope>,
    literals: Arc<LiteralCache>,
    lists: Arc<Semaphore>,
    updates: mpsc::Sender<Update>,
}

impl Watches {
    pub fn new(client: Client, scope: Arc<Scope>, updates: mpsc::Sender<Update>) -> Self {
        let literals = LiteralCache::new(MAX_LITERAL_BYTES);
        Self { client, scope, literals, lists: Arc::new(Semaphore::new(LISTS_AT_ONCE)), updates }
    }
}

/// Sends updates until nobody receives them.
pub(super) async fn watch<const METADATA_ONLY: bool>(source: Source, watches: Watches) {
    let Watches { client, scope, literals, lists, updates } = watches;
    let watched = source.clone();
    let parse = move |document: Document<METADATA_ONLY>| {
        Some(Observation::of(&watched, &document.body, &scope)?.with_literal_in(&literals))
    };
    let api = source.api(&client);
    let definition = if source.is_optional() { Definition::Optional } else { Definition::Required };
    let mut events =
        kubernetes::watch_with_list_limit(api, source.config(), source.to_string(), lists, definition, parse);
    let mut has_listed = false;
    while let Some(event) = events.next().await {
        has_listed |= matches!(event, WatchEvent::Listed(_));
        let update = match event {
            WatchEvent::ListStarted => None,
            WatchEvent::Listed(all) => Some(Update::Listed(source.clone(), all)),
            // Each object is reported as deleted before its definition goes, so a stray 404 need not drop them all.
            WatchEvent::Missing if has_listed => None,
            WatchEvent::Missing => Some(Update::Listed(source.clone(), Vec::new())),
            WatchEvent::Applied(observation) => Some(Update::Changed(observation)),
            WatchEvent::Deleted(document) => Observation::of_deleted(&source, &document.body).map(Update::Changed),
            WatchEvent::Forbidden(_) => Some(Update::Forbidden(source.clone())),
        };
        if let Some(update) = update
            && updates.send(update).await.is_err()
        {
            return;
        }
    }
}
