//! Pods pull OCI packages from a real registry, with the logins that the executor reads for them.

use std::fs;

use serde_json::json;

use super::harness::{TestCluster, path_of};
use crate::harness::{Function, Registry, until};

#[tokio::test]
#[ignore = "needs a Kubernetes control plane, helm and docker-registry"]
async fn pooled_pods_and_replicas_pull_with_secrets_whose_change_replaces_no_pod() {
    let registry = Registry::start().await;
    let image = registry.push_image("code", "1", &[&[("run", "#!/bin/sh\necho pulled\n")]]).await;
    let cluster = TestCluster::start().await;
    let values = json!({"router": {"replicas": 1, "debugErrors": true}, "namespaces": {"list": ["default"]}});
    let tapline = cluster.install(values).await;
    let function = |name, environment| Function::new(name).environment(environment).with("package.functionName", "run");
    let pooled = function("pooled", "binary");
    let strategy = json!({"ExecutorType": "newdeploy", "MinScale": 1, "MaxScale": 1});
    let replicated = function("replicated", "private-binary").with("InvokeStrategy.ExecutionStrategy", strategy);
    cluster.api.apply(&registry.pull_secret("default", "of-environment")).await;
    for (function, own, of_environment) in
        [(&pooled, json!([{"name": "of-package"}]), ""), (&replicated, json!([]), "of-environment")]
    {
        let mut environment = function.environment_object();
        environment["spec"]["imagepullsecret"] = of_environment.into();
        let mut package = function.package_object();
        let name = format!("{}/code", registry.address);
        let oci = json!({"image": name, "digest": image["digest"], "imagePullSecrets": own});
        package["spec"]["deployment"] = json!({"type": "oci", "oci": oci});
        for object in [environment, package, function.function_object()] {
            cluster.api.apply(&object).await;
        }
    }
    let answers = async |function: &Function, text: &str| {
        let call = async || tapline.call(function).header("x-fission-debug", "true").await.text().contains(text);
        until(&format!("{} to answer {text:?}", function.name), call).await;
    };
    answers(&pooled, "Secret default/of-package does not exist").await;
    let secret = cluster.api.apply(&registry.pull_secret("default", "of-package")).await;
    answers(&pooled, "pulled").await;
    answers(&replicated, "pulled").await;

    let pods = cluster.api.until_ready_pods("default", "functionName", 2).await;
    cluster.api.delete(&path_of(&secret)).await;
    cluster.api.apply(&registry.pull_secret_with("default", "of-environment", "expired")).await;
    // A new function is refused only once the executor has seen both changes.
    let late = function("late", "private-binary");
    let mut object = late.function_object();
    object["spec"]["package"]["packageref"]["name"] = "pooled".into();
    cluster.api.apply(&object).await;
    answers(&late, "with the login given; Secret default/of-package does not exist").await;
    answers(&pooled, "pulled").await;
    answers(&replicated, "pulled").await;
    assert_eq!(cluster.api.until_ready_pods("default", "functionName,functionName!=late", 2).await, pods);

    cluster.assert_nothing_was_forbidden();
    for log in glob::glob(cluster.file("logs/*/*/*.log").to_str().unwrap()).unwrap().flatten() {
        assert!(!fs::read_to_string(&log).unwrap().contains(Registry::PASSWORD), "{}", log.display());
    }
}
