//! Ten calls must make one pod in a tenant's namespace that was created after the executor started.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use serde_json::json;

use super::harness::{Release, TestCluster};
use crate::harness::{Function, until};

const TENANT: &str = "fission-ffd1f598c169b0ae";

/// Both functions answer with their process's id.
fn php() -> Function {
    let source = "<?php\nfunction handler($context) { $context['response']->getBody()->write((string) getmypid()); }\n";
    Function::new("phppp").namespace(TENANT).environment("php").source(source).with("package.functionName", "::handler")
}

fn python(name: &str, greeting: &str) -> Function {
    let source =
        format!("import os, time\ndef main():\n    time.sleep(0.05)\n    return f'{greeting} {{os.getpid()}}'\n");
    Function::new(name).namespace(TENANT).environment("python").source(&source)
}

async fn assert_ten_calls_each_add_one_pod(cluster: &TestCluster, tapline: &Release<'_>) {
    for (environment, function) in [("php", php()), ("python", python("88", "first"))] {
        let of_environment = format!("environmentName={environment}");
        tapline.deploy(&function).await;
        let pool = cluster.api.until_ready_pods(TENANT, &of_environment, 1).await;

        let mut answers = BTreeSet::new();
        for _ in 0..10 {
            answers.insert(tapline.call(&function).await.ok());
        }
        assert_eq!(answers.len(), 1, "{answers:?}");
        cluster.api.until_ready_pods(TENANT, &of_environment, 2).await;
        assert_eq!(cluster.api.pods(TENANT, &format!("functionName={}", function.name)).await, pool);
    }
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane, helm and php"]
async fn ten_calls_take_the_pods_from_one_to_two() {
    let cluster = TestCluster::start().await;
    let tapline = cluster.install(json!({})).await;
    cluster.api.namespace(TENANT, json!({})).await;
    assert_ten_calls_each_add_one_pod(&cluster, &tapline).await;
    cluster.assert_nothing_was_forbidden();
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane, helm and php"]
async fn a_full_quota_stops_no_burst_no_update_and_no_new_function() {
    let cluster = TestCluster::start().await;
    let tapline = cluster.install(json!({})).await;
    cluster.api.namespace(TENANT, json!({})).await;
    cluster.api.limit_pods(TENANT, 4).await;
    assert_ten_calls_each_add_one_pod(&cluster, &tapline).await;
    cluster.api.until_ready_pods(TENANT, "", 4).await;
    let php_pod = cluster.api.pods(TENANT, "functionName=phppp").await;

    let first = python("88", "first");
    for reply in join_all((0..30).map(|_| tapline.call(&first).into_future())).await {
        assert!(reply.ok().starts_with("first"));
    }
    cluster.api.until_ready_pods(TENANT, "", 4).await;
    assert_eq!(cluster.api.pods(TENANT, "functionName=phppp").await, php_pod, "a function with a pod evicts no other");

    let old_pods = cluster.api.pods(TENANT, "functionName=88").await;
    let second = python("88", "second");
    cluster.apply(&second).await;
    until("the new code", async || tapline.call(&second).await.ok().starts_with("second")).await;
    cluster
        .api
        .until_pods(TENANT, "", "rid of the old code", |pods| !pods.iter().any(|pod| old_pods.contains(pod)))
        .await;

    // The pool has one pod at most, so the last of these finds it empty and the quota full.
    for name in ["third", "fourth"] {
        cluster.api.until_ready_pods(TENANT, "", 4).await;
        let function = python(name, name);
        tapline.deploy(&function).await;
        assert!(tapline.call(&function).await.ok().starts_with(name));
    }
    assert_eq!(cluster.api.pods(TENANT, "functionName=phppp").await, [], "the longest idle pod gives way");
    cluster.assert_nothing_was_forbidden();
}
