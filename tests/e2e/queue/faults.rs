//! Accepted calls under random kills, judged by what the functions recorded.
//!
//! `TAPLINE_SOAK_CALLS` sets how many calls are accepted, and `TAPLINE_SOAK_SEED` picks the faults.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    env,
    net::SocketAddr,
    time::Duration,
};

use fastrand::Rng;
use futures_util::future::join_all;
use rustix::process::{Signal, kill_process};
use serde_json::Value;
use tokio::{net::TcpSocket, time::sleep};

use super::{enqueue, postgres::Postgres, status, until_state, with_quick_retries};
use crate::harness::{Fixture, Function, Service, reserved_port, tapline, until_within};

/// Each function's name, `concurrency` and `requestsPerPod`.
const FUNCTIONS: [(&str, u32, u32); 2] = [("pair", 2, 1), ("shared", 1, 4)];
const CALLERS: usize = 8;
const CALLS_PER_FAULT: usize = 250;

fn setting(name: &str, default: usize) -> usize {
    env::var(name).map_or(default, |text| text.parse().expect(name))
}

/// An executor and two routers, each of which comes back at the address that it had.
struct Installation {
    executor: Service,
    routers: [Service; 2],
    postgres: Option<Postgres>,
    ports: [(TcpSocket, SocketAddr); 3],
    fixture: Fixture,
}

impl Installation {
    async fn start(postgres: Option<Postgres>) -> Self {
        let fixture = Fixture::new();
        for (name, concurrency, requests) in FUNCTIONS {
            let function = Function::new(name).with("concurrency", concurrency).with("requestsPerPod", requests);
            fixture.specs.apply(&with_quick_retries(function));
        }
        let ports = [(); 3].map(|()| reserved_port());
        let executor = start_executor(&fixture, ports[2].1, postgres.as_ref()).await;
        let routers = [start_router(&executor, ports[0].1).await, start_router(&executor, ports[1].1).await];
        Self { executor, routers, postgres, ports, fixture }
    }

    /// Kills the executor, a router, a worker or PostgreSQL, and returns which.
    async fn kill(&mut self, random: &mut Rng, kind: usize) -> &'static str {
        match (kind, &mut self.postgres) {
            (0, _) => {
                self.executor.process.kill().await;
                self.executor = start_executor(&self.fixture, self.ports[2].1, self.postgres.as_ref()).await;
                "executor"
            }
            (1, _) => {
                let which = random.usize(..2);
                self.routers[which].process.kill().await;
                self.routers[which] = start_router(&self.executor, self.ports[which].1).await;
                "router"
            }
            (2, Some(postgres)) => {
                postgres.kill().await;
                postgres.start().await;
                "PostgreSQL"
            }
            _ => {
                let last_pod = self.fixture.probe.pods(random.choice(FUNCTIONS).unwrap().0).pop();
                // It may end by itself at this moment.
                let pid = last_pod.filter(|pod| pod.is_alive()).and_then(|pod| rustix::process::Pid::from_raw(pod.0));
                let _ = pid.map(|pid| kill_process(pid, Signal::KILL));
                "worker"
            }
        }
    }

    /// Waits for the queue to empty. Returns how often each call ran, by its id, and the ids of the dead letters.
    async fn outcome(&self) -> (BTreeMap<String, usize>, BTreeSet<String>) {
        until_within(Duration::from_mins(5), "the queue to empty", async || {
            sleep(Duration::from_millis(200)).await;
            let report = status(&self.executor).await;
            let queues = report["queues"].as_array().unwrap();
            let is_empty = |queue: &Value| queue["waiting"] == 0 && queue["running"] == 0;
            report["store"]["error"].is_null() && !queues.is_empty() && queues.iter().all(is_empty)
        })
        .await;
        let mut runs = BTreeMap::new();
        for (name, _, requests_per_pod) in FUNCTIONS {
            assert!(self.fixture.probe.most_at_once(name) <= requests_per_pod, "{name}");
            for seen in self.fixture.probe.calls(name) {
                *runs.entry(seen.header("x-fission-invocation-id").concat()).or_default() += 1;
            }
        }
        let listed = self.executor.ask(&["dlq", "list", "--json", "--limit=1000000"]).await;
        let listed: Value = serde_json::from_str(&listed).unwrap();
        let dead = listed["deadLetters"].as_array().unwrap().iter().map(|it| it["id"].as_str().unwrap().to_owned());
        (runs, dead.collect())
    }
}

async fn start_executor(fixture: &Fixture, address: SocketAddr, postgres: Option<&Postgres>) -> Service {
    let mut command = tapline();
    command.args(["executor", "--grpc", &address.to_string(), "--specs"]).arg(fixture.specs.specs());
    fixture.start(command.envs(postgres.map(|postgres| ("TAPLINE_STORE", postgres.url())))).await
}

async fn start_router(executor: &Service, address: SocketAddr) -> Service {
    executor.add_router(&["--listen", &address.to_string()]).await
}

/// Sends calls until `allowed` of them have been accepted in all. A call that gets no 202 may be stored or not.
async fn call(routers: [SocketAddr; 2], accepted: &RefCell<Vec<String>>, allowed: &Cell<usize>, total: usize) {
    #[allow(deprecated, reason = "ring builds with only a C compiler")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    while accepted.borrow().len() < total {
        let url =
            format!("http://{}/fission-function/{}", routers[fastrand::usize(..2)], FUNCTIONS[fastrand::usize(..2)].0);
        let request = client.post(url).header("x-fission-invoke-mode", "async").body("job");
        let reply = if accepted.borrow().len() < allowed.get() { request.send().await.ok() } else { None };
        match reply.map(|reply| (reply.status().as_u16(), reply.headers().clone())) {
            Some((202, headers)) => {
                accepted.borrow_mut().push(headers["x-fission-invocation-id"].to_str().unwrap().into())
            }
            Some((503, _)) | None => sleep(Duration::from_millis(20)).await,
            Some(other) => panic!("{other:?}"),
        }
    }
}

async fn run(postgres: Option<Postgres>, has_faults: bool, default_calls: usize) {
    let total = setting("TAPLINE_SOAK_CALLS", default_calls);
    let mut random = Rng::with_seed(setting("TAPLINE_SOAK_SEED", 1) as u64);
    let mut installation = Installation::start(postgres).await;
    let routers = [installation.ports[0].1, installation.ports[1].1];
    let accepted = RefCell::default();
    // It keeps the callers from finishing while a process starts, so that every run has the same number of faults.
    let allowed = Cell::new(0);
    let mut faults = BTreeMap::<_, usize>::new();
    let cause_faults = async {
        let mut kinds = Vec::from_iter((0..4).cycle().take(if has_faults { total / CALLS_PER_FAULT } else { 0 }));
        random.shuffle(&mut kinds);
        for (index, kind) in kinds.into_iter().enumerate() {
            allowed.set((index + 1) * CALLS_PER_FAULT);
            let due = index * CALLS_PER_FAULT + random.usize(..CALLS_PER_FAULT);
            until_within(Duration::from_mins(2), "more calls", async || Vec::len(&accepted.borrow()) >= due).await;
            *faults.entry(installation.kill(&mut random, kind).await).or_default() += 1;
        }
        allowed.set(total);
    };
    tokio::join!(cause_faults, join_all((0..CALLERS).map(|_| call(routers, &accepted, &allowed, total))));

    let accepted = accepted.into_inner();
    let (runs, dead) = installation.outcome().await;
    let lost = Vec::from_iter(accepted.iter().filter(|id| !runs.contains_key(*id) && !dead.contains(*id)));
    assert!(lost.is_empty(), "{} calls were lost, such as {}", lost.len(), lost[0]);
    let repeated = runs.values().filter(|count| **count > 1).count();
    println!(
        "{} accepted, {} ran, {repeated} more than once, {} dead; {faults:?}",
        accepted.len(),
        runs.len(),
        dead.len()
    );
    assert!(runs.values().all(|count| *count <= 3));
    if !has_faults {
        assert_eq!((runs.len(), repeated, dead.len()), (accepted.len(), 0, 0));
    }
}

#[tokio::test]
async fn with_no_fault_each_call_runs_exactly_once() {
    run(None, false, 500).await;
}

#[tokio::test]
#[ignore = "takes half a minute"]
async fn on_sqlite_each_call_runs_or_is_a_dead_letter() {
    run(None, true, 2000).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn on_postgres_each_call_runs_or_is_a_dead_letter() {
    run(Some(Postgres::new().await), true, 2000).await;
}

#[tokio::test]
async fn a_stopping_router_finishes_its_call_and_a_killed_one_gives_its_call_back() {
    let Installation { executor, routers: [mut first, mut second], fixture, ports: _ports, .. } =
        Installation::start(None).await;
    second.process.kill().await;
    let finished = enqueue(&first, "/fission-function/pair?hold=stop").await;
    fixture.probe.until_request("pair", 1).await;
    first.process.signal(Signal::TERM);
    crate::harness::until_not_listening(first.router_address()).await;
    fixture.probe.open("stop");
    assert!(first.process.exit().await.success());

    let mut killed = executor.add_router(&[]).await;
    assert_eq!(until_state(&killed, &finished, "succeeded").await["attempts"], 1);
    let repeated = enqueue(&killed, "/fission-function/pair?hold=kill").await;
    fixture.probe.until_request("pair", 2).await;
    killed.process.kill().await;
    fixture.probe.open("kill");
    assert_eq!(until_state(&executor.add_router(&[]).await, &repeated, "succeeded").await["attempts"], 2);
}
