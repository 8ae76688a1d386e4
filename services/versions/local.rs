//! Keeps a project's versions in its state folder.

use std::{collections::BTreeSet, num::NonZeroU32, time::Duration};

use anyhow::Context;
use futures_util::FutureExt;
use jiff::Timestamp;
use serde_json::Value;
use sha2::{Digest, Sha256};
use tokio::task::spawn_blocking;
use tracing::{info, warn};

use super::{
    controller::{Done, VersionStore},
    rules::{MAX_HISTORY, Publication, Publisher, expired, snapshot_of},
};
use crate::{
    catalog::{AliasStatus, Function, StateFolder, StateIndex, StoredVersion, sequence_of},
    contract::{AliasTarget, Key},
    executor::backend::process::{Package, Packages},
};

pub(crate) struct LocalStore {
    pub state: StateFolder,
    pub packages: Packages,
}

impl LocalStore {
    /// `spec` is the Function's. `versions` are those that it has, of which the specs may declare some themselves.
    pub async fn publish(
        &self,
        function: &Function,
        spec: &Value,
        publisher: Publisher,
        description: &str,
        versions: &[Key],
    ) -> anyhow::Result<Publication> {
        let code = function.code.clone()?;
        let key = function.config.meta.key().clone();
        let build = code.build.as_ref().map(|build| build.digest.to_string());
        let index = self.read().await?;
        // Building again need not give the same files, and is slow.
        if let Some(newest) = newest(&index, &key)
            && build.is_some()
            && newest.build == build
            && !publisher.sees_change(&newest.snapshot, spec)
        {
            return Ok(Publication { version: newest.name(), is_new: false });
        }
        let package = self.packages.get(&code).await?;
        let draft = StoredVersion {
            namespace: key.namespace.to_string(),
            function: key.name.to_string(),
            sequence: versions.iter().filter_map(sequence_of).max().unwrap_or(0).saturating_add(1),
            function_generation: function.config.meta.generation().get(),
            published_at: format!("{:.0}", Timestamp::now()),
            description: description.to_owned(),
            package_digest: String::new(),
            build,
            packages: Vec::new(),
            snapshot: snapshot_of(spec),
        };
        let state = self.state.clone();
        self.update(move |index| add_version(&state, index, &key, draft, &package, publisher)).await
    }

    async fn read(&self) -> anyhow::Result<StateIndex> {
        let state = self.state.clone();
        spawn_blocking(move || state.read()).await?
    }

    async fn update<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut StateIndex) -> anyhow::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        let state = self.state.clone();
        spawn_blocking(move || state.update(change)).await?
    }
}

fn newest<'a>(index: &'a StateIndex, function: &Key) -> Option<&'a StoredVersion> {
    index.versions.iter().rfind(|version| version.is_of(function))
}

fn add_version(
    state: &StateFolder,
    index: &mut StateIndex,
    function: &Key,
    mut version: StoredVersion,
    package: &Package,
    publisher: Publisher,
) -> anyhow::Result<Publication> {
    let stored = package.archives.iter().map(|archive| state.store(archive));
    version.packages = stored.collect::<anyhow::Result<_>>().context("cannot store its code")?;
    version.package_digest = match &version.packages[..] {
        [only] => format!("sha256:{only}"),
        all => format!("sha256:{}", hex::encode(Sha256::digest(all.concat()))),
    };
    if let Some(newest) = index.versions.iter_mut().rfind(|stored| stored.is_of(function)) {
        if newest.packages == version.packages && !publisher.sees_change(&newest.snapshot, &version.snapshot) {
            newest.build = version.build;
            return Ok(Publication { version: newest.name(), is_new: false });
        }
        version.sequence = version.sequence.max(newest.sequence.saturating_add(1));
    }
    let publication = Publication { version: version.name(), is_new: true };
    index.versions.push(version);
    Ok(publication)
}

fn record(index: &mut StateIndex, alias: &Key, serving: Option<&AliasTarget>) {
    let Some(serving) = serving else {
        index.aliases.remove(&alias.to_string());
        return;
    };
    let stored = index.aliases.entry(alias.to_string()).or_default();
    let former = AliasTarget::parse(&alias.unqualified(), &stored.serving);
    let is_left =
        |former: &AliasTarget| former.primary != serving.primary || former.split.is_none() && serving.split.is_some();
    stored.history.extend(former.filter(is_left).and_then(|former| former.primary.qualifier().map(str::to_owned)));
    stored.history.dedup();
    stored.history.drain(..stored.history.len().saturating_sub(MAX_HISTORY));
    stored.serving = serving.to_string();
}

/// What each alias serves, which counts even while its file cannot be read, and what a rollback would lead to.
fn used_by_aliases(index: &StateIndex, function: &Key) -> Vec<Key> {
    let prefix = format!("{function}:");
    let mut used = Vec::new();
    for (_, alias) in index.aliases.iter().filter(|(key, _)| key.starts_with(&prefix)) {
        used.extend(AliasTarget::parse(function, &alias.serving).iter().flat_map(AliasTarget::versions).cloned());
        let former = alias.history.iter().rev().filter_map(|version| function.qualified(version).ok());
        let serving = AliasTarget::parse(function, &alias.serving).map(|serving| serving.primary);
        used.extend(former.filter(|version| Some(version) != serving.as_ref()).take(1));
    }
    used
}

impl VersionStore for LocalStore {
    /// The folder's watcher has already waited for the end of the save.
    fn publish_delay(&self) -> Duration {
        Duration::ZERO
    }

    fn record_alias(&self, key: Key, status: Option<AliasStatus>) -> Done<'_> {
        async move {
            let serving = match status.map(|status| status.serving) {
                // The alias has no version for now, which is no reason to forget its history.
                Some(None) => return Ok(()),
                serving => serving.flatten(),
            };
            // Looking first spares a project that has no versions its state folder.
            let stored = self.read().await?.aliases.remove(&key.to_string()).map(|stored| stored.serving);
            if stored == serving.as_ref().map(ToString::to_string) {
                return Ok(());
            }
            self.update(move |index| {
                record(index, &key, serving.as_ref());
                Ok(())
            })
            .await
        }
        .boxed()
    }

    fn publish_changed<'a>(&'a self, function: &'a Function, versions: &'a [Key]) -> Done<'a> {
        async move {
            let key = function.config.meta.key();
            let Some(versioning) = &function.versioning else { return Ok(()) };
            let spec = serde_json::from_str(&versioning.spec)?;
            // The next save tries again. A timer would run a failed build again and again.
            match self.publish(function, &spec, Publisher::Automatic, "", versions).await {
                Ok(Publication { version, is_new: true }) => info!(function = %key, "published {version}"),
                Ok(_) => {}
                Err(error) => warn!(function = %key, "no version is published: {error:#}"),
            }
            Ok(())
        }
        .boxed()
    }

    fn delete_expired(&self, function: Key, retain: NonZeroU32, mut in_use: BTreeSet<Key>) -> Done<'_> {
        self.update(move |index| {
            in_use.extend(used_by_aliases(index, &function));
            let own = index.versions.iter().filter(|version| version.is_of(&function));
            let own = own.filter_map(|version| function.qualified(&version.name()).ok()).collect();
            for key in expired(own, retain, &in_use) {
                info!(version = %key, "deleting a version that is no longer retained");
                index.versions.retain(|it| !it.is_of(&function) || Some(it.sequence) != sequence_of(&key));
            }
            Ok(())
        })
        .boxed()
    }
}
