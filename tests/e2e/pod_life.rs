//! When pods go: `onceOnly`, `idletimeout`, `retainPods`, and death.

use std::time::{Duration, Instant};

use crate::harness::{Function, Pid, Service, Stage, until};

/// A function whose pod is reaped later than any other here. Its end shows that the reaper has had its chance.
fn hourglass() -> Function {
    Function::new("hourglass").with("idletimeout", 2)
}

async fn let_the_reaper_pass(tapline: &Service) {
    tapline.call(&hourglass().path()).await.pod.ended().await;
}

#[tokio::test]
async fn once_only_gives_each_request_a_pod_that_then_goes() {
    let stage = Stage::new();
    let path = stage.specs.apply(&Function::new("f").with("onceOnly", true).with("concurrency", 1));
    let tapline = stage.run(&[]).await;
    for call in [(); 4].map(|()| tapline.get(&path).start()) {
        call.reply().await.seen().pod.ended().await;
    }
    let served: Vec<Pid> = stage.probe.calls("f").iter().map(|seen| seen.pod).collect();
    assert_eq!(served, stage.probe.pods("f"));
}

#[tokio::test]
async fn starts_that_still_wait_for_a_worker_are_dropped_with_the_burst_that_caused_them() {
    let stage = Stage::new();
    let path = stage.specs.apply(&Function::new("f"));
    let tapline = stage.run(&[]).await;
    let first = tapline.get(&format!("{path}?hold=first")).start();
    stage.probe.arrival("f", 1).await;
    let burst = [(); 200].map(|()| tapline.get(&format!("{path}?hold=first")).start());
    tapline.until_function("f", "many starts", |listed| listed.starting_pods >= 100).await;

    stage.probe.open("first");
    for call in burst.into_iter().chain([first]) {
        call.reply().await.ok();
    }
    tapline.until_function("f", "no start", |listed| listed.starting_pods == 0).await;
    let pods = stage.probe.pods("f").len();
    assert!(pods < 100, "{pods} pods were loaded");
}

#[tokio::test]
async fn an_idle_pod_goes_after_idletimeout_and_not_before() {
    let stage = Stage::new();
    let path = stage.specs.apply(&Function::new("f").with("idletimeout", 1));
    let tapline = stage.run(&[]).await;
    tapline.call(&path).await;

    let before_last_request = Instant::now();
    let pod = tapline.call(&path).await.pod;
    pod.ended().await;
    assert!(before_last_request.elapsed() >= Duration::from_secs(1));
    tapline.until_function("f", "nothing left", |listed| (listed.pods, listed.leases) == (0, 0)).await;
    assert_ne!(tapline.call(&path).await.pod, pod);
}

#[tokio::test]
async fn a_request_may_outlast_idletimeout() {
    let stage = Stage::new();
    stage.specs.apply(&hourglass());
    let path = stage.specs.apply(&Function::new("f").with("idletimeout", 1));
    let tapline = stage.run(&[]).await;
    let long = tapline.get(&format!("{path}?hold=long")).start();
    let pod = stage.probe.arrival("f", 1).await.pod;

    let_the_reaper_pass(&tapline).await;
    stage.probe.open("long");
    assert_eq!(long.reply().await.seen().pod, pod);
    pod.ended().await;
}

#[tokio::test]
async fn retain_pods_spares_that_many() {
    let stage = Stage::new();
    stage.specs.apply(&hourglass());
    let path = stage.specs.apply(&Function::new("f").with("idletimeout", 1).with("retainPods", 1));
    let tapline = stage.run(&[]).await;
    let burst = [(); 3].map(|()| tapline.get(&format!("{path}?hold=burst")).start());
    stage.probe.arrival("f", 3).await;
    stage.probe.open("burst");
    for call in burst {
        call.reply().await.ok();
    }

    let living = || stage.probe.pods("f").into_iter().filter(|pod| pod.is_alive()).collect::<Vec<_>>();
    until("the surplus pods to go", async || living().len() <= 1).await;
    let_the_reaper_pass(&tapline).await;
    assert_eq!(living(), [tapline.call(&path).await.pod]);
    assert_eq!(stage.probe.pods("f").len(), 3);
}

#[tokio::test]
async fn a_pod_started_for_a_caller_who_left_serves_the_next() {
    let stage = Stage::new();
    let path = stage.specs.apply(&Function::new("f").code("load_gate", "load"));
    let tapline = stage.run(&[]).await;
    let impatient = tapline.get(&path).start();
    until("the load to begin", async || !stage.probe.pods("f").is_empty()).await;
    impatient.hang_up().await;
    tapline.until_function("f", "no waiter", |listed| listed.waiters == 0).await;

    stage.probe.open("load");
    assert_eq!(vec![tapline.call(&path).await.pod], stage.probe.pods("f"));
    assert_eq!(stage.probe.calls("f").len(), 1);
}

#[tokio::test]
async fn a_pod_that_dies_fails_its_own_request_and_is_replaced() {
    let stage = Stage::new();
    let path = stage.specs.apply(&Function::new("f").with("concurrency", 1));
    let tapline = stage.run(&[]).await;
    tapline.post(&format!("{path}?crash")).body("x").await.assert_refusal(502, "function_error");
    let dead = stage.probe.pods("f")[0];
    dead.ended().await;
    assert_ne!(tapline.post(&path).body("x").await.seen().pod, dead);
}
