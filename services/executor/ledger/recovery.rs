//! Pods that an earlier executor left. Routers may be using them, so they wait until those have said what they hold.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use super::{
    Command, Desk, Ledger, RetireReason, StartReason,
    account::Account,
    pod::{Origin, Pod},
    routers::LOST_AFTER,
};
use crate::{
    contract::{Key, PodName, Revision, RouterId},
    executor::backend::Endpoint,
};

pub(super) struct Recovery {
    pub awaited: BTreeSet<RouterId>,
    pub began: Instant,
}

pub(crate) struct Adoptee {
    pub name: PodName,
    pub endpoint: Endpoint,
    pub revision: Revision,
    pub function_timeout: Duration,
}

impl Ledger {
    /// Comes after the catalog's first batch, and before any hello.
    pub fn inherit(&mut self, now: Instant, routers: BTreeSet<RouterId>, pods: Vec<(Key, Adoptee)>) {
        (self.desk.now, self.last_roll_call) = (now, now);
        self.recovery = Some(Recovery { awaited: routers, began: now });
        for (function, pod) in pods {
            if self.accounts.contains_key(&function) {
                self.update(&function, |account, desk| account.adopt(desk, pod));
            } else {
                let grace = pod.function_timeout;
                let reason = RetireReason::Deleted;
                self.desk.commands.push(Command::Retire { function, pod: pod.name, grace, reason });
            }
        }
        self.end_recovery_if_due();
    }

    /// The routers that the next executor would have to wait for. `earlier` is the last such set.
    pub fn routers_to_store(&self, earlier: &BTreeSet<RouterId>) -> BTreeSet<RouterId> {
        let awaited = self.recovery.iter().flat_map(|recovery| &recovery.awaited);
        let mut routers: BTreeSet<_> = self.desk.routers.keys().chain(awaited).cloned().collect();
        // A lost router's request may run on a pod that has yet to drain, which the next executor would lend.
        if !earlier.is_subset(&routers) {
            let pods = self.accounts.values().flat_map(|account| account.pods.values());
            routers.extend(pods.filter_map(|pod| pod.lost_router.clone()));
        }
        routers
    }

    /// Every pod with its function, and whether a census may lack it: it is draining, or a replica.
    pub fn pod_names(&self) -> impl Iterator<Item = (&Key, &PodName, bool)> {
        (self.accounts.iter()).flat_map(|(key, account)| {
            account.pods.iter().map(move |(name, pod)| (key, name, pod.is_draining() || account.is_replicated()))
        })
    }

    pub(super) fn end_recovery_if_due(&mut self) {
        let now = self.desk.now;
        let is_due = |recovery: &mut Recovery| recovery.awaited.is_empty() || now - recovery.began >= LOST_AFTER;
        let Some(recovery) = self.recovery.take_if(is_due) else { return };
        let waiting = self.accounts.iter().filter(|(_, account)| account.is_recovering);
        for key in waiting.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.update(&key, |account, desk| account.recover(desk, recovery.awaited.first()));
        }
    }
}

impl Account {
    fn adopt(&mut self, desk: &mut Desk, Adoptee { name, endpoint, revision, function_timeout }: Adoptee) {
        self.is_recovering = true;
        let origin = Origin { reason: StartReason::Adopted, since: desk.now, trace: None };
        self.pods
            .insert(name.clone(), Pod { was_lent: true, ..Pod::new(origin, endpoint, function_timeout, desk.now) });
        if revision != self.route.revision || self.is_replicated() {
            self.drain(desk, &name, RetireReason::Changed);
        } else if self.route.limits.once_only {
            // Nothing says whether it has had its request.
            self.drain(desk, &name, RetireReason::OnceOnly);
        } else {
            self.supply.note_that_it_loads();
        }
    }

    /// With a router missing, any slot that no other has claimed may have a request on it.
    fn recover(&mut self, desk: &mut Desk, missing: Option<&RouterId>) {
        self.is_recovering = false;
        let Some(router) = missing else { return };
        let slots = self.slots_per_pod();
        let mut doubtful = Vec::new();
        for (name, pod) in self.pods.iter_mut().filter(|(_, pod)| pod.is_draining() || pod.leases.len() < slots) {
            pod.may_still_serve(router);
            doubtful.push(name.clone());
        }
        for name in doubtful {
            self.drain(desk, &name, RetireReason::RouterLost(router.clone()));
        }
    }
}
