//! Both services are replaced under load.

use serde_json::json;

use super::{
    harness::{Load, Pod, Release, SYSTEM, Site},
    restart::{hold, let_go},
};
use crate::harness::{Call, Function, Wire, until};

#[tokio::test]
#[ignore = "needs a Kubernetes control plane and helm"]
async fn rolling_either_service_fails_no_request() {
    let site = Site::bare().await;
    let tapline = site.install_as_given(json!({})).await;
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
    let mut socket = Wire::tunnel(addresses[0], &format!("{}?tunnel", long.path())).await;
    let held = hold(&site, &addresses[1..], &long, "rolled").await;
    let roll = async |component: &str| {
        let path = format!("/apis/apps/v1/namespaces/{SYSTEM}/deployments/tapline-{component}");
        site.api.patch(&path, json!({"spec": {"template": {"metadata": {"annotations": {"rolled": "yes"}}}}})).await;
    };

    roll("executor").await;
    assert!(tapline.pods("executor").await.iter().all(|pod| !executors.contains(pod)));
    load.advance(5).await;

    roll("router").await;
    let leaving = |pods: &[Pod]| pods.iter().filter(|pod| routers.contains(pod) && pod.is_terminating()).count() == 2;
    site.api.until_pods(SYSTEM, &Release::selector("router"), "leaving", leaving).await;
    for address in addresses {
        until("the drain to begin", async || tokio::net::TcpStream::connect(address).await.is_err()).await;
    }
    socket.assert_echoes().await;
    drop(socket);
    let_go(&site, held, "rolled").await;
    assert!(tapline.pods("router").await.iter().all(|pod| !routers.contains(pod)));
    load.advance(5).await;
    load.stop().await;

    Call::new(tapline.service, "GET", &long.path()).await.ok();
    println!("{} requests, none failed", site.probe.calls("f").len());
    for name in ["f", "long"] {
        assert_eq!(site.probe.pods(name).len(), 1, "{name}");
        assert!(site.probe.most_at_once(name) <= 2, "{name}");
    }
    site.assert_nothing_was_forbidden();
}
