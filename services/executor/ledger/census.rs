//! The ledger as metrics show it.

use std::{
    ops::Bound,
    time::{Duration, Instant},
};

use super::Ledger;
use crate::contract::{Key, LeaseState};

/// One function's numbers.
#[derive(Default)]
pub(crate) struct Census {
    pub starting_pods: usize,
    pub serving_pods: usize,
    pub draining_pods: usize,
    pub busy_leases: usize,
    pub idle_leases: usize,
    pub parked_leases: usize,
    pub waiters: usize,
    pub requests: u64,
    pub recalls: u64,
    pub function_timeout: Duration,
    /// Among those whose holder is no router.
    pub oldest_direct_lease: Duration,
}

impl Ledger {
    /// The functions that follow `after`, in order.
    pub fn census(&self, now: Instant, after: Option<&Key>) -> impl Iterator<Item = (&Key, Census)> {
        let accounts =
            self.accounts.range::<Key, _>((after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded));
        accounts.map(move |(key, account)| {
            let draining_pods = account.pods.values().filter(|pod| pod.is_draining()).count();
            let mut census = Census {
                starting_pods: account.supply.starts.len(),
                serving_pods: account.pods.len() - draining_pods,
                draining_pods,
                waiters: account.waiters(),
                requests: account.requests,
                recalls: account.recalls,
                function_timeout: account.route.limits.function_timeout,
                ..Census::default()
            };
            for (id, lease) in &account.leases {
                let (state, since) = self.state(id, lease);
                match state {
                    LeaseState::Busy => census.busy_leases += 1,
                    LeaseState::Idle => census.idle_leases += 1,
                    LeaseState::Parked => census.parked_leases += 1,
                }
                if id.router.is_none() {
                    census.oldest_direct_lease = census.oldest_direct_lease.max(now.duration_since(since));
                }
            }
            (key, census)
        })
    }
}
