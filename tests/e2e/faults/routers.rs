//! A router is killed or frozen.

use std::time::Instant;

use rustix::process::Signal;

use super::{Scene, one_slot, report};
use crate::harness::{Function, Wire, until};

#[tokio::test]
async fn a_killed_routers_pod_is_replaced_and_never_lent_again() {
    let function = one_slot("f");
    let bystander = one_slot("bystander");
    let mut scene = Scene::start(&[&function, &bystander]).await;
    let untouched = scene.near.call(&bystander.path()).await.pod;
    let request = format!("GET {}?hold=never HTTP/1.1\r\nHost: test\r\n\r\n", function.path());
    let _caller = Wire::open(scene.far.router_address(), &request).await;
    let busy = scene.stage.probe.arrival("f", 1).await.pod;

    scene.far.process.kill().await;
    let killed = Instant::now();
    assert_ne!(scene.near.call(&function.path()).await.pod, busy);
    report("from SIGKILL of a router to an answer from its slot", killed);

    scene.settles_at("f", 1, 1).await;
    assert_eq!((scene.stage.probe.pods("f").len(), scene.stage.probe.most_at_once("f")), (2, 1));
    assert_eq!(scene.near.call(&bystander.path()).await.pod, untouched);
}

#[tokio::test]
async fn a_router_that_thaws_in_time_keeps_its_request_and_its_pod() {
    let full = one_slot("full");
    let roomy = Function::new("roomy");
    let mut scene = Scene::start(&[&full, &roomy]).await;
    let kept = scene.far.call(&roomy.path()).await.pod;
    let held = scene.far.get(&format!("{}?hold=thaw", full.path())).start();
    let pod = scene.stage.probe.arrival("full", 1).await.pod;

    scene.far.process.signal(Signal::STOP);
    let frozen = Instant::now();
    let waiter = scene.near.get(&full.path()).start();
    assert_ne!(scene.near.call(&roomy.path()).await.pod, kept);
    report("from SIGSTOP of a router to an answer from another pod", frozen);
    until("the waiter", async || scene.executor.counter("tapline_lease_streams_total", "full").await >= 2).await;

    scene.far.process.signal(Signal::CONT);
    scene.stage.probe.open("thaw");
    assert_eq!([held.reply().await.seen().pod, waiter.reply().await.seen().pod], [pod; 2]);
    assert_eq!(scene.stage.probe.most_at_once("full"), 1);
}

#[tokio::test]
async fn a_router_that_thaws_too_late_cannot_use_its_old_lease() {
    let function = one_slot("f");
    let mut scene = Scene::start(&[&function]).await;
    let old = scene.far.call(&function.path()).await.pod;

    scene.far.process.signal(Signal::STOP);
    let frozen = Instant::now();
    let held = scene.near.get(&format!("{}?hold=thaw", function.path())).start();
    let new = scene.stage.probe.arrival("f", 2).await.pod;
    report("from SIGSTOP of a router to the reuse of its slot", frozen);
    old.ended().await;

    // It is already in the socket when the router wakes, still believing in its lease.
    let late = scene.far.post(&function.path()).body("once").start();
    scene.far.process.signal(Signal::CONT);
    scene.executor.until_function("f", "a waiter", |listed| listed.waiters == 1).await;
    scene.stage.probe.open("thaw");
    assert_eq!([held.reply().await.seen().pod, late.reply().await.seen().pod], [new; 2]);
    assert_eq!((scene.stage.probe.calls("f").len(), scene.stage.probe.most_at_once("f")), (3, 1));
    scene.settles_at("f", 1, 1).await;
}
