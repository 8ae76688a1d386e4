//! Keeps a store equal to what the state folder holds, which this process or another may write to at any time.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::json;

use super::{
    documents::Declarations,
    state::{StateFolder, StoredVersion},
    watch_set::Stat,
};
use crate::{
    catalog::{
        Problem, Severity,
        digest::Digest,
        objects::{Content, Field, Id, Kind, Object, Version, VersionSpec},
        store::Store,
    },
    contract::{AliasTarget, Key, ResourceVersion, Uid},
};

pub(super) struct Published {
    folder: StateFolder,
    /// That of the index when it was last read.
    stat: Option<Stat>,
    loaded: BTreeMap<Id, StoredVersion>,
    pub problems: Vec<Problem>,
}

impl Published {
    pub fn new(folder: StateFolder) -> Self {
        Self { folder, stat: None, loaded: BTreeMap::new(), problems: Vec::new() }
    }

    pub fn has_changed(&self) -> bool {
        self.folder.stat() != self.stat
    }

    /// A version that the specs declare takes the place of a stored one. An index that cannot be read changes nothing.
    pub fn reload(&mut self, store: &mut Store, declared: &Declarations) {
        self.stat = self.folder.stat();
        self.problems.clear();
        let index = match self.folder.read() {
            Ok(index) => index,
            Err(error) => return self.add_problem(format!("{}", error.root_cause())),
        };
        let served = index.aliases.iter().filter_map(|(key, alias)| {
            let (namespace, name) = key.split_once('/')?;
            let key = Key::new(namespace, name).ok()?;
            AliasTarget::parse(&key.unqualified(), &alias.serving).map(|target| (key, target))
        });
        store.served_targets = served.collect();

        let mut before = std::mem::take(&mut self.loaded);
        for version in index.versions {
            let Ok(key) = Key::new(&version.namespace, &version.name()) else { continue };
            let id = Kind::FunctionVersion.id(&key);
            if !declared.contains_key(&id) && before.get(&id) != Some(&version) {
                match self.object_of(&key, &version) {
                    Ok((metadata, object)) => store.upsert(id.clone(), metadata, object),
                    Err(error) => {
                        self.add_problem(format!("{id}: {error:#}"));
                        continue;
                    }
                }
            }
            before.remove(&id);
            self.loaded.insert(id, version);
        }
        before.keys().filter(|id| !declared.contains_key(id)).for_each(|id| store.remove(id));
    }

    fn object_of(&self, key: &Key, version: &StoredVersion) -> anyhow::Result<(Version, Object)> {
        let spec = json!({
            "functionName": version.function,
            "functionGeneration": version.function_generation,
            "packageDigest": version.package_digest,
            "snapshot": version.snapshot,
        });
        let mut spec = VersionSpec::parse(key, &Field::root(&json!({"spec": spec})), None)?;
        spec.content =
            Some(Content { archive: self.folder.archive_of(version)?, digest: Digest::of(&version.package_digest) });
        // A version runs with its Function's metadata, so nothing reads its own.
        let metadata = Version {
            uid: Uid::new(key.name.as_str())?,
            resource_version: ResourceVersion::new("1")?,
            generation: spec.generation,
        };
        Ok((metadata, Object::FunctionVersion(Arc::new(spec))))
    }

    fn add_problem(&mut self, message: String) {
        self.problems.push(Problem::new(Severity::Error, self.folder.index_file(), None, message));
    }
}
