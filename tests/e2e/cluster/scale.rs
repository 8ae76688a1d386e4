//! What the executor asks of the API server does not grow with namespaces, literals or time.

use std::fs;

use serde_json::{Value, json};

use super::harness::{Pod, TestCluster};
use crate::harness::{Function, eventually, until};

/// With nine watches each, these need more streams than the API server allows on one connection.
const NAMESPACES: usize = 15;
/// Together, these literals of 1 MB are more than the executor keeps in memory.
const LARGE_FUNCTIONS: usize = 18;

/// Counts the executor's TCP connections to the port of the test cluster's API server.
fn api_connections(executor: &Pod) -> usize {
    let pid = executor.pid("executor").0;
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).unwrap();
    let sockets: Vec<_> = descriptors.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok()).collect();
    let is_one = |line: &&str| {
        let fields: Vec<_> = line.split_whitespace().collect();
        fields[2].ends_with(&format!(":{:04X}", 26443)) && sockets.contains(&format!("socket:[{}]", fields[9]).into())
    };
    fs::read_to_string(format!("/proc/{pid}/net/tcp")).unwrap().lines().filter(is_one).count()
}

fn count_calls(cluster: &TestCluster, verb: &str, resource: &str, query: &str) -> usize {
    let is_one = |call: &&Value| {
        call["verb"] == verb
            && call["objectRef"]["resource"] == resource
            && call["requestURI"].as_str().unwrap().contains(query)
    };
    cluster.audit().iter().filter(is_one).count()
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane and helm"]
async fn many_namespaces_share_connections_and_only_what_is_needed_is_read_or_written_again() {
    let cluster = TestCluster::with_crds().await;
    let namespaces: Vec<_> = (0..NAMESPACES).map(|number| format!("team-{number}")).collect();
    for namespace in &namespaces {
        cluster.api.namespace(namespace, json!({})).await;
    }
    // The first is the largest, and so is the first to be dropped from memory.
    let large = |number| {
        let padding = "x".repeat(1_000_000 - number);
        Function::new(&format!("f{number}")).namespace("team-0").code("padding", padding)
    };
    for number in 0..LARGE_FUNCTIONS {
        cluster.apply(&large(number)).await;
    }
    let tapline = cluster.install(json!({"namespaces": {"list": namespaces}, "router": {"replicas": 1}})).await;

    for (number, reads) in [(LARGE_FUNCTIONS - 1, 0), (0, 1)] {
        assert_eq!(tapline.call(&large(number)).await.seen().function, large(number).name);
        assert_eq!(count_calls(&cluster, "list", "packages", "metadata.name"), reads);
    }
    // Two for the watches, and one for the election.
    assert_eq!(api_connections(&tapline.executor().await), 3);

    let strategy = json!({"ExecutorType": "newdeploy", "MinScale": 0, "MaxScale": 2});
    tapline.deploy(&Function::new("f").namespace("team-1").with("InvokeStrategy.ExecutionStrategy", strategy)).await;
    let path_of_only = async |list: &str| {
        let object = eventually(list, async || cluster.api.list(list).await.pop()).await;
        format!("{list}/{}", object["metadata"]["name"].as_str().unwrap())
    };
    let services = "/api/v1/namespaces/team-1/services";
    let autoscaler = path_of_only("/apis/autoscaling/v2/namespaces/team-1/horizontalpodautoscalers").await;
    cluster.api.patch(&autoscaler, json!({"spec": {"maxReplicas": 9}})).await;
    cluster.api.until(&autoscaler, "its limit back", |it| it["spec"]["maxReplicas"] == 2).await;
    cluster.api.delete(&path_of_only(services).await).await;
    until("the Service to be back", async || cluster.api.list(services).await.len() == 1).await;
    assert_eq!(count_calls(&cluster, "watch", "services", "team-2/"), 0);
    cluster.assert_nothing_was_forbidden();
}
