//! The leader is stopped, killed, frozen and cut off from the API server, under load.

use std::{fs, net::SocketAddr, time::Instant};

use rustix::process::Signal;
use serde_json::{Value, json};
use tapline::contract::{Client, Error};
use tokio::net::TcpStream;

use super::harness::{GRPC_PORT, LEASE, Load, Pod, Release, SYSTEM, TestCluster, launcher_pid};
use crate::harness::{Call, Function, eventually, until, with_timeout};

const FISSION_API_PORT: u16 = 8888;

/// Each router holds one of the function's two slots.
async fn warm(cluster: &TestCluster, tapline: &Release<'_>) -> (Function, Vec<SocketAddr>, Vec<Pod>) {
    let function = Function::new("f").with("concurrency", 1).with("requestsPerPod", 2);
    tapline.deploy(&function).await;
    let routers = tapline.routers().await;
    cluster.finish_requests(cluster.hold_requests(&routers, &function, "warming").await, "warming").await;
    (function, routers, cluster.api.until_ready_pods("default", "functionName=f", 1).await)
}

async fn assert_undisturbed(cluster: &TestCluster, pods: &[Pod]) {
    assert_eq!(cluster.api.until_ready_pods("default", "functionName=f", 1).await, pods);
    assert_eq!((cluster.probe.pods("f").len(), cluster.probe.most_at_once("f")), (1, 2));
}

async fn leads(executor: &Pod) -> bool {
    Call::new(executor.address(8080), "GET", "/metrics").await.ok().contains("\ntapline_leader 1")
}

fn has_any_executor_logged(cluster: &TestCluster, text: &str) -> bool {
    let mut logs = glob::glob(cluster.file("logs/*/*/executor*.log").to_str().unwrap()).unwrap().flatten();
    logs.any(|log| fs::read_to_string(log).is_ok_and(|log| log.contains(text)))
}

async fn client_of(executor: &Pod) -> Client {
    let url = executor.address(GRPC_PORT).to_string();
    eventually("a way to the leader", async || Client::connect(&url).await.ok()).await
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane and helm"]
async fn a_standby_takes_over_from_a_stopped_and_from_a_killed_leader() {
    let cluster = TestCluster::start().await;
    let tapline = cluster.install_as_given(json!({})).await;
    let (function, routers, pods) = warm(&cluster, &tapline).await;
    let mut load = Load::start(&routers, &function.path());
    for (name, signal) in [("sigterm", Signal::TERM), ("sigkill", Signal::KILL)] {
        let cold = Function::new(name);
        tapline.deploy(&cold).await;
        cluster.api.until_ready_pods("default", "!functionName", 1).await;
        let executors = tapline.pods("executor").await;
        let leader = tapline.leader_after(None).await;
        assert_eq!(executors.len(), 2);
        // A pod's status has times in whole seconds, so it cannot show that a leader ended in the second when it began.
        let second_of = |lease: &Value, time: &str| lease["spec"][time].as_str().unwrap()[..19].to_owned();
        cluster.api.until(LEASE, "a renewal", |it| second_of(it, "renewTime") > second_of(it, "acquireTime")).await;
        let process = leader.pid("executor");
        let began = Instant::now();
        leader.signal("executor", signal);
        process.until_ended().await;
        tapline.call(&cold).await.ok();
        println!("a cold request was answered {:?} after {name}", began.elapsed());
        load.advance(5).await;
        assert_eq!((cluster.probe.pods(name).len(), cluster.probe.calls(name).len()), (1, 1));
    }
    load.stop().await;
    assert_undisturbed(&cluster, &pods).await;
    assert!(has_any_executor_logged(&cluster, "since its holder has ended"));
    cluster.assert_nothing_was_forbidden();

    cluster.helm(&["uninstall", "tapline"]).await;
    cluster.api.until_ready_pods(SYSTEM, &Release::selector("executor"), 0).await;
    let report = cluster.tapline(&format!("cleanup --own-namespace {SYSTEM} --grace 1s")).await;
    assert!(report.code == Some(0) && report.mentions("removing Lease"), "{report}");
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane and helm"]
async fn a_frozen_leader_wakes_as_a_standby_and_redirects_its_callers() {
    let cluster = TestCluster::start().await;
    let values = json!({"tls": {"source": "none"}, "executor": {"fissionApi": {"enabled": true}}});
    let tapline = cluster.install_as_given(values).await;
    let (function, routers, pods) = warm(&cluster, &tapline).await;
    let cold = Function::one_slot("cold");
    tapline.deploy(&cold).await;
    let mut load = Load::start(&routers, &function.path());
    let old = tapline.leader_after(None).await;
    let client = client_of(&old).await;
    let meta = client.function("default", "cold").await.unwrap();

    // The acquire is in the old leader's socket when it wakes, and the function's one slot is by then busy.
    let began = Instant::now();
    old.signal("executor", Signal::STOP);
    let late = tokio::spawn({
        let client = client.clone();
        async move { client.lease(&meta).await }
    });
    let held = cluster.hold_requests(&routers[..1], &cold, "frozen").await;
    println!("a cold request arrived {:?} after SIGSTOP", began.elapsed());
    let new = tapline.leader_after(Some(&old)).await;
    old.signal("executor", Signal::CONT);
    let refusal = with_timeout("a refusal", late).await.unwrap().unwrap_err();
    assert!(matches!(refusal, Error::Standby(_) | Error::Unreachable(_)), "{refusal}");

    // Until it has seen the new holder of the Lease, the old leader still answers for its expired term.
    until("the old leader to step down", async || has_any_executor_logged(&cluster, "no longer leading")).await;
    // Each of these knows only the old leader's address.
    eventually("the client to follow", async || client.function("default", "cold").await.ok()).await;
    let status = cluster.tapline(&format!("status --executor {}", old.address(GRPC_PORT))).await;
    assert!(status.code == Some(0) && status.mentions("cold"), "{status}");
    assert_eq!((leads(&old).await, leads(&new).await), (false, true));
    assert!(TcpStream::connect(old.address(FISSION_API_PORT)).await.is_err());
    Call::new(new.address(FISSION_API_PORT), "GET", "/healthz").await.ok();

    cluster.finish_requests(held, "frozen").await;
    load.advance(5).await;
    load.stop().await;
    assert_undisturbed(&cluster, &pods).await;
    assert_eq!((cluster.probe.pods("cold").len(), cluster.probe.most_at_once("cold")), (1, 1));
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane and helm"]
async fn without_the_api_server_the_last_leader_lends_on_and_then_leads_again() {
    let cluster = TestCluster::start().await;
    let tapline = cluster.install_as_given(json!({"tls": {"source": "none"}})).await;
    let (function, routers, pods) = warm(&cluster, &tapline).await;
    let cold = Function::new("cold");
    tapline.deploy(&cold).await;
    let mut load = Load::start(&routers, &function.path());
    let executors = tapline.pods("executor").await;
    let leader = tapline.leader_after(None).await;
    let client = client_of(&leader).await;
    let launcher = launcher_pid(&cluster.control_plane);

    launcher.signal(Signal::USR1);
    until("the term to expire", async || !leads(&leader).await).await;
    let meta = client.function("default", "f").await.unwrap();
    assert_eq!(client.lease(&meta).await.unwrap_err(), Error::Standby(None));
    load.advance(20).await;
    assert_eq!(Call::new(routers[0], "GET", &cold.path()).await.status, 503);

    let began = Instant::now();
    launcher.signal(Signal::USR2);
    until("a cold start", async || Call::new(routers[0], "GET", &cold.path()).await.status == 200).await;
    println!("a cold request was answered {:?} after the API server was started", began.elapsed());
    load.advance(5).await;
    load.stop().await;
    assert!(executors.iter().all(|executor| executor.pid("executor").is_alive()));
    tapline.leader_after(None).await;
    assert_undisturbed(&cluster, &pods).await;
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane and helm"]
async fn a_router_whose_pod_has_ended_is_lost_although_its_connection_stays_open() {
    let cluster = TestCluster::start().await;
    let tapline = cluster.install(json!({})).await;
    let function = Function::one_slot("f");
    tapline.deploy(&function).await;
    let pods = tapline.pods("router").await;
    let routers = tapline.routers().await;
    let old = Call::new(routers[0], "GET", &function.path()).await.seen().pod;

    // As on a node that has lost its network: the process falls silent, and only the pod's status says more.
    pods[0].signal("router", Signal::STOP);
    let began = Instant::now();
    cluster.api.patch(&format!("{}/status", pods[0].path()), json!({"status": {"phase": "Failed"}})).await;
    assert_ne!(Call::new(routers[1], "GET", &function.path()).await.seen().pod, old);
    println!("from the end of a router's pod to an answer from its slot: {:.2?}", began.elapsed());
    assert!(has_any_executor_logged(&cluster, "a router's pod has ended"));
    cluster.assert_nothing_was_forbidden();
}
