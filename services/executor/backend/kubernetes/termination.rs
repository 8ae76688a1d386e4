//! Enforces a grace period that was shortened after a pod began to terminate.
//!
//! A kubelet keeps the first grace period that it saw, both for the preStop hook and for the time until SIGKILL.
//! Meanwhile the pod would count against the quota and hold up a node drain.

use std::{sync::Arc, time::Duration};

use tokio::time::{sleep, timeout};
use tracing::{debug, info};

use super::{Shared, seen::Role, state::Space, writes};
use crate::contract::{Namespace, Uid};

const FETCHER_TIMEOUT: Duration = Duration::from_secs(3);
/// How long the containers have to exit before the pod's object is removed. A kubelet allows them at least 2 s.
const EXIT_TIMEOUT: Duration = Duration::from_secs(3);
/// Containers that outlive their pod's object use resources that the scheduler no longer counts. So a pod whose
/// containers could run for longer than this keeps its object.
const MAX_UNCOUNTED_SECONDS: u32 = 600;

/// Call it once the API server has accepted `grace`.
pub(super) async fn enforce(shared: Arc<Shared>, namespace: Namespace, name: String, uid: Uid, grace: u32) {
    sleep(Duration::from_secs(grace.into())).await;
    let (first_grace, fetcher) = {
        let state = shared.state.lock();
        let record = state.spaces.get(&namespace).and_then(|space| space.pods.get(&name));
        let Some(record) = record.filter(|record| record.seen.uid == uid) else { return };
        let Some(first_grace) = record.first_grace.filter(|first| *first > grace) else { return };
        (first_grace, record.seen.fetcher().filter(|_| record.seen.role != Role::Generic))
    };
    if let Some(fetcher) = fetcher {
        let ended = timeout(FETCHER_TIMEOUT, shared.loader.end_hold(&fetcher)).await;
        // Fetchers of version 0.1.0 do not know this call.
        if let Err(error) = ended.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            debug!("cannot end the preStop hook of pod {namespace}/{name}: {error:#}");
        }
    }
    let is_gone = |space: &mut Space| space.pods.get(&name).is_none_or(|record| record.seen.uid != uid).then_some(());
    if first_grace <= MAX_UNCOUNTED_SECONDS && timeout(EXIT_TIMEOUT, shared.until(&namespace, is_gone)).await.is_err() {
        info!("force-deleting pod {namespace}/{name}, which is drained; its kubelet ends it within {first_grace}s");
        writes::send_delete(&shared, &namespace, &name, &uid, 0).await;
    }
}
