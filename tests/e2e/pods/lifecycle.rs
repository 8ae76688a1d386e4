//! When pods are retired: `onceOnly`, `idletimeout`, `retainPods`, and crashes.

use std::time::{Duration, Instant};

use crate::harness::{Fixture, Function, Pid, Service, until};

/// A function with a longer `idletimeout` than the others here. Once its pod is gone, theirs has passed too.
fn timer() -> Function {
    Function::new("timer").with("idletimeout", 2)
}

async fn wait_past_idletimeout(tapline: &Service) {
    tapline.call(&timer().path()).await.pod.until_ended().await;
}

#[tokio::test]
async fn once_only_gives_each_request_a_pod_that_then_goes() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::new("f").with("onceOnly", true).with("concurrency", 1));
    let tapline = fixture.run(&[]).await;
    for call in [(); 4].map(|()| tapline.get(&path).start()) {
        call.reply().await.seen().pod.until_ended().await;
    }
    let served: Vec<Pid> = fixture.probe.calls("f").iter().map(|seen| seen.pod).collect();
    assert_eq!(served, fixture.probe.pods("f"));
}

#[tokio::test]
async fn starts_that_still_wait_for_a_worker_are_dropped_with_the_burst_that_caused_them() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::new("f"));
    let tapline = fixture.run(&[]).await;
    let first = tapline.get(&format!("{path}?hold=first")).start();
    fixture.probe.until_request("f", 1).await;
    let burst = [(); 200].map(|()| tapline.get(&format!("{path}?hold=first")).start());
    tapline.until_function("f", "many starts", |listed| listed.starting_pods >= 100).await;

    fixture.probe.open("first");
    for call in burst.into_iter().chain([first]) {
        call.reply().await.ok();
    }
    tapline.until_function("f", "no start", |listed| listed.starting_pods == 0).await;
    let pods = fixture.probe.pods("f").len();
    assert!(pods < 100, "{pods} pods were loaded");
}

#[tokio::test]
async fn an_idle_pod_goes_after_idletimeout_and_not_before() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::new("f").with("idletimeout", 1));
    let tapline = fixture.run(&[]).await;
    tapline.call(&path).await;

    let before_last_request = Instant::now();
    let pod = tapline.call(&path).await.pod;
    pod.until_ended().await;
    assert!(before_last_request.elapsed() >= Duration::from_secs(1));
    tapline.until_function("f", "nothing left", |listed| (listed.pods, listed.leases) == (0, 0)).await;
    assert_ne!(tapline.call(&path).await.pod, pod);
}

#[tokio::test]
async fn a_request_may_outlast_idletimeout() {
    let fixture = Fixture::new();
    fixture.specs.apply(&timer());
    let path = fixture.specs.apply(&Function::new("f").with("idletimeout", 1));
    let tapline = fixture.run(&[]).await;
    let long = tapline.get(&format!("{path}?hold=long")).start();
    let pod = fixture.probe.until_request("f", 1).await.pod;

    wait_past_idletimeout(&tapline).await;
    fixture.probe.open("long");
    assert_eq!(long.reply().await.seen().pod, pod);
    pod.until_ended().await;
}

#[tokio::test]
async fn retain_pods_spares_that_many() {
    let fixture = Fixture::new();
    fixture.specs.apply(&timer());
    let path = fixture.specs.apply(&Function::new("f").with("idletimeout", 1).with("retainPods", 1));
    let tapline = fixture.run(&[]).await;
    let burst = [(); 3].map(|()| tapline.get(&format!("{path}?hold=burst")).start());
    fixture.probe.until_request("f", 3).await;
    fixture.probe.open("burst");
    for call in burst {
        call.reply().await.ok();
    }

    let living = || fixture.probe.pods("f").into_iter().filter(|pod| pod.is_alive()).collect::<Vec<_>>();
    until("the surplus pods to go", async || living().len() <= 1).await;
    wait_past_idletimeout(&tapline).await;
    assert_eq!(living(), [tapline.call(&path).await.pod]);
    assert_eq!(fixture.probe.pods("f").len(), 3);
}

#[tokio::test]
async fn a_pod_started_for_a_caller_who_left_serves_the_next() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::new("f").code("load_gate", "load"));
    let tapline = fixture.run(&[]).await;
    let impatient = tapline.get(&path).start();
    until("the load to begin", async || !fixture.probe.pods("f").is_empty()).await;
    impatient.hang_up().await;
    tapline.until_function("f", "no waiter", |listed| listed.waiters == 0).await;

    fixture.probe.open("load");
    assert_eq!(vec![tapline.call(&path).await.pod], fixture.probe.pods("f"));
    assert_eq!(fixture.probe.calls("f").len(), 1);
}

#[tokio::test]
async fn a_pod_that_dies_fails_its_own_request_and_is_replaced() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::one_slot("f"));
    let tapline = fixture.run(&[]).await;
    tapline.post(&format!("{path}?crash")).body("x").await.assert_router_error(502, "function_error");
    let dead = fixture.probe.pods("f")[0];
    dead.until_ended().await;
    assert_ne!(tapline.post(&path).body("x").await.seen().pod, dead);
}

#[tokio::test]
async fn idletimeout_counts_from_the_end_of_a_request() {
    let fixture = Fixture::new();
    let [path, timer] = ["f", "timer"].map(|name| fixture.specs.apply(&Function::new(name).with("idletimeout", 1)));
    let tapline = fixture.run(&[]).await;
    let long = tapline.get(&format!("{path}?hold=long")).start();
    fixture.probe.until_request("f", 1).await;
    tapline.call(&timer).await.pod.until_ended().await;
    let released = Instant::now();
    fixture.probe.open("long");
    long.reply().await.seen().pod.until_ended().await;
    assert!(released.elapsed().as_millis() >= 900, "the pod went after {:?}", released.elapsed());
}
