//! The part of the store that only a cluster needs.
//!
//! There, Secrets and ConfigMaps are watched by their metadata, and their data is fetched only once a function needs
//! it. A function also keeps running its last good code while its Package is being rebuilt.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use super::{Store, publish, resolve::Resolver};
use crate::{
    catalog::{
        Change,
        objects::{Build, Content, FunctionSpec, Id, Kind, Object, Version},
    },
    contract::{Key, Namespace},
};

#[derive(Default)]
pub(super) struct ClusterState {
    pub shared: BTreeSet<Namespace>,
    /// The served namespaces whose objects are not in the store yet.
    pub unlisted: BTreeSet<Namespace>,
    /// The functions that need an object which has not been read yet. No change is reported for them until it has.
    incomplete_functions: BTreeSet<Key>,
    /// The last spec and archive with which each function could load.
    last_good: HashMap<Key, LastGood>,
    /// The Secrets and ConfigMaps whose data is held.
    fetched: BTreeMap<Id, Fetched>,
}

struct Fetched {
    version: Version,
    /// The object changed while it was being read, so it must be read again.
    is_outdated: bool,
}

struct LastGood {
    version: Version,
    spec: Arc<FunctionSpec>,
    content: Content,
}

impl LastGood {
    /// Whether the function keeps this version, now that its spec is `spec` and its Package is in the state `build`.
    fn is_kept_during(&self, build: &Build, spec: &FunctionSpec) -> bool {
        match build {
            Build::InProgress(_) | Build::Failed(None) => true,
            // A new entry point or Environment was meant for the code that failed to build. Other edits are applied.
            Build::Failed(Some(content)) => {
                *content == self.content
                    && (spec.entry_point != self.spec.entry_point || spec.environment != self.spec.environment)
            }
            Build::Done(_) | Build::Unusable(_) => false,
        }
    }
}

impl Store {
    pub fn for_cluster(shared: BTreeSet<Namespace>) -> Self {
        Self { cluster: Some(ClusterState { shared, ..ClusterState::default() }), ..Self::default() }
    }

    pub fn set_unlisted(&mut self, namespaces: BTreeSet<Namespace>) {
        if let Some(cluster) = &mut self.cluster {
            cluster.unlisted = namespaces;
        }
    }

    /// Like `upsert`, but keeps the data of a Secret or ConfigMap if it was fetched at this version.
    pub fn upsert_from_cluster(&mut self, id: Id, version: Version, object: Object) {
        let Some(cluster) = &mut self.cluster else { return };
        if let Some(fetched) = cluster.fetched.get_mut(&id).filter(|fetched| fetched.version == version)
            && let Some((watched, _)) = self.objects.get_mut(&id)
        {
            *watched = version;
            fetched.is_outdated = false;
        } else {
            cluster.fetched.remove(&id);
            self.upsert(id, version, object);
        }
    }

    /// The functions that the last `take_changes` could not bring up to date.
    pub fn incomplete_functions(&self) -> impl Iterator<Item = &Key> {
        self.cluster.iter().flat_map(|cluster| &cluster.incomplete_functions)
    }

    /// The Secrets and ConfigMaps whose data must be read, each with the version that its watch last reported.
    pub fn data_to_fetch(&self) -> BTreeMap<Id, Version> {
        let needed = self.incomplete_functions().flat_map(|function| self.index.reads(&Kind::Function.id(function)));
        let unfetched = needed.filter(|id| matches!(self.objects.get(id), Some((_, Object::Unfetched))));
        let fetched = self.cluster.iter().flat_map(|cluster| &cluster.fetched);
        let outdated = fetched.filter(|(_, fetched)| fetched.is_outdated).map(|(id, _)| id);
        unfetched.chain(outdated).filter_map(|id| Some((id.clone(), self.objects.get(id)?.0.clone()))).collect()
    }

    /// Supplies data that was asked for at the version `asked`, and found at the version `read`.
    ///
    /// The data is used even if the object has changed since. Otherwise one that changes often would never arrive.
    /// Fetches of one object must not overlap, so that older data never replaces newer.
    pub fn set_data(&mut self, id: Id, asked: &Version, read: Version, data: Object) {
        let Some(cluster) = &mut self.cluster else { return };
        let Some((watched, object)) = self.objects.get_mut(&id) else { return };
        *object = data;
        let is_outdated = watched != asked && *watched != read;
        cluster.fetched.insert(id.clone(), Fetched { version: read, is_outdated });
        self.edited.insert(id);
    }

    /// Drops the data that no function reads any more.
    pub fn drop_unused_data(&mut self) {
        let Some(cluster) = &mut self.cluster else { return };
        for (id, _) in cluster.fetched.extract_if(.., |id, _| self.index.readers(id).next().is_none()) {
            if let Some((_, object)) = self.objects.get_mut(&id) {
                *object = Object::Unfetched;
            }
        }
    }

    pub(super) fn refresh_cluster_function(&mut self, key: &Key) -> Option<Change> {
        let id = Kind::Function.id(key);
        let declared = match self.objects.get(&id) {
            Some((version, Object::Function(spec))) => Some((version, spec.clone())),
            Some((version, _)) => FunctionSpec::blank(key).map(|spec| (version, spec.into())),
            None => None,
        };
        let mut resolver = Resolver::new(self);
        let mut resolved = None;
        let mut last_good = None;
        let mut is_rebuilding = false;
        if let Some((version, spec)) = declared {
            let (function, fault) = resolver.function(key, version, &spec);
            let content = resolver.content.filter(|_| fault.is_none()).cloned();
            last_good = content.map(|content| LastGood { version: version.clone(), spec: spec.clone(), content });
            resolved = Some((function, fault));
            // Keep the old metadata too: a rebuild edits the Function, and its new generation would replace the pods.
            let before = self.cluster.as_ref()?.last_good.get(key).filter(|before| before.version.uid == version.uid);
            if let Some(before) =
                before.filter(|before| resolver.build.is_some_and(|it| before.is_kept_during(it, &spec)))
            {
                is_rebuilding = true;
                last_good = None;
                resolver.is_incomplete = false;
                resolver.content = Some(&before.content);
                resolved = Some(resolver.function(key, &before.version, &before.spec));
            }
        }
        let is_incomplete = resolver.is_incomplete;
        let (function, fault) = resolved.unzip();
        self.record(id, resolver.reads, fault.flatten());

        let cluster = self.cluster.as_mut()?;
        if is_incomplete {
            cluster.incomplete_functions.insert(key.clone());
            return None;
        }
        cluster.incomplete_functions.remove(key);
        if let Some(last_good) = last_good {
            cluster.last_good.insert(key.clone(), last_good);
        } else if !is_rebuilding {
            cluster.last_good.remove(key);
        }
        publish(&mut self.functions, key, function, Change::Function, Change::FunctionRemoved)
    }
}
