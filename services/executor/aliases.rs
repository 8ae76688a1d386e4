//! Moves aliases. An alias goes on serving its old versions until the new ones have pods, and only then do the routers
//! learn of the move. If the new ones do not load, it stays where it is, and tries again later.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use backon::ExponentialBuilder;
use futures_util::future::try_join_all;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};

use super::{
    Executor,
    driver::{Driver, State},
    versions::{AliasEntry, Move, VersionChanges},
};
use crate::{
    catalog::Function,
    contract::{AliasTarget, FunctionKind, Key, RouteChange, server::QueueApi},
    kubernetes::{RetryTimer, backoff},
    supervisor,
};

const BACKOFF: ExponentialBuilder = backoff::unlimited(Duration::from_secs(1), Duration::from_secs(60));

impl Driver {
    /// Makes the ledger and the queued routes follow the changes to versions and aliases.
    pub async fn settle_versions(self: &Arc<Self>) {
        let unsettled = mem::take(&mut self.state.lock().versions.unsettled);
        for function in unsettled {
            self.update(|state, now| self.settle(state, now, &function));
            tokio::task::coop::consume_budget().await;
        }
    }

    fn settle(self: &Arc<Self>, state: &mut State, now: Instant, function: &Key) {
        let mut own = state.versions.functions.remove(function).unwrap_or_default();
        for entry in own.aliases.values_mut() {
            self.start_or_stop_move(state, entry, &own.versions);
            report(state, entry);
        }
        for (key, version) in &own.versions {
            let version = own.with_pods_kept(version);
            if state.functions.get(key).is_none_or(|entry| *entry.function != version) {
                self.set_function(state, now, Arc::new(version));
            }
        }
        if !own.versions.is_empty() || !own.aliases.is_empty() {
            state.versions.functions.insert(function.clone(), own);
        }
        if state.functions.get(function).is_some_and(|entry| entry.function.versioning.is_some()) {
            state.versions.changes.functions.insert(function.clone());
        }
        self.versions_changed.notify_one();
    }

    fn start_or_stop_move(
        self: &Arc<Self>,
        state: &State,
        entry: &mut AliasEntry,
        versions: &BTreeMap<Key, Arc<Function>>,
    ) {
        let wanted = entry.alias.wanted.as_ref().ok();
        // With nothing to serve meanwhile, a cold start is better than a 404.
        if entry.serving.is_none() {
            entry.serving = entry.alias.last_served.as_ref().or(wanted).cloned();
        }
        let Some((target, serving)) = wanted.zip(entry.serving.as_ref()).filter(|(wanted, serving)| wanted != serving)
        else {
            entry.moving = None;
            return;
        };
        let revisions = Vec::from_iter(target.versions().map(|key| Some(versions.get(key)?.config.revision.clone())));
        if entry.moving.as_ref().is_some_and(|moving| moving.target == *target && moving.revisions == revisions) {
            return;
        }
        let pods_now = serving.versions().filter_map(|key| state.ledger.function(key)).map(|info| info.pods).sum();
        let pods = share_pods(pods_now, target);
        let task = supervisor::spawn(
            "alias move",
            self.clone().run_move(entry.alias.key.clone(), target.clone(), pods.clone()),
        );
        let _task = AbortOnDropHandle::new(task);
        entry.moving = Some(Move { target: target.clone(), revisions, pods, failure: None, _task });
    }

    async fn run_move(self: Arc<Self>, alias: Key, target: AliasTarget, pods: BTreeMap<Key, u32>) {
        // Until the previous executor's pods are adopted, a version that has pods looks as if it had none.
        drop(self.is_ready.subscribe().wait_for(|is_ready| *is_ready).await);
        let mut timer = RetryTimer::default();
        loop {
            let outcome =
                try_join_all(pods.iter().map(|(version, pods)| self.warm_version(&alias, version, *pods))).await;
            let has_moved = outcome.is_ok();
            self.update(|state, now| self.finish_attempt(state, now, &alias, &target, outcome.err()));
            if has_moved {
                return;
            }
            sleep(timer.fail(BACKOFF)).await;
        }
    }

    /// One pod is enough if no more can be had, as at a full quota, where the old version's pods hold the room.
    async fn warm_version(self: &Arc<Self>, alias: &Key, version: &Key, pods: u32) -> Result<(), String> {
        let pods = match self.config(version).map_err(|error| error.to_string())?.limits.kind {
            FunctionKind::Pooled(_) => pods,
            FunctionKind::Replicated { min_scale } => min_scale.max(1),
        };
        let error = self.warm(version, pods, &format!("alias {alias}")).await.err().map(|error| error.to_string());
        match self.state.lock().ledger.function(version) {
            Some(info) if info.pods > 0 => Ok(()),
            info => Err(error.or(info.and_then(|info| info.last_error)).unwrap_or_else(|| "it has no pod".to_owned())),
        }
    }

    fn finish_attempt(
        self: &Arc<Self>,
        state: &mut State,
        now: Instant,
        alias: &Key,
        target: &AliasTarget,
        failure: Option<String>,
    ) {
        let function = alias.unqualified();
        let Some(entry) = state.versions.functions.get_mut(&function).and_then(|it| it.aliases.get_mut(alias)) else {
            return;
        };
        let is_wanted = entry.alias.wanted.as_ref() == Ok(target);
        let Some(moving) = entry.moving.as_mut().filter(|moving| is_wanted && moving.target == *target) else { return };
        if let Some(cause) = failure {
            if moving.failure.is_none() {
                warn!(%alias, "an alias stays where it is, since it cannot move to {target}: {cause}");
            }
            moving.failure = Some(cause);
        } else {
            info!(%alias, "an alias has moved to {target}");
            entry.serving = Some(target.clone());
        }
        self.settle(state, now, &function);
        state.route_watchers.flush();
    }
}

/// Gives each version that gets requests its share of the pods, rounded up, and at least one.
fn share_pods(pods: u32, target: &AliasTarget) -> BTreeMap<Key, u32> {
    let mut shares = BTreeMap::new();
    for (version, percent) in target.shares().filter(|(_, percent)| *percent > 0) {
        *shares.entry(version.clone()).or_default() += pods.max(1).saturating_mul(percent).div_ceil(100);
    }
    shares
}

/// Queues the alias's route and its status, as far as they have changed.
fn report(state: &mut State, entry: &mut AliasEntry) {
    let status = entry.status();
    let before = entry.reported.replace(status.clone());
    let key = &entry.alias.key;
    if before.as_ref().and_then(|before| before.serving.as_ref()) != status.serving.as_ref() {
        state.route_watchers.queued.push(match &status.serving {
            Some(target) => RouteChange::Alias(key.clone(), Arc::new(target.clone())),
            None => RouteChange::AliasRemoved(key.clone()),
        });
    }
    if before.as_ref() != Some(&status) {
        state.versions.changes.aliases.insert(key.clone(), Some(status));
    }
}

impl Executor {
    /// Waits until something has changed. It is for one caller, and may be cancelled.
    pub async fn version_changes(&self) -> VersionChanges {
        // Until then only a part of the triggers is known.
        drop(self.driver.is_ready.subscribe().wait_for(|is_ready| *is_ready).await);
        loop {
            let changes = mem::take(&mut self.driver.state.lock().versions.changes);
            if !changes.aliases.is_empty() || !changes.functions.is_empty() {
                return changes;
            }
            self.driver.versions_changed.notified().await;
        }
    }

    /// A live function, with the keys of its versions.
    pub fn function_with_versions(&self, key: &Key) -> Option<(Arc<Function>, Vec<Key>)> {
        let state = self.driver.state.lock();
        let versions = state.versions.functions.get(key).into_iter().flat_map(|own| own.versions.keys());
        Some((state.functions.get(key)?.function.clone(), versions.cloned().collect()))
    }

    /// Those of a function's versions that an alias names or serves, or that a trigger or a destination names.
    pub fn versions_in_use(&self, function: &Key) -> BTreeSet<Key> {
        // The queue takes the driver's lock while it holds its own, so it is asked first.
        let timers = self.queue.status().timers;
        let state = self.driver.state.lock();
        let Some(own) = state.versions.functions.get(function) else { return BTreeSet::new() };
        let triggers = state.route_watchers.triggers.values().filter(|it| it.key.namespace == function.namespace);
        let mut named: HashSet<_> = triggers.flat_map(|trigger| &trigger.functions).map(|(name, _)| name).collect();
        let settings = state.functions.values().filter_map(|entry| entry.function.async_settings.as_deref());
        let destinations = settings.flat_map(|it| it.policy.on_success.iter().chain(&it.policy.on_failure));
        let called = timers.iter().flat_map(|timer| &timer.functions).chain(destinations);
        named.extend(called.filter(|key| key.namespace == function.namespace).map(|key| &key.name));
        let by_triggers = own.versions.keys().filter(|version| named.contains(&version.name));
        by_triggers.chain(own.used_by_aliases()).cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::key;

    #[test]
    fn each_side_that_gets_requests_is_warmed_in_proportion() {
        for (pods, target, expected) in [
            (0, "f-v1", &[1][..]),
            (7, "f-v1", &[7]),
            (10, "75% f-v1, 25% f-v2", &[8, 3]),
            (1, "99% f-v1, 1% f-v2", &[1, 1]),
            (4, "0% f-v1, 100% f-v2", &[4]),
        ] {
            let parsed = AliasTarget::parse(&key("f"), target).unwrap();
            assert_eq!(parsed.to_string(), target);
            assert_eq!(Vec::from_iter(share_pods(pods, &parsed).into_values()), expected, "{target}");
        }
    }
}
