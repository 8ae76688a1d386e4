//! A warm request costs no call to the executor and no new connection.

use rustix::process::Signal;

use crate::harness::{Function, Stage, until};

const LEASE_STREAMS: &str = "tapline_lease_streams_total";

#[tokio::test]
async fn a_thousand_warm_requests_open_no_lease_stream_and_no_connection() {
    let stage = Stage::new();
    let path = stage.specs.apply(&Function::new("f"));
    let tapline = stage.run(&[]).await;
    let pod = tapline.call(&path).await.pod;
    assert_eq!(tapline.counter(LEASE_STREAMS, "f").await, 1);

    for _ in 0..1000 {
        assert_eq!(tapline.call(&path).await.pod, pod);
    }
    assert_eq!(tapline.counter(LEASE_STREAMS, "f").await, 1);
    assert_eq!(stage.probe.connections("f"), 1);
}

#[tokio::test]
async fn warm_requests_are_served_while_the_executor_is_frozen() {
    let stage = Stage::new();
    let path = stage.specs.apply(&Function::new("f"));
    let mut executor = stage.executor(&[]).await;
    let router = executor.add_router(&[]).await;
    let pod = router.call(&path).await.pod;

    executor.process.signal(Signal::STOP);
    for _ in 0..20 {
        assert_eq!(router.call(&path).await.pod, pod);
    }
}

#[tokio::test]
async fn lease_keep_zero_takes_one_lease_for_each_request() {
    let stage = Stage::new();
    let path = stage.specs.apply(&Function::new("f"));
    let tapline = stage.run(&["--lease-keep", "0"]).await;
    for _ in 0..50 {
        tapline.call(&path).await;
    }
    assert_eq!(tapline.counter(LEASE_STREAMS, "f").await, 50);
    assert_eq!(stage.probe.pods("f").len(), 1);
    tapline.until_function("f", "its pod and no lease", |listed| (listed.pods, listed.leases) == (1, 0)).await;
}

#[tokio::test]
async fn a_lease_goes_back_after_lease_keep_and_its_pod_stays() {
    let stage = Stage::new();
    let path = stage.specs.apply(&Function::new("f"));
    let tapline = stage.run(&["--lease-keep", "200ms"]).await;
    let pod = tapline.call(&path).await.pod;
    tapline.until_function("f", "no lease", |listed| listed.leases == 0).await;
    assert_eq!(tapline.call(&path).await.pod, pod);
    assert_eq!(tapline.counter(LEASE_STREAMS, "f").await, 2);
}

#[tokio::test]
async fn fissions_counters_count_calls_errors_and_cold_starts() {
    let stage = Stage::new();
    let path = stage.specs.apply(&Function::new("f"));
    let other = stage.specs.apply(&Function::new("other"));
    let tapline = stage.run(&[]).await;
    tapline.call(&other).await;
    for status in [200, 500, 200, 503, 201] {
        assert_eq!(tapline.get(&format!("{path}?status={status}")).await.status, status);
    }
    until("five counted calls", async || tapline.counter("fission_function_calls_total", "f").await == 5).await;
    assert_eq!(tapline.counter("fission_function_errors_total", "f").await, 2);
    assert_eq!(tapline.counter("fission_function_cold_starts_total", "f").await, 1);
}
