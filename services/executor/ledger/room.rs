//! At a full quota, a function that has no pod takes the place of the longest-idle one.

use std::time::Instant;

use super::{Ledger, RetireReason, StartId, account::Account, pod::Pod};
use crate::contract::{Key, LeaseState, PodName};

impl Ledger {
    /// Only a function's oldest start may claim room, so that a burst costs its neighbours one pod.
    pub fn may_claim_room(&self, function: &Key, start: StartId) -> bool {
        let account = self.accounts.get(function);
        account
            .is_some_and(|account| account.serving_pods() == 0 && account.supply.starts.keys().next() == Some(&start))
    }

    /// Whether one of `pods` is on its way out, now that one has been drained if need be.
    pub fn make_room(&mut self, now: Instant, function: &Key, pods: &[(Key, PodName)]) -> bool {
        self.desk.now = now;
        let mut is_one_leaving = false;
        let mut idle = Vec::new();
        for (key, name) in pods {
            // One that is unknown here was retired after the caller listed it.
            let Some((account, pod)) = self.accounts.get(key).and_then(|it| Some((it, it.pods.get(name)?))) else {
                return true;
            };
            match self.idle_since(account, pod).filter(|_| !account.is_recovering) {
                Some(_) if !pod.is_serving() => return true,
                Some(since) => {
                    let is_retained = account.serving_pods() <= account.route.limits.retain_pods as usize;
                    idle.push((is_retained, since, key, name));
                }
                None => is_one_leaving |= !pod.is_serving(),
            }
        }
        let Some((_, _, key, name)) = idle.into_iter().min() else { return is_one_leaving };
        self.drain(now, key, name, RetireReason::Evicted(function.clone()));
        true
    }

    pub(super) fn idle_since(&self, account: &Account, pod: &Pod) -> Option<Instant> {
        pod.leases.iter().try_fold(pod.last_used, |latest, id| match self.state(id, account.leases.get(id)?) {
            (LeaseState::Idle, since) => Some(latest.max(since)),
            _ => None,
        })
    }
}
