//! A router is killed or frozen.

use std::time::Instant;

use rustix::process::Signal;

use super::{TwoRouters, print_elapsed};
use crate::harness::{Function, RawConnection, until};

#[tokio::test]
async fn a_killed_routers_pod_is_replaced_and_never_lent_again() {
    let function = Function::one_slot("f");
    let bystander = Function::one_slot("bystander");
    let mut setup = TwoRouters::start(&[&function, &bystander]).await;
    let untouched = setup.direct_router.call(&bystander.path()).await.pod;
    let request = format!("GET {}?hold=never HTTP/1.1\r\nHost: test\r\n\r\n", function.path());
    let _caller = RawConnection::open(setup.relayed_router.router_address(), &request).await;
    let busy = setup.fixture.probe.until_request("f", 1).await.pod;

    setup.relayed_router.process.kill().await;
    let killed = Instant::now();
    assert_ne!(setup.direct_router.call(&function.path()).await.pod, busy);
    print_elapsed("from SIGKILL of a router to an answer from its slot", killed);
    assert!(busy.is_alive(), "the pod was replaced only when the router counted as lost");

    setup.until_settled_at("f", 1, 1).await;
    assert_eq!((setup.fixture.probe.pods("f").len(), setup.fixture.probe.most_at_once("f")), (2, 1));
    assert_eq!(setup.direct_router.call(&bystander.path()).await.pod, untouched);
}

#[tokio::test]
async fn a_router_that_is_frozen_briefly_keeps_its_request_and_its_pod() {
    let full = Function::one_slot("full");
    let roomy = Function::new("roomy");
    let mut setup = TwoRouters::start(&[&full, &roomy]).await;
    let kept = setup.relayed_router.call(&roomy.path()).await.pod;
    let held = setup.relayed_router.get(&format!("{}?hold=thaw", full.path())).start();
    let pod = setup.fixture.probe.until_request("full", 1).await.pod;

    setup.relayed_router.process.signal(Signal::STOP);
    let frozen = Instant::now();
    let waiter = setup.direct_router.get(&full.path()).start();
    assert_ne!(setup.direct_router.call(&roomy.path()).await.pod, kept);
    print_elapsed("from SIGSTOP of a router to an answer from another pod", frozen);
    until("the waiter", async || setup.executor.counter("tapline_lease_streams_total", "full").await >= 2).await;

    setup.relayed_router.process.signal(Signal::CONT);
    setup.fixture.probe.open("thaw");
    assert_eq!([held.reply().await.seen().pod, waiter.reply().await.seen().pod], [pod; 2]);
    assert_eq!(setup.fixture.probe.most_at_once("full"), 1);
}

#[tokio::test]
async fn a_router_that_is_frozen_too_long_cannot_use_its_old_lease() {
    let function = Function::one_slot("f");
    let mut setup = TwoRouters::start(&[&function]).await;
    let old = setup.relayed_router.call(&function.path()).await.pod;

    setup.relayed_router.process.signal(Signal::STOP);
    let frozen = Instant::now();
    let held = setup.direct_router.get(&format!("{}?hold=thaw", function.path())).start();
    let new = setup.fixture.probe.until_request("f", 2).await.pod;
    print_elapsed("from SIGSTOP of a router to the reuse of its slot", frozen);
    old.until_ended().await;

    // This request is already waiting when the router resumes, before it learns that its lease is gone.
    let late = setup.relayed_router.post(&function.path()).body("once").start();
    setup.relayed_router.process.signal(Signal::CONT);
    setup.executor.until_function("f", "a waiter", |listed| listed.waiters == 1).await;
    setup.fixture.probe.open("thaw");
    assert_eq!([held.reply().await.seen().pod, late.reply().await.seen().pod], [new; 2]);
    assert_eq!((setup.fixture.probe.calls("f").len(), setup.fixture.probe.most_at_once("f")), (3, 1));
    setup.until_settled_at("f", 1, 1).await;
}
