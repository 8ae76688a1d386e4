//! A caller, a router, a pod or a function goes away while a pod is loading.

use rustix::process::Signal;

use super::TwoRouters;
use crate::harness::{Function, Pid, RawConnection, eventually};

/// Waits for the function's load of this number, counted from 1.
async fn load(setup: &TwoRouters, name: &str, number: usize) -> Pid {
    eventually("a load", async || setup.fixture.probe.pods(name).get(number - 1).copied()).await
}

#[tokio::test]
async fn a_pod_whose_caller_or_router_left_is_reaped() {
    let [left, lost] =
        ["left", "lost"].map(|name| Function::one_slot(name).with("idletimeout", 1).code("load_gate", "load"));
    let mut setup = TwoRouters::start(&[&left, &lost]).await;
    let callers = [setup.direct_router.get(&left.path()).start(), setup.direct_router.get(&left.path()).start()];
    let request = format!("GET {} HTTP/1.1\r\nHost: test\r\n\r\n", lost.path());
    let _stranded = RawConnection::open(setup.relayed_router.router_address(), &request).await;
    load(&setup, "left", 1).await;
    load(&setup, "lost", 1).await;

    for caller in callers {
        caller.hang_up().await;
    }
    setup.relayed_router.process.kill().await;
    for name in ["left", "lost"] {
        setup.executor.until_function(name, "no waiter", |listed| listed.waiters == 0).await;
    }
    setup.fixture.probe.open("load");
    for name in ["left", "lost"] {
        setup.until_settled_at(name, 0, 0).await;
        assert_eq!((setup.fixture.probe.pods(name).len(), setup.fixture.probe.calls(name).len()), (1, 0));
    }
}

#[tokio::test]
async fn pods_of_three_generations_go_with_their_function() {
    let function = Function::new("f");
    let setup = TwoRouters::start(&[&function]).await;
    let probe = &setup.fixture.probe;
    let path = function.path();
    let mut held = Vec::new();
    for (generation, next) in [(1, function.clone()), (2, function.clone().code("load_gate", "never"))] {
        held.push(setup.direct_router.get(&format!("{path}?hold=end")).start());
        probe.until_request("f", generation as usize).await;
        setup.fixture.specs.apply(&next.code("version", generation + 1));
        setup.executor.until_function("f", "its pods draining", |it| it.draining_pods == generation).await;
    }
    let waiter = setup.direct_router.get(&path).start();
    let loading = load(&setup, "f", 3).await;

    setup.fixture.specs.delete(&function);
    assert_eq!(waiter.reply().await.status, 404);
    loading.until_ended().await;
    probe.open("end");
    for request in held {
        request.reply().await.seen().pod.until_ended().await;
    }
    assert_eq!(probe.pods("f").len(), 3);
}

#[tokio::test]
async fn a_burst_stays_within_its_limits_when_a_loading_pod_dies() {
    let function = Function::new("f").with("concurrency", 3).with("requestsPerPod", 10).code("load_gate", "load");
    let setup = TwoRouters::start(&[&function]).await;
    let probe = &setup.fixture.probe;
    let target = format!("{}?hold=full", function.path());
    let burst: Vec<_> =
        [&setup.relayed_router, &setup.direct_router].repeat(15).iter().map(|it| it.post(&target).start()).collect();
    setup.executor.until_function("f", "thirty waiters", |listed| listed.waiters == 30).await;

    let victim = load(&setup, "f", 2).await;
    victim.signal(Signal::KILL);
    setup.executor.until_function("f", "an error", |listed| listed.last_error.is_some()).await;
    probe.open("load");
    probe.until_request("f", 30).await;
    probe.open("full");
    for call in burst {
        call.reply().await.ok();
    }
    assert_eq!((probe.pods("f").len(), probe.most_at_once("f"), probe.calls("f").len()), (4, 10, 30));
}

#[tokio::test]
async fn a_cold_post_outlasts_a_change_of_image_and_runs_once() {
    let function = Function::one_slot("f").code("load_gate", "load");
    let setup = TwoRouters::start(&[&function]).await;
    let cold = setup.direct_router.post(&format!("{}?status=503", function.path())).start();
    let old = load(&setup, "f", 1).await;

    let mut environment = function.environment_object();
    environment["spec"]["runtime"]["image"] = "ghcr.io/fission/probe-env:2".into();
    setup.fixture.specs.write_objects("env-default-probe", &[environment]);
    let new = load(&setup, "f", 2).await;
    setup.fixture.probe.open("load");
    let reply = cold.reply().await;
    assert_eq!((reply.status, &reply.json()["pod"]), (503, &new.0.into()));
    old.until_ended().await;
    assert_eq!(setup.fixture.probe.calls("f").len(), 1);
}
