//! Gives a run's functions sticky routing and its requests keys, and checks that each key keeps to its pod.
//!
//! These choices have a generator of their own, so a seed has the same plan with keys as without.

use std::time::{Duration, Instant};

use super::{
    executor::index_of,
    plan::{FUNCTIONS, USUAL_DELAY_MILLIS},
    pods::Pod,
    router::Request,
    world::World,
};
use crate::{
    contract::{PodName, STICKY_WAIT, StickyKey},
    router::slots::TICK,
    testing::sticky,
};

pub const KEYS: u8 = 6;
/// The longest that a request waits for its key's pod, since a router ends waits at its ticks.
pub const LONGEST_WAIT: Duration = STICKY_WAIT.saturating_add(TICK);
/// Enough for routers to hear of a change of pods, or for a slot to pass from one router to another.
const SETTLING_TIME: Duration = Duration::from_millis(10 * USUAL_DELAY_MILLIS);

pub struct Keys {
    rng: fastrand::Rng,
    /// Each function's pods that take requests, and since when it has had just those.
    serving: [(Vec<PodName>, Instant); FUNCTIONS.len()],
}

impl World {
    pub fn with_keys(mut self, seed: u64) -> Self {
        let serving = FUNCTIONS.map(|_| (Vec::new(), self.now));
        self.keys = Some(Keys { rng: fastrand::Rng::with_seed(!seed), serving });
        (0..FUNCTIONS.len()).for_each(|function| self.make_sticky(function));
        self
    }

    /// Most revisions become sticky, and many get pods enough for there to be a choice.
    pub fn make_sticky(&mut self, function: usize) {
        let Some(Keys { rng, .. }) = &mut self.keys else { return };
        let entry = &mut self.catalog[function];
        let is_once_only = entry.config.as_ref().is_some_and(|config| config.limits.kind.pool_limits().once_only);
        if !is_once_only && rng.u8(..8) > 0 {
            entry.config = entry.config.take().map(sticky);
            if rng.bool() {
                entry.settings.provisioned = 3;
            }
        }
    }

    /// Some requests to a sticky function have no key.
    pub fn random_key(&mut self, router: usize, function: usize) -> Option<StickyKey> {
        let Keys { rng, .. } = self.keys.as_mut()?;
        self.routers[router].functions[function].as_ref()?.config.sticky.as_ref()?;
        (rng.u8(..5) > 0).then(|| StickyKey::of([rng.u8(..KEYS)]))
    }

    /// Called after each event.
    pub fn observe_serving_pods(&mut self) {
        let Some(keys) = self.keys.as_mut().filter(|_| self.is_fault_free) else { return };
        for (function, (known, since)) in keys.serving.iter_mut().enumerate() {
            let serves = |pod: &Pod| pod.is_running() && !pod.may_be_draining && !pod.is_drained;
            let pods = self.pods.iter().filter(|(_, pod)| index_of(pod.config.meta.key()) == function && serves(pod));
            let names = pods.map(|(name, _)| name);
            if !names.clone().eq(known.iter()) {
                *known = names.cloned().collect();
                *since = self.now;
            }
        }
    }

    /// Called when a router gives a request a lease on `given`. While a function's pods stay the same, a request goes
    /// to another than its key's only if it has waited for that one, and found it in use.
    pub fn check_pod_of_key(&self, request: usize, given: &PodName) {
        let Request { function, key: Some(key), waiting_since, .. } = self.requests[request] else { return };
        let Some(keys) = self.keys.as_ref().filter(|_| self.is_fault_free) else { return };
        let (serving, since) = &keys.serving[function];
        let Some(own) = serving.iter().max_by_key(|pod| key.score(pod)) else { return };
        if own == given || waiting_since < *since + SETTLING_TIME {
            return;
        }
        assert!(self.now - waiting_since >= STICKY_WAIT, "sticky: request {request} does not wait for {own}");
        let pod = &self.pods[own];
        let is_full = pod.running.len() >= pod.config.limits.kind.pool_limits().requests_per_pod.get() as usize;
        let was_just_used = self.now - pod.last_progress.max(pod.last_answer) <= SETTLING_TIME;
        assert!(is_full || was_just_used, "sticky: request {request} passes over {own}, which has a slot idle");
    }

    /// Whether a later request may be served before this one, which waits.
    pub fn may_be_passed(&self, request: usize) -> bool {
        let Request { key, waiting_since, .. } = self.requests[request];
        // A router that is frozen does not tick.
        key.is_some() && (!self.is_fault_free || self.now - waiting_since <= LONGEST_WAIT)
    }
}
