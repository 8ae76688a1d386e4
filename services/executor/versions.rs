//! The executor's record of each function's versions and aliases. `aliases` acts on it.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use tokio_util::task::AbortOnDropHandle;

use crate::{
    catalog::{Alias, AliasStatus, Function, Pending},
    contract::{AliasInfo, AliasTarget, FunctionConfig, FunctionKind, Key, PoolLimits, Reason, Revision},
};

#[derive(Default)]
pub(super) struct Versions {
    /// Only the functions that have a version or an alias.
    pub functions: HashMap<Key, VersionsOfFunction>,
    /// The functions whose versions or aliases have changed since the ledger and the routes last followed them.
    pub unsettled: BTreeSet<Key>,
    /// What `Executor::version_changes` has yet to return.
    pub changes: VersionChanges,
}

/// What has changed since it was last asked for.
#[derive(Default)]
pub(crate) struct VersionChanges {
    /// `None` for an alias that was deleted.
    pub aliases: BTreeMap<Key, Option<AliasStatus>>,
    /// The functions that may have a version to publish or to delete.
    pub functions: BTreeSet<Key>,
}

#[derive(Default)]
pub(super) struct VersionsOfFunction {
    /// As the catalog has them.
    pub versions: BTreeMap<Key, Arc<Function>>,
    pub aliases: BTreeMap<Key, AliasEntry>,
}

pub(super) struct AliasEntry {
    pub alias: Arc<Alias>,
    pub serving: Option<AliasTarget>,
    /// `Some` while its spec asks for another target than it serves.
    pub moving: Option<Move>,
    /// The status of which routers and `changes` last learned.
    pub reported: Option<AliasStatus>,
}

pub(super) struct Move {
    pub target: AliasTarget,
    /// Those of the target's versions. The move starts again if one changes, as when its Package arrives.
    pub revisions: Vec<Option<Revision>>,
    /// How many pods each version needs before it gets requests.
    pub pods: BTreeMap<Key, u32>,
    pub failure: Option<String>,
    pub _task: AbortOnDropHandle<()>,
}

impl Versions {
    fn edit(&mut self, qualified: &Key) -> &mut VersionsOfFunction {
        let function = qualified.unqualified();
        self.unsettled.insert(function.clone());
        self.functions.entry(function).or_default()
    }

    pub fn function_changed(&mut self, function: &Function) {
        if function.versioning.is_some() {
            self.unsettled.insert(function.config.meta.key().clone());
        }
    }

    pub fn set_version(&mut self, version: Arc<Function>) {
        let key = version.config.meta.key().clone();
        self.edit(&key).versions.insert(key, version);
    }

    pub fn remove_function(&mut self, key: &Key) {
        if key.qualifier().is_some() {
            let function = self.edit(key);
            function.versions.remove(key);
            for entry in function.aliases.values_mut() {
                entry.serving.take_if(|serving| serving.versions().any(|version| version == key));
            }
        }
    }

    pub fn set_alias(&mut self, alias: Arc<Alias>) {
        let aliases = &mut self.edit(&alias.key).aliases;
        if let Some(entry) = aliases.get_mut(&alias.key).filter(|entry| entry.alias.uid == alias.uid) {
            entry.alias = alias;
        } else {
            let serving = alias.last_served.clone();
            let reported = aliases.remove(&alias.key).and_then(|earlier| earlier.reported);
            aliases.insert(alias.key.clone(), AliasEntry { alias, serving, moving: None, reported });
        }
    }

    pub fn remove_alias(&mut self, key: &Key) {
        self.edit(key).aliases.remove(key);
        self.changes.aliases.insert(key.clone(), None);
    }

    pub fn stop_moves(&mut self) {
        self.functions.values_mut().flat_map(|it| it.aliases.values_mut()).for_each(|entry| entry.moving = None);
    }

    pub fn alias_infos(&self, function: &Key) -> Vec<AliasInfo> {
        let entries = self.functions.get(function).into_iter().flat_map(|it| it.aliases.values());
        entries.map(AliasEntry::info).collect()
    }
}

impl VersionsOfFunction {
    /// A version as the ledger is to run it. Only one that an alias uses keeps idle pods, or every retained version would
    /// hold its `MinScale`. During a move it keeps as many as are being warmed.
    pub fn with_pods_kept(&self, version: &Function) -> Function {
        let key = version.config.meta.key();
        let is_served = |entry: &AliasEntry| entry.serving.iter().flat_map(AliasTarget::versions).any(|it| it == key);
        let warmed = self.aliases.values().filter_map(|entry| entry.moving.as_ref()?.pods.get(key).copied()).max();
        let least = warmed.or(self.aliases.values().any(is_served).then_some(0));
        let mut version = version.clone();
        let mut limits = version.config.limits;
        if let FunctionKind::Pooled(pool) = limits.kind {
            let retain_pods = least.map_or(0, |least| least.max(pool.retain_pods).max(1));
            limits.kind = FunctionKind::Pooled(PoolLimits { retain_pods, ..pool });
        } else if let Some(scaling) = version.scaling.as_mut().map(Arc::make_mut) {
            scaling.min = least.map_or(0, |least| least.max(scaling.min).min(scaling.max));
            limits.kind = FunctionKind::Replicated { min_scale: scaling.min };
        }
        version.config = Arc::new(FunctionConfig { limits, ..FunctionConfig::clone(&version.config) });
        // As in Fission, provisioned concurrency is the live function's.
        version.pod_policy.provisioned = None;
        version
    }

    pub fn used_by_aliases(&self) -> impl Iterator<Item = &Key> {
        self.aliases.values().flat_map(|entry| {
            let targets = entry.alias.wanted.iter().chain(&entry.serving);
            targets.flat_map(AliasTarget::versions).chain(&entry.alias.named)
        })
    }
}

impl AliasEntry {
    pub fn status(&self) -> AliasStatus {
        let pending = match (&self.alias.wanted, &self.moving) {
            (Err(cause), _) => Some(Pending::Unresolved(cause.clone())),
            (_, Some(Move { target, failure: Some(cause), .. })) => {
                Some(Pending::LoadFailed(target.clone(), cause.clone()))
            }
            (_, Some(Move { target, .. })) => Some(Pending::Warming(target.clone())),
            (_, None) => None,
        };
        AliasStatus { alias: self.alias.clone(), serving: self.serving.clone(), pending }
    }

    fn info(&self) -> AliasInfo {
        let name_of = |version: &Key| version.qualifier().map(str::to_owned);
        let split = self.serving.as_ref().and_then(|serving| serving.split.as_ref());
        let pending = self.status().pending.map(|pending| {
            let code = match pending {
                Pending::Unresolved(_) => "unresolved",
                Pending::Warming(_) => "warming",
                Pending::LoadFailed(..) => "load_failed",
            };
            Reason::new(code, pending)
        });
        AliasInfo {
            name: self.alias.name().to_owned(),
            version: self.serving.as_ref().and_then(|serving| name_of(&serving.primary)),
            secondary_version: split.and_then(|split| name_of(&split.secondary)),
            weight: split.map(|split| split.weight),
            pending,
        }
    }
}
