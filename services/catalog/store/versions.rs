//! Resolves versions and aliases.
//!
//! A version is resolved as a Function under its qualified key, so it records its reads and waits for its Secrets as any
//! other does. It has the live Function's metadata, and the snapshot as its spec.

use std::sync::Arc;

use super::{Store, publish, resolve::Resolver};
use crate::{
    catalog::{
        Alias, Archive, Change, Function, OciPackage, Unresolved,
        digest::Hasher,
        key_of_version, object_key,
        objects::{AliasSpec, Content, FunctionSpec, Id, Kind, Object, Version, VersionSpec, Wanted},
        sequence_of,
    },
    contract::{AliasTarget, Key},
};

impl Store {
    /// Counts the edit of a FunctionVersion as one of its Function too, since that is what aliases depend on.
    pub(super) fn index_edited_versions(&mut self) {
        let edited = self.edited.iter().filter(|id| id.kind == Kind::FunctionVersion);
        for key in Vec::from_iter(edited.filter_map(|id| key_of_version(&id.key))) {
            let function = key.unqualified();
            self.edited.extend([&key, &function].map(|key| Kind::Function.id(key)));
            let mut versions = self.versions.remove(&function).unwrap_or_default();
            if self.version(&key).is_some() {
                versions.insert(key);
            } else {
                versions.remove(&key);
            }
            if !versions.is_empty() {
                self.versions.insert(function, versions);
            }
        }
    }

    fn version(&self, key: &Key) -> Option<&Arc<VersionSpec>> {
        match self.objects.get(&Kind::FunctionVersion.id(&object_key(key)?))? {
            (_, Object::FunctionVersion(spec)) => Some(spec),
            _ => None,
        }
    }

    /// Leaves out a version of an earlier Function of the same name. In a spec folder, UIDs mean nothing.
    fn own_version(&self, key: &Key) -> Option<&Arc<VersionSpec>> {
        let (live, _) = self.objects.get(&Kind::Function.id(&key.unqualified()))?;
        self.version(key).filter(|it| !self.is_cluster || ["", live.uid.as_str()].contains(&it.function_uid.as_str()))
    }

    pub(super) fn refresh_version(&mut self, key: &Key) -> Option<Change> {
        let live_id = Kind::Function.id(&key.unqualified());
        let mut reads = Vec::from_iter(self.version(key).map(|_| live_id.clone()));
        let mut resolved = None;
        let mut is_incomplete = false;
        if let Some((spec, (live_version, live))) = self.own_version(key).zip(self.objects.get(&live_id)) {
            let version = Version { generation: spec.generation, ..live_version.clone() };
            let pinned = self.pinned_image(spec);
            let mut resolver = Resolver::new(self);
            resolver.content = spec.content.as_ref().or(pinned.as_ref());
            resolver.has_lost_code = self.has_lost_code(spec, live);
            let (mut function, fault) = resolver.function(key, &version, &spec.snapshot);
            if let Object::Function(live) = live {
                take_metadata(&mut function, live);
            }
            resolved = Some((function, fault));
            is_incomplete = resolver.is_incomplete;
            reads.extend(resolver.reads);
            reads.extend(spec.snapshot.package.as_ref().map(|package| Kind::Package.id(package)));
        }
        let (function, fault) = resolved.unzip();
        self.record(Kind::Function.id(key), reads, fault.flatten());
        if is_incomplete {
            self.incomplete_functions.insert(key.clone());
            return None;
        }
        self.incomplete_functions.remove(key);
        publish(&mut self.functions, key, function, Change::Function, Change::FunctionRemoved)
    }

    /// Fission makes no copy of a Package that is an image with a digest. The Package may since have moved on to another
    /// image, so the version's is pulled by the digest that was recorded.
    fn pinned_image(&self, version: &VersionSpec) -> Option<Content> {
        let package = version.snapshot.package.as_ref().filter(|_| !version.has_own_package)?;
        let (_, Object::Package(stored)) = self.objects.get(&Kind::Package.id(package))? else { return None };
        let Archive::Oci(current) = &stored.content()?.archive else { return None };
        if version.package_digest.is_empty() || package.namespace != version.function.namespace {
            return None;
        }
        let image = current.image.clone_with_digest(version.package_digest.clone());
        let sub_path = current.sub_path.as_os_str().as_encoded_bytes();
        let digest = Hasher::default().add("pinned").add(&version.package_digest).add(sub_path).finish();
        Some(Content { archive: Archive::Oci(Arc::new(OciPackage { image, ..OciPackage::clone(current) })), digest })
    }

    /// Whether a version shares the live function's Package, and that is now an archive other than the published one.
    fn has_lost_code(&self, version: &VersionSpec, live: &Object) -> bool {
        let (Object::Function(live), Some(package)) = (live, &version.snapshot.package) else { return false };
        let Some((_, Object::Package(stored))) = self.objects.get(&Kind::Package.id(package)) else { return false };
        let is_other = stored.content().is_some_and(|content| match &content.archive {
            Archive::Url { sha256: Some(sum), .. } => !version.package_digest.ends_with(sum),
            _ => true,
        });
        self.is_cluster && !version.package_digest.is_empty() && live.package.as_ref() == Some(package) && is_other
    }

    pub(super) fn refresh_alias(&mut self, key: &Key) -> Vec<Change> {
        let id = Kind::Alias.id(key);
        let mut reads = Vec::new();
        let alias = match self.objects.get(&id) {
            Some((version, Object::Alias(spec))) => Some(Arc::new(self.resolve_alias(version, spec, &mut reads))),
            _ => None,
        };
        self.record(id, reads, None);
        let before = match &alias {
            Some(alias) => self.aliases.insert(key.clone(), alias.clone()),
            None => self.aliases.remove(key),
        };
        if before == alias {
            return Vec::new();
        }
        // An alias that is given to another function has another qualified key.
        let removed = before.filter(|before| alias.as_ref().is_none_or(|alias| alias.key != before.key));
        let removed = removed.map(|before| Change::AliasRemoved(before.key.clone()));
        removed.into_iter().chain(alias.map(Change::Alias)).collect()
    }

    fn resolve_alias(&self, version: &Version, spec: &AliasSpec, reads: &mut Vec<Id>) -> Alias {
        let function = Kind::Function.id(&spec.key.unqualified());
        let function_uid = self.objects.get(&function).map(|(version, _)| version.uid.clone());
        let complete = |target: AliasTarget| {
            if function_uid.is_none() {
                return Err(Unresolved::FunctionNotFound(function.key.clone()));
            }
            let missing = target.versions().find(|key| self.own_version(key).is_none()).cloned();
            missing.map_or(Ok(target), |missing| Err(Unresolved::VersionNotFound(missing)))
        };
        let primary = match &spec.primary {
            Wanted::Version(key) => Ok(key.clone()),
            Wanted::Digest(digest) => self.newest_with(&function.key, digest).ok_or(Unresolved::DigestUnmatched),
        };
        let wanted = primary.and_then(|primary| complete(AliasTarget { primary, split: spec.split.clone() }));
        let last_served = spec.last_served.as_ref().or(self.served_targets.get(&spec.key));
        let last_served = last_served.and_then(|target| complete(target.clone()).ok());
        let primary = wanted.as_ref().ok().and_then(|wanted| self.version(&wanted.primary));
        let has_environment_changed = primary.and_then(|primary| {
            let environment = Kind::Environment.id(primary.snapshot.environment.as_ref()?);
            reads.push(environment.clone());
            Some(self.objects.get(&environment)?.0.generation.get() != primary.environment_generation?)
        });
        reads.push(function);
        Alias {
            key: spec.key.clone(),
            uid: version.uid.clone(),
            generation: version.generation,
            named: spec.named(),
            wanted,
            last_served,
            function_uid,
            has_environment_changed,
        }
    }

    fn newest_with(&self, function: &Key, digest: &str) -> Option<Key> {
        let has_digest = |key: &&Key| self.own_version(key).is_some_and(|version| version.package_digest == digest);
        self.versions.get(function)?.iter().filter(has_digest).max_by_key(|key| sequence_of(key)).cloned()
    }
}

/// Gives a version what the live Function's labels and annotations decide.
fn take_metadata(version: &mut Function, live: &FunctionSpec) {
    version.pod_policy.waits_for_slots = live.pod_policy.waits_for_slots;
    version.pod_policy.learns_keep_alive = live.pod_policy.learns_keep_alive;
    let own = version.scaling.as_mut().and_then(|scaling| Arc::make_mut(scaling).workload.as_mut());
    if let Some((own, live)) = own.zip(live.scaling.as_ref().and_then(|scaling| scaling.workload.as_ref())) {
        own.labels = live.labels.clone();
        own.annotations = live.annotations.clone();
    }
}
