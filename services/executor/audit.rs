//! Compares the ledger with the pods that really exist, and repairs what differs.
//!
//! This is only a safety net. A repair means that an event about a pod was lost, or that Tapline has a bug.

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use tracing::warn;

use super::{
    backend::RunningPods,
    driver::{Driver, State},
    ledger::RetireReason,
};
use crate::contract::{Event, EventKind, Key, PodName, Reason};

/// The time between two passes. It is long enough for any event that was in flight at one to arrive before the next.
pub(super) const INTERVAL: Duration = Duration::from_secs(30);
const MISSING: &str = "the ledger had it, but it does not exist";
const UNTRACKED: &str = "it exists, but the ledger does not have it";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Difference {
    Missing(Key, PodName),
    /// Holds the grace period that a request on the pod may need.
    Untracked(Key, PodName, Duration),
}

impl Driver {
    pub async fn audit(self: &Arc<Self>, interval: Duration) -> Infallible {
        let mut seen_once = BTreeSet::new();
        loop {
            tokio::time::sleep(interval).await;
            self.reconcile_once(&mut seen_once).await;
        }
    }

    /// The pods and the ledger are read at different moments, so a difference is repaired only if two passes see it.
    async fn reconcile_once(self: &Arc<Self>, seen_once: &mut BTreeSet<Difference>) {
        let running = self.backend.running_pods().await;
        self.update(|state, now| {
            let earlier = std::mem::take(seen_once);
            for difference in differences(state, running) {
                if earlier.contains(&difference) {
                    self.repair(state, now, &difference);
                } else {
                    seen_once.insert(difference);
                }
            }
        });
    }

    fn repair(&self, state: &mut State, now: Instant, difference: &Difference) {
        let (function, pod, kind, reason) = match difference {
            Difference::Missing(function, pod) => {
                state.ledger.drain(now, function, pod, RetireReason::Lost(MISSING.to_owned()));
                (function, pod, "missing", MISSING)
            }
            Difference::Untracked(function, pod, grace) => {
                self.backend.retire(pod, *grace);
                (function, pod, "untracked", UNTRACKED)
            }
        };
        warn!(%function, %pod, reason, "repairing a difference between the ledger and the real pods");
        self.record(state, Event::new(EventKind::Repaired, Reason::new(kind, reason)).of(function, Some(pod)));
        self.repairs.of(kind).inc();
    }
}

fn differences(state: &State, RunningPods { pods, unverified }: RunningPods) -> Vec<Difference> {
    let mut real: BTreeMap<_, _> = pods.into_iter().map(|pod| (pod.name.clone(), pod)).collect();
    for unadopted in &state.unadopted_pods {
        real.remove(&unadopted.pod.name);
    }
    let mut found = Vec::new();
    for (function, pod, must_be_listed) in state.ledger.pod_names() {
        if real.remove(pod).is_none() && must_be_listed && !unverified.contains(pod) {
            found.push(Difference::Missing(function.clone(), pod.clone()));
        }
    }
    found.extend(real.into_values().map(|pod| Difference::Untracked(pod.function, pod.name, pod.function_timeout)));
    found
}
