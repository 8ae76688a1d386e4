//! The executor's limits on what one namespace, one Environment or one gRPC client can take.

use tapline::contract::Error;

use crate::harness::{Fixture, Function, eventually};

#[tokio::test]
async fn a_namespace_at_its_limit_gets_429_until_a_pod_is_idle_and_others_are_served() {
    let fixture = Fixture::new();
    let [busy, late] = ["busy", "late"].map(|name| fixture.specs.apply(&Function::new(name).namespace("greedy")));
    let quiet = fixture.specs.apply(&Function::new("quiet"));
    let executor = fixture.executor(&["--max-namespace-pods", "5,greedy=2"]).await;
    let router = executor.add_router(&[]).await;

    let held: Vec<_> = (0..4).map(|_| router.get(&format!("{busy}?hold=end")).start()).collect();
    fixture.probe.until_request("busy", 2).await;
    let refused = router.get(&late).await;
    refused.assert_router_error(429, "capacity_exceeded");
    assert!(refused.header("retry-after").is_some());
    assert_eq!(executor.counter("tapline_pod_limit_refusals_total", "late").await, 1);
    assert!(executor.function("late").await.last_error.unwrap().contains("namespace greedy is at its limit of 2 pods"));
    router.call(&quiet).await;

    fixture.probe.open("end");
    for call in held {
        call.reply().await.ok();
    }
    eventually("an idle pod to give way", async || (router.get(&late).await.status == 200).then_some(())).await;
    executor.until_function("busy", "one pod", |it| (it.pods, it.draining_pods) == (1, 0)).await;
    assert_eq!(["busy", "late"].map(|name| fixture.probe.pods(name).len()), [2, 1]);
}

#[tokio::test]
async fn warming_stops_at_an_environments_limit_and_names_it() {
    let fixture = Fixture::new();
    fixture.specs.apply(&Function::new("f"));
    let service = fixture.run(&["--max-environment-pods", "default/probe=2"]).await;
    let error = service.client().await.warm("default", "f", 3).await.unwrap_err();
    assert!(matches!(&error, Error::LimitReached(why) if why.contains("environment default/probe")), "{error}");
    assert_eq!(service.function("f").await.pods, 2);
}

#[tokio::test]
async fn one_client_has_a_limited_number_of_leases_over_all_of_its_connections() {
    let fixture = Fixture::new();
    fixture.specs.apply(&Function::new("f").with("requestsPerPod", 10));
    let executor = fixture.executor(&["--max-client-leases", "2"]).await;
    let first = executor.client().await;
    let second = executor.client().await;
    let function = first.function("default", "f").await.unwrap();
    let _kept = first.lease(&function).await.unwrap();
    let released = second.lease(&function).await.unwrap();

    let error = first.lease(&function).await.unwrap_err();
    assert!(matches!(&error, Error::LimitReached(why) if why.contains("--max-client-leases")), "{error}");
    released.release().await;
    drop(eventually("room for another lease", async || first.lease(&function).await.ok()).await);
}
