//! `helm upgrade` to another image replaces the services and the pools, and nothing else.

use serde_json::{Value, json};

use super::harness::{Load, Pod, SYSTEM, Site};
use crate::harness::Function;

async fn certificates(site: &Site) -> Vec<Value> {
    let secrets = site.api.list(&format!("/api/v1/namespaces/{SYSTEM}/secrets")).await;
    secrets.iter().filter(|secret| secret["type"] == "kubernetes.io/tls").map(|secret| secret["data"].clone()).collect()
}

fn runs_next_image(pod: &Pod) -> bool {
    pod.0["spec"]["containers"].as_array().unwrap().iter().any(|container| container["image"] == "tapline:next")
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane and helm"]
async fn an_upgrade_keeps_certificates_and_specialized_pods() {
    let site = Site::bare().await;
    let tapline = site.install(json!({})).await;
    let function = Function::new("f").with("concurrency", 1);
    tapline.deploy(&function).await;
    let mut load = Load::start(&[tapline.service], &function.path());
    load.advance(1).await;
    let pods = site.api.settled("default", "functionName=f", 1).await;
    let issued = certificates(&site).await;
    assert!(!issued.is_empty());

    let tapline = site.install(json!({"image": {"tag": "next"}})).await;
    assert!(runs_next_image(&tapline.executor().await) && tapline.pods("router").await.iter().all(runs_next_image));
    let rolled = |pods: &[Pod]| matches!(pods, [pod] if pod.is_ready() && runs_next_image(pod));
    site.api.until_pods("default", "!functionName", "of the next image", rolled).await;
    load.advance(5).await;
    load.stop().await;

    assert!(certificates(&site).await == issued, "the certificates have changed");
    assert_eq!(site.api.settled("default", "functionName=f", 1).await, pods);
    assert_eq!((site.probe.pods("f").len(), site.probe.most_at_once("f")), (1, 1));
    let cold = Function::new("cold");
    tapline.deploy(&cold).await;
    tapline.call(&cold).await.ok();
    site.assert_nothing_was_forbidden();
}
