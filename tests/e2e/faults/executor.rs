//! The executor is killed or frozen. `cluster::restart` has pods that outlive it.

use std::time::{Duration, Instant};

use rustix::process::Signal;
use tokio::time::sleep;

use super::{Scene, one_slot, report, vitals::gauge};
use crate::harness::until;

/// Longer than the executor waits for a silent router.
const FREEZE: Duration = Duration::from_secs(12);

#[tokio::test]
async fn a_killed_executor_leaves_no_worker_and_the_next_serves_those_who_waited() {
    let function = one_slot("f");
    let mut scene = Scene::start(&[&function]).await;
    let cut_short = scene.far.post(&format!("{}/first?hold=never", function.path())).start();
    scene.stage.probe.arrival("f", 1).await;
    let waiter = scene.far.post(&format!("{}/second", function.path())).start();
    scene.executor.until_function("f", "a waiter", |listed| listed.waiters == 1).await;

    // Silent first, so that the router dials no port that has been given up.
    scene.relay.silence();
    scene.near.process.kill().await;
    // Frozen meanwhile, so that the waiter meets no worker that is only half dead.
    scene.far.process.signal(Signal::STOP);
    scene.executor.process.kill().await;
    for worker in scene.stage.probe.workers() {
        worker.ended().await;
    }
    scene.far.process.signal(Signal::CONT);
    assert_eq!(cut_short.reply().await.status, 502);

    scene.executor = scene.stage.executor(&[]).await;
    let restarted = Instant::now();
    scene.relay.point_at(scene.executor.grpc_address());
    scene.relay.cut();
    scene.relay.resume();
    waiter.reply().await.ok();
    report("from the next executor's start to an answer", restarted);
    let targets: Vec<_> = scene.stage.probe.calls("f").into_iter().map(|seen| seen.target).collect();
    assert_eq!(targets, ["/first?hold=never", "/second"]);
    scene.settles_at("f", 1, 1).await;
}

#[tokio::test]
async fn a_long_frozen_executor_fails_no_request_and_blames_no_router() {
    let warm = one_slot("warm");
    let busy = one_slot("busy");
    let cold = one_slot("cold");
    let mut scene = Scene::start(&[&warm, &busy, &cold]).await;
    let pod = scene.near.call(&warm.path()).await.pod;
    let held = scene.far.get(&format!("{}?hold=thaw", busy.path())).start();
    scene.stage.probe.arrival("busy", 1).await;

    scene.executor.process.signal(Signal::STOP);
    let frozen = Instant::now();
    let waiters = [scene.near.post(&cold.path()).start(), scene.near.post(&busy.path()).start()];
    while frozen.elapsed() < FREEZE {
        assert_eq!(scene.near.call(&warm.path()).await.pod, pod);
        sleep(Duration::from_millis(50)).await;
    }
    assert_eq!(gauge(&scene.near, "tapline_router_connected").await, 0);

    scene.executor.process.signal(Signal::CONT);
    let thawed = Instant::now();
    let [first_call, next_in_line] = waiters;
    first_call.reply().await.ok();
    report("from SIGCONT of the executor to a cold answer", thawed);
    until("the other router", async || gauge(&scene.far, "tapline_router_connected").await == 1).await;
    scene.stage.probe.open("thaw");
    held.reply().await.ok();
    next_in_line.reply().await.ok();
    for name in ["warm", "busy", "cold"] {
        scene.settles_at(name, 1, 1).await;
        assert_eq!((scene.stage.probe.pods(name).len(), scene.stage.probe.most_at_once(name)), (1, 1), "{name}");
    }
}
