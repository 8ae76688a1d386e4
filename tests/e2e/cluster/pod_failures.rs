//! Pods that are deleted by someone else, fail to load or crash.

use std::fs;

use serde_json::{Value, json};

use super::harness::{GRPC_PORT, Release, SYSTEM, TestCluster};
use crate::harness::{Call, Function, Pid, Trigger, until};

const OUT_OF_MEMORY: &str = "OOMKilled, with a memory limit of 64Mi";
const FILL_MEMORY: &str = "kept = b'x' * (96 << 20); __import__('time').sleep(600)";

#[tokio::test]
#[ignore = "needs a Kubernetes control plane and helm"]
async fn a_deleted_pod_goes_once_it_is_drained_and_a_failed_one_says_why() {
    let cluster = TestCluster::start().await;
    let tapline = cluster.install(json!({"tls": {"source": "none"}, "router": {"replicas": 1}})).await;
    tokio::join!(deletions(&cluster, &tapline), failures(&cluster, &tapline));
    cluster.assert_nothing_was_forbidden();
}

async fn deletions(cluster: &TestCluster, tapline: &Release<'_>) {
    let ends_at_sigterm = json!({"name": "main", "env": [{"name": "PROBE_HEEDS_TERM", "value": "1"}]});
    let pooled = Function::new("pooled");
    let replica = newdeploy(Function::new("replica"));
    for function in [&pooled, &replica] {
        deploy(cluster, tapline, function, &ends_at_sigterm).await;
    }
    // The executor cannot end this hook, just as it cannot end that of a pod made by version 0.1.0.
    let own_hook = json!({"name": "main", "lifecycle": {"preStop": {"sleep": {"seconds": 300}}}});
    let stubborn = Function::new("stubborn").environment("probe-stubborn");
    deploy(cluster, tapline, &stubborn, &own_hook).await;

    let (pooled, replica, _) = tokio::join!(
        delete_under_a_request(cluster, tapline, &pooled),
        delete_under_a_request(cluster, tapline, &replica),
        delete_under_a_request(cluster, tapline, &stubborn),
    );
    pooled.until_ended().await;
    replica.until_ended().await;
}

/// Returns the runtime's process, once the pod's object has gone.
async fn delete_under_a_request(cluster: &TestCluster, tapline: &Release<'_>, function: &Function) -> Pid {
    let name = &function.name;
    let selector = format!("functionName={name}");
    let request = Call::new(tapline.service, "POST", &format!("{}?hold={name}", function.path())).start();
    let process = cluster.probe.until_request(name, 1).await.pod;
    let pod = cluster.api.until_ready_pods("default", &selector, 1).await.remove(0);
    cluster.api.delete(&pod.path()).await;
    until("another pod to answer", async || tapline.call(function).await.seen().pod != process).await;
    assert_eq!(cluster.api.get(&pod.path()).await["metadata"]["deletionGracePeriodSeconds"], 360, "{name}");

    cluster.probe.open(name);
    request.reply().await.ok();
    cluster.api.until_pods("default", &selector, "without the deleted one", |pods| !pods.contains(&pod)).await;
    process
}

async fn failures(cluster: &TestCluster, tapline: &Release<'_>) {
    let python = |name, source: &str| Function::new(name).environment("python").source(source);
    let logs_and_fails = "import sys\nprint('x' * 20000, 'only in the log', file=sys.stderr)\nraise ValueError";
    let exits = "import os\nos.write(2, b'last words')\nos._exit(3)";
    let cases = [
        (python("broken", logs_and_fails), 500, "LoadFailed", "only in the log"),
        (newdeploy(python("broken-replica", logs_and_fails)), 500, "LoadFailed", "only in the log"),
        (python("exits", exits), 500, "LoadFailed", "(exit code 3) while the function was loading"),
        (Function::new("imageless").environment("nowhere"), 503, "NoPod", "nowhere-env"),
        (python("large", FILL_MEMORY), 500, "LoadFailed", OUT_OF_MEMORY),
        (python("grows", &format!("def main(): {FILL_MEMORY}")), 502, "OOMKilled", OUT_OF_MEMORY),
        (python("crashes", "import os\ndef main(): os._exit(4)"), 502, "RuntimeEnded", "exit code 4"),
    ];
    let container = json!({"name": "main", "resources": {"limits": {"memory": "64Mi"}}});
    let executor = tapline.executor().await;
    for (function, status, reason, cause) in cases {
        let name = &function.name;
        deploy(cluster, tapline, &function, &container).await;
        assert_eq!(Call::new(tapline.service, "POST", &function.path()).await.status, status, "{name}");

        let path = format!("/api/v1/namespaces/default/events?fieldSelector=involvedObject.name%3D{name}");
        let events = cluster.api.until(&path, "an Event", |events| events["items"][0].is_object()).await;
        let message = events["items"][0]["message"].as_str().unwrap();
        assert_eq!(events["items"][0]["reason"], reason, "{name}");
        assert!(message.contains(cause) && message.len() < 4200, "{name}: {message}");

        let status = cluster.tapline(&format!("status {name} --executor {}", executor.address(GRPC_PORT))).await;
        assert!(status.mentions("LAST ERROR\n  ") && status.mentions(cause), "{status}");
        let log = cluster.file(&format!("logs/{SYSTEM}/{}/executor.log", executor.name()));
        until(&format!("{cause:?} in the log"), async || fs::read_to_string(&log).unwrap().contains(cause)).await;
    }
}

fn newdeploy(function: Function) -> Function {
    function
        .with("InvokeStrategy.ExecutionStrategy", json!({"ExecutorType": "newdeploy", "MinScale": 1, "MaxScale": 1}))
}

/// With no pool, and the grace period that Fission's CLI writes.
async fn deploy(cluster: &TestCluster, tapline: &Release<'_>, function: &Function, container: &Value) {
    let mut environment = function.environment_object();
    environment["spec"]["runtime"]["container"] = container.clone();
    environment["spec"]["poolsize"] = 0.into();
    environment["spec"]["terminationGracePeriod"] = 360.into();
    let trigger = Trigger::url(&TestCluster::url(function), function).object(&function.name);
    for object in [environment, function.package_object(), function.function_object(), trigger] {
        cluster.api.apply(&object).await;
    }
    tapline.until_routed(function, true).await;
}
