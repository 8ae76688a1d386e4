//! Turns the store's changes into batches, and first fetches the Secrets and ConfigMaps that changed functions need.
//! A slow fetch goes on in the background over any number of batches.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::time::{Instant, timeout};
use tracing::{info, warn};

use super::{cache::Cache, source::Fetched};
use crate::{
    catalog::{
        Change,
        objects::{Id, Version},
        store::Store,
    },
    contract::Namespace,
    fair::FairSemaphore,
};

const FETCHES_AT_ONCE: usize = 16;
/// A fetch that takes longer is logged.
const SLOW: Duration = Duration::from_secs(2);
/// How long the first batch waits for each fetch. The functions that need the rest come in a later batch.
const FIRST_FETCH_WAIT: Duration = Duration::from_secs(3);
/// The same for later batches, where the wait holds up every other change.
const FETCH_WAIT: Duration = Duration::from_millis(250);

type Fetch = BoxFuture<'static, Fetched>;

pub(super) struct Publisher {
    /// The unread namespaces, as last reported. `None` before the first batch.
    pub unlisted: Option<BTreeSet<Namespace>>,
    /// The running fetches. Pass each result to `finish_fetch`.
    pub fetches: FuturesUnordered<BoxFuture<'static, FetchResult>>,
    running_ids: BTreeSet<Id>,
    permits: Arc<FairSemaphore>,
    /// The objects whose failed fetch has been logged already.
    failing: BTreeSet<Id>,
}

pub(super) struct FetchResult {
    id: Id,
    asked: Version,
    fetched: Fetched,
}

impl Publisher {
    pub fn new() -> Self {
        Self {
            unlisted: None,
            fetches: FuturesUnordered::new(),
            running_ids: BTreeSet::new(),
            permits: Arc::new(FairSemaphore::new(FETCHES_AT_ONCE)),
            failing: BTreeSet::new(),
        }
    }

    /// The batch is empty if nothing has changed, or if the cache has not synced yet.
    pub async fn next_batch(&mut self, cache: &mut Cache, fetch: impl Fn(Id) -> Fetch) -> Vec<Change> {
        if self.unlisted.is_none() && !cache.has_synced() {
            return Vec::new();
        }
        let mut unlisted = cache.unlisted();
        let store = &mut cache.store;
        store.unlisted = unlisted.clone();
        let mut batch = store.take_changes();
        if self.fetch_data(store, fetch).await {
            batch.extend(store.take_changes());
            batch.sort_by_key(Change::rank);
        }
        store.drop_unused_data();

        // A function that waits for its data must not look deleted, or its pods would not be adopted.
        unlisted.extend(store.incomplete_functions.iter().map(|function| function.namespace.clone()));
        if let Some(before) = &self.unlisted {
            unlisted.retain(|namespace| before.contains(namespace));
        }
        if self.unlisted.as_ref() != Some(&unlisted) {
            self.unlisted = Some(unlisted.clone());
            batch.push(Change::UnlistedNamespaces(unlisted));
        }
        cache.mark_changed(&batch);
        batch
    }

    /// Returns whether anything was fetched. It does not wait again for a fetch that an earlier batch gave up on.
    async fn fetch_data(&mut self, store: &mut Store, fetch: impl Fn(Id) -> Fetch) -> bool {
        let mut awaited = store.data_to_fetch();
        self.failing.retain(|id| awaited.contains_key(id));
        awaited.retain(|id, _| self.running_ids.insert(id.clone()));
        for (id, asked) in awaited.clone() {
            let request = fetch(id.clone());
            let permits = self.permits.clone();
            let is_retry = self.failing.contains(&id);
            let read = async move {
                let request = async { if is_retry { request.await } else { log_if_slow(&id, request).await } };
                let fetched = permits.run(&id.key.namespace, request).await;
                FetchResult { id, asked, fetched }
            };
            self.fetches.push(read.boxed());
        }
        let wait = if self.unlisted.is_none() { FIRST_FETCH_WAIT } else { FETCH_WAIT };
        let mut has_fetched = false;
        while !awaited.is_empty()
            && let Ok(Some(answer)) = timeout(wait, self.fetches.next()).await
        {
            awaited.remove(&answer.id);
            has_fetched |= self.finish_fetch(answer, store);
        }
        has_fetched
    }

    /// Returns whether the store got data.
    pub fn finish_fetch(&mut self, answer: FetchResult, store: &mut Store) -> bool {
        let FetchResult { id, asked, fetched } = answer;
        self.running_ids.remove(&id);
        match fetched {
            Ok(Some((version, data, written))) => {
                if self.failing.remove(&id) {
                    info!("can read {id} now");
                }
                store.record_write(&id, &written, None);
                store.set_data(id, &asked, version, data);
                true
            }
            // The object was deleted just now, and the watch is about to report that.
            Ok(None) => false,
            Err(cause) => {
                if self.failing.insert(id.clone()) {
                    warn!("cannot read {id}, and will keep trying: {}", cause.describe_list_failure());
                }
                false
            }
        }
    }
}

async fn log_if_slow(id: &Id, mut request: Fetch) -> Fetched {
    let began = Instant::now();
    if let Ok(fetched) = timeout(SLOW, &mut request).await {
        return fetched;
    }
    warn!("still reading {id} from the API server; the functions that name it wait, or stay as they were");
    request.await.inspect(|_| info!("read {id} after {:.1?}", began.elapsed()))
}
