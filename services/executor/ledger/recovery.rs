//! Rebuilds the ledger after a fail-over or a restart.
//!
//! The previous executor's pods still run and routers still use them, but its record of the leases is gone. So:
//!
//! 1. [`Ledger::begin_recovery`] adopts the pods and freezes their functions. It is given the stored list of routers.
//! 2. Each router reconnects and lists its leases in its hello (see `sessions`), which fills in the pods' slots.
//! 3. When every listed router has done so, the functions are unfrozen and their free slots are granted again.
//! 4. If a router is still missing after `ROUTER_TIMEOUT`, the pods that it could be using are drained instead.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use super::{
    Ledger,
    command::{Command, RetireReason, StartReason},
    context::Context,
    function::{Function, Scaler},
    pod::{Origin, Pod},
    sessions::ROUTER_TIMEOUT,
};
use crate::{
    contract::{Key, PodName, Revision, RouterId},
    executor::backend::Endpoint,
};

pub(super) struct Recovery {
    /// The routers that may hold leases, and have not yet listed them.
    missing_routers: BTreeSet<RouterId>,
    pub began: Instant,
}

/// A pod that the previous executor specialized.
pub(crate) struct AdoptedPod {
    pub function: Key,
    pub name: PodName,
    pub endpoint: Endpoint,
    pub revision: Revision,
    pub function_timeout: Duration,
}

impl Ledger {
    /// Must be called after the functions have been set, and before any hello.
    pub fn begin_recovery(&mut self, now: Instant, routers: BTreeSet<RouterId>, pods: Vec<AdoptedPod>) {
        self.last_heartbeat_check = now;
        self.recovery = Some(Recovery { missing_routers: routers, began: now });
        for pod in pods {
            if self.functions.contains_key(&pod.function) {
                self.update(now, &pod.function.clone(), |function, cx| function.adopt(cx, pod));
            } else {
                let AdoptedPod { function, name: pod, function_timeout: grace, .. } = pod;
                self.cx.commands.push(Command::Retire { function, pod, grace, reason: RetireReason::Deleted });
            }
        }
        self.end_recovery_if_due(now);
    }

    pub(super) fn router_resumed(&mut self, now: Instant, router: &RouterId) {
        if let Some(recovery) = &mut self.recovery {
            recovery.missing_routers.remove(router);
        }
        self.end_recovery_if_due(now);
    }

    pub(super) fn end_recovery_if_due(&mut self, now: Instant) {
        let is_due = |it: &mut Recovery| it.missing_routers.is_empty() || now - it.began >= ROUTER_TIMEOUT;
        let Some(recovery) = self.recovery.take_if(is_due) else { return };
        let frozen = self.functions.iter().filter(|(_, function)| function.state.is_recovering);
        for key in frozen.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.update(now, &key, |function, cx| function.end_recovery(cx, recovery.missing_routers.first()));
        }
    }

    /// The routers that the next executor would have to wait for. `stored` is the list as it is stored now.
    pub fn routers_to_store(&self, stored: &BTreeSet<RouterId>) -> BTreeSet<RouterId> {
        let missing = self.recovery.iter().flat_map(|recovery| &recovery.missing_routers);
        let mut routers: BTreeSet<_> = self.cx.routers.keys().chain(missing).cloned().collect();
        // A lost router stays listed while a pod that it may be using still exists, or the next executor would adopt
        // that pod and grant its slots. The pods are searched only when a router is about to leave the list.
        if !stored.is_subset(&routers) {
            let pods = self.functions.values().flat_map(|function| function.state.pods.values());
            routers.extend(pods.filter_map(|pod| pod.lost_router.clone()));
        }
        routers
    }
}

impl Function {
    fn adopt(&mut self, cx: &mut Context, AdoptedPod { name, endpoint, revision, function_timeout, .. }: AdoptedPod) {
        let origin = Origin { reason: StartReason::Adopted, since: cx.now, trace: None };
        let mut pod = Pod::new(origin, endpoint, function_timeout, cx.now);
        pod.was_granted = true;
        self.state.pods.insert(name.clone(), pod);
        self.state.is_recovering = true;
        let is_current = revision == self.state.config.revision;
        match &mut self.scaler {
            Scaler::Pooled(scaler) if is_current && !scaler.limits.once_only => scaler.starts.record_success(),
            // There is no way to know whether it has already served its one request.
            Scaler::Pooled(_) if is_current => self.state.drain(cx, &name, RetireReason::OnceOnly),
            _ => self.state.drain(cx, &name, RetireReason::Changed),
        }
    }

    /// If a router is missing, it may have a request on any slot that no other router has claimed.
    fn end_recovery(&mut self, cx: &mut Context, missing_router: Option<&RouterId>) {
        self.state.is_recovering = false;
        let Some(router) = missing_router else { return };
        let slots = self.slots_per_pod();
        let may_be_in_use = |pod: &Pod| pod.is_draining() || slots.is_none_or(|slots| pod.leases.len() < slots);
        for pod in self.state.pods.values_mut().filter(|pod| may_be_in_use(pod)) {
            pod.mark_used_by_lost_router(router);
        }
        self.state.drain_matching(cx, &RetireReason::RouterLost(router.clone()), may_be_in_use);
    }
}
