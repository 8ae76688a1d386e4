//! Takes over the previous executor's pods, and stores the list of routers that the next executor will need.
//!
//! Leases are not stored. A new executor waits for every router on the list to reconnect and say which leases it holds
//! (see `ledger::recovery`). That is only safe if a router is on the stored list before it gets its first lease, or is
//! remembered by one that is (see `ledger::stored_routers`).

use std::{collections::BTreeSet, convert::Infallible, sync::Arc, time::Duration};

use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use super::{
    backend::{Inheritance, InheritedPod},
    driver::{Driver, State},
    ledger::{AdoptedPod, RetireReason, StartReason},
};
use crate::{
    contract::{Event, EventKind, RouterId},
    supervisor,
};

/// How often the stored list is compared with the ledger, and how soon a failed write is retried.
const STORE_INTERVAL: Duration = Duration::from_millis(250);
const DROP_RETRY_INTERVAL: Duration = Duration::from_secs(10);

impl Driver {
    pub fn adopt(self: &Arc<Self>, Inheritance { pods, routers }: Inheritance) {
        if !pods.is_empty() {
            info!(pods = pods.len(), routers = routers.len(), "adopting pods, once their routers have resumed");
        }
        self.update(|state, now| {
            let mut adopted = Vec::new();
            for inherited in pods {
                let key = &inherited.function;
                if state.unlisted_namespaces.contains(&key.namespace) && !state.functions.contains_key(key) {
                    state.unadopted_pods.push(inherited);
                    continue;
                }
                let InheritedPod { pod, function, revision, function_timeout } = inherited;
                let name = pod.name.clone();
                let endpoint = pod.endpoint.clone();
                let event = Event::new(EventKind::Adopted, (&StartReason::Adopted).into());
                self.record(state, event.of(&function, Some(&name)));
                supervisor::spawn("pod watch", self.clone().watch_pod(function.clone(), pod));
                adopted.push(AdoptedPod { function, name, endpoint, revision, function_timeout });
            }
            state.ledger.begin_recovery(now, routers, adopted);
        });
    }

    /// Retires the pods whose namespace was listed only after the recovery began. The ledger recalled their leases as
    /// unknown and has no record of them, so the pods get a whole function timeout to finish their requests.
    pub fn retire_unadopted_pods(&self, state: &mut State) {
        let is_listed = |pod: &mut InheritedPod| !state.unlisted_namespaces.contains(&pod.function.namespace);
        let listed = Vec::from_iter(state.unadopted_pods.extract_if(.., is_listed));
        for InheritedPod { pod, function, function_timeout, .. } in listed {
            let reason = RetireReason::Lost("its namespace was read too late to adopt it".to_owned());
            let event = Event::new(EventKind::Retired, (&reason).into()).of(&function, Some(&pod.name));
            info!(%function, pod = %pod.name, reason = event.reason.text, "retiring a pod");
            self.record(state, event);
            self.backend.retire(&pod.name, function_timeout);
        }
    }

    /// Resolves once the router may be granted leases.
    pub fn until_admitted(&self, router: RouterId) -> impl Future<Output = ()> + use<> {
        self.router_connected.notify_one();
        let mut admitted = self.admitted_routers.subscribe();
        async move { drop(admitted.wait_for(|admitted| admitted.contains(&router)).await) }
    }

    /// Keeps the stored list of routers up to date, starting from the one that the previous executor left.
    pub async fn store_routers(self: &Arc<Self>, mut stored: BTreeSet<RouterId>) -> Infallible {
        self.admitted_routers.send_replace(stored.clone());
        // A write that failed may have been applied all the same, so another must follow even if nothing changes.
        let mut last_write_failed = false;
        // Set if the back end could not drop a router yet. Trying again delays new routers, so it is not done at once.
        let mut retry_at: Option<Instant> = None;
        loop {
            let wanted = self.routers_to_store(&stored);
            if wanted == stored && !last_write_failed && retry_at.is_none_or(|at| Instant::now() < at) {
                self.update(|state, _| state.ledger.routers_stored(&stored));
                let _ = timeout(STORE_INTERVAL, self.router_connected.notified()).await;
                continue;
            }
            match self.backend.store_routers(wanted.clone()).await {
                Ok(written) => {
                    retry_at = (written != wanted).then(|| Instant::now() + DROP_RETRY_INTERVAL);
                    self.admitted_routers.send_modify(|admitted| admitted.extend(wanted.iter().cloned()));
                    stored = wanted;
                    last_write_failed = false;
                }
                Err(error) => {
                    if !std::mem::replace(&mut last_write_failed, true) {
                        warn!(
                            "cannot store the list of routers, so a new one must be remembered by another: {error:#}"
                        );
                    }
                    self.update(|state, _| state.ledger.storing_routers_failed(&self.admitted_routers.borrow()));
                    sleep(STORE_INTERVAL).await;
                }
            }
        }
    }

    /// Also stops counting the other routers as admitted. Both happen under the ledger's lock, so that a router cannot
    /// reconnect in between and be let in just before the write removes it.
    fn routers_to_store(&self, stored: &BTreeSet<RouterId>) -> BTreeSet<RouterId> {
        let state = self.state.lock();
        let wanted = state.ledger.routers_to_store(stored);
        self.admitted_routers.send_modify(|admitted| admitted.retain(|router| wanted.contains(router)));
        wanted
    }
}
