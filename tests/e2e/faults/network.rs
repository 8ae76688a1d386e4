//! The connection between a router and the executor goes silent, or breaks.

use std::{cell::Cell, time::Instant};

use futures_util::future::join_all;
use rustix::process::Signal;
use tokio::net::TcpStream;

use super::{Scene, one_slot, report, vitals::gauge};
use crate::harness::{Function, Service, until};

#[tokio::test]
async fn a_silent_connection_is_replaced_and_costs_no_pod() {
    let busy = one_slot("busy");
    let cold = one_slot("cold");
    let scene = Scene::start(&[&busy, &cold]).await;
    let held = scene.far.get(&format!("{}?hold=end", busy.path())).start();
    let pod = scene.stage.probe.arrival("busy", 1).await.pod;

    scene.relay.silence_open_connections();
    let silenced = Instant::now();
    let waiter = scene.near.get(&busy.path()).start();
    scene.far.post(&cold.path()).await.ok();
    report("from a silent connection to a cold answer", silenced);

    scene.stage.probe.open("end");
    assert_eq!([held.reply().await.seen().pod, waiter.reply().await.seen().pod], [pod; 2]);
    assert_eq!((scene.stage.probe.most_at_once("busy"), scene.stage.probe.calls("cold").len()), (1, 1));
    scene.settles_at("busy", 1, 1).await;
}

#[tokio::test]
async fn a_router_that_is_cut_off_serves_on_and_shares_its_pod_with_nobody() {
    let function = one_slot("f");
    let scene = Scene::start(&[&function]).await;
    let old = scene.far.call(&function.path()).await.pod;

    scene.relay.silence();
    let silenced = Instant::now();
    let waiter = scene.near.get(&function.path()).start();
    until("the router to notice", async || gauge(&scene.far, "tapline_router_connected").await == 0).await;
    assert_eq!(scene.far.call(&function.path()).await.pod, old);
    let new = waiter.reply().await.seen().pod;
    report("from a partition to an answer on the other side", silenced);
    assert_ne!(new, old);
    old.ended().await;

    // The hellos of the sessions that it gave up on arrive now.
    scene.relay.resume();
    let healed = Instant::now();
    assert_eq!(scene.far.post(&function.path()).await.seen().pod, new);
    report("from the end of a partition to an answer", healed);
    scene.settles_at("f", 1, 1).await;
}

#[tokio::test]
async fn a_router_that_stops_between_two_sessions_still_gives_its_slot_back() {
    let function = one_slot("f");
    let mut scene = Scene::start(&[&function]).await;
    let pod = scene.far.call(&function.path()).await.pod;

    scene.relay.silence();
    scene.relay.cut();
    until("the router to notice", async || gauge(&scene.far, "tapline_router_connected").await == 0).await;
    scene.far.process.signal(Signal::TERM);
    until("its drain", async || TcpStream::connect(scene.far.router_address()).await.is_err()).await;
    scene.relay.resume();
    scene.far.process.exit().await;
    assert_eq!(scene.near.call(&function.path()).await.pod, pod);
}

#[tokio::test]
async fn connections_that_keep_breaking_fail_no_request_and_pass_no_limit() {
    let function = Function::new("f").with("concurrency", 2);
    let scene = Scene::start(&[&function]).await;
    let is_over = Cell::new(false);
    let answered = Cell::new(0);
    let caller = async |router: &Service| {
        while !is_over.get() {
            router.post(&function.path()).body(vec![0; 64 << 10]).await.ok();
            answered.set(answered.get() + 1);
        }
    };
    let breaker = async {
        for answers_between in 0..12 {
            let connections = scene.relay.connections();
            let goal = answered.get() + answers_between * 3;
            scene.relay.cut();
            until("a redial", async || scene.relay.connections() > connections && answered.get() >= goal).await;
            scene.far.post(&function.path()).await.ok();
            answered.set(answered.get() + 1);
        }
        is_over.set(true);
    };
    tokio::join!(join_all([&scene.far, &scene.near].repeat(3).into_iter().map(caller)), breaker);

    let probe = &scene.stage.probe;
    assert_eq!((probe.calls("f").len(), probe.most_at_once("f")), (answered.get(), 1));
    assert!(probe.pods("f").len() <= 2, "{:?}", probe.pods("f"));
    scene.executor.until_function("f", "nothing busy", |listed| listed.waiters + listed.busy_leases == 0).await;
}
