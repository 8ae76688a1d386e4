//! The part of the store that only a cluster needs.
//!
//! There, Secrets and ConfigMaps are watched by their metadata, and their data is fetched only once a function needs
//! it. A function also keeps running its last good code while its Package is being rebuilt.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
};

use super::Store;
use crate::{
    catalog::objects::{Content, FunctionSpec, Id, Kind, Object, Package, Version},
    contract::Namespace,
};

#[derive(Clone)]
pub(super) struct LastGood {
    pub version: Version,
    pub spec: Arc<FunctionSpec>,
    pub content: Content,
}

impl LastGood {
    /// Whether the function keeps this version, now that its spec is `spec` and its Package is in the state `package`.
    pub fn is_kept_during(&self, package: &Package, spec: &FunctionSpec) -> bool {
        match package {
            Package::Building(_) | Package::Failed(None) => true,
            // A new entry point or Environment was meant for the code that failed to build. Other edits are applied.
            Package::Failed(Some(content)) => {
                *content == self.content
                    && (spec.entry_point != self.spec.entry_point || spec.environment != self.spec.environment)
            }
            Package::Ready(_) | Package::Upload(_) | Package::Source(..) | Package::Unusable(_) => false,
        }
    }
}

impl Store {
    pub fn for_cluster(shared: BTreeSet<Namespace>) -> Self {
        Self { is_cluster: true, shared, ..Self::default() }
    }

    pub fn timers_off(&self) -> Option<&str> {
        self.timers_off.as_deref()
    }

    pub fn set_timers_off(&mut self, cause: Option<String>) {
        self.timers_off = cause;
        self.edited.extend(self.time_triggers.keys().map(|key| Kind::TimeTrigger.id(key)));
    }

    /// Like `upsert`, but keeps the data of a Secret or ConfigMap if it was fetched at this version.
    pub fn upsert_from_cluster(&mut self, id: Id, version: Version, object: Object) {
        self.outdated.remove(&id);
        if self.fetched.get(&id) == Some(&version)
            && let Some((watched, _)) = self.objects.get_mut(&id)
        {
            *watched = version;
        } else {
            self.fetched.remove(&id);
            self.upsert(id, version, object);
        }
    }

    /// The Secrets and ConfigMaps whose data must be read, each with the version that its watch last reported.
    pub fn data_to_fetch(&self) -> BTreeMap<Id, Version> {
        let needed = self.incomplete_functions.iter().flat_map(|key| self.index.reads(&Kind::Function.id(key)));
        let unfetched = needed.filter(|id| matches!(self.objects.get(id), Some((_, Object::Unfetched))));
        let ids = unfetched.chain(&self.outdated);
        ids.filter_map(|id| Some((id.clone(), self.objects.get(id)?.0.clone()))).collect()
    }

    /// Supplies data that was asked for at the version `asked`, and found at the version `read`.
    ///
    /// The data is used even if the object has changed since. Otherwise one that changes often would never arrive.
    /// Fetches of one object must not overlap, so that older data never replaces newer.
    pub fn set_data(&mut self, id: Id, asked: &Version, read: Version, data: Object) {
        let Some((watched, object)) = self.objects.get_mut(&id) else { return };
        *object = data;
        if watched != asked && *watched != read {
            self.outdated.insert(id.clone());
        } else {
            self.outdated.remove(&id);
        }
        self.fetched.insert(id.clone(), read);
        // Its last reader may have gone while it was being fetched.
        self.maybe_unused.insert(id.clone());
        self.edited.insert(id);
    }

    /// Drops the data that no function reads any more.
    pub fn drop_unused_data(&mut self) {
        for id in mem::take(&mut self.maybe_unused) {
            if self.index.readers(&id).next().is_none() && self.fetched.remove(&id).is_some() {
                self.outdated.remove(&id);
                self.forget_fields(&id);
                if let Some((_, object)) = self.objects.get_mut(&id) {
                    *object = Object::Unfetched;
                }
            }
        }
    }
}
