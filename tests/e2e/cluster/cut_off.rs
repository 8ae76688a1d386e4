//! Executors that each reach the API server through a relay, so that the leader alone can be cut off from it.

use std::{fs, time::Instant};

use serde_json::Value;

use super::harness::{Load, Pod, TestCluster};
use crate::{
    faults::relay::Relay,
    harness::{Function, Service, tapline, until},
};

async fn executor_behind_relay(cluster: &TestCluster, name: &str) -> (Service, Relay) {
    let mut kubeconfig: Value = serde_json::from_slice(&fs::read(&cluster.control_plane.kubeconfig).unwrap()).unwrap();
    let entry = &mut kubeconfig["clusters"][0]["cluster"];
    let server = entry["server"].as_str().unwrap().strip_prefix("https://").unwrap().parse().unwrap();
    let relay = Relay::start(server).await;
    entry["server"] = relay.url().replace("http:", "https:").into();
    entry["tls-server-name"] = server.ip().to_string().into();
    fs::write(cluster.file(name), kubeconfig.to_string()).unwrap();
    (Service::start(tapline().arg("executor").env("KUBECONFIG", cluster.file(name))).await, relay)
}

async fn until_leader_is(executor: &Service, leads: bool) {
    until("the executor's role", async || executor.gauge("tapline_leader").await == usize::from(leads)).await;
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane"]
async fn a_leader_that_is_cut_off_lends_its_pods_until_the_routers_move_to_the_next() {
    let cluster = TestCluster::with_crds().await;
    let function = Function::one_slot("f");
    let cold = Function::new("cold");
    cluster.apply(&function).await;
    cluster.apply(&cold).await;
    let (old, old_relay) = executor_behind_relay(&cluster, "old.kubeconfig").await;
    until_leader_is(&old, true).await;
    let (new, new_relay) = executor_behind_relay(&cluster, "new.kubeconfig").await;
    // The routers know only the standby's address, and it sends them on.
    let holder = new.add_router(&[]).await;
    let other = new.add_router(&[]).await;
    let pod = holder.call(&function.path()).await.pod;
    let is_adoptable = |pod: &Pod| pod.0["metadata"]["annotations"]["tapline.io/loaded"].is_string();
    cluster.api.until_pods("default", "functionName=f", "marked as loaded", |pods| pods.iter().any(is_adoptable)).await;

    // Packets are dropped, so no call to the API server fails before its time limit.
    old_relay.silence();
    new_relay.silence();
    until_leader_is(&old, false).await;
    assert_eq!(other.call(&function.path()).await.pod, pod);
    let newcomer = new.add_router(&[]).await;
    assert_eq!(newcomer.call(&function.path()).await.pod, pod);
    let asked = Instant::now();
    assert_eq!(other.get(&cold.path()).await.status, 503);
    println!("a cold start was refused after {:.2?}", asked.elapsed());
    assert!(old.function("cold").await.last_error.unwrap().contains("Kubernetes API server"));

    let routers = [&holder, &other, &newcomer].map(Service::router_address);
    let mut load = Load::start(&routers, &function.path());
    new_relay.cut();
    new_relay.resume();
    until_leader_is(&new, true).await;
    for router in [&holder, &other, &newcomer] {
        router.until_status(&cold.path(), 200).await;
    }
    load.advance(10).await;

    old_relay.cut();
    old_relay.resume();
    until("the old leader to stand by", async || old.process.log().contains("no longer leading")).await;
    load.advance(10).await;
    load.stop().await;
    assert_eq!((cluster.probe.pods("f"), cluster.probe.most_at_once("f")), (vec![pod], 1));
    cluster.api.until_ready_pods("default", "functionName=f", 1).await;
}
