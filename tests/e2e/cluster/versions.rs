//! Versions and aliases on a cluster where nothing of Fission runs.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::harness::{Load, Release, SYSTEM, TestCluster, condition, path_of};
use crate::harness::{Call, Function, Trigger, alias, until};

const OBJECTS: &str = "/apis/fission.io/v1/namespaces/default";
const FIRST: &str = "fission.io/function-version=f-v1";
const SECOND: &str = "fission.io/function-version=f-v2";

fn function(version: u32) -> Function {
    Function::new("f").code("version", version).with("versioning", json!({"mode": "auto", "retain": 1}))
}

async fn until_named(cluster: &TestCluster, plural: &str, expected: &[&str]) {
    let holds = |list: &Value| list["items"].as_array().unwrap().iter().map(|it| &it["metadata"]["name"]).eq(expected);
    cluster.api.until(&format!("{OBJECTS}/{plural}"), &format!("{expected:?}"), holds).await;
}

async fn succeeds(cluster: &TestCluster, words: &str, expected: &str) {
    let output = cluster.tapline(&format!("{words} --cluster")).await;
    assert!(output.code == Some(0) && output.mentions(expected), "{words}: {output}");
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane and helm"]
async fn an_alias_moves_under_load_and_a_new_executor_goes_on_from_its_status() {
    let cluster = TestCluster::start().await;
    let tapline = cluster.install(json!({})).await;
    let path = path_of(&alias("prod", json!({})));
    let reference = json!({"type": "name", "name": "f", "alias": "prod"});
    let trigger = Trigger::url("/prod", &function(1)).with("functionref", reference).object("prod");
    cluster.api.apply(&trigger).await;
    let live = cluster.apply(&function(1)).await;
    until_named(&cluster, "functionversions", &["f-v1"]).await;
    let is_admitted = |status| move |trigger: &Value| condition(trigger, "RouteAdmitted")["status"] == status;
    cluster.api.until(&path_of(&trigger), "no function", is_admitted("False")).await;
    succeeds(&cluster, "publish f", "Nothing has changed since f-v1").await;
    succeeds(&cluster, "alias prod f-v1", "prod now serves f-v1").await;
    cluster.api.until(&path_of(&trigger), "its function", is_admitted("True")).await;
    let routers = tapline.routers().await;
    let version_at = async |router| Call::new(router, "GET", "/prod").await.seen().version;
    assert_eq!(version_at(routers[0]).await, 1);
    let mut load = Load::start(&routers[..1], "/prod");

    // The second version runs as replicas, so the move is from one kind of pod to the other.
    let strategy = json!({"ExecutorType": "newdeploy", "MinScale": 0, "MaxScale": 1});
    cluster.apply(&function(2).with("InvokeStrategy.ExecutionStrategy", strategy)).await;
    until_named(&cluster, "functionversions", &["f-v1", "f-v2"]).await;
    succeeds(&cluster, "alias prod f-v2", "prod now serves f-v2").await;
    until("the new version", async || version_at(routers[1]).await == 2).await;
    let deployments =
        cluster.api.list(&format!("/apis/apps/v1/namespaces/default/deployments?labelSelector={SECOND}")).await;
    assert!(matches!(&deployments[..], [only] if only["metadata"]["name"].as_str().unwrap().ends_with("-v2")));
    let pods = async || [cluster.api.pods("default", FIRST).await, cluster.api.pods("default", SECOND).await];
    let before = pods().await;
    assert!(before.iter().all(|pods| pods[0].0["metadata"]["labels"]["functionName"] == "f"));

    cluster.apply(&function(3).code("load_error", "no module named x")).await;
    until_named(&cluster, "functionversions", &["f-v1", "f-v2", "f-v3"]).await;
    let failed = cluster.tapline("alias prod f-v3 --cluster").await;
    assert!(failed.code == Some(1) && failed.mentions("no module named x"), "{failed}");
    let stored = cluster.api.get(&path).await;
    assert_eq!(stored["status"]["resolvedVersion"], "f-v2");
    assert_eq!(stored["metadata"]["ownerReferences"][0]["uid"], live["metadata"]["uid"]);
    let reasons = ["Resolved", "EnvDrift", "Ready"].map(|kind| &condition(&stored, kind)["reason"]);
    assert_eq!(reasons, ["Resolved", "EnvCurrent", "LoadFailed"]);

    tapline.executor().await.signal("executor", Signal::KILL);
    let executors = Release::selector("executor");
    cluster
        .api
        .until_pods(SYSTEM, &executors, "restarted", |pods| pods[0].container("executor")["restartCount"] == 1)
        .await;
    succeeds(&cluster, "rollback prod", "prod now serves f-v2").await;
    load.advance(5).await;
    succeeds(&cluster, "rollback prod", "prod now serves f-v1").await;
    until("the first version", async || version_at(routers[1]).await == 1).await;
    load.stop().await;
    let after = pods().await;
    assert!(before.iter().zip(&after).all(|(before, after)| after.contains(&before[0])), "{before:?} {after:?}");
    let history = cluster.api.get(&path).await["status"]["history"].take();
    assert_eq!(Vec::from_iter(history.as_array().unwrap().iter().map(|it| &it["version"])), ["f-v1", "f-v2"]);

    // The alias keeps the version that it serves and the one before.
    cluster.apply(&function(4)).await;
    until_named(&cluster, "functionversions", &["f-v1", "f-v2", "f-v4"]).await;
    cluster.assert_nothing_was_forbidden();
}
