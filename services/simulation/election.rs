//! Plays the API server's side of the election: terms that expire, are renewed or end, and the stored list of routers.

use std::time::Duration;

use super::{
    Bug,
    executor::Executor,
    plan::FUNCTIONS,
    pods::{Pod, endpoint},
    world::{Event, World, millis},
};
use crate::{
    contract::PodName,
    executor::ledger::{AdoptedPod, Ledger, PodLimits},
};

impl World {
    /// The executor that holds the election's Lease and can still write, if there is one.
    pub fn leader(&self) -> Option<usize> {
        self.executors.iter().rposition(Executor::is_leading)
    }

    /// The executor that was elected last, unless its term is over.
    pub fn newest_executor(&self) -> Option<usize> {
        self.executors.last()?.ledger.as_ref().map(|_| self.executors.len() - 1)
    }

    /// A standby takes the Lease, if it is free.
    pub fn elect(&mut self) {
        if self.now < self.api_down_until {
            return self.after(self.api_down_until - self.now, Event::Elect);
        } else if self.leader().is_some() {
            return;
        }
        let executor = self.executors.len();
        let mut ledger = Ledger::new(self.now);
        let mut limits = PodLimits::default();
        limits.namespaces.default = self.pod_limit.map(|pods| pods + usize::from(self.bug == Some(Bug::LimitTooHigh)));
        ledger.set_pod_limits(limits);
        ledger.expect_recovery();
        self.executors.push(Executor::new(self.now, ledger, self.stored_routers.clone()));
        self.pods.values_mut().for_each(|pod| pod.may_be_draining = true);

        (0..FUNCTIONS.len()).for_each(|function| self.read_catalog(executor, function));
        let adopt = |(name, Pod { config, .. }): (&PodName, &Pod)| AdoptedPod {
            function: config.meta.key().clone(),
            name: name.clone(),
            endpoint: endpoint(),
            revision: config.revision.clone(),
            function_timeout: config.limits.function_timeout,
        };
        let pods = self.pods.iter().filter(|(_, pod)| pod.is_running() && !pod.is_replica()).map(adopt).collect();
        let stored_routers = self.stored_routers.clone();
        self.ledger(executor, |ledger, now| ledger.begin_recovery(now, stored_routers, pods));
    }

    pub fn kill_executor(&mut self, downtime: Duration) {
        let Some(executor) = self.newest_executor() else { return };
        self.end_term(executor);
        self.after(downtime, Event::Elect);
    }

    fn end_term(&mut self, executor: usize) {
        self.executors[executor].ledger = None;
        self.executors[executor].starts.clear();
        for connection in 0..self.connections.len() {
            if self.connections[connection].executor == executor && self.connections[connection].is_open_at_executor {
                self.cut_connection(connection, false);
                self.connections[connection].is_open_at_executor = false;
            }
        }
    }

    /// The newest executor cannot reach the API server for this long.
    pub fn expire_term(&mut self, duration: Duration) {
        let Some(executor) = self.newest_executor() else { return };
        let expired_until = &mut self.executors[executor].expired_until;
        *expired_until = Some(self.now + duration).max(*expired_until);
        self.ledger(executor, |ledger, now| ledger.set_term_expired(now, true));
        self.after(duration, Event::Renew(executor));
    }

    /// The executor reaches the API server again, and finds that it still holds the Lease, or that it does not.
    pub fn renew(&mut self, executor: usize) {
        if self.now < self.api_down_until {
            return self.after(self.api_down_until - self.now, Event::Renew(executor));
        } else if self.executors[executor].expired_until.is_none_or(|until| self.now < until) {
            return;
        } else if self.newest_executor() != Some(executor) {
            return self.end_term(executor);
        }
        self.executors[executor].expired_until = None;
        for (pod, grace) in std::mem::take(&mut self.executors[executor].retired) {
            self.retire_pod(&pod, grace);
        }
        self.ledger(executor, |ledger, now| ledger.set_term_expired(now, false));
        (0..FUNCTIONS.len()).for_each(|function| self.read_catalog(executor, function));
        let gone: Vec<_> =
            self.pods.iter().filter(|(_, pod)| !pod.is_running()).map(|(name, _)| name.clone()).collect();
        gone.into_iter().for_each(|name| self.after(millis(1), Event::PodGone(name)));
        self.store_routers(executor);
    }

    /// One pass of the driver's loop that keeps the stored list up to date.
    pub fn store_routers(&mut self, executor: usize) {
        let Executor { ledger: Some(ledger), admitted, expired_until, .. } = &mut self.executors[executor] else {
            return;
        };
        let wanted = ledger.routers_to_store(&self.stored_routers);
        admitted.retain(|router| wanted.contains(router));
        if expired_until.is_some() && self.bug != Some(Bug::UnstoredRouterAdmitted) {
            let admitted = admitted.clone();
            self.ledger(executor, |ledger, _| ledger.storing_routers_failed(&admitted));
            return;
        }
        let new: Vec<_> = wanted.difference(admitted).cloned().collect();
        if expired_until.is_none() {
            self.ledger(executor, |ledger, _| ledger.routers_stored(&wanted));
            self.stored_routers = wanted;
        }
        new.into_iter().for_each(|router| self.admit(executor, router));
    }
}
