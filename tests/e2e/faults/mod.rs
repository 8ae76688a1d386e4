//! Kills, freezes and disconnects real processes, and checks the outcome against what the functions recorded.

pub mod relay;
mod resource_usage;

mod cancels;
mod executor;
mod network;
mod routers;
mod soak;
mod starts;

use std::time::Instant;

use self::relay::Relay;
use crate::harness::{Fixture, Function, Service, tapline};

/// An executor and two routers. One router connects directly, and the other through a relay that can fail.
struct TwoRouters {
    relayed_router: Service,
    direct_router: Service,
    relay: Relay,
    executor: Service,
    fixture: Fixture,
}

impl TwoRouters {
    async fn start(functions: &[&Function]) -> Self {
        let fixture = Fixture::new();
        for function in functions {
            fixture.specs.apply(function);
        }
        let executor = fixture.executor(&[]).await;
        let relay = Relay::start(executor.grpc_address()).await;
        let relayed_router = Service::start(tapline().args(["router", "--executor", &relay.url()])).await;
        Self { relayed_router, direct_router: executor.add_router(&[]).await, relay, executor, fixture }
    }

    fn services(&self) -> [&Service; 3] {
        [&self.executor, &self.relayed_router, &self.direct_router]
    }

    /// Waits until the function has exactly these pods and idle leases, and only that many of its workers are alive.
    async fn until_settled_at(&self, name: &str, pods: u32, leases: u32) {
        let what = format!("{pods} pods, {leases} leases and nothing else");
        self.executor
            .until_function(name, &what, |it| {
                let is_still = it.starting_pods + it.draining_pods + it.waiters + it.busy_leases == 0;
                let living = self.fixture.probe.pods(name).into_iter().filter(|pod| pod.is_alive()).count();
                is_still && (it.pods, it.leases, living) == (pods, leases, pods as usize)
            })
            .await;
    }
}

/// Prints a recovery time, which `--nocapture` shows. No assertion depends on it.
fn print_elapsed(what: &str, since: Instant) {
    println!("{what}: {:.2?}", since.elapsed());
}
