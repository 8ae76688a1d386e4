//! What the ledger does while its executor cannot renew the election's Lease, as in an outage of the API server.
//!
//! It goes on lending the pods that it has, but starts none and lets none go for being idle. Another executor may be
//! elected meanwhile. That one lends no free slot until every router has moved to it (see `recovery`), and a router
//! that has moved never comes back (see `ExpiredTerms`), so the two never lend the same slot. Direct clients and
//! routers of older releases keep no such rule, and are turned away.

use std::time::Instant;

use super::{
    Ledger,
    command::Command,
    context::Context,
    function::{Function, Scaler},
};
use crate::contract::{Error, LeaseEvent, LeaseId, ToRouter};

impl Ledger {
    pub fn set_term_expired(&mut self, now: Instant, is_expired: bool) {
        if std::mem::replace(&mut self.cx.is_term_expired, is_expired) == is_expired {
            return;
        }
        if is_expired {
            self.routers_that(|it| !it.follows_terms).iter().for_each(|router| self.end_session(now, router));
        } else {
            self.restart_router_timeouts(now);
        }
        self.cx.broadcast(&ToRouter::TermChanged { is_expired });
        for key in self.functions.keys().cloned().collect::<Vec<_>>() {
            self.update(now, &key, |function, cx| {
                if is_expired {
                    function.term_expired(cx);
                } else {
                    function.term_renewed(cx);
                }
            });
        }
    }

    pub fn is_term_expired(&self) -> bool {
        self.cx.is_term_expired
    }
}

impl Function {
    fn term_expired(&mut self, cx: &mut Context) {
        let state = &mut self.state;
        if let Scaler::Pooled(scaler) = &mut self.scaler {
            scaler.cancel_starts(cx);
        }
        let direct = |id: &LeaseId| id.router.is_none().then(|| id.clone());
        for id in state.leases.keys().filter_map(direct).collect::<Vec<_>>() {
            state.recall(cx, &id);
        }
        state.end_sticky_waits(|id| id.router.is_none());
        for id in state.queue.iter().filter_map(|waiter| direct(&waiter.id)).collect::<Vec<_>>() {
            state.queue.remove(&id);
            cx.function_of_lease.remove(&id);
            cx.commands.push(Command::Lease(id, LeaseEvent::Ended(Err(Error::Standby(None)))));
        }
    }

    /// Sends the recalls that were held back.
    fn term_renewed(&mut self, cx: &mut Context) {
        let timed_out = self.state.leases.iter().filter(|(_, lease)| lease.has_timed_out);
        for id in timed_out.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.state.recall(cx, &id);
        }
    }

    /// Whether a waiter could get a slot without a new pod. The slots of a router that has gone are not coming back.
    pub fn has_usable_slot(&self, cx: &Context) -> bool {
        let is_stuck =
            |id: &LeaseId| id.router.as_ref().and_then(|it| cx.routers.get(it)).is_some_and(|it| it.is_overdue);
        let slots = self.slots_per_pod().unwrap_or(usize::MAX);
        let mut serving = self.state.pods.values().filter(|pod| pod.is_serving());
        serving.any(|pod| pod.leases.len() < slots || !pod.leases.iter().all(is_stuck))
    }
}
