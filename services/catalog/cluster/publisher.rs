//! Turns the store's changes into batches, and first fetches the Secrets and ConfigMaps that changed functions need.

use std::{collections::BTreeSet, time::Duration};

use tokio::time::timeout;

use super::{
    cache::Cache,
    fetches::{Fetch, Fetches},
};
use crate::{
    catalog::{Change, objects::Id, store::Store},
    contract::Namespace,
};

/// How long the first batch waits for each fetch. The functions that need the rest come in a later batch.
const FIRST_FETCH_WAIT: Duration = Duration::from_secs(3);
/// The same for later batches, where the wait holds up every other change.
const FETCH_WAIT: Duration = Duration::from_millis(250);

pub(super) struct Publisher {
    /// The unread namespaces, as last reported. `None` before the first batch.
    pub unread: Option<BTreeSet<Namespace>>,
    pub fetches: Fetches,
}

impl Publisher {
    pub fn new() -> Self {
        Self { unread: None, fetches: Fetches::new() }
    }

    /// The batch is empty if nothing has changed, or if the cache has not synced yet.
    pub async fn next_batch(&mut self, cache: &mut Cache, fetch: impl Fn(Id) -> Fetch) -> Vec<Change> {
        if self.unread.is_none() && !cache.has_synced() {
            return Vec::new();
        }
        let mut unread = cache.unlisted();
        let store = &mut cache.store;
        store.set_unlisted(unread.clone());
        let mut batch = store.take_changes();
        if self.set_data(store, fetch).await {
            batch.extend(store.take_changes());
            batch.sort_by_key(Change::rank);
        }
        store.drop_unused_data();

        // A function that waits for its data must not look deleted, or its pods would not be adopted.
        unread.extend(store.incomplete_functions().map(|function| function.namespace.clone()));
        if let Some(before) = &self.unread {
            unread.retain(|namespace| before.contains(namespace));
        }
        if self.unread.as_ref() != Some(&unread) {
            self.unread = Some(unread.clone());
            batch.push(Change::UnlistedNamespaces(unread));
        }
        batch
    }

    /// Returns whether anything was fetched. It does not wait again for a fetch that an earlier batch gave up on.
    async fn set_data(&mut self, store: &mut Store, fetch: impl Fn(Id) -> Fetch) -> bool {
        let wait = if self.unread.is_none() { FIRST_FETCH_WAIT } else { FETCH_WAIT };
        let mut awaited = self.fetches.start(store, fetch);
        let mut has_fetched = false;
        while !awaited.is_empty()
            && let Ok(Some(answer)) = timeout(wait, self.fetches.next()).await
        {
            awaited.remove(&answer.id);
            has_fetched |= self.fetches.finish(answer, store);
        }
        has_fetched
    }
}
