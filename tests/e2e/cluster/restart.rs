//! The executor is killed under load: no request fails, no pod is lost and no limit is passed.

use rustix::process::Signal;
use serde_json::json;

use super::harness::{Load, Pod, Release, SYSTEM, TestCluster};
use crate::harness::Function;

#[tokio::test]
#[ignore = "needs a Kubernetes control plane and helm"]
async fn killing_the_executor_under_load_loses_no_request_and_no_pod() {
    let cluster = TestCluster::start().await;
    let tapline = cluster.install(json!({})).await;
    let function = Function::new("f").with("concurrency", 2).with("requestsPerPod", 2);
    tapline.deploy(&function).await;
    let routers = tapline.routers().await;
    cluster.finish_requests(cluster.hold_requests(&routers.repeat(2), &function, "warming").await, "warming").await;
    let pods = cluster.api.until_ready_pods("default", "functionName=f", 2).await;

    // Each router has two of the four slots: one stays busy throughout, and the other carries the load.
    let held = cluster.hold_requests(&routers, &function, "absence").await;
    let mut load = Load::start(&routers, &function.path());
    let executor = tapline.executor().await;
    let executors = Release::selector("executor");
    // Stopped first, so that it can neither shut down in order nor be restarted.
    executor.signal("executor", Signal::STOP);
    tapline.scale("executor", 0).await;
    cluster.api.until_pods(SYSTEM, &executors, "terminating", |pods| pods.iter().all(Pod::is_terminating)).await;
    executor.signal("executor", Signal::KILL);
    cluster.api.until_ready_pods(SYSTEM, &executors, 0).await;
    load.advance(20).await;

    // A new router has no lease, so its answers show that the next executor lends the pods that it found.
    tapline.scale("executor", 1).await;
    tapline.scale("router", 3).await;
    let mut overload = Load::start(&tapline.routers().await.repeat(2), &function.path());
    overload.advance(5).await;
    cluster.finish_requests(held, "absence").await;

    // Now while slots are passing from router to router, and with a restart in the same pod.
    let held = cluster.hold_requests(&routers, &function, "crash").await;
    tapline.executor().await.signal("executor", Signal::KILL);
    let restarted = |pods: &[Pod]| pods[0].container("executor")["restartCount"] == 1 && pods[0].is_ready();
    cluster.api.until_pods(SYSTEM, &executors, "restarted", restarted).await;
    overload.advance(5).await;
    cluster.finish_requests(held, "crash").await;

    let cold = Function::new("cold");
    tapline.deploy(&cold).await;
    tapline.call(&cold).await.ok();
    load.stop().await;
    overload.stop().await;
    assert_eq!(cluster.api.until_ready_pods("default", "functionName=f", 2).await, pods);
    assert_eq!((cluster.probe.pods("f").len(), cluster.probe.most_at_once("f")), (2, 2));
    cluster.assert_nothing_was_forbidden();
}
