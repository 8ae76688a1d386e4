//! With `spec.state.sticky`, a key reaches the same pod through any router.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use serde_json::json;

use crate::harness::{Fixture, Function, Pid, Service, eventually};

const PASSED_OVER: &str = "tapline_sticky_passed_over_total";
const LEASE_STREAMS: &str = "tapline_lease_streams_total";
/// After this long, a request takes any pod.
const WAIT_FOR_POD: Duration = Duration::from_millis(250);

fn keys() -> impl Iterator<Item = String> {
    (0..24).map(|number| format!("secret-session-{number}"))
}

/// Sends the key in a header and in a parameter. A request that a busy machine held up for too long is sent again.
async fn pod_of_key(router: &Service, path: &str, key: &str) -> Pid {
    eventually("a request that is still waiting for its own pod when it is served", async || {
        let sent = Instant::now();
        let pod = router.get(&format!("{path}?session={key}")).header("x-session", key).await.seen().pod;
        (sent.elapsed() < WAIT_FOR_POD).then_some(pod)
    })
    .await
}

async fn pods_of_keys(router: &Service, path: &str) -> Vec<Pid> {
    let mut pods = Vec::new();
    for key in keys() {
        pods.push(pod_of_key(router, path, &key).await);
    }
    pods
}

#[tokio::test]
async fn a_key_keeps_its_pod_through_two_routers_until_that_is_full_or_gone() {
    let fixture = Fixture::new();
    let function = Function::new("f").with("state.sticky", json!({"source": "header", "name": "X-Session"}));
    let path = fixture.specs.apply(&function.with("concurrency", 3));
    let executor = fixture.executor(&["--log", "debug"]).await;
    let [a, b] = [executor.add_router(&["--log", "debug"]).await, executor.add_router(&[]).await];
    let client = executor.client().await;
    client.warm("default", "f", 3).await.unwrap();

    // Each router has to get every slot back from the other, which keeps it idle.
    let pods = pods_of_keys(&a, &path).await;
    assert!(pods.iter().collect::<BTreeSet<_>>().len() > 1);
    assert_eq!(pods_of_keys(&b, &path).await, pods);
    let streams = executor.counter(LEASE_STREAMS, "f").await;
    let passed_over = b.counter(PASSED_OVER, "f").await;
    assert_eq!(pods_of_keys(&b, &path).await, pods);
    assert_eq!(executor.counter(LEASE_STREAMS, "f").await, streams, "a warm request calls the executor");
    assert_eq!(b.counter(PASSED_OVER, "f").await, passed_over);

    // A client's lease is on the same pod as the routers' requests, which then have to take another.
    let key = keys().next().unwrap();
    let lease = client.lease_with_key(&executor.function("f").await.meta, &key).await.unwrap();
    let passed_over = a.counter(PASSED_OVER, "f").await;
    assert_ne!(a.get(&path).header("x-session", &key).await.seen().pod, pods[0]);
    assert_eq!(a.counter(PASSED_OVER, "f").await, passed_over + 1);

    client.drain(lease.pod()).await.unwrap();
    lease.release().await;
    for (before, after) in pods.iter().zip(pods_of_keys(&b, &path).await) {
        assert_eq!(*before == after, *before != pods[0], "only the keys of the pod that went may move");
    }

    join_all([&a, &b, &a, &b].map(|router| pods_of_keys(router, &path))).await;
    assert_eq!(fixture.probe.most_at_once("f"), 1);
    assert!([&executor, &a].iter().all(|service| !service.process.log().contains("secret-session")));
}

#[tokio::test]
async fn a_key_keeps_its_replica_through_two_routers() {
    let fixture = Fixture::new();
    let strategy = json!({"ExecutorType": "newdeploy", "MinScale": 3, "MaxScale": 3});
    let function = Function::new("f").with("state.sticky", json!({"source": "queryparam", "name": "session"}));
    let path = fixture.specs.apply(&function.with("InvokeStrategy.ExecutionStrategy", strategy));
    let executor = fixture.executor(&[]).await;
    let [a, b] = [executor.add_router(&[]).await, executor.add_router(&["--lease-keep", "0"]).await];
    executor.until_function("f", "three replicas", |listed| listed.pods == 3).await;

    let pods = pods_of_keys(&a, &path).await;
    assert!(pods.iter().collect::<BTreeSet<_>>().len() > 1);
    assert_eq!(pods_of_keys(&b, &path).await, pods);
}
