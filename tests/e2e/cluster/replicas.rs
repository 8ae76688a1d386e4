//! `newdeploy` and `container` functions. The cluster has no autoscaler, so a test scales a Deployment as one would.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::harness::{Load, Pod, Release, SYSTEM, TestCluster, path_of};
use crate::harness::{Call, Function, PendingCall, Trigger, eventually, until};

const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/default/deployments";
const SERVICES: &str = "/api/v1/namespaces/default/services";
const AUTOSCALERS: &str = "/apis/autoscaling/v2/namespaces/default/horizontalpodautoscalers";

fn scaled(function: Function, kind: &str, min: u32, max: u32) -> Function {
    function.with("InvokeStrategy.ExecutionStrategy", json!({"ExecutorType": kind, "MinScale": min, "MaxScale": max}))
}

async fn owned(cluster: &TestCluster, list: &str, function: &str) -> Vec<Value> {
    cluster.api.list(&format!("{list}?labelSelector=functionName%3D{function}")).await
}

/// The path of the function's one object in the list.
async fn path_in(cluster: &TestCluster, list: &str, function: &str) -> String {
    let object =
        eventually(&format!("{function} in {list}"), async || owned(cluster, list, function).await.pop()).await;
    format!("{list}/{}", object["metadata"]["name"].as_str().unwrap())
}

/// Waits for exactly this many pods that are not terminating, all of them ready.
async fn serving(cluster: &TestCluster, function: &str, count: usize) -> Vec<Pod> {
    let staying = |pods: &[Pod]| pods.iter().filter(|pod| !pod.is_terminating()).cloned().collect::<Vec<_>>();
    let holds = |pods: &[Pod]| staying(pods).len() == count && staying(pods).iter().all(Pod::is_ready);
    staying(&cluster.api.until_pods("default", &format!("functionName={function}"), &format!("{count}"), holds).await)
}

/// Returns once each of so many replicas has a request waiting at the gate.
async fn occupy(
    cluster: &TestCluster,
    tapline: &Release<'_>,
    function: &Function,
    replicas: usize,
    gate: &str,
) -> Vec<PendingCall> {
    let target = format!("{}?hold={gate}", function.path());
    let mut held = Vec::new();
    let arrived = || cluster.probe.calls(&function.name).into_iter().filter(|seen| seen.target.ends_with(gate));
    until("every replica to get a request", async || {
        held.push(Call::new(tapline.service, "POST", &target).start());
        until("a held request to arrive", async || arrived().count() == held.len()).await;
        arrived().map(|seen| seen.pod).collect::<std::collections::BTreeSet<_>>().len() == replicas
    })
    .await;
    held
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane and helm"]
async fn a_function_wakes_from_zero_sleeps_again_and_is_deleted() {
    let cluster = TestCluster::start().await;
    let tapline = cluster.install(json!({})).await;
    let function = scaled(Function::new("f"), "newdeploy", 0, 3).with("idletimeout", 1);
    tapline.deploy(&function).await;
    let deployment = path_in(&cluster, DEPLOYMENTS, "f").await;
    for wakings in 1..=2 {
        cluster.api.until(&deployment, "no replicas", |deployment| deployment["spec"]["replicas"] == 0).await;
        serving(&cluster, "f", 0).await;
        assert_eq!(Call::new(tapline.service, "POST", &function.path()).body("once").await.seen().method, "POST");
        assert_eq!((cluster.probe.calls("f").len(), cluster.probe.pods("f").len()), (wakings, wakings));
    }
    let autoscaler = cluster.api.get(&path_in(&cluster, AUTOSCALERS, "f").await).await;
    assert_eq!((&autoscaler["spec"]["minReplicas"], &autoscaler["spec"]["maxReplicas"]), (&json!(1), &json!(3)));
    assert_eq!(cluster.api.get(&path_in(&cluster, SERVICES, "f").await).await["spec"]["ports"][0]["targetPort"], 8888);

    cluster.api.delete(&path_of(&function.function_object())).await;
    for list in [DEPLOYMENTS, SERVICES, AUTOSCALERS] {
        until(&format!("f to leave {list}"), async || owned(&cluster, list, "f").await.is_empty()).await;
    }
    cluster.assert_nothing_was_forbidden();
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane and helm"]
async fn scaling_and_rolling_under_load_cut_no_request() {
    let cluster = TestCluster::start().await;
    let tapline = cluster.install(json!({})).await;
    let function = scaled(Function::new("f"), "newdeploy", 1, 3);
    let mut environment = function.environment_object();
    environment["spec"]["runtime"]["container"] =
        json!({"name": "", "env": [{"name": "PROBE_HEEDS_TERM", "value": "1"}]});
    environment["spec"]["poolsize"] = 0.into();
    for object in [environment, function.package_object(), function.function_object()] {
        cluster.api.apply(&object).await;
    }
    cluster.api.apply(&Trigger::url(&TestCluster::url(&function), &function).object("f")).await;
    tapline.until_routed(&function, true).await;
    let mut load = Load::start(&tapline.routers().await, &function.path());
    load.advance(3).await;

    let deployment = path_in(&cluster, DEPLOYMENTS, "f").await;
    cluster.api.patch(&format!("{deployment}/scale"), json!({"spec": {"replicas": 3}})).await;
    let pods = serving(&cluster, "f", 3).await;

    // An edit to the scale alone reaches the autoscaler, and neither the pods nor their number.
    cluster.api.apply(&scaled(function.clone(), "newdeploy", 0, 5).function_object()).await;
    cluster
        .api
        .until(&path_in(&cluster, AUTOSCALERS, "f").await, "5 at most", |hpa| hpa["spec"]["maxReplicas"] == 5)
        .await;
    let held = occupy(&cluster, &tapline, &function, 3, "shrinking").await;
    assert_eq!((serving(&cluster, "f", 3).await, cluster.probe.pods("f").len()), (pods, 3));

    cluster.api.patch(&format!("{deployment}/scale"), json!({"spec": {"replicas": 2}})).await;
    serving(&cluster, "f", 2).await;
    load.advance(30).await;
    cluster.api.apply(&function.clone().code("version", 2).package_object()).await;
    until("the new code", async || tapline.call(&function).await.seen().version == 2).await;
    load.advance(10).await;
    serving(&cluster, "f", 2).await;
    cluster.finish_requests(held, "shrinking").await;
    load.stop().await;
    cluster.assert_nothing_was_forbidden();
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane and helm"]
async fn broken_code_stalls_its_rollout_and_a_restarted_runtime_is_replaced() {
    let cluster = TestCluster::start().await;
    let tapline = cluster.install(json!({})).await;
    let function = scaled(Function::new("f"), "newdeploy", 1, 1);
    tapline.deploy(&function.clone().code("load_error", "no such module")).await;
    assert_eq!(tapline.call(&function).await.status, 500);
    let pods = cluster.api.pods("default", "functionName=f").await;
    assert!(!pods.is_empty() && !pods.iter().any(Pod::is_ready), "{pods:?}");

    cluster.apply(&function).await;
    until("the mended code", async || tapline.call(&function).await.status == 200).await;
    let first = serving(&cluster, "f", 1).await.remove(0);
    first.signal("probe", Signal::KILL);
    cluster.api.until_pods("default", "functionName=f", "replaced", |pods| !pods.contains(&first)).await;
    let answered_by = tapline.call(&function).await.seen().pod;
    assert_eq!(answered_by, serving(&cluster, "f", 1).await[0].pid("probe"));
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane and helm"]
async fn a_container_function_serves_on_its_own_port_and_rolls_with_its_config_map() {
    let cluster = TestCluster::start().await;
    let tapline = cluster.install(json!({})).await;
    let settings = |version: u32| {
        let code = json!({"function": "web", "version": version}).to_string();
        let metadata = json!({"namespace": "default", "name": "web"});
        let data = json!({"PROBE_CODE": code, "PROBE_HEEDS_TERM": "1"});
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
    };
    // No grace period, and a container that is not named after the function.
    let container = json!({"name": "main", "image": "probe", "ports": [{"name": "web", "containerPort": 3000}]});
    let function = scaled(Function::new("web"), "container", 0, 2)
        .with("podspec", json!({"containers": [container]}))
        .with("configmaps", json!([{"namespace": "default", "name": "web"}]));
    let trigger = Trigger::url(&TestCluster::url(&function), &function).object("web");
    for object in [settings(1), function.function_object(), trigger] {
        cluster.api.apply(&object).await;
    }
    tapline.until_routed(&function, true).await;
    assert_eq!(tapline.call(&function).await.seen().version, 1);
    assert_eq!(serving(&cluster, "web", 1).await[0].0["spec"]["containers"].as_array().unwrap().len(), 1);

    let held = occupy(&cluster, &tapline, &function, 1, "rolling").await;
    cluster.api.apply(&settings(2)).await;
    until("the new settings", async || tapline.call(&function).await.seen().version == 2).await;
    serving(&cluster, "web", 1).await;
    cluster.finish_requests(held, "rolling").await;
    cluster.assert_nothing_was_forbidden();
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane and helm"]
async fn the_next_executor_keeps_replicas_loads_new_ones_and_removes_leftovers() {
    let cluster = TestCluster::start().await;
    let tapline = cluster.install(json!({"pods": {"lazyPools": true}})).await;
    let [function, deleted, unused] =
        ["f", "deleted", "unused"].map(|name| scaled(Function::new(name), "newdeploy", 1, 3));
    for each in [&unused, &function, &deleted] {
        tapline.deploy(each).await;
    }
    tapline.call(&deleted).await.ok();
    tapline.call(&function).await.ok();
    let first = serving(&cluster, "f", 1).await.remove(0);
    let mut load = Load::start(&tapline.routers().await, &function.path());
    load.advance(3).await;

    tapline.scale("executor", 0).await;
    cluster.api.until_ready_pods(SYSTEM, &Release::selector("executor"), 0).await;
    cluster.api.delete(&path_of(&deleted.function_object())).await;
    let deployment = path_in(&cluster, DEPLOYMENTS, "f").await;
    cluster.api.patch(&format!("{deployment}/scale"), json!({"spec": {"replicas": 2}})).await;
    load.advance(10).await;

    tapline.scale("executor", 1).await;
    assert!(serving(&cluster, "f", 2).await.contains(&first));
    cluster.finish_requests(occupy(&cluster, &tapline, &function, 2, "both").await, "both").await;
    until("the leftover to go", async || owned(&cluster, DEPLOYMENTS, "deleted").await.is_empty()).await;
    load.stop().await;
    assert_eq!(cluster.probe.pods("f").len(), 2, "each replica is loaded once");
    assert!(owned(&cluster, DEPLOYMENTS, "unused").await.is_empty());
    cluster.assert_nothing_was_forbidden();
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane and helm"]
async fn a_missing_image_or_a_full_quota_is_answered_without_waiting_out_the_time_limit() {
    let cluster = TestCluster::start().await;
    let tapline = cluster.install(json!({"pods": {"lazyPools": true}})).await;
    let imageless = scaled(Function::new("imageless").environment("nowhere"), "newdeploy", 0, 1);
    let function = scaled(Function::new("f"), "newdeploy", 0, 1);
    tapline.deploy(&imageless).await;
    tapline.deploy(&function).await;
    assert_eq!(tapline.call(&imageless).await.status, 503);

    cluster.api.limit_pods("default", 1).await;
    assert_eq!(tapline.call(&function).await.status, 503);
    cluster.api.limit_pods("default", 2).await;
    until("the replica that was refused", async || tapline.call(&function).await.status == 200).await;
    cluster.assert_nothing_was_forbidden();
}
