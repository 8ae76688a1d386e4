//! The executor is killed under load: no request fails, no pod is lost and no limit is passed.

use std::net::SocketAddr;

use rustix::process::Signal;
use serde_json::json;

use super::harness::{Load, Pod, Release, SYSTEM, Site};
use crate::harness::{Call, Function, Pending, until};

/// Returns once one request for each address is in the function, waiting at the gate.
pub async fn hold(site: &Site, routers: &[SocketAddr], function: &Function, gate: &str) -> Vec<Pending> {
    let target = format!("{}?hold={gate}", function.path());
    let held = routers.iter().map(|&router| Call::new(router, "GET", &target).start()).collect();
    let arrived = || site.probe.calls(&function.name).iter().filter(|seen| seen.target.ends_with(gate)).count();
    until("the held requests to arrive", async || arrived() == routers.len()).await;
    held
}

pub async fn let_go(site: &Site, held: Vec<Pending>, gate: &str) {
    site.probe.open(gate);
    for request in held {
        request.reply().await.ok();
    }
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane and helm"]
async fn killing_the_executor_under_load_loses_no_request_and_no_pod() {
    let site = Site::bare().await;
    let tapline = site.install(json!({})).await;
    let function = Function::new("f").with("concurrency", 2).with("requestsPerPod", 2);
    tapline.deploy(&function).await;
    let routers = tapline.routers().await;
    let_go(&site, hold(&site, &routers.repeat(2), &function, "warming").await, "warming").await;
    let pods = site.api.settled("default", "functionName=f", 2).await;

    // Each router has two of the four slots: one stays busy throughout, and the other carries the load.
    let held = hold(&site, &routers, &function, "absence").await;
    let mut load = Load::start(&routers, &function.path());
    let executor = tapline.executor().await;
    let executors = Release::selector("executor");
    // Stopped first, so that it can neither shut down in order nor be restarted.
    executor.signal("executor", Signal::STOP);
    tapline.scale("executor", 0).await;
    site.api.until_pods(SYSTEM, &executors, "terminating", |pods| pods.iter().all(Pod::is_terminating)).await;
    executor.signal("executor", Signal::KILL);
    site.api.settled(SYSTEM, &executors, 0).await;
    load.advance(20).await;

    // A new router has no lease, so its answers show that the next executor lends the pods that it found.
    tapline.scale("executor", 1).await;
    tapline.scale("router", 3).await;
    let mut overload = Load::start(&tapline.routers().await.repeat(2), &function.path());
    overload.advance(5).await;
    let_go(&site, held, "absence").await;

    // Now while slots are passing from router to router, and with a restart in the same pod.
    let held = hold(&site, &routers, &function, "crash").await;
    tapline.executor().await.signal("executor", Signal::KILL);
    let restarted = |pods: &[Pod]| pods[0].container("executor")["restartCount"] == 1 && pods[0].is_ready();
    site.api.until_pods(SYSTEM, &executors, "restarted", restarted).await;
    overload.advance(5).await;
    let_go(&site, held, "crash").await;

    let cold = Function::new("cold");
    tapline.deploy(&cold).await;
    tapline.call(&cold).await.ok();
    load.stop().await;
    overload.stop().await;
    assert_eq!(site.api.settled("default", "functionName=f", 2).await, pods);
    assert_eq!((site.probe.pods("f").len(), site.probe.most_at_once("f")), (2, 2));
    site.assert_nothing_was_forbidden();
}
