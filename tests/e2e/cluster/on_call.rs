//! `tapline status`, `logs`, `events` and `ui` with nothing but a kubeconfig, before and after a fail-over.

use std::{net::SocketAddr, process::Command};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::harness::{SYSTEM, TestCluster, path_of};
use crate::harness::{self, Call, Function, Process, eventually, run_ok, until};

fn spawn(cluster: &TestCluster, words: &str) -> Process {
    Process::spawn(harness::tapline().args(words.split(' ')).env("KUBECONFIG", &cluster.control_plane.kubeconfig))
}

async fn until_printed(cluster: &TestCluster, words: &str, holds: impl Fn(&Value) -> bool) -> Value {
    let find =
        async || cluster.tapline(&format!("{words} --cluster --json")).await.documents().into_iter().find(&holds);
    eventually(&format!("`tapline {words}` to print it"), find).await
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane, helm and kubectl"]
async fn one_command_finds_the_leader_and_the_history_survives_its_end() {
    let cluster = TestCluster::start().await;
    let tapline = cluster.install_as_given(json!({})).await;
    let strategy = json!({"ExecutorType": "newdeploy", "MaxScale": 1});
    let function = Function::new("f");
    let replicated = Function::new("replicated").with("InvokeStrategy.ExecutionStrategy", strategy);
    tapline.deploy(&function).await;
    tapline.deploy(&replicated).await;
    let routers = tapline.routers().await;
    let call = |function: &Function, router: usize, query: &str| {
        Call::new(routers[router], "GET", &format!("{}?{query}", function.path()))
    };

    let mut logs = spawn(&cluster, "logs f --cluster --follow");
    let held = [call(&function, 0, "print=one&hold=gate").start(), call(&function, 1, "print=two&hold=gate").start()];
    let id = logs.until_logged(r"  one  \[request=(\S+) trace=").await;
    logs.until_logged("  two  ").await;
    cluster.probe.open("gate");
    for (request, is_first) in held.into_iter().zip([true, false]) {
        assert_eq!(request.reply().await.header("x-fission-request-id") == Some(&id), is_first);
    }
    let lines = cluster.tapline(&format!("logs f --cluster --json --request {id}")).await.documents();
    assert_eq!(Value::from_iter(lines.iter().map(|line| line["text"].clone())), json!(["one"]));
    call(&replicated, 0, "print=replica").await.ok();
    until_printed(&cluster, "logs replicated", |line| line["text"] == "replica").await;
    until_printed(&cluster, "status f", |report| report["functions"][0]["traffic"]["requests"] == 2).await;

    let pods = cluster.api.until_ready_pods("default", "functionName=f", 2).await;
    let mut kubectl = Command::new("kubectl");
    kubectl.env("KUBECONFIG", &cluster.control_plane.kubeconfig).env("KUBECACHEDIR", cluster.file("cache"));
    let patch = json!({"spec": {"package": {"functionName": "other"}}}).to_string();
    run_ok(kubectl.args(["patch", "functions.fission.io", "f", "--type=merge", "-p", &patch])).await;
    let is_patch = |entry: &Value| entry["change"]["replacedPodCount"] == 2;
    let entry = until_printed(&cluster, "events f", is_patch).await;
    let change = &entry["change"];
    assert_eq!(
        [&change["fields"], &change["managers"]],
        [&json!(["spec.package.functionName"]), &json!(["kubectl-patch"])]
    );
    assert!(pods.iter().all(|pod| change["replacedPods"].to_string().contains(pod.name())), "{change}");

    let mut ui = spawn(&cluster, "ui --cluster --ui 127.0.0.1:0");
    let page: SocketAddr = ui.until_logged(r"http://(\S+)/#token=").await.parse().unwrap();
    let bearer = format!("Bearer {}", ui.until_logged(r"#token=(\w+)").await);
    let overview = || Call::new(page, "GET", "/api/overview").header("authorization", &bearer);
    assert_eq!(overview().await.json()["totals"]["functions"], 2);
    assert_eq!(Call::new(page, "GET", "/api/overview").await.status, 401);
    assert_eq!(Call::new(page, "POST", "/api/send").header("authorization", &bearer).await.status, 403);

    // The history is stored after the change, and only the next write shows that this one has been.
    let stored = format!("/api/v1/namespaces/{SYSTEM}/configmaps/tapline-history");
    let trigger = path_of(&harness::Trigger::url("/", &function).object("f"));
    for url in ["/second", "/third"] {
        let before = cluster.api.until(&stored, "stored", |it| it["binaryData"].is_object()).await;
        cluster.api.patch(&trigger, json!({"spec": {"relativeurl": url}})).await;
        cluster.api.until(&stored, "stored again", |it| it["binaryData"] != before["binaryData"]).await;
    }
    let mut events = spawn(&cluster, "events --cluster --follow");
    events.until_logged("HTTPTrigger default/f updated by .*: spec.relativeurl").await;
    tapline.leader_after(None).await.signal("executor", Signal::KILL);
    cluster.api.patch(&path_of(&replicated.function_object()), json!({"spec": {"idletimeout": 500}})).await;

    events.until_logged("Function default/replicated updated").await;
    assert_eq!(until_printed(&cluster, "events f", is_patch).await, entry);
    assert_eq!(events.log().matches("kubectl-patch").count(), 1);
    call(&function, 0, "print=after").await.ok();
    logs.until_logged("  after").await;
    assert_eq!(logs.log().matches("  one  ").count(), 1);
    until("the page to find the new leader", async || overview().await.status == 200).await;
    cluster.assert_nothing_was_forbidden();
}
