//! Acquires that wait for their key's pod, and what routers are told so that they can route by key.
//!
//! Such an acquire is kept out of the function's queue, so it holds up no other and starts no pod. It joins the queue
//! when its wait is over, or at once if the function has no pod.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Instant,
};

use super::{
    context::{Context, leases_of, saturating_u32},
    demand::StickySent,
    queue::Waiter,
    state::FunctionState,
    sticky_queue::{StickyQueue, StickyWaiter},
};
use crate::contract::{FunctionKind, LeaseId, MAX_STICKY_WAITERS, PodName, RouterId, STICKY_WAIT, ToRouter};

impl FunctionState {
    /// Puts an acquire among those that wait for their pods if it may wait there, and otherwise in the queue.
    pub fn add_waiter(&mut self, acquire: Waiter) {
        let has_slots = matches!(self.config.limits.kind, FunctionKind::Pooled(_));
        let may_wait = self.config.sticky.is_some() && has_slots && self.sticky.len() < MAX_STICKY_WAITERS;
        if let Some(sticky) = acquire.sticky.filter(|_| may_wait) {
            let pod = self.sticky.pod_of(&acquire).cloned();
            let until = acquire.since + sticky.wait.min(STICKY_WAIT);
            self.routers.add_sticky_waiter(&acquire.id);
            self.sticky.waiters.push_back(StickyWaiter { acquire, key: sticky.key, pod, until });
        } else {
            self.routers.add_waiter(&acquire.id);
            self.queue.push(acquire);
        }
    }

    /// Divides the keys among the serving pods that are `usable`. Returns whether those have changed.
    pub fn update_serving_pods(&mut self, usable: impl Fn(&PodName) -> bool) -> bool {
        if self.config.sticky.is_none() && self.sticky.pods.is_empty() {
            return false;
        }
        let serving = self.pods.iter().filter(|(_, pod)| pod.is_serving() && self.config.sticky.is_some());
        let names = serving.map(|(name, _)| name).filter(|name| usable(name));
        if names.clone().eq(self.sticky.pods.names()) {
            return false;
        }
        let StickyQueue { pods, waiters } = &mut self.sticky;
        *pods = names.cloned().collect();
        waiters.iter_mut().for_each(|waiter| waiter.pod = pods.pod_of(waiter.key).cloned());
        true
    }

    /// Grants each acquire whose pod has a free slot, unless an older one is in the queue.
    pub fn grant_to_sticky_waiters(&mut self, cx: &mut Context, slots_per_pod: usize) {
        let first_in_queue = self.queue.iter().next().map(|waiter| waiter.since);
        let mut index = 0;
        while let Some(waiter) = self.sticky.waiters.get(index)
            && first_in_queue.is_none_or(|since| waiter.acquire.since < since)
        {
            let has_room = |name: &&PodName| self.pods.get(name).is_some_and(|pod| pod.leases.len() < slots_per_pod);
            if let Some(pod) = waiter.pod.as_ref().filter(has_room).cloned()
                && let Some(waiter) = self.sticky.waiters.remove(index)
            {
                self.grant(cx, waiter.acquire, pod);
            } else {
                index += 1;
            }
        }
    }

    /// Moves the acquires that have waited for long enough, or have no pod to wait for, to the end of the queue.
    pub fn end_due_sticky_waits(&mut self, now: Instant) {
        self.move_to_queue(|waiter| waiter.until <= now || waiter.pod.is_none());
    }

    pub fn end_sticky_waits(&mut self, which: impl Fn(&LeaseId) -> bool) {
        self.move_to_queue(|waiter| which(&waiter.acquire.id));
    }

    fn move_to_queue(&mut self, which: impl Fn(&StickyWaiter) -> bool) {
        let mut index = 0;
        while let Some(waiter) = self.sticky.waiters.get(index) {
            if which(waiter)
                && let Some(StickyWaiter { acquire, .. }) = self.sticky.waiters.remove(index)
            {
                self.routers.remove_waiter(&acquire.id);
                self.routers.add_waiter(&acquire.id);
                self.queue.push(acquire);
            } else {
                index += 1;
            }
        }
    }

    /// Sends `ServingPods` and `PodsWanted` to each router for which they have changed.
    pub fn send_sticky_messages(&mut self, cx: &mut Context) {
        let is_sticky = self.config.sticky.is_some();
        let function = self.config.meta.key();
        let StickyQueue { pods, waiters } = &self.sticky;
        for (id, router) in self.routers.0.iter_mut().filter(|(_, it)| is_sticky || it.sticky.pods.is_some()) {
            let is_active = router.is_active();
            let sent = &mut router.sticky;
            let is_due =
                sent.pods.as_ref().map_or(is_active, |known| known != pods || (is_active && sent.was_inactive));
            if is_due && cx.send_control(id, ToRouter::ServingPods { function: function.clone(), pods: pods.clone() }) {
                sent.pods = Some(pods.clone());
            }
            sent.was_inactive = !is_active;

            let held = |name: &PodName| self.pods.get(name).map_or(0, |pod| pod.leases.range(leases_of(id)).count());
            let wanted = wanted_from(id, waiters, held);
            if (wanted != sent.wanted || sent.must_resend)
                && cx.send_control(id, ToRouter::PodsWanted { function: function.clone(), pods: wanted.clone() })
            {
                sent.wanted = wanted;
                sent.must_resend = false;
            }
            if !is_sticky {
                *sent = StickySent::default();
            }
        }
    }
}

/// How many of the router's leases on each pod other holders are waiting for. `held` counts its leases on a pod.
fn wanted_from(
    router: &RouterId,
    waiters: &VecDeque<StickyWaiter>,
    held: impl Fn(&PodName) -> usize,
) -> BTreeMap<PodName, u32> {
    let mut waiting = BTreeMap::<_, usize>::new();
    let of_others = waiters.iter().filter(|waiter| waiter.acquire.id.router.as_ref() != Some(router));
    of_others.filter_map(|waiter| waiter.pod.as_ref()).for_each(|pod| *waiting.entry(pod).or_default() += 1);
    let wanted = waiting.into_iter().map(|(pod, waiters)| (pod, saturating_u32(waiters.min(held(pod)))));
    wanted.filter(|(_, leases)| *leases > 0).map(|(pod, leases)| (pod.clone(), leases)).collect()
}
