//! Scales down a function with sticky routing.
//!
//! Its keys spread over all its pods, so a trickle of requests would keep every pod that a burst has left from reaching
//! its idle timeout. So the pods are counted against the most slots that were busy at once.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use crate::{
    contract::RouterId,
    executor::ledger::{RetireReason, context::Context, state::FunctionState},
};

/// The function is watched for its idle timeout, but at least this long, because each pod that goes moves keys.
const SHORTEST_WINDOW: Duration = Duration::from_secs(60);
/// The slots that are kept for each busy one, since keys do not spread evenly.
const HEADROOM: usize = 2;

#[derive(Default)]
pub(in crate::executor::ledger) struct Underuse(Option<Window>);

struct Window {
    since: Instant,
    pods: usize,
    /// The most slots that each router had busy at once. `None` stands for all direct clients.
    most_busy: BTreeMap<Option<RouterId>, usize>,
}

impl Underuse {
    pub fn record(&mut self, holder: Option<&RouterId>, busy_slots: usize) {
        if let Some(window) = &mut self.0 {
            let most = window.most_busy.entry(holder.cloned()).or_default();
            *most = busy_slots.max(*most);
        }
    }

    /// Drains the idle pods that a whole window has not needed, down to `kept`. Returns when the next window ends.
    pub(super) fn drain_surplus(
        &mut self,
        state: &mut FunctionState,
        cx: &mut Context,
        kept: usize,
        slots_per_pod: usize,
    ) -> Option<Instant> {
        let pods = if state.config.sticky.is_some() { state.serving_pods() } else { 0 };
        if pods <= kept.max(1) {
            self.0 = None;
            return None;
        }
        // A new pod shows that the others were not enough.
        self.0.take_if(|window| pods > window.pods);
        self.record(None, state.leases.keys().take_while(|id| id.router.is_none()).count());
        let length = state.config.limits.idle_timeout.max(SHORTEST_WINDOW);
        if let Some(window) = self.0.take_if(|window| window.since + length <= cx.now) {
            let busy_slots = window.most_busy.into_values().fold(0, usize::saturating_add);
            // A function without any request is left to its idle timeout.
            let needed =
                if busy_slots == 0 { pods } else { busy_slots.saturating_mul(HEADROOM).div_ceil(slots_per_pod) };
            let serving = state.pods.iter().filter(|(_, pod)| pod.is_serving());
            let mut idle: Vec<_> =
                serving.filter_map(|(name, pod)| Some((state.idle_since(cx, pod)?, name.clone()))).collect();
            idle.sort_unstable();
            for (_, name) in idle.into_iter().take(pods.saturating_sub(needed.max(kept))) {
                state.drain(cx, &name, RetireReason::Underused { busy_slots });
            }
        }
        let window = self.0.get_or_insert_with(|| Window { since: cx.now, pods, most_busy: BTreeMap::new() });
        window.pods = state.serving_pods();
        Some(window.since + length)
    }
}
