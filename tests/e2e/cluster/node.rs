//! Tests the test cluster itself, because a bug in it could let the other tests pass for the wrong reason.

use std::time::Instant;

use rustix::process::Signal;

use super::harness::{Api, Cluster, Pod, launcher_pid};
use crate::harness::until;

const PODS: &str = "
apiVersion: v1
kind: Pod
metadata: {name: stubborn, labels: {test: running}}
spec:
  terminationGracePeriodSeconds: 3
  containers:
    - {name: main, image: probe-env, readinessProbe: {tcpSocket: {port: 8888}}, lifecycle: {preStop: {sleep: {seconds: 3}}}}
---
apiVersion: v1
kind: Pod
metadata: {name: waiting, labels: {test: running}}
spec:
  containers: [{name: main, image: pause}]
---
apiVersion: v1
kind: Pod
metadata: {name: broken, labels: {test: broken}}
spec:
  containers:
    - {name: unknown, image: unknown}
    - {name: unset, image: pause, envFrom: [{secretRef: {name: absent}}]}
    - {name: greedy, image: pause, resources: {limits: {memory: 64Ki}}}
    - {name: deaf, image: pause, livenessProbe: {tcpSocket: {port: 8888}}}
";

#[tokio::test]
#[ignore = "needs a Kubernetes control plane"]
async fn the_node_reports_faults_honours_grace_periods_and_leaves_nothing_behind() {
    let cluster = Cluster::start();
    let api = Api(cluster.client().await);
    cluster.apply(PODS).await;
    let reported = |pods: &[Pod]| {
        let reason = |container| &pods[0].container(container)["state"]["waiting"]["reason"];
        reason("unknown") == "ErrImagePull"
            && reason("unset") == "CreateContainerConfigError"
            && pods[0].container("greedy")["lastState"]["terminated"]["reason"] == "OOMKilled"
            && pods[0].container("greedy")["lastState"]["terminated"]["exitCode"] == 137
            && pods[0].container("deaf")["started"] == true
    };
    api.until_pods("default", "test=broken", "reported", reported).await;
    let [stubborn, waiting] = api.until_ready_pods("default", "test=running", 2).await.try_into().unwrap();

    launcher_pid(&cluster).signal(Signal::USR1);
    until("the API server to stop", async || api.0.apiserver_version().await.is_err()).await;
    launcher_pid(&cluster).signal(Signal::USR2);
    let readiness = || http::Request::get("/readyz").body(Vec::new()).unwrap();
    until("the API server to be back", async || api.0.request_text(readiness()).await.is_ok()).await;

    let deleted_at = Instant::now();
    api.delete(&stubborn.path()).await;
    api.delete(&format!("{}?gracePeriodSeconds=1", stubborn.path())).await;
    api.until_ready_pods("default", "test=running", 1).await;
    // The hook takes all of the first grace period, and SIGKILL follows SIGTERM by 2 s.
    assert!(deleted_at.elapsed().as_secs() >= 5 && !stubborn.pid("main").is_alive());
    assert_eq!(api.pods("default", "test=broken").await[0].container("deaf")["ready"], false);

    let survivor = waiting.pid("main");
    assert!(survivor.is_alive());
    launcher_pid(&cluster).signal(Signal::KILL);
    survivor.until_ended().await;
    until("the API server to end", async || api.0.apiserver_version().await.is_err()).await;
}
