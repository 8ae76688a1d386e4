//! Makes batches of a mirror's changes, fetching the data that functions turn out to need.

use std::{collections::BTreeSet, time::Duration};

use tokio::time::timeout;

use super::{fetches::Fetches, mirror::Mirror, source::Fetched};
use crate::{
    catalog::{Change, objects::Id, store::Store},
    contract::Namespace,
};

/// How long the first batch waits for the next answer. The functions that need the rest come in a later batch.
const FIRST_PATIENCE: Duration = Duration::from_secs(3);
/// The same for later batches, where the wait holds up every other change.
const PATIENCE: Duration = Duration::from_millis(250);

pub(super) struct Publisher {
    /// As last reported. `None` before the first batch.
    unread: Option<BTreeSet<Namespace>>,
    pub fetches: Fetches,
}

impl Publisher {
    pub fn new() -> Self {
        Self { unread: None, fetches: Fetches::new() }
    }

    pub fn unread(&self) -> Option<&BTreeSet<Namespace>> {
        self.unread.as_ref()
    }

    /// Empty if there is nothing to say.
    pub async fn next_batch<F>(&mut self, mirror: &mut Mirror, fetch: impl Fn(Id) -> F) -> Vec<Change>
    where
        F: Future<Output = Fetched> + Send + 'static,
    {
        if self.unread.is_none() && !mirror.has_settled() {
            return Vec::new();
        }
        let mut unread = mirror.unlisted();
        let store = &mut mirror.store;
        store.set_unlisted(unread.clone());
        let mut batch = store.take_changes();
        if self.fill(store, fetch).await {
            batch.extend(store.take_changes());
            batch.sort_by_key(Change::rank);
        }
        store.shelve_unused();

        // A function that is held back must not pass for one that is gone, or its pods would not be adopted.
        unread.extend(store.undecided().map(|function| function.namespace.clone()));
        if let Some(before) = &self.unread {
            unread.retain(|namespace| before.contains(namespace));
        }
        if self.unread.as_ref() != Some(&unread) {
            self.unread = Some(unread.clone());
            batch.push(Change::Unread(unread));
        }
        batch
    }

    /// Returns whether anything was fetched. It does not wait for reads that an earlier batch went without.
    async fn fill<F>(&mut self, store: &mut Store, fetch: impl Fn(Id) -> F) -> bool
    where
        F: Future<Output = Fetched> + Send + 'static,
    {
        let patience = if self.unread.is_none() { FIRST_PATIENCE } else { PATIENCE };
        let mut awaited = self.fetches.start(store, fetch);
        let mut has_fetched = false;
        while !awaited.is_empty()
            && let Ok(Some(answer)) = timeout(patience, self.fetches.next()).await
        {
            awaited.remove(&answer.id);
            has_fetched |= self.fetches.finish(answer, store);
        }
        has_fetched
    }
}
