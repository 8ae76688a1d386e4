//! A warm request costs no call to the executor and no new connection.

use rustix::process::Signal;

use crate::harness::{Fixture, Function};

const LEASE_STREAMS: &str = "tapline_lease_streams_total";

#[tokio::test]
async fn a_thousand_warm_requests_open_no_lease_stream_and_no_connection() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::new("f"));
    let tapline = fixture.run(&[]).await;
    let pod = tapline.call(&path).await.pod;
    assert_eq!(tapline.counter(LEASE_STREAMS, "f").await, 1);

    for _ in 0..1000 {
        assert_eq!(tapline.call(&path).await.pod, pod);
    }
    assert_eq!(tapline.counter(LEASE_STREAMS, "f").await, 1);
    assert_eq!(fixture.probe.connections("f"), 1);
}

#[tokio::test]
async fn warm_requests_are_served_while_the_executor_is_frozen() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::new("f"));
    let mut executor = fixture.executor(&[]).await;
    let router = executor.add_router(&[]).await;
    let pod = router.call(&path).await.pod;

    executor.process.signal(Signal::STOP);
    for _ in 0..20 {
        assert_eq!(router.call(&path).await.pod, pod);
    }
}

#[tokio::test]
async fn lease_keep_zero_takes_one_lease_for_each_request() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::new("f"));
    let tapline = fixture.run(&["--lease-keep", "0"]).await;
    for _ in 0..50 {
        tapline.call(&path).await;
    }
    assert_eq!(tapline.counter(LEASE_STREAMS, "f").await, 50);
    assert_eq!(fixture.probe.pods("f").len(), 1);
    tapline.until_function("f", "its pod and no lease", |listed| (listed.pods, listed.leases) == (1, 0)).await;
}

#[tokio::test]
async fn a_lease_goes_back_after_lease_keep_and_its_pod_stays() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::new("f"));
    let tapline = fixture.run(&["--lease-keep", "200ms"]).await;
    let pod = tapline.call(&path).await.pod;
    tapline.until_function("f", "no lease", |listed| listed.leases == 0).await;
    assert_eq!(tapline.call(&path).await.pod, pod);
    assert_eq!(tapline.counter(LEASE_STREAMS, "f").await, 2);
}
