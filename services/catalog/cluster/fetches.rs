//! The reads of Secrets and ConfigMaps that are under way. A read lasts as long as it needs, over any number of batches.

use std::{collections::BTreeSet, pin::pin, sync::Arc, time::Duration};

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

pub(super) struct Fetches {
    running: FuturesUnordered<BoxFuture<'static, Answer>>,
    running_ids: BTreeSet<Id>,
    permits: Arc<Semaphore>,
    /// What could not be fetched, and has been logged.
    failing: BTreeSet<Id>,
}

pub(super) struct Answer {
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
    pub fn start<F>(&mut self, store: &Store, fetch: impl Fn(Id) -> F) -> BTreeSet<Id>
    where
        F: Future<Output = Fetched> + Send + 'static,
    {
        let mut wanted = store.wanted();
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
                Answer { id, asked, fetched }
            };
            self.running.push(read.boxed());
        }
        started
    }

    /// `None` if nothing is being read. Cancelling it loses no answer.
    pub async fn next(&mut self) -> Option<Answer> {
        self.running.next().await
    }

    /// Returns whether the store got data.
    pub fn finish(&mut self, answer: Answer, store: &mut Store) -> bool {
        let Answer { id, asked, fetched } = answer;
        self.running_ids.remove(&id);
        match fetched {
            Ok(Some((version, data))) => {
                if self.failing.remove(&id) {
                    info!("can read {id} now");
                }
                store.fill(id, &asked, version, data);
                true
            }
            // It was deleted just now, as the watch is about to say.
            Ok(None) => false,
            Err(cause) => {
                if self.failing.insert(id.clone()) {
                    warn!("cannot read {id}, and will keep trying: {cause}");
                }
                false
            }
        }
    }
}

async fn log_if_slow(id: &Id, request: impl Future<Output = Fetched>) -> Fetched {
    let began = Instant::now();
    let mut request = pin!(request);
    if let Ok(fetched) = timeout(SLOW, &mut request).await {
        return fetched;
    }
    warn!("still reading {id} from the API server; the functions that name it wait, or stay as they were");
    request.await.inspect(|_| info!("read {id} after {:.1?}", began.elapsed()))
}
