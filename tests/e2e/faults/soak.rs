//! Random faults under load, after which everything is as it was before.
//!
//! `TAPLINE_SOAK_SEED` picks the faults and the requests, though not how they interleave. `TAPLINE_SOAK_FAULTS` sets
//! how many faults there are.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    env,
    net::SocketAddr,
    time::Duration,
};

use fastrand::Rng;
use futures_util::future::join_all;
use rustix::process::Signal;
use tokio::time::{sleep, timeout};

use super::{
    TwoRouters,
    resource_usage::{ResourceUsage, heap_kib},
};
use crate::harness::{Call, Function, Service, until};

/// Each function's name, `concurrency` and `requestsPerPod`.
const FUNCTIONS: [(&str, u32, u32); 3] = [("single", 1, 1), ("pair", 2, 1), ("shared", 2, 3)];
/// How much the heap may grow after the first third of the run.
const GROWTH_KIB: u64 = 4 << 10;
const ANSWERS_PER_FAULT: usize = 30;

fn function((name, concurrency, requests_per_pod): (&str, u32, u32)) -> Function {
    Function::new(name).with("concurrency", concurrency).with("requestsPerPod", requests_per_pod).with("idletimeout", 1)
}

#[derive(Default)]
struct Traffic {
    is_paused: Cell<bool>,
    sent: Cell<u32>,
    answered: RefCell<BTreeSet<String>>,
}

impl Traffic {
    async fn call(&self, router: SocketAddr, mut random: Rng) {
        while !self.is_paused.get() {
            let (name, _, requests_per_pod) = random.choice(FUNCTIONS).unwrap();
            let query = match random.u32(..200) {
                0 => "?crash",
                1..5 => "?hang_up",
                _ => "",
            };
            let target = format!("/{}{query}", self.sent.replace(self.sent.get() + 1));
            let call = Call::new(router, "POST", &format!("/fission-function/{name}{target}")).body("body");
            let timeout_millis = if random.u32(..10) == 0 { random.u64(..10) } else { 60_000 };
            match timeout(Duration::from_millis(timeout_millis), call.try_reply()).await {
                Ok(Ok(reply)) if reply.status == 200 => {
                    assert_eq!((&*reply.seen().function, &reply.seen().target), (name, &target));
                    self.answered.borrow_mut().insert(target);
                }
                // A crash also fails the other requests on that pod, and those sent to it just afterwards.
                Ok(Ok(reply)) => assert_eq!(reply.status, 502, "{name}{target}: {reply:?}"),
                // It cuts a reply that the pod had begun to send for another request.
                Ok(Err(error)) => assert!(requests_per_pod > 1, "{name}{target}: {error}"),
                Err(_) => {}
            }
            sleep(Duration::from_millis(random.u64(..10))).await;
        }
    }
}

async fn freeze(service: &mut Service, time: Duration) {
    service.process.signal(Signal::STOP);
    sleep(time).await;
    service.process.signal(Signal::CONT);
}

async fn inject_fault(setup: &mut TwoRouters, random: &mut Rng, may_lose_a_router: bool) {
    let time = Duration::from_millis(random.u64(50..400));
    let victim = function(random.choice(FUNCTIONS).unwrap());
    match random.u32(..if may_lose_a_router { 13 } else { 12 }) {
        0..2 => setup.relay.cut(),
        2..4 => {
            setup.relay.silence();
            sleep(time).await;
            setup.relay.resume();
        }
        4 => freeze(&mut setup.relayed_router, time).await,
        5 => freeze(&mut setup.direct_router, time).await,
        6..8 => freeze(&mut setup.executor, time).await,
        8..10 => drop(setup.fixture.specs.apply(&victim.code("version", random.u32(..)))),
        10..12 => {
            let client = setup.executor.client().await;
            if let Some(lease) = random.choice(client.leases().await.unwrap()) {
                // The pod may have gone since.
                let _ = client.drain(&lease.pod).await;
            }
        }
        _ => {
            let mut extra_router = setup.executor.add_router(&[]).await;
            extra_router.get(&victim.path()).await;
            extra_router.process.kill().await;
        }
    }
}

/// Injects faults under load. Then waits until no function has a pod or a lease, and only the pool's worker is left.
async fn round(setup: &mut TwoRouters, traffic: &Traffic, random: &mut Rng, faults: u32, may_lose_a_router: bool) {
    traffic.is_paused.set(false);
    let routers = [setup.relayed_router.router_address(), setup.direct_router.router_address()].repeat(3);
    let callers = join_all(routers.into_iter().map(|router| traffic.call(router, random.fork())));
    tokio::join!(callers, async {
        for _ in 0..faults {
            let goal = traffic.answered.borrow().len() + ANSWERS_PER_FAULT;
            until("the load to go on", async || traffic.answered.borrow().len() >= goal).await;
            inject_fault(setup, random, may_lose_a_router).await;
        }
        traffic.is_paused.set(true);
    });
    until("the router to be back", async || setup.relayed_router.gauge("tapline_router_connected").await == 1).await;
    for (name, ..) in FUNCTIONS {
        setup.until_settled_at(name, 0, 0).await;
    }
    let living = || setup.fixture.probe.workers().into_iter().filter(|worker| worker.is_alive()).count();
    until("only the pool's worker to live", async || living() == 1).await;
}

async fn soak(faults: u32, may_lose_a_router: bool) {
    let setting = |name| env::var(name).ok().map(|text| text.parse::<u32>().expect(name));
    let seed = setting("TAPLINE_SOAK_SEED").unwrap_or(1);
    let faults = setting("TAPLINE_SOAK_FAULTS").unwrap_or(faults);
    let mut random = Rng::with_seed(seed.into());
    let traffic = Traffic::default();
    let mut setup = TwoRouters::start(&FUNCTIONS.map(function).each_ref()).await;

    until("the pool", async || !setup.fixture.probe.workers().is_empty()).await;
    let baselines = join_all(setup.services().map(ResourceUsage::when_stable)).await;
    round(&mut setup, &traffic, &mut random, faults / 3, false).await;
    let baselines = baselines.into_iter().zip(setup.services().map(heap_kib));
    round(&mut setup, &traffic, &mut random, faults - faults / 3, may_lose_a_router).await;
    for (service, (usage, heap)) in setup.services().into_iter().zip(baselines) {
        usage.until_restored(service).await;
        println!("{usage:?}, heap from {heap} to {} KiB", heap_kib(service));
        assert!(heap_kib(service) <= heap + GROWTH_KIB);
    }

    let mut delivered = BTreeSet::new();
    for (name, _, requests_per_pod) in FUNCTIONS {
        assert!((1..=requests_per_pod).contains(&setup.fixture.probe.most_at_once(name)), "{name}");
        for seen in setup.fixture.probe.calls(name).into_iter().filter(|seen| seen.method == "POST") {
            assert!(delivered.insert(seen.target.clone()), "{} came twice", seen.target);
        }
    }
    let sent = traffic.sent.get() as usize;
    let answered = traffic.answered.take();
    println!("seed {seed}: {faults} faults, {sent} requests, {} answered with 200", answered.len());
    assert!(answered.is_subset(&delivered) && answered.len() > sent / 2);
}

#[tokio::test]
async fn a_short_soak_ends_at_its_baseline() {
    soak(15, false).await;
}

#[tokio::test]
#[ignore = "takes over a minute"]
async fn a_soak_that_also_kills_routers_ends_at_its_baseline() {
    soak(120, true).await;
}
