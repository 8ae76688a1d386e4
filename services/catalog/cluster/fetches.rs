//! Fetches the data of Secrets and ConfigMaps in the background. A slow fetch goes on over any number of batches.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout},
};
use tracing::{info, warn};

use super::source::Fetched;
use crate::catalog::{
    objects::{Id, Version},
    store::Store,
};

const FETCHES_AT_ONCE: usize = 16;
/// A read that takes longer is logged.
const SLOW: Duration = Duration::from_secs(2);

pub(super) type Fetch = BoxFuture<'static, Fetched>;

pub(super) struct Fetches {
    running: FuturesUnordered<BoxFuture<'static, FetchResult>>,
    running_ids: BTreeSet<Id>,
    permits: Arc<Semaphore>,
    /// The objects whose failed fetch has been logged already.
    failing: BTreeSet<Id>,
}

pub(super) struct FetchResult {
    pub id: Id,
    asked: Version,
    fetched: Fetched,
}

impl Fetches {
    pub fn new() -> Self {
        Self {
            running: FuturesUnordered::new(),
            running_ids: BTreeSet::new(),
            permits: Arc::new(Semaphore::new(FETCHES_AT_ONCE)),
            failing: BTreeSet::new(),
        }
    }

    /// Starts to read whatever the store wants and is not being read, and returns those objects.
    pub fn start(&mut self, store: &Store, fetch: impl Fn(Id) -> Fetch) -> BTreeSet<Id> {
        let mut wanted = store.data_to_fetch();
        self.failing.retain(|id| wanted.contains_key(id));
        wanted.retain(|id, _| !self.running_ids.contains(id));
        let started: BTreeSet<_> = wanted.keys().cloned().collect();
        self.running_ids.extend(started.iter().cloned());
        for (id, asked) in wanted {
            let request = fetch(id.clone());
            let permits = self.permits.clone();
            let is_retry = self.failing.contains(&id);
            let read = async move {
                let _permit = permits.acquire().await;
                let fetched = if is_retry { request.await } else { log_if_slow(&id, request).await };
                FetchResult { id, asked, fetched }
            };
            self.running.push(read.boxed());
        }
        started
    }

    /// `None` if nothing is being read. Cancelling it loses no answer.
    pub async fn next(&mut self) -> Option<FetchResult> {
        self.running.next().await
    }

    /// Returns whether the store got data.
    pub fn finish(&mut self, answer: FetchResult, store: &mut Store) -> bool {
        let FetchResult { id, asked, fetched } = answer;
        self.running_ids.remove(&id);
        match fetched {
            Ok(Some((version, data))) => {
                if self.failing.remove(&id) {
                    info!("can read {id} now");
                }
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
