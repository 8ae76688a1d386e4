//! Decides when a router is lost, and takes its pods out of use, since its requests may still be running on them.
//!
//! A router whose connection has closed has probably ended, so its pods are drained after a second and can be replaced.
//! But it may only be cut off, so they are not retired until it is declared lost, ten seconds after it was last heard.

use std::time::{Duration, Instant};

use super::{
    Ledger,
    command::RetireReason,
    context::{Context, PAUSE_THRESHOLD, Router, leases_of},
    function::{Function, Scaler},
};
use crate::contract::{LeaseId, PodName, RouterId};

/// A router that has not been heard from for this long is declared lost.
pub(super) const ROUTER_TIMEOUT: Duration = Duration::from_secs(10);
/// The same, if its pod's status shows an ended router. That may have been an earlier process in the same pod, so this
/// one must also miss a heartbeat.
const ENDED_ROUTER_TIMEOUT: Duration = Duration::from_millis(1200);
/// How long a disconnected router has to come back before its pods are drained.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// In an expired term, routers are declared lost only if there are more than this many.
const MAX_ROUTERS_KEPT: usize = 4096;

impl Ledger {
    /// Returns whether that is news about a router that the ledger knows.
    pub fn router_pod_ended(&mut self, pod: &PodName) -> bool {
        let mut is_news = false;
        for router in self.cx.routers.values_mut().filter(|router| router.pod.as_ref() == Some(pod)) {
            is_news |= !std::mem::replace(&mut router.has_pod_ended, true);
        }
        is_news
    }

    pub(super) fn next_heartbeat_check(&self) -> Option<Instant> {
        let is_needed = !self.cx.routers.is_empty() || self.recovery.is_some();
        is_needed.then(|| self.last_heartbeat_check + CHECK_INTERVAL)
    }

    pub(super) fn check_heartbeats(&mut self, now: Instant) {
        let since_last_check = now - std::mem::replace(&mut self.last_heartbeat_check, now);
        if since_last_check >= PAUSE_THRESHOLD {
            // The executor itself was paused and read no heartbeats.
            self.restart_router_timeouts(now);
            self.recovery.iter_mut().for_each(|recovery| recovery.began = now);
        } else if since_last_check >= 2 * CHECK_INTERVAL {
            // Even a short pause can be the reason why a router's new hello has not been read.
            self.cx.routers.values_mut().for_each(|router| router.disconnected_at = now);
        }
        for router in self.routers_that(|it| !it.is_overdue && it.is_slow_to_reconnect(now)) {
            self.cx.routers.entry(router.clone()).and_modify(|known| known.is_overdue = true);
            self.update_functions_of_router(now, &router, |function, cx| {
                if !cx.is_term_expired {
                    function.drain_pods_of(cx, &router);
                }
            });
        }
        for router in self.routers_that(|it| it.is_silent(now)) {
            self.end_session(now, &router);
            // No pod can be replaced in an expired term, so its other slots stay in use, and the router may yet return.
            if !self.cx.is_term_expired || self.cx.routers.len() > MAX_ROUTERS_KEPT {
                self.update_functions_of_router(now, &router, |function, cx| function.router_lost(cx, &router));
                self.cx.routers.remove(&router);
            }
        }
    }

    /// Gives every router its full time again, after a period in which the fault may have been this executor's.
    pub(super) fn restart_router_timeouts(&mut self, now: Instant) {
        for router in self.cx.routers.values_mut() {
            router.last_heard = now;
            router.disconnected_at = now;
            router.is_overdue = false;
        }
    }

    pub(super) fn routers_that(&self, matches: impl Fn(&Router) -> bool) -> Vec<RouterId> {
        self.cx.routers.iter().filter(|(_, router)| matches(router)).map(|(id, _)| id.clone()).collect()
    }
}

impl Router {
    fn is_slow_to_reconnect(&self, now: Instant) -> bool {
        !self.is_connected && now - self.disconnected_at >= RECONNECT_TIMEOUT
    }

    fn is_silent(&self, now: Instant) -> bool {
        now - self.last_heard >= if self.has_pod_ended { ENDED_ROUTER_TIMEOUT } else { ROUTER_TIMEOUT }
    }
}

impl Function {
    fn leases_with_pods(&self, router: &RouterId) -> Vec<(LeaseId, PodName)> {
        self.state.leases.range(leases_of(router)).map(|(id, lease)| (id.clone(), lease.pod.clone())).collect()
    }

    /// Replicas stay, since their slots are not counted.
    fn drain_pods_of(&mut self, cx: &mut Context, router: &RouterId) {
        if let Scaler::Pooled(_) = self.scaler {
            for (_, pod) in self.leases_with_pods(router) {
                self.state.drain(cx, &pod, RetireReason::RouterLost(router.clone()));
            }
        }
    }

    /// Ends a lost router's leases. Its pods get the time to finish its requests.
    fn router_lost(&mut self, cx: &mut Context, router: &RouterId) {
        // Draining first sends a recall on each lease's own stream, in case only the control stream is stuck.
        self.drain_pods_of(cx, router);
        for (id, name) in self.leases_with_pods(router) {
            match (self.state.pods.get_mut(&name), &mut self.scaler) {
                (Some(pod), Scaler::Pooled(_)) => pod.mark_used_by_lost_router(router),
                // A replica's slots are not counted, so the next executor need not wait for this router on its account.
                (Some(pod), Scaler::Replicated(scaler)) => {
                    pod.extend_grace_period();
                    scaler.router_lost(&self.state, cx.now);
                }
                (None, _) => {}
            }
            self.state.release(cx, &id, Duration::ZERO);
        }
    }
}
