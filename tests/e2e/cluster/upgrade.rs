//! Upgrading or restarting the router and the executor under load fails no request and keeps the specialized pods.

use serde_json::{Value, json};

use super::harness::{Load, Pod, Release, SYSTEM, TestCluster};
use crate::harness::{Call, Function, RawConnection, until_not_listening};

async fn certificates(cluster: &TestCluster) -> Vec<Value> {
    let secrets = cluster.api.list(&format!("/api/v1/namespaces/{SYSTEM}/secrets")).await;
    secrets.iter().filter(|secret| secret["type"] == "kubernetes.io/tls").map(|secret| secret["data"].clone()).collect()
}

fn runs_next_image(pod: &Pod) -> bool {
    pod.0["spec"]["containers"].as_array().unwrap().iter().any(|container| container["image"] == "tapline:next")
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane and helm"]
async fn an_upgrade_keeps_certificates_and_specialized_pods() {
    let cluster = TestCluster::start().await;
    let tapline = cluster.install(json!({})).await;
    let function = Function::one_slot("f");
    tapline.deploy(&function).await;
    let mut load = Load::start(&[tapline.service], &function.path());
    load.advance(1).await;
    let pods = cluster.api.until_ready_pods("default", "functionName=f", 1).await;
    let issued = certificates(&cluster).await;
    assert!(!issued.is_empty());

    let tapline = cluster.install(json!({"image": {"tag": "next"}})).await;
    assert!(runs_next_image(&tapline.executor().await) && tapline.pods("router").await.iter().all(runs_next_image));
    let rolled = |pods: &[Pod]| matches!(pods, [pod] if pod.is_ready() && runs_next_image(pod));
    cluster.api.until_pods("default", "!functionName", "of the next image", rolled).await;
    load.advance(5).await;
    load.stop().await;

    assert!(certificates(&cluster).await == issued, "the certificates have changed");
    assert_eq!(cluster.api.until_ready_pods("default", "functionName=f", 1).await, pods);
    assert_eq!((cluster.probe.pods("f").len(), cluster.probe.most_at_once("f")), (1, 1));
    let cold = Function::new("cold");
    tapline.deploy(&cold).await;
    tapline.call(&cold).await.ok();
    cluster.assert_nothing_was_forbidden();
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane and helm"]
async fn rolling_either_service_fails_no_request() {
    let cluster = TestCluster::start().await;
    let tapline = cluster.install_as_given(json!({})).await;
    let function = Function::new("f").with("concurrency", 1).with("requestsPerPod", 2);
    let long = Function::new("long").with("concurrency", 1).with("requestsPerPod", 2).with("functionTimeout", 120);
    tapline.deploy(&function).await;
    tapline.deploy(&long).await;
    // More callers than slots, so that slots keep passing between routers.
    let mut load = Load::start(&[tapline.service; 3], &function.path());
    load.advance(5).await;
    let routers = tapline.pods("router").await;
    let executors = tapline.pods("executor").await;
    let addresses = tapline.routers().await;
    let mut socket = RawConnection::tunnel(addresses[0], &format!("{}?tunnel", long.path())).await;
    let held = cluster.hold_requests(&addresses[1..], &long, "rolled").await;
    let roll = async |component: &str| {
        let path = format!("/apis/apps/v1/namespaces/{SYSTEM}/deployments/tapline-{component}");
        cluster.api.patch(&path, json!({"spec": {"template": {"metadata": {"annotations": {"rolled": "yes"}}}}})).await;
    };

    roll("executor").await;
    assert!(tapline.pods("executor").await.iter().all(|pod| !executors.contains(pod)));
    load.advance(5).await;

    roll("router").await;
    let leaving = |pods: &[Pod]| pods.iter().filter(|pod| routers.contains(pod) && pod.is_terminating()).count() == 2;
    cluster.api.until_pods(SYSTEM, &Release::selector("router"), "leaving", leaving).await;
    for address in addresses {
        until_not_listening(address).await;
    }
    socket.assert_echoes().await;
    drop(socket);
    cluster.finish_requests(held, "rolled").await;
    assert!(tapline.pods("router").await.iter().all(|pod| !routers.contains(pod)));
    load.advance(5).await;
    load.stop().await;

    Call::new(tapline.service, "GET", &long.path()).await.ok();
    println!("{} requests, none failed", cluster.probe.calls("f").len());
    for name in ["f", "long"] {
        assert_eq!(cluster.probe.pods(name).len(), 1, "{name}");
        assert!(cluster.probe.most_at_once(name) <= 2, "{name}");
    }
    cluster.assert_nothing_was_forbidden();
}
