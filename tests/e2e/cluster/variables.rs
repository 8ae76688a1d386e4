//! A Function's own variables and mount paths, in each kind of pod.

use std::fs;

use base64::{Engine, prelude::BASE64_STANDARD};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::harness::TestCluster;
use crate::harness::{Call, Function, until};

const SELECTOR: &str = "functionName in (pooled,replicated,image)";

fn secret(password: &str) -> Value {
    let data = json!({"password": BASE64_STANDARD.encode(password), "LD_PRELOAD": BASE64_STANDARD.encode("/no.so")});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": "default", "name": "db"}, "data": data})
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane and helm"]
async fn variables_reach_only_their_functions_pods_and_follow_the_secret() {
    let cluster = TestCluster::with_crds().await;
    cluster.api.apply(&secret("hunter2")).await;
    let key = |key| json!({"secretKeyRef": {"name": "db", "key": key}});
    let function = |name, kind| {
        let env =
            json!([{"name": "PASSWORD", "valueFrom": key("password")}, {"name": "DSN", "value": "$(PASSWORD)@db"}]);
        let strategy = json!({"ExecutorType": kind, "MaxScale": 1});
        let function = Function::new(name).with("InvokeStrategy.ExecutionStrategy", strategy).with("env", env);
        function.with("secrets", json!([{"namespace": "default", "name": "db", "mountPath": "app/db"}]))
    };
    let all_keys = json!([{"secretRef": {"name": "db"}}]);
    let code = json!({"name": "PROBE_CODE", "value": json!({"function": "image", "version": 1}).to_string()});
    let own = json!([code, {"name": "DSN", "value": "replaced"}, {"name": "LD_PRELOAD", "value": ""}]);
    let container = json!({"name": "web", "image": "probe", "ports": [{"containerPort": 3000}], "env": own});
    let functions = [
        function("pooled", "poolmgr").with("envFrom", all_keys.clone()),
        function("replicated", "newdeploy").with("envFrom", all_keys),
        function("image", "container").with("podspec.containers", json!([container])),
    ];
    let other = Function::new("other");
    let lacking = Function::new("lacking").with("env", json!([{"name": "A", "valueFrom": key("port")}]));
    for function in functions.iter().chain([&other, &lacking]) {
        cluster.apply(function).await;
    }
    let tapline = cluster.install(json!({"router": {"replicas": 1, "debugErrors": true}})).await;
    let ask = async |function: &Function, query: &str| {
        Call::new(tapline.service, "GET", &format!("{}?{query}", function.path())).await.ok()
    };

    for function in &functions {
        assert_eq!(ask(function, "variable=DSN").await, "hunter2@db");
        assert_eq!(ask(function, "variable=password").await, "hunter2");
        assert_ne!(ask(function, "variable=LD_PRELOAD").await, "/no.so");
        assert_eq!(ask(function, "file=FISSION_SECRETS_DIR/app/db/password").await, "hunter2");
    }
    assert_eq!(ask(&other, "variable=PASSWORD").await, "unset");
    let refused = tapline.call(&lacking).header("x-fission-debug", "true").await;
    assert!(refused.text().contains("variable A needs the key port, which Secret default/db lacks"), "{refused:?}");

    // The next executor keeps the pods, and hands none of them to another function.
    let pods = cluster.api.until_ready_pods("default", SELECTOR, 3).await;
    let is_marked = |pod: &Value| pod["metadata"]["annotations"]["tapline.io/loaded"].is_string();
    cluster.api.until_pods("default", "functionName=pooled", "marked", |pods| is_marked(&pods[0].0)).await;
    let executor = tapline.executor().await;
    executor.signal("executor", Signal::TERM);
    let has_restarted = |pod: &Value| pod["status"]["containerStatuses"][0]["restartCount"] == 1;
    cluster.api.until(&executor.path(), "restarted", has_restarted).await;
    let late = Function::new("late");
    tapline.deploy(&late).await;
    assert_eq!(ask(&late, "variable=PASSWORD").await, "unset");
    assert_eq!(ask(&functions[0], "variable=PASSWORD").await, "hunter2");
    assert_eq!(cluster.api.until_ready_pods("default", SELECTOR, 3).await, pods);

    cluster.api.apply(&secret("hunter3")).await;
    for function in &functions {
        until("the new password", async || ask(function, "variable=PASSWORD").await == "hunter3").await;
    }

    for pod in cluster.api.pods("default", "").await {
        let is_own = functions.iter().any(|function| pod.0["metadata"]["labels"]["functionName"] == function.name);
        assert_eq!(pod.0["spec"]["containers"][0].to_string().contains("PASSWORD"), is_own, "{pod:?}");
        assert!(!pod.0["spec"]["containers"][1].to_string().contains("PASSWORD"), "{pod:?}");
    }
    for list in ["api/v1/pods", "api/v1/events", "apis/apps/v1/deployments", "apis/fission.io/v1/functions"] {
        assert!(!cluster.api.get(&format!("/{list}")).await.to_string().contains("hunter"), "{list}");
    }
    for log in glob::glob(cluster.file("logs/*/*/*.log").to_str().unwrap()).unwrap().flatten() {
        assert!(!fs::read_to_string(&log).unwrap().contains("hunter"), "{}", log.display());
    }
    cluster.assert_nothing_was_forbidden();
}
