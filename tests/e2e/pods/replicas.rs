//! newdeploy functions on local processes, which routers use through shared leases.

use std::collections::HashSet;

use futures_util::future::join_all;
use rustix::process::Signal;
use tapline::contract::Error;

use crate::harness::{Fixture, Function, until, with_timeout};

fn newdeploy(min_scale: u32) -> Function {
    Function::new("f")
        .with("InvokeStrategy.ExecutionStrategy.ExecutorType", "newdeploy")
        .with("InvokeStrategy.ExecutionStrategy.MinScale", min_scale)
        .with("InvokeStrategy.ExecutionStrategy.MaxScale", 3)
}

#[tokio::test]
async fn it_wakes_for_a_request_and_sleeps_only_after_the_last() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&newdeploy(0).with("idletimeout", 1));
    let timer = fixture.specs.apply(&Function::new("timer").with("functionTimeout", 2));
    let tapline = fixture.run(&[]).await;
    let long = tapline.post(&format!("{path}?hold=end")).start();
    let pod = fixture.probe.until_request("f", 1).await.pod;
    assert_eq!(tapline.get(&format!("{timer}?hold=never")).await.status, 504);
    fixture.probe.open("end");
    long.reply().await.ok();

    pod.until_ended().await;
    assert_ne!(tapline.call(&path).await.pod, pod);
    assert_eq!(fixture.probe.calls("f").len(), 2);
}

#[tokio::test]
async fn any_number_of_requests_from_two_routers_share_one_replica() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&newdeploy(1).with("requestsPerPod", 1));
    let first = fixture.run(&[]).await;
    let second = first.add_router(&[]).await;
    let calls: Vec<_> = (0..20).map(|at| [&first, &second][at % 2].get(&format!("{path}?hold=all")).start()).collect();
    fixture.probe.until_request("f", 20).await;
    let listed = first.function("f").await;
    assert_eq!((listed.pods, listed.leases, listed.waiters), (1, 2, 0));
    fixture.probe.open("all");
    assert!(join_all(calls.into_iter().map(|call| call.reply())).await.iter().all(|reply| reply.status == 200));
}

#[tokio::test]
async fn every_replica_gets_traffic_and_so_does_the_one_that_replaces_a_dead_one() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&newdeploy(3));
    let tapline = fixture.run(&[]).await;
    let pods_called = || fixture.probe.calls("f").iter().map(|call| call.pod.0).collect::<HashSet<_>>().len();
    let call_until = async |count| {
        until("more replicas to be called", async || tapline.call(&path).await.version == 1 && pods_called() == count)
            .await
    };
    call_until(3).await;

    let victim = fixture.probe.pods("f")[0];
    victim.signal(Signal::KILL);
    victim.until_ended().await;
    call_until(4).await;
}

#[tokio::test]
async fn an_update_cuts_no_request_and_a_broken_one_says_why() {
    let fixture = Fixture::new();
    let function = newdeploy(1);
    let path = fixture.specs.apply(&function);
    let tapline = fixture.run(&[]).await;
    let long = tapline.get(&format!("{path}?hold=end")).start();
    let old = fixture.probe.until_request("f", 1).await.pod;

    fixture.specs.apply(&function.clone().code("version", 2));
    until("the new code", async || tapline.call(&path).await.version == 2).await;
    fixture.probe.open("end");
    assert_eq!(long.reply().await.seen().version, 1);
    old.until_ended().await;

    fixture.specs.apply(&function.environment("python").source("import no_such_module"));
    tapline.until_status(&path, 500).await;
    assert!(tapline.get(&path).await.json()["message"].as_str().unwrap().contains("no_such_module"));
}

#[tokio::test]
async fn warming_gives_a_function_its_least_replicas_and_refuses_more() {
    let fixture = Fixture::new();
    fixture.specs.apply(&newdeploy(2));
    let strategy = serde_json::json!({"ExecutorType": "newdeploy", "MinScale": 0, "MaxScale": 3});
    let asleep = |name| Function::new(name).with("InvokeStrategy.ExecutionStrategy", strategy.clone());
    fixture.specs.apply(&asleep("asleep"));
    fixture.specs.apply(&asleep("broken").code("load_error", "no such module"));
    let tapline = fixture.run(&[]).await;
    let client = tapline.client().await;
    let warm = async |name, pods| with_timeout("an answer", client.warm("default", name, pods)).await;

    assert_eq!(warm("f", 2).await.unwrap().pods, 2);
    assert!(matches!(warm("asleep", 2).await, Err(Error::Invalid(text)) if text.contains("raise its MinScale")));
    assert_eq!(warm("asleep", 1).await.unwrap().pods, 1);
    assert!(matches!(warm("asleep", 2).await, Err(Error::Invalid(_))));
    assert!(matches!(warm("broken", 1).await, Err(Error::LoadFailed(text)) if text.contains("no such module")));
}
