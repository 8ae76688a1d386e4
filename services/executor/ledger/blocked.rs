//! Deals with the waiters of a function that may not start the pod that it needs.

use std::time::Duration;

use super::{
    context::Context,
    function::{Function, Scaler},
    obstacle::{Blocked, Obstacle},
    pod_limits::Group,
};

/// How often a function in a full group looks for room again.
const RECHECK_INTERVAL: Duration = Duration::from_millis(250);
/// How long a function without pods looks for an idle one to evict. Routers report idle leases only once a second.
const EVICTION_TIMEOUT: Duration = Duration::from_millis(1250);

impl Function {
    /// Runs after `evaluate`, with what keeps the function from having more pods than it has, if anything does. Refuses
    /// the waiters that have nothing to wait for. Returns the group from which to evict a pod, if one should be.
    pub fn handle_obstacle(&mut self, cx: &mut Context, obstacle: Option<Obstacle>) -> Option<Group> {
        let earlier = self.blocked.take();
        let Some(obstacle) = obstacle else {
            self.last_refusal = None;
            return None;
        };
        if self.state.is_recovering {
            return None;
        }
        if self.stop_warming() {
            self.last_refusal = Some(obstacle.error());
        }
        let (since, next_check) = earlier.map_or((cx.now, cx.now), |it| (it.since, it.next_check));
        let (is_blocked, is_hopeless) = match obstacle {
            Obstacle::TermExpired => {
                (self.queue_holds_requests() && !self.state.queue.is_empty(), !self.has_usable_slot(cx))
            }
            Obstacle::Full(_) => (self.needs_pod(), self.pod_count() == 0 && cx.now - since >= EVICTION_TIMEOUT),
        };
        if !is_blocked {
            return None;
        }
        if is_hopeless {
            if let Obstacle::Full(_) = obstacle {
                self.state.pod_limit_refusals += self.state.queue.len() as u64;
            }
            self.state.refuse_waiters(cx, self.last_refusal.insert(obstacle.error()));
            self.evaluate(cx);
            return None;
        }
        let is_due = next_check <= cx.now;
        let next_check = if is_due { cx.now + RECHECK_INTERVAL } else { next_check };
        self.blocked = Some(Blocked { obstacle: obstacle.clone(), since, next_check });
        match obstacle {
            Obstacle::Full(group) if is_due && self.pod_count() == 0 => Some(group),
            _ => None,
        }
    }

    /// The pods that count against a limit.
    pub fn pod_count(&self) -> usize {
        match &self.scaler {
            _ if self.state.is_deleted => 0,
            Scaler::Pooled(scaler) => scaler.pod_count(&self.state),
            Scaler::Replicated(scaler) => scaler.pod_count(&self.state),
        }
    }

    fn needs_pod(&self) -> bool {
        match &self.scaler {
            Scaler::Pooled(scaler) => scaler.needs_pod(&self.state),
            Scaler::Replicated(_) => self.pod_count() == 0 && !self.state.queue.is_empty(),
        }
    }

    /// Gives up on the pods that an operator asked for and that are not under way. Returns whether there were any.
    fn stop_warming(&mut self) -> bool {
        let pods = self.pod_count();
        match &mut self.scaler {
            Scaler::Pooled(scaler) if scaler.pods_to_warm > pods => {
                scaler.pods_to_warm = if scaler.starts.len() > 0 { pods } else { 0 };
                true
            }
            Scaler::Replicated(scaler) if pods == 0 => std::mem::take(&mut scaler.is_warming),
            _ => false,
        }
    }
}
