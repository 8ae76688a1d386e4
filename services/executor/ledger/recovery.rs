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
    lost_routers::ROUTER_TIMEOUT,
    pod::{Origin, Pod},
};
use crate::{
    contract::{Key, PodName, Revision, RouterId},
    executor::backend::Endpoint,
};

pub(super) struct Recovery {
    /// The routers that may hold leases, and have not yet listed them.
    pub missing_routers: BTreeSet<RouterId>,
    resumed_routers: BTreeSet<RouterId>,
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
    /// Must be called before the functions are set, if [`Self::begin_recovery`] will follow.
    pub fn expect_recovery(&mut self) {
        self.cx.expects_recovery = true;
    }

    /// Must be called after the functions have been set, and before any hello.
    pub fn begin_recovery(&mut self, now: Instant, routers: BTreeSet<RouterId>, pods: Vec<AdoptedPod>) {
        self.last_heartbeat_check = now;
        for function in self.functions.values_mut() {
            if let Scaler::Replicated(scaler) = &mut function.scaler {
                scaler.may_inherit_replicas = !routers.is_empty();
                if scaler.may_inherit_replicas {
                    scaler.router_lost(&function.state, now + ROUTER_TIMEOUT);
                }
            }
        }
        self.recovery = Some(Recovery { missing_routers: routers, resumed_routers: BTreeSet::new(), began: now });
        for pod in pods {
            if self.functions.contains_key(&pod.function) {
                self.update(now, &pod.function.clone(), |function, cx| function.adopt(cx, pod));
            } else {
                let AdoptedPod { function, name: pod, function_timeout: grace, .. } = pod;
                self.cx.commands.push(Command::Retire { function, pod, grace, reason: RetireReason::Deleted });
            }
        }
        self.cx.expects_recovery = false;
        let provisioned = self.functions.iter().filter(|(_, function)| function.state.provisioned > 0);
        for key in provisioned.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.update(now, &key, |_, _| ());
        }
        self.end_recovery_if_due(now);
    }

    /// `remembered` are the routers that the previous executor could not store. They may hold leases too.
    pub(super) fn router_resumed(&mut self, now: Instant, router: &RouterId, remembered: &[RouterId]) {
        if let Some(recovery) = &mut self.recovery {
            recovery.missing_routers.remove(router);
            recovery.resumed_routers.insert(router.clone());
            recovery
                .missing_routers
                .extend(remembered.iter().filter(|it| !recovery.resumed_routers.contains(it)).cloned());
        } else if !remembered.is_empty() {
            // The router came too late. The pods that were drained on its account may be in use by those others too.
            let pods = self.functions.values_mut().flat_map(|function| function.state.pods.values_mut());
            for pod in pods.filter(|pod| pod.lost_routers.contains(router)) {
                pod.lost_routers.extend(remembered.iter().cloned());
            }
        }
        self.end_recovery_if_due(now);
    }

    pub(super) fn end_recovery_if_due(&mut self, now: Instant) {
        let is_due = |it: &mut Recovery| it.missing_routers.is_empty() || now - it.began >= ROUTER_TIMEOUT;
        let Some(recovery) = self.recovery.take_if(is_due) else { return };
        let frozen = self.functions.iter().filter(|(_, function)| function.state.is_recovering);
        for key in frozen.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.update(now, &key, |function, cx| function.end_recovery(cx, &recovery.missing_routers));
        }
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

    fn end_recovery(&mut self, cx: &mut Context, missing_routers: &BTreeSet<RouterId>) {
        self.state.is_recovering = false;
        if let Some(first) = missing_routers.first() {
            // A missing router may have a request on any slot that no other router has claimed. Replicas stay, since
            // their slots are not counted and the back end would not report them again.
            let slots = self.slots_per_pod();
            let may_be_in_use = |pod: &Pod| pod.is_draining() || slots.is_some_and(|slots| pod.leases.len() < slots);
            if let Scaler::Replicated(scaler) = &mut self.scaler {
                scaler.router_lost(&self.state, cx.now);
                self.state.pods.values_mut().for_each(Pod::extend_grace_period);
            }
            for pod in self.state.pods.values_mut().filter(|pod| may_be_in_use(pod)) {
                missing_routers.iter().for_each(|router| pod.mark_used_by_lost_router(router));
            }
            self.state.drain_matching(cx, &RetireReason::RouterLost(first.clone()), may_be_in_use);
        }
        self.drain_surplus_pods(cx);
    }

    /// The previous executor may have replaced a pod that it was still draining, and both have been adopted.
    fn drain_surplus_pods(&mut self, cx: &mut Context) {
        let serving = self.state.pods.iter().filter(|(_, pod)| pod.is_serving());
        let mut serving: Vec<_> = serving.map(|(name, pod)| (pod.leases.len(), name.clone())).collect();
        serving.sort_unstable();
        let concurrency = self.state.config.limits.kind.pool_limits().concurrency.get() as usize;
        for (_, name) in serving.iter().rev().skip(concurrency) {
            self.state.drain(cx, name, RetireReason::Surplus);
        }
    }
}
