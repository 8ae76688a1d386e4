//! Why each pod exists, and why each request waits.

use std::{collections::BTreeMap, time::Instant};

use super::{
    Clock, Ledger, RetireReason,
    account::Account,
    pod::{Origin, Pod, PodState as State},
    view::count,
};
use crate::contract::{Key, LeaseState, Page, PodInfo, PodName, PodState, Query, Reason, TraceId, WaiterInfo};

impl Ledger {
    pub fn pods(&self, query: &Query, clock: Clock) -> Page<PodInfo> {
        self.rows(query, |account| {
            let named = account.pods.iter().filter(|(name, _)| query.filter.admits_pod(name.as_str()));
            let named = named.map(|(name, pod)| (name.to_string(), self.pod_info(account, name, pod, clock)));
            // They have no name yet. No name has a space, and that sorts them first.
            let starting = account.supply.starts.iter().filter(|_| query.filter.pod.is_none());
            starting
                .map(|(id, origin)| (format!(" {id:020}"), starting_pod(account, origin, clock)))
                .chain(named)
                .collect()
        })
    }

    pub fn waiters(&self, query: &Query, clock: Clock) -> Page<WaiterInfo> {
        self.rows(query, |account| {
            let holders =
                account.waiters_by_holder().into_iter().filter(|(holder, _)| query.filter.admits_holder(holder));
            let row = |(holder, (requests, since, trace_id)): (String, _)| {
                let function = account.route.meta.clone();
                let reason = account.why_they_wait();
                (
                    holder.clone(),
                    WaiterInfo { function, holder, requests, since: clock.date_of(since), trace_id, reason },
                )
            };
            holders.map(row).collect()
        })
    }

    pub fn find_pod(&self, name: &PodName, clock: Clock) -> Option<(Key, PodInfo)> {
        let (account, pod) = self.accounts.values().find_map(|account| Some((account, account.pods.get(name)?)))?;
        Some((account.key().clone(), self.pod_info(account, name, pod, clock)))
    }

    /// `of` gives an account's rows with their names, in order.
    fn rows<Row>(&self, query: &Query, of: impl Fn(&Account) -> Vec<(String, Row)>) -> Page<Row> {
        let rows = self
            .accounts_including_last(query)
            .flat_map(|account| of(account).into_iter().map(|(name, row)| ((account.key().clone(), name), row)));
        let rows = rows.filter(|(place, _)| query.after.as_ref().is_none_or(|after| place > after));
        let Page { rows, next } = query.page(rows, |(place, _)| place.clone());
        Page { rows: rows.into_iter().map(|(_, row)| row).collect(), next }
    }

    fn pod_info(&self, account: &Account, name: &PodName, pod: &Pod, clock: Clock) -> PodInfo {
        let is_idle = |id| account.leases.get(id).is_some_and(|lease| self.state(id, lease).0 == LeaseState::Idle);
        let (state, drain_reason) = match &pod.state {
            State::Draining(reason) => (PodState::Draining, Some(reason.into())),
            State::Outdated(_) => (PodState::Draining, Some((&RetireReason::Changed).into())),
            _ if account.is_recovering => (PodState::Recovering, None),
            State::Serving | State::Spent => (PodState::Serving, None),
        };
        PodInfo {
            pod: Some(name.to_string()),
            address: Some(pod.endpoint.address),
            state,
            drain_reason,
            leases: count(pod.leases.len()),
            busy_leases: count(pod.leases.iter().filter(|id| !is_idle(id)).count()),
            idle_since: self.idle_since(account, pod).map(|since| clock.date_of(since)),
            ..starting_pod(account, &pod.origin, clock)
        }
    }
}

fn starting_pod(account: &Account, origin: &Origin, clock: Clock) -> PodInfo {
    PodInfo {
        function: account.route.meta.clone(),
        pod: None,
        address: None,
        state: PodState::Starting,
        since: clock.date_of(origin.since),
        reason: (&origin.reason).into(),
        trace_id: origin.trace,
        drain_reason: None,
        slots: if account.is_replicated() { 0 } else { account.route.limits.requests_per_pod.get() },
        leases: 0,
        busy_leases: 0,
        idle_since: None,
    }
}

impl Account {
    /// How many, and the arrival and trace of the oldest. A router knows better than its acquires show.
    fn waiters_by_holder(&self) -> BTreeMap<String, (u32, Instant, Option<TraceId>)> {
        let mut holders = BTreeMap::new();
        for waiter in self.queue.iter().filter(|_| !self.has_only_standing_acquires()) {
            holders.entry(waiter.holder()).or_insert((0, waiter.since, waiter.trace)).0 += 1;
        }
        holders.extend(self.holders.reported_waiters().map(|(router, report)| (router.to_string(), report)));
        holders
    }

    fn why_they_wait(&self) -> Reason {
        let limits = self.route.limits;
        if self.is_recovering {
            Reason::new("recovering", "the executor restarted, and waits for the routers to say what they hold")
        } else if self.is_replicated() {
            Reason::new("starting", "no replica is ready")
        } else if !self.supply.starts.is_empty() {
            Reason::new("starting", format!("pods are starting: {}", self.supply.starts.len()))
        } else if self.counted_pods() >= limits.concurrency.get() as usize {
            let pods = limits.concurrency;
            let slots = limits.requests_per_pod;
            Reason::new("at_limit", format!("every slot is taken, at concurrency {pods} and requestsPerPod {slots}"))
        } else if let Some(error) = self.supply.last_error() {
            Reason::new("start_failed", format!("every slot is taken, and another pod cannot be started: {error}"))
        } else {
            Reason::new("asking", "the holders are being asked for an idle slot, before a pod is started")
        }
    }
}
