//! newdeploy and container functions. Their pods come and go as the back end decides and have no limit, so each
//! router holds one shared lease on each, and the ledger decides only when the function sleeps.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use super::{
    Command, Desk, Ledger, RetireReason, StartReason,
    account::Account,
    pod::{Origin, Pod, PodState},
    queue::Waiter,
    routers::tickets_through,
    supply::refusal,
};
use crate::{
    contract::{Error, FunctionRoute, Key, LeaseId, PodName, Ticket},
    executor::backend::{Endpoint, StartError},
};

/// How long a replica that took no connection is not lent. Only its back end can say that it is gone.
const SHUNNED_FOR: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Replicas {
    /// `None` until the back end has been told either.
    is_awake: Option<bool>,
    last_used: Option<Instant>,
    /// Since when someone has waited with no replica ready.
    unserved_since: Option<Instant>,
    shunned: BTreeMap<PodName, Instant>,
    pub last_error: Option<StartError>,
}

impl Ledger {
    /// False if it is no news, or the function has changed since.
    pub fn replica_ready(&mut self, now: Instant, of: &FunctionRoute, pod: PodName, endpoint: Endpoint) -> bool {
        self.desk.now = now;
        let is_new =
            self.update(of.meta.key(), |account, desk| account.is_at(of) && account.add_replica(desk, pod, endpoint));
        is_new == Some(true)
    }

    pub fn replicas_failed(&mut self, now: Instant, of: &FunctionRoute, error: StartError) {
        self.desk.now = now;
        self.update(of.meta.key(), |account, desk| {
            if account.is_at(of) {
                account.give_up_waiting(desk, &refusal(&error));
                account.replicas.last_error = Some(error);
            }
        });
    }

    pub fn is_replicated(&self, function: &Key) -> bool {
        self.accounts.get(function).is_some_and(Account::is_replicated)
    }
}

impl Account {
    pub fn is_replicated(&self) -> bool {
        self.route.limits.is_replicated
    }

    /// A router keeps an acquire open to hear of the next replica, and no request waits on that.
    pub fn has_only_standing_acquires(&self) -> bool {
        self.is_replicated() && self.serving_pods() > 0
    }

    fn is_at(&self, route: &FunctionRoute) -> bool {
        !self.closed && self.route.revision == route.revision
    }

    fn add_replica(&mut self, desk: &Desk, name: PodName, endpoint: Endpoint) -> bool {
        (self.replicas.last_error, self.supply.pods_to_warm) = (None, 0);
        if let Some(pod) = self.pods.get_mut(&name) {
            // It was unready for a while, and some of the leases that were recalled then have yet to end.
            pod.endpoint = endpoint;
            return std::mem::replace(&mut pod.state, PodState::Serving) != PodState::Serving;
        }
        let origin = Origin { reason: StartReason::Scaled, since: desk.now, trace: None };
        let is_awaited = self.replicas.unserved_since.is_some();
        self.cold_starts += u64::from(is_awaited);
        let pod = Pod::new(origin, endpoint, self.route.limits.function_timeout, desk.now);
        self.pods.insert(name, Pod { was_lent: !is_awaited, ..pod });
        true
    }

    pub fn shun(&mut self, desk: &mut Desk, id: &LeaseId) {
        if let Some(lease) = self.leases.get(id) {
            self.replicas.shunned.insert(lease.pod.clone(), desk.now + SHUNNED_FOR);
            self.recall(desk, id);
        }
    }

    fn give_up_waiting(&mut self, desk: &mut Desk, error: &Error) {
        if self.serving_pods() == 0 {
            self.supply.pods_to_warm = 0;
            self.refuse_waiters(desk, error);
        }
    }

    pub fn settle_replicas(&mut self, desk: &mut Desk) -> Option<Instant> {
        self.replicas.shunned.retain(|_, until| desk.now < *until);
        self.share_replicas(desk);
        let patience = self.limit_the_wait(desk);
        let bedtime = self.wake_or_sleep(desk);
        self.retire_drained(desk);
        self.tell_holders(desk);
        self.replicas.shunned.values().copied().chain(patience).chain(bedtime).min()
    }

    fn share_replicas(&mut self, desk: &mut Desk) {
        if self.serving_pods() == 0 {
            return;
        }
        for id in self.queue.iter().map(|waiter: &Waiter| waiter.id.clone()).collect::<Vec<_>>() {
            let is_held = |pod: &Pod| {
                let router = id.router.as_ref();
                router.is_some_and(|router| pod.leases.range(tickets_through(router, Ticket::MAX)).next().is_some())
            };
            let open =
                self.pods.iter().filter(|(name, pod)| pod.is_serving() && !self.replicas.shunned.contains_key(name));
            let emptiest =
                open.filter(|(_, pod)| !is_held(pod)).min_by_key(|(_, pod)| (pod.leases.len(), pod.last_used));
            if let Some(name) = emptiest.map(|(name, _)| name.clone())
                && let Some(waiter) = self.queue.remove(&id)
            {
                self.grant(desk, waiter, name);
            }
        }
    }

    fn is_awaited(&self) -> bool {
        self.serving_pods() == 0 && (!self.queue.is_empty() || self.supply.pods_to_warm > 0)
    }

    fn limit_the_wait(&mut self, desk: &mut Desk) -> Option<Instant> {
        let limit = self.route.limits.specialization_timeout;
        let since = self.replicas.unserved_since.take();
        if since.is_some() || self.is_awaited() {
            self.replicas.last_used = Some(desk.now);
        }
        let since = Some(since.unwrap_or(desk.now)).filter(|_| self.is_awaited())?;
        if desk.now < since + limit {
            self.replicas.unserved_since = Some(since);
            return Some(since + limit);
        }
        let error = StartError::NoPod(format!("no replica was ready within {}", humantime::format_duration(limit)));
        self.give_up_waiting(desk, &refusal(&error));
        self.replicas.last_error.get_or_insert(error);
        None
    }

    /// Says when it will have been unused for long enough.
    fn wake_or_sleep(&mut self, desk: &mut Desk) -> Option<Instant> {
        let earlier = self.replicas.last_used.unwrap_or(desk.now);
        let last_used = self.pods.values().map(|pod| pod.last_used).fold(earlier, Instant::max);
        self.replicas.last_used = Some(last_used);
        let is_awake = !self.leases.is_empty() || !self.queue.is_empty() || self.is_awaited();
        let bedtime = last_used + self.route.limits.idle_timeout;
        if self.closed || self.replicas.is_awake == Some(is_awake) {
            return None;
        } else if !is_awake && desk.now < bedtime {
            return Some(bedtime);
        }
        self.replicas.is_awake = Some(is_awake);
        if !is_awake && self.route.limits.retain_pods == 0 {
            // They are about to go, and must not be lent meanwhile.
            for pod in self.pods.keys().cloned().collect::<Vec<_>>() {
                self.drain(desk, &pod, RetireReason::Idle);
            }
        }
        desk.commands.push(Command::Scale { function: self.key().clone(), is_awake });
        None
    }
}
