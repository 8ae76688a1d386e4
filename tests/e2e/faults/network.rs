//! The connection between a router and the executor goes silent, or breaks.

use std::{cell::Cell, time::Instant};

use futures_util::future::join_all;
use rustix::process::Signal;

use super::{TwoRouters, print_elapsed};
use crate::harness::{Function, Service, until, until_not_listening};

#[tokio::test]
async fn a_silent_connection_is_replaced_and_costs_no_pod() {
    let busy = Function::one_slot("busy");
    let cold = Function::one_slot("cold");
    let setup = TwoRouters::start(&[&busy, &cold]).await;
    let held = setup.relayed_router.get(&format!("{}?hold=end", busy.path())).start();
    let pod = setup.fixture.probe.until_request("busy", 1).await.pod;

    setup.relay.silence_open_connections();
    let silenced = Instant::now();
    let waiter = setup.direct_router.get(&busy.path()).start();
    setup.relayed_router.post(&cold.path()).await.ok();
    print_elapsed("from a silent connection to a cold answer", silenced);

    setup.fixture.probe.open("end");
    assert_eq!([held.reply().await.seen().pod, waiter.reply().await.seen().pod], [pod; 2]);
    assert_eq!((setup.fixture.probe.most_at_once("busy"), setup.fixture.probe.calls("cold").len()), (1, 1));
    setup.until_settled_at("busy", 1, 1).await;
}

#[tokio::test]
async fn a_router_that_is_cut_off_serves_on_and_shares_its_pod_with_nobody() {
    let function = Function::one_slot("f");
    let setup = TwoRouters::start(&[&function]).await;
    let old = setup.relayed_router.call(&function.path()).await.pod;

    setup.relay.silence();
    let silenced = Instant::now();
    let waiter = setup.direct_router.get(&function.path()).start();
    until("the router to notice", async || setup.relayed_router.gauge("tapline_router_connected").await == 0).await;
    assert_eq!(setup.relayed_router.call(&function.path()).await.pod, old);
    let new = waiter.reply().await.seen().pod;
    print_elapsed("from a partition to an answer on the other side", silenced);
    assert_ne!(new, old);
    old.until_ended().await;

    // The `Hello` messages of the sessions that the router abandoned now reach the executor, late.
    setup.relay.resume();
    let healed = Instant::now();
    assert_eq!(setup.relayed_router.post(&function.path()).await.seen().pod, new);
    print_elapsed("from the end of a partition to an answer", healed);
    setup.until_settled_at("f", 1, 1).await;
}

#[tokio::test]
async fn a_router_whose_connection_closes_for_a_while_loses_its_pod_but_not_its_request() {
    let function = Function::one_slot("f");
    let setup = TwoRouters::start(&[&function]).await;
    let held = setup.relayed_router.post(&format!("{}?hold=end", function.path())).start();
    let old = setup.fixture.probe.until_request("f", 1).await.pod;

    setup.relay.silence();
    setup.relay.cut();
    let new = setup.direct_router.call(&function.path()).await.pod;
    assert!(new != old && old.is_alive());
    setup.relay.resume();
    setup.fixture.probe.open("end");
    assert_eq!(held.reply().await.seen().pod, old);
    setup.until_settled_at("f", 1, 1).await;
    assert_eq!(
        (setup.relayed_router.call(&function.path()).await.pod, setup.fixture.probe.most_at_once("f")),
        (new, 1)
    );
}

#[tokio::test]
async fn a_router_that_stops_between_two_sessions_still_gives_its_slot_back() {
    let function = Function::one_slot("f");
    let mut setup = TwoRouters::start(&[&function]).await;
    let pod = setup.relayed_router.call(&function.path()).await.pod;

    // A frozen executor does not count the second that a router has to come back.
    setup.executor.process.signal(Signal::STOP);
    setup.relay.cut();
    until("the router to notice", async || setup.relayed_router.gauge("tapline_router_connected").await == 0).await;
    setup.relayed_router.process.signal(Signal::TERM);
    until_not_listening(setup.relayed_router.router_address()).await;
    setup.executor.process.signal(Signal::CONT);
    setup.relayed_router.process.exit().await;
    assert_eq!(setup.direct_router.call(&function.path()).await.pod, pod);
}

#[tokio::test]
async fn connections_that_keep_breaking_fail_no_request_and_pass_no_limit() {
    let function = Function::new("f").with("concurrency", 2);
    let setup = TwoRouters::start(&[&function]).await;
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
            let connections = setup.relay.connections();
            let goal = answered.get() + answers_between * 3;
            setup.relay.cut();
            until("a redial", async || setup.relay.connections() > connections && answered.get() >= goal).await;
            // Cuts with no session between them could add up to the second after which a router loses its pods.
            until("a session", async || setup.relayed_router.gauge("tapline_router_connected").await == 1).await;
            setup.relayed_router.post(&function.path()).await.ok();
            answered.set(answered.get() + 1);
        }
        is_over.set(true);
    };
    tokio::join!(join_all([&setup.relayed_router, &setup.direct_router].repeat(3).into_iter().map(caller)), breaker);

    let probe = &setup.fixture.probe;
    assert_eq!((probe.calls("f").len(), probe.most_at_once("f")), (answered.get(), 1));
    assert!(probe.pods("f").len() <= 2, "{:?}", probe.pods("f"));
    setup.executor.until_function("f", "nothing busy", |listed| listed.waiters + listed.busy_leases == 0).await;
}
