//! The catalog of a Kubernetes cluster.
//!
//! Each `source` watches one kind, the `mirror` puts the objects of served namespaces in a store, and the `publisher`
//! turns the store's changes into batches.

mod document;
mod fetches;
mod mirror;
mod overview;
mod publisher;
mod source;
mod survey;
#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

use kube::Client;
use tokio::{
    sync::mpsc,
    task::JoinSet,
    time::{sleep, timeout},
};

pub(crate) use self::overview::{Condition, IngressConfig, Overview, Record, Standing};
pub(crate) use self::survey::survey;
use self::{mirror::Mirror, publisher::Publisher};
use super::{Change, Scope};

const QUEUED_UPDATES: usize = 1_024;
/// Objects that are applied together mostly land in one batch, so that a function does not fail for want of the next.
const GATHER: Duration = Duration::from_millis(20);
/// How often data that could not be fetched is asked for again.
const RETRY: Duration = Duration::from_secs(1);

/// Follows the cluster until the receiver is dropped. The first batch comes once every namespace has been either read
/// or refused, however long that takes, and ends with `Change::Unread`.
///
/// From then on an overview is made whenever something has changed and the last one has been taken.
pub(crate) fn watch_cluster(client: Client, scope: Scope) -> (mpsc::Receiver<Vec<Change>>, mpsc::Receiver<Overview>) {
    let (overviews, overview_receiver) = mpsc::channel(1);
    let (batches, receiver) = mpsc::channel(1);
    tokio::spawn(async move {
        tokio::select! {
            () = follow(client, Arc::new(scope), &batches, &overviews) => {}
            () = batches.closed() => {}
        }
    });
    (receiver, overview_receiver)
}

async fn follow(
    client: Client,
    scope: Arc<Scope>,
    batches: &mpsc::Sender<Vec<Change>>,
    overviews: &mpsc::Sender<Overview>,
) {
    let (sender, mut updates) = mpsc::channel(QUEUED_UPDATES);
    let mut sources = JoinSet::new();
    for source in mirror::sources(&scope.namespaces) {
        sources.spawn(source.follow(client.clone(), scope.clone(), sender.clone()));
    }
    let mut mirror = Mirror::new(&scope);
    let mut publisher = Publisher::new();
    let mut has_news = false;
    loop {
        let patience = if mirror.store.wanted().is_empty() { Duration::MAX } else { RETRY };
        tokio::select! {
            update = timeout(patience, updates.recv()) => update.into_iter().flatten().for_each(|update| mirror.apply(update)),
            Some(answer) = publisher.fetches.next() => {
                if !publisher.fetches.finish(answer, &mut mirror.store) {
                    continue;
                }
            }
            Ok(place) = overviews.reserve(), if has_news => {
                if let Some(unread) = publisher.unread() {
                    place.send(mirror.overview(unread));
                }
                has_news = false;
                continue;
            }
            // Only a panic ends a source. Ending the catalog says so, where going on would serve stale objects.
            Some(_) = sources.join_next() => return,
        }
        sleep(GATHER).await;
        for update in (0..updates.len()).map_while(|_| updates.try_recv().ok()) {
            mirror.apply(update);
        }
        let fetch = |id| {
            let client = client.clone();
            async move { source::fetch(client, &id).await }
        };
        let batch = publisher.next_batch(&mut mirror, fetch).await;
        has_news = true;
        for change in &batch {
            if let Change::Function(function) = change
                && let Some(cause) = function.fault()
            {
                tracing::warn!(function = %function.route.meta, cause, "a function cannot be loaded");
            }
        }
        if !batch.is_empty() && batches.send(batch).await.is_err() {
            return;
        }
    }
}
