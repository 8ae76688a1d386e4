//! Compares the ledger with the pods that really exist, and repairs what differs.
//!
//! Nothing relies on it: a repair means that news of a pod was lost, or that Tapline has a bug.

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use prometheus_client::{
    metrics::{counter::Counter, family::Family},
    registry::Registry,
};
use tracing::warn;

use super::{
    backend::Census,
    driver::{Driver, State},
    ledger::RetireReason,
};
use crate::contract::{Event, EventKind, Key, PodName, Reason};

/// Between two looks. Any news that was under way at the first has arrived by the second.
pub(super) const INTERVAL: Duration = Duration::from_secs(30);
const MISSING: &str = "the ledger had it, but it does not exist";
const UNTRACKED: &str = "it exists, but the ledger does not have it";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Difference {
    Missing(Key, PodName),
    /// With the time for which a request may still run on it.
    Untracked(Key, PodName, Duration),
}

#[derive(Default)]
pub(super) struct Repairs(Family<[(&'static str, &'static str); 1], Counter>);

impl Repairs {
    pub fn register(&self, registry: &mut Registry) {
        // Both series exist from the start, so that the first repair shows as an increase.
        for kind in ["missing", "untracked"] {
            self.of(kind);
        }
        let help = "Differences between the ledger and the real pods";
        registry.register("tapline_reconciler_repairs", help, self.0.clone());
    }

    fn of(&self, kind: &'static str) -> Counter {
        self.0.get_or_create(&[("kind", kind)]).clone()
    }
}

impl Driver {
    pub async fn reconcile(self: &Arc<Self>, interval: Duration) -> Infallible {
        let mut suspects = BTreeSet::new();
        loop {
            tokio::time::sleep(interval).await;
            self.look(&mut suspects).await;
        }
    }

    /// The census and the ledger are read at different moments, so only what the last look found too is repaired.
    async fn look(self: &Arc<Self>, suspects: &mut BTreeSet<Difference>) {
        let census = self.backend.census().await;
        self.event(|state, now| {
            let earlier = std::mem::take(suspects);
            for difference in differences(state, census) {
                if earlier.contains(&difference) {
                    self.repair(state, now, &difference);
                } else {
                    suspects.insert(difference);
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
        state.events.record(Event::new(EventKind::Repaired, Reason::new(kind, reason)).of(function, Some(pod)));
        self.repairs.of(kind).inc();
    }
}

fn differences(state: &State, Census { pods, undecided }: Census) -> Vec<Difference> {
    let mut real: BTreeMap<_, _> = pods.into_iter().map(|pod| (pod.name.clone(), pod)).collect();
    for set_aside in &state.unplaced {
        real.remove(&set_aside.pod.name);
    }
    let mut found = Vec::new();
    for (function, pod, may_be_absent) in state.ledger.pod_names() {
        if real.remove(pod).is_none() && !may_be_absent && !undecided.contains(pod) {
            found.push(Difference::Missing(function.clone(), pod.clone()));
        }
    }
    found.extend(real.into_values().map(|pod| Difference::Untracked(pod.function, pod.name, pod.function_timeout)));
    found
}
