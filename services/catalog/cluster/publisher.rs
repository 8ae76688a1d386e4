//! Makes batches of a mirror's changes, fetching the data that functions turn out to need.

use std::{collections::BTreeSet, time::Duration};

use futures_util::{StreamExt, stream};
use tokio::time::timeout;
use tracing::warn;

use super::mirror::Mirror;
use crate::{
    catalog::{
        Change,
        objects::{Data, Id},
        store::Store,
    },
    contract::Namespace,
};

const FETCHES_AT_ONCE: usize = 16;
/// How long a batch waits for the next answer before it goes without the functions that need the rest.
const FETCH_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Publisher {
    /// As last reported. `None` before the first batch.
    unread: Option<BTreeSet<Namespace>>,
    /// What could not be fetched, and has been logged.
    failing: BTreeSet<Id>,
}

impl Publisher {
    pub fn unread(&self) -> Option<&BTreeSet<Namespace>> {
        self.unread.as_ref()
    }

    /// Empty if there is nothing to say.
    pub async fn next_batch<F>(&mut self, mirror: &mut Mirror, fetch: impl Fn(Id) -> F) -> Vec<Change>
    where
        F: Future<Output = Result<Option<Data>, String>>,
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

    /// Returns whether anything was fetched.
    async fn fill<F>(&mut self, store: &mut Store, fetch: impl Fn(Id) -> F) -> bool
    where
        F: Future<Output = Result<Option<Data>, String>>,
    {
        let wanted = store.wanted();
        self.failing.retain(|id| wanted.contains(id));
        let request = |id: Id| {
            let answer = fetch(id.clone());
            async move { (id, answer.await) }
        };
        let mut answers = stream::iter(wanted).map(request).buffer_unordered(FETCHES_AT_ONCE);
        let mut has_fetched = false;
        while let Ok(Some((id, answer))) = timeout(FETCH_PATIENCE, answers.next()).await {
            match answer {
                Ok(Some(data)) => {
                    store.fill(id, data);
                    has_fetched = true;
                }
                // It was deleted just now, as the watch is about to say.
                Ok(None) => {}
                Err(cause) if self.failing.insert(id.clone()) => {
                    warn!("cannot read {id}, and will keep trying: {cause}")
                }
                Err(_) => {}
            }
        }
        has_fetched
    }
}
