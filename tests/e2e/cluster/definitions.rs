//! The chart adds the CRDs that are absent, and never changes or removes one.

use std::fs;

use serde_json::{Value, json};

use super::harness::{DEFINITIONS, RELEASE, TestCluster};
use crate::harness::repository;

/// A definition's generation also changes when its deletion begins.
async fn identities(cluster: &TestCluster) -> Vec<Value> {
    let identity = |each: &Value| json!([each["metadata"]["uid"], each["metadata"]["generation"]]);
    cluster.api.list(DEFINITIONS).await.iter().map(identity).collect()
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane and helm"]
async fn only_absent_definitions_are_added_and_none_is_removed() {
    let cluster = TestCluster::start_with(&["--no-crds"]).await;
    let ours = fs::read_to_string(repository().join("helm/tapline/definitions/functions.yaml")).unwrap();
    let mut theirs: Value = serde_saphyr::from_str(&ours).unwrap();
    theirs["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["description"] = "Fission's".into();
    let theirs = cluster.api.apply(&theirs).await;

    cluster.install(json!({})).await;
    assert_eq!(cluster.api.get(&format!("{DEFINITIONS}/functions.fission.io")).await["spec"], theirs["spec"]);
    let installed = identities(&cluster).await;
    assert_eq!(installed.len(), fs::read_dir(repository().join("helm/tapline/definitions")).unwrap().count());

    cluster.install(json!({})).await;
    cluster.helm(&["rollback", RELEASE, "1"]).await;
    cluster.helm(&["uninstall", RELEASE]).await;
    assert_eq!(identities(&cluster).await, installed);
}
