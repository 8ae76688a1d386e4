//! The executor is killed or frozen. `cluster::restart` has pods that outlive it.

use std::time::{Duration, Instant};

use rustix::process::Signal;
use tokio::time::sleep;

use super::{TwoRouters, print_elapsed};
use crate::harness::{Function, until};

/// Longer than the executor waits for a silent router.
const FREEZE: Duration = Duration::from_secs(12);

#[tokio::test]
async fn a_killed_executor_leaves_no_worker_and_the_next_serves_those_who_waited() {
    let function = Function::one_slot("f");
    let mut setup = TwoRouters::start(&[&function]).await;
    let cut_short = setup.relayed_router.post(&format!("{}/first?hold=never", function.path())).start();
    setup.fixture.probe.until_request("f", 1).await;
    let waiter = setup.relayed_router.post(&format!("{}/second", function.path())).start();
    setup.executor.until_function("f", "a waiter", |listed| listed.waiters == 1).await;

    // Silence the relay first, so that the router cannot reach another test's process on the freed port.
    setup.relay.silence();
    setup.direct_router.process.kill().await;
    // Freeze the router meanwhile, so that its waiting request is not sent to a worker that is still exiting.
    setup.relayed_router.process.signal(Signal::STOP);
    setup.executor.process.kill().await;
    for worker in setup.fixture.probe.workers() {
        worker.until_ended().await;
    }
    setup.relayed_router.process.signal(Signal::CONT);
    assert_eq!(cut_short.reply().await.status, 502);

    setup.executor = setup.fixture.executor(&[]).await;
    let restarted = Instant::now();
    setup.relay.point_at(setup.executor.grpc_address());
    setup.relay.cut();
    setup.relay.resume();
    waiter.reply().await.ok();
    print_elapsed("from the next executor's start to an answer", restarted);
    let targets: Vec<_> = setup.fixture.probe.calls("f").into_iter().map(|seen| seen.target).collect();
    assert_eq!(targets, ["/first?hold=never", "/second"]);
    setup.until_settled_at("f", 1, 1).await;
}

#[tokio::test]
async fn a_long_frozen_executor_fails_no_request_and_counts_no_router_as_lost() {
    let warm = Function::one_slot("warm");
    let busy = Function::one_slot("busy");
    let cold = Function::one_slot("cold");
    let mut setup = TwoRouters::start(&[&warm, &busy, &cold]).await;
    let pod = setup.direct_router.call(&warm.path()).await.pod;
    let held = setup.relayed_router.get(&format!("{}?hold=thaw", busy.path())).start();
    setup.fixture.probe.until_request("busy", 1).await;

    setup.executor.process.signal(Signal::STOP);
    let frozen = Instant::now();
    let waiters = [setup.direct_router.post(&cold.path()).start(), setup.direct_router.post(&busy.path()).start()];
    while frozen.elapsed() < FREEZE {
        assert_eq!(setup.direct_router.call(&warm.path()).await.pod, pod);
        sleep(Duration::from_millis(50)).await;
    }
    assert_eq!(setup.direct_router.gauge("tapline_router_connected").await, 0);

    setup.executor.process.signal(Signal::CONT);
    let thawed = Instant::now();
    let [first_call, next_in_line] = waiters;
    first_call.reply().await.ok();
    print_elapsed("from SIGCONT of the executor to a cold answer", thawed);
    until("the other router", async || setup.relayed_router.gauge("tapline_router_connected").await == 1).await;
    setup.fixture.probe.open("thaw");
    held.reply().await.ok();
    next_in_line.reply().await.ok();
    for name in ["warm", "busy", "cold"] {
        setup.until_settled_at(name, 1, 1).await;
        assert_eq!((setup.fixture.probe.pods(name).len(), setup.fixture.probe.most_at_once(name)), (1, 1), "{name}");
    }
}
