//! The ledger as listings show it.

use std::{
    ops::Bound,
    time::{Instant, SystemTime},
};

use super::{Ledger, account::Account, pod::Lease};
use crate::contract::{FunctionInfo, Key, LeaseId, LeaseInfo, LeaseState, Page, Query};

/// One moment by both clocks, to tell the ledger's times as dates.
#[derive(Clone, Copy)]
pub(crate) struct Clock {
    pub instant: Instant,
    pub date: SystemTime,
}

impl Clock {
    pub fn date_of(self, past: Instant) -> SystemTime {
        self.date.checked_sub(self.instant.saturating_duration_since(past)).unwrap_or(self.date)
    }
}

pub(super) fn count(number: usize) -> u32 {
    u32::try_from(number).unwrap_or(u32::MAX)
}

impl Ledger {
    pub fn function(&self, key: &Key) -> Option<FunctionInfo> {
        self.accounts.get(key).filter(|account| !account.closed).map(|account| self.info(account))
    }

    pub fn functions(&self, query: &Query) -> Page<FunctionInfo> {
        let after = query.after.as_ref().map_or(Bound::Unbounded, |(key, _)| Bound::Excluded(key));
        let rows = self.accounts_from(after, query).filter(|account| !account.closed).map(|account| self.info(account));
        query.page(rows, |info| (info.meta.key().clone(), String::new()))
    }

    pub fn leases(&self, query: &Query, clock: Clock) -> Page<LeaseInfo> {
        let rows = self.accounts_including_last(query).flat_map(|account| {
            let last = query
                .after
                .as_ref()
                .filter(|(key, _)| key == account.key())
                .and_then(|(_, id)| id.parse::<LeaseId>().ok());
            let leases = account.leases.range((last.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded));
            leases.filter_map(|(id, lease)| self.lease_info(account, id, lease, clock))
        });
        let rows = rows.filter(|info| query.filter.admits_pod(&info.pod) && query.filter.admits_holder(&info.holder));
        query.page(rows, |info| (info.function.key().clone(), info.lease_id.clone()))
    }

    /// For listings with several rows to a function, whose last page may have ended among them.
    pub(super) fn accounts_including_last<'a>(&'a self, query: &'a Query) -> impl Iterator<Item = &'a Account> {
        self.accounts_from(query.after.as_ref().map_or(Bound::Unbounded, |(key, _)| Bound::Included(key)), query)
    }

    fn accounts_from<'a>(&'a self, from: Bound<&Key>, query: &'a Query) -> impl Iterator<Item = &'a Account> {
        let accounts = self.accounts.range::<Key, _>((from, Bound::Unbounded)).map(|(_, account)| account);
        accounts.filter(|account| query.filter.admits(account.key()))
    }

    fn info(&self, account: &Account) -> FunctionInfo {
        let draining = account.pods.values().filter(|pod| pod.is_draining()).count();
        let idle = account.leases.iter().filter(|(id, lease)| self.state(id, lease).0 == LeaseState::Idle).count();
        FunctionInfo {
            meta: account.route.meta.clone(),
            pods: count(account.pods.len() - draining),
            starting_pods: count(account.supply.starts.len()),
            draining_pods: count(draining),
            leases: count(account.leases.len()),
            busy_leases: count(account.leases.len() - idle),
            waiters: count(account.waiters()),
            requests: account.requests,
            cold_starts: account.cold_starts,
            last_error: account.supply.last_error().or(account.replicas.last_error.as_ref()).map(ToString::to_string),
        }
    }

    fn lease_info(&self, account: &Account, id: &LeaseId, lease: &Lease, clock: Clock) -> Option<LeaseInfo> {
        let pod = account.pods.get(&lease.pod)?;
        let (state, since) = self.state(id, lease);
        Some(LeaseInfo {
            lease_id: id.to_string(),
            function: lease.function.clone(),
            pod: lease.pod.to_string(),
            address: pod.endpoint.address,
            holder: lease.holder(id),
            state,
            since: clock.date_of(since),
            requests: lease.requests,
            recalled: pod.is_draining(),
            trace_id: lease.trace,
        })
    }

    pub(super) fn state(&self, id: &LeaseId, lease: &Lease) -> (LeaseState, Instant) {
        match id.router.as_ref().and_then(|router| self.desk.routers.get(router)) {
            Some(router) if !router.is_connected => (LeaseState::Parked, router.last_heard),
            _ if lease.busy => (LeaseState::Busy, lease.since),
            _ => (LeaseState::Idle, lease.since),
        }
    }
}
