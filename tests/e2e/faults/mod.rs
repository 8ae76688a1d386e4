//! Real faults on local processes, judged by what the functions recorded.

mod relay;
mod vitals;

mod cancels;
mod executor;
mod network;
mod routers;
mod soak;
mod starts;

use std::time::Instant;

use self::relay::Relay;
use crate::harness::{Function, Service, Stage, tapline};

/// Two routers, of which only `far` reaches the executor through the relay.
struct Scene {
    far: Service,
    near: Service,
    relay: Relay,
    executor: Service,
    stage: Stage,
}

impl Scene {
    async fn start(functions: &[&Function]) -> Self {
        let stage = Stage::new();
        for function in functions {
            stage.specs.apply(function);
        }
        let executor = stage.executor(&[]).await;
        let relay = Relay::start(executor.grpc_address()).await;
        let far = Service::start(tapline().args(["router", "--executor", &relay.url()])).await;
        Self { far, near: executor.add_router(&[]).await, relay, executor, stage }
    }

    fn services(&self) -> [&Service; 3] {
        [&self.executor, &self.far, &self.near]
    }

    /// The executor lists just this, and of the workers that loaded the function just as many live.
    async fn settles_at(&self, name: &str, pods: u32, leases: u32) {
        let what = format!("{pods} pods, {leases} leases and nothing else");
        self.executor
            .until_function(name, &what, |it| {
                let is_still = it.starting_pods + it.draining_pods + it.waiters + it.busy_leases == 0;
                let living = self.stage.probe.pods(name).into_iter().filter(|pod| pod.is_alive()).count();
                is_still && (it.pods, it.leases, living) == (pods, leases, pods as usize)
            })
            .await;
    }
}

fn one_slot(name: &str) -> Function {
    Function::new(name).with("concurrency", 1)
}

/// Shown with `--nocapture`. No test depends on it.
fn report(what: &str, since: Instant) {
    println!("{what}: {:.2?}", since.elapsed());
}
