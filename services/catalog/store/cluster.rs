//! What a store does only for a cluster, where a function may have to wait for a build or for something to be read.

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
    /// The functions that need something that has not been read. They stay as last reported, or unreported.
    undecided: BTreeSet<Key>,
    /// What each function that can load was resolved from. It goes on running that while its Package is rebuilt.
    working: HashMap<Key, Working>,
    /// The Secrets and ConfigMaps whose data is held.
    filled: BTreeMap<Id, Filled>,
}

struct Filled {
    version: Version,
    /// The object changed while it was being read, so it must be read again.
    is_outdated: bool,
}

struct Working {
    version: Version,
    spec: Arc<FunctionSpec>,
    content: Content,
}

impl Working {
    /// Whether the function stays as it is, when its spec is now `spec` and its Package is in this state.
    fn outlasts(&self, build: &Build, spec: &FunctionSpec) -> bool {
        match build {
            Build::Underway(_) | Build::Failed(None) => true,
            // A new entry point or Environment was meant for the code that did not build. Other edits can apply.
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

    /// As `upsert`, but data that is held stays if it was read at this version.
    pub fn upsert_stored(&mut self, id: Id, version: Version, object: Object) {
        let Some(cluster) = &mut self.cluster else { return };
        if let Some(filled) = cluster.filled.get_mut(&id).filter(|filled| filled.version == version)
            && let Some((watched, _)) = self.objects.get_mut(&id)
        {
            *watched = version;
            filled.is_outdated = false;
        } else {
            cluster.filled.remove(&id);
            self.upsert(id, version, object);
        }
    }

    /// The functions that the last `take_changes` could not bring up to date.
    pub fn undecided(&self) -> impl Iterator<Item = &Key> {
        self.cluster.iter().flat_map(|cluster| &cluster.undecided)
    }

    /// The Secrets and ConfigMaps whose data must be read, each with the version that its watch last reported.
    pub fn wanted(&self) -> BTreeMap<Id, Version> {
        let shelved = (self.undecided().flat_map(|function| self.index.reads(&Kind::Function.id(function))))
            .filter(|id| matches!(self.objects.get(id), Some((_, Object::Shelved))));
        let filled = self.cluster.iter().flat_map(|cluster| &cluster.filled);
        let outdated = filled.filter(|(_, filled)| filled.is_outdated).map(|(id, _)| id);
        shelved.chain(outdated).filter_map(|id| Some((id.clone(), self.objects.get(id)?.0.clone()))).collect()
    }

    /// Supplies data that was asked for at the version `asked`, and found at the version `read`.
    ///
    /// It is used even if the object has changed since, or one that changes often would never arrive. Reads of one
    /// object must not overlap, so that no function steps back in time.
    pub fn fill(&mut self, id: Id, asked: &Version, read: Version, data: Object) {
        let Some(cluster) = &mut self.cluster else { return };
        let Some((watched, object)) = self.objects.get_mut(&id) else { return };
        *object = data;
        let is_outdated = watched != asked && *watched != read;
        cluster.filled.insert(id.clone(), Filled { version: read, is_outdated });
        self.edited.insert(id);
    }

    /// Drops the data that no function reads any more.
    pub fn shelve_unused(&mut self) {
        let Some(cluster) = &mut self.cluster else { return };
        for (id, _) in cluster.filled.extract_if(.., |id, _| self.index.readers(id).next().is_none()) {
            if let Some((_, object)) = self.objects.get_mut(&id) {
                *object = Object::Shelved;
            }
        }
    }

    pub(super) fn refresh_stored_function(&mut self, key: &Key) -> Option<Change> {
        let id = Kind::Function.id(key);
        let declared = match self.objects.get(&id) {
            Some((version, Object::Function(spec))) => Some((version, spec.clone())),
            Some((version, _)) => FunctionSpec::blank(key).map(|spec| (version, spec.into())),
            None => None,
        };
        let mut resolver = Resolver::new(self);
        let mut resolved = None;
        let mut working = None;
        let mut is_rebuilding = false;
        if let Some((version, spec)) = declared {
            let (function, fault) = resolver.function(key, version, &spec);
            let content = resolver.content.filter(|_| fault.is_none()).cloned();
            working = content.map(|content| Working { version: version.clone(), spec: spec.clone(), content });
            resolved = Some((function, fault));
            // The old version too: starting a rebuild edits the Function, and its generation is part of its revision.
            let before = self.cluster.as_ref()?.working.get(key).filter(|before| before.version.uid == version.uid);
            if let Some(before) = before.filter(|before| resolver.build.is_some_and(|it| before.outlasts(it, &spec))) {
                is_rebuilding = true;
                working = None;
                resolver.awaits_read = false;
                resolver.content = Some(&before.content);
                resolved = Some(resolver.function(key, &before.version, &before.spec));
            }
        }
        let is_undecided = resolver.awaits_read;
        let (function, fault) = resolved.unzip();
        self.record(id, resolver.into_reads(), fault.flatten());

        let cluster = self.cluster.as_mut()?;
        if is_undecided {
            cluster.undecided.insert(key.clone());
            return None;
        }
        cluster.undecided.remove(key);
        if let Some(working) = working {
            cluster.working.insert(key.clone(), working);
        } else if !is_rebuilding {
            cluster.working.remove(key);
        }
        publish(&mut self.functions, key, function, Change::Function, Change::FunctionRemoved)
    }
}
