//! Follows the executor: it records what each alias serves, publishes the functions that have changed, and deletes the
//! versions that are no longer retained.

use std::{
    collections::{BTreeSet, HashMap},
    convert::Infallible,
    num::NonZeroU32,
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::queue::Queue;
use crate::{
    catalog::{AliasStatus, Function},
    contract::{Key, Revision},
    executor::{Executor, VersionChanges},
};

pub(super) type Done<'a> = BoxFuture<'a, anyhow::Result<()>>;

/// Where versions are kept. A call that fails is repeated, so each must be harmless to repeat.
pub(crate) trait VersionStore: Sync {
    /// How long a function is left after a change, for the objects that are written together with it to arrive.
    fn publish_delay(&self) -> Duration;

    /// `status` is `None` for an alias that was deleted.
    fn record_alias(&self, key: Key, status: Option<AliasStatus>) -> Done<'_>;

    /// Makes a version unless the newest is the same.
    fn publish_changed<'a>(&'a self, function: &'a Function, versions: &'a [Key]) -> Done<'a>;

    fn delete_expired(&self, function: Key, retain: NonZeroU32, in_use: BTreeSet<Key>) -> Done<'_>;
}

struct Controller<'a> {
    executor: &'a Executor,
    store: &'a dyn VersionStore,
    /// The revision at which each function was last published, so that a write to its status costs nothing.
    published: Mutex<HashMap<Key, Revision>>,
}

/// Runs until the future is dropped. On a cluster, only the leader may call it.
pub(crate) async fn run_controller(executor: &Executor, store: &dyn VersionStore) -> Infallible {
    let controller = Controller { executor, store, published: Mutex::default() };
    let alias_queue = Queue::new();
    let function_queue = Queue::new();
    let follow = async {
        loop {
            let VersionChanges { aliases, functions } = executor.version_changes().await;
            let now = Instant::now();
            aliases.into_iter().for_each(|(key, status)| alias_queue.push(now, key, status, Duration::ZERO));
            functions.into_iter().for_each(|key| function_queue.push(now, key, (), store.publish_delay()));
        }
    };
    tokio::select! {
        never = follow => never,
        never = alias_queue.run("record the status of the alias", |key, status| store.record_alias(key, status)) => never,
        never = function_queue.run("update the versions of", |key, ()| controller.reconcile(key).boxed()) => never,
    }
}

impl Controller<'_> {
    async fn reconcile(&self, key: Key) -> anyhow::Result<()> {
        let published = self.published.lock().remove(&key);
        let Some((function, versions)) = self.executor.function_with_versions(&key) else { return Ok(()) };
        let Some(versioning) = &function.versioning else { return Ok(()) };
        if versioning.is_automatic && function.fault().is_none() {
            if published.as_ref() != Some(&function.config.revision) {
                self.store.publish_changed(&function, &versions).await?;
            }
            self.published.lock().insert(key.clone(), function.config.revision.clone());
        }
        // A version that was just published counts next time, since its arrival is another change.
        if versions.len() > versioning.retain.get() as usize {
            let in_use = self.executor.versions_in_use(&key);
            self.store.delete_expired(key, versioning.retain, in_use).await?;
        }
        Ok(())
    }
}
