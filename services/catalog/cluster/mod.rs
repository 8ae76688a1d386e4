//! The catalog of a Kubernetes cluster.
//!
//! A watch of each `source` sends `updates` to the `cache`, which keeps the served namespaces' objects in a store.
//! The `publisher` turns the store's changes into batches.

mod cache;
mod check;
mod document;
mod fission_timer;
mod literal;
mod load_request;
mod publisher;
mod source;
mod stored;
mod tenants;
#[cfg(test)]
mod tests;
mod updates;

use std::{sync::Arc, time::Duration};

use futures_util::StreamExt;
use kube::Client;
use tokio::{
    sync::mpsc,
    task::JoinSet,
    time::{sleep, timeout},
};

use self::{cache::Cache, fission_timer::FissionTimer, publisher::Publisher, updates::Watches};
pub(crate) use self::{
    check::check_cluster,
    literal::{LiteralError, read_literal},
    load_request::{LOAD_REQUEST, LOAD_RESULT, LoadRequest, LoadResult, ObjectVersion},
    stored::{Condition, IngressConfig, StoredChanges, StoredMetadata, StoredObject, TenantState},
    tenants::tenant_namespaces,
};
use super::{Change, Scope};
use crate::{contract::Namespace, supervisor};

const QUEUED_UPDATES: usize = 1_024;
/// Lets objects that are applied together land in one batch, so that a function does not fail for lack of its Package.
const DEBOUNCE: Duration = Duration::from_millis(20);
/// How often data that could not be fetched is asked for again.
const FETCH_RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// Follows the cluster until the receiver is dropped. The first batch comes once every namespace has been either read
/// or refused, however long that takes, and ends with `Change::UnlistedNamespaces`.
///
/// From then on the second receiver gets the stored objects that have changed, whenever it has taken the last ones.
/// Fission's timer is looked for in the namespace `fission`.
pub(crate) fn watch_cluster(
    client: Client,
    scope: Scope,
    fission: Namespace,
) -> (mpsc::Receiver<Vec<Change>>, mpsc::Receiver<StoredChanges>) {
    let (stored, stored_receiver) = mpsc::channel(1);
    let (batches, receiver) = mpsc::channel(1);
    supervisor::spawn("cluster catalog", async move {
        tokio::select! {
            () = run(client, Arc::new(scope), fission, &batches, &stored) => {}
            () = batches.closed() => {}
        }
    });
    (receiver, stored_receiver)
}

async fn run(
    client: Client,
    scope: Arc<Scope>,
    fission: Namespace,
    batches: &mpsc::Sender<Vec<Change>>,
    stored: &mpsc::Sender<StoredChanges>,
) {
    let (sender, mut updates) = mpsc::channel(QUEUED_UPDATES);
    let shared = Watches::new(client.clone(), scope.clone(), sender);
    let mut watches = JoinSet::new();
    for source in source::sources(&scope.namespaces) {
        if source.is_metadata_only() {
            watches.spawn(updates::watch::<true>(source, shared.clone()));
        } else {
            watches.spawn(updates::watch::<false>(source, shared.clone()));
        }
    }
    let mut cache = Cache::new(&scope);
    let mut publisher = Publisher::new();
    let mut fission_timer = FissionTimer::new(client.clone(), fission);
    let mut has_stored_changes = false;
    loop {
        let wait = if cache.store.data_to_fetch().is_empty() { Duration::MAX } else { FETCH_RETRY_INTERVAL };
        tokio::select! {
            update = timeout(wait, updates.recv()) => update.into_iter().flatten().for_each(|it| cache.apply(it)),
            Some(answer) = publisher.fetches.next() => {
                if !publisher.finish_fetch(answer, &mut cache.store) {
                    continue;
                }
            }
            Ok(permit) = stored.reserve(), if has_stored_changes => {
                if let Some(unlisted) = &publisher.unlisted {
                    permit.send(cache.take_stored_changes(unlisted));
                }
                has_stored_changes = false;
                continue;
            }
            () = fission_timer.changed() => {}
            // Only a panic ends a watch. The catalog then ends too, rather than go on serving stale objects.
            Some(_) = watches.join_next() => return,
        }
        sleep(DEBOUNCE).await;
        for update in (0..updates.len()).map_while(|_| updates.try_recv().ok()) {
            cache.apply(update);
        }
        if cache.has_seen_time_trigger {
            fission_timer.start().await;
            cache.set_timers_off(fission_timer.timers_off().map(|off| off.to_string()));
        }
        let mut batch = publisher.next_batch(&mut cache, |id| Box::pin(source::fetch(client.clone(), id))).await;
        if publisher.unlisted.is_some() {
            batch.splice(..0, cache.store.take_edits());
        }
        has_stored_changes = true;
        for change in &batch {
            if let Change::Function(function) = change
                && let Some(cause) = function.fault()
            {
                tracing::warn!(function = %function.config.meta, cause, "a function cannot be loaded");
            } else if let Change::Function(function) = change
                && let Some(warning) = function.warning()
            {
                tracing::warn!(function = %function.config.meta, "{warning}");
            } else if let Change::TimeTrigger(trigger) = change
                && let Err(cause) = &trigger.schedule
            {
                tracing::warn!(trigger = %trigger.key, cause, "a TimeTrigger is not fired");
            }
        }
        if !batch.is_empty() && batches.send(batch).await.is_err() {
            return;
        }
    }
}
