//! What a store does only for a cluster, where a function may have to wait for a build or for something to be read.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use super::{
    Store, publish,
    resolve::{Awaited, Resolver},
};
use crate::{
    catalog::{
        Change,
        objects::{Content, Data, FunctionSpec, Id, Kind, Object, Version},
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
    filled: BTreeSet<Id>,
}

struct Working {
    version: Version,
    spec: Arc<FunctionSpec>,
    content: Content,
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

    /// As `upsert`, but data that is held stays if it has not changed.
    pub fn upsert_stored(&mut self, id: Id, version: Version, object: Object) {
        match (self.objects.get(&id), &object) {
            (Some((_, Object::Data(held))), Object::Shelved(digest)) if held.digest == *digest => {}
            _ => self.upsert(id, version, object),
        }
    }

    /// The functions that the last `take_changes` could not bring up to date.
    pub fn undecided(&self) -> impl Iterator<Item = &Key> {
        self.cluster.iter().flat_map(|cluster| &cluster.undecided)
    }

    /// The shelved Secrets and ConfigMaps that those functions name.
    pub fn wanted(&self) -> BTreeSet<Id> {
        (self.undecided().flat_map(|function| self.index.reads(&Kind::Function.id(function))))
            .filter(|id| matches!(self.objects.get(id), Some((_, Object::Shelved(_)))))
            .cloned()
            .collect()
    }

    /// Supplies shelved data. Data that is ahead of the watch is ignored, so that no function steps back in time.
    pub fn fill(&mut self, id: Id, data: Data) {
        if let Some((_, object)) = self.objects.get_mut(&id)
            && matches!(object, Object::Shelved(digest) if *digest == data.digest)
            && let Some(cluster) = &mut self.cluster
        {
            *object = Object::Data(data);
            cluster.filled.insert(id);
        }
    }

    /// Drops the data that no function reads any more.
    pub fn shelve_unused(&mut self) {
        let Some(cluster) = &mut self.cluster else { return };
        for id in cluster.filled.extract_if(.., |id| self.index.readers(id).next().is_none()) {
            if let Some((_, object)) = self.objects.get_mut(&id) {
                object.shelve();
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
        let (mut resolved, mut working, mut is_rebuilding) = (None, None, false);
        if let Some((version, spec)) = declared {
            let (function, fault) = resolver.function(key, version, &spec);
            let content = resolver.content.filter(|_| fault.is_none()).cloned();
            working = content.map(|content| Working { version: version.clone(), spec, content });
            resolved = Some((function, fault));
            // The old version too: starting a rebuild edits the Function, and its generation is part of its revision.
            let before = self.cluster.as_ref()?.working.get(key).filter(|before| before.version.uid == version.uid);
            if let Some(before) = before.filter(|_| resolver.awaited == Some(Awaited::Build)) {
                is_rebuilding = true;
                resolver.content = Some(&before.content);
                resolved = Some(resolver.function(key, &before.version, &before.spec));
            }
        }
        let is_undecided = resolver.awaited == Some(Awaited::Read);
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
