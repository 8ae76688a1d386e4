//! What is written, what is left alone, and whether the functions load.

use std::fs;

use serde_json::json;

use super::{Project, TEAM, TestCluster, add_developer, assert_prints, metadata, settled_versions, stored};
use crate::harness::{Call, until};

const CODE: &str = "import os
password = open(os.environ['FISSION_SECRETS_DIR'] + '/team/database/password').read()
calls = 0
def main():
    global calls
    calls += 1
    return f'{password} {calls}'
";
const DATA: &str = "\
{apiVersion: v1, kind: Secret, metadata: {name: database}, stringData: {password: hunter2}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {version: 1.10}}
---
{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: other}}
";

#[tokio::test]
#[ignore = "needs a Kubernetes control plane, helm and kubectl"]
async fn a_project_is_deployed_changed_broken_and_pruned() {
    let cluster = TestCluster::start().await;
    let release = cluster.install(json!({})).await;
    let kubeconfig = add_developer(&cluster).await;
    let project = Project::new(&kubeconfig, &["pooled", "replicated"]).await;
    project.write("pooled/main.py", CODE);
    project.replace("specs/pooled.yaml", "  functionTimeout: 60", "  secrets: [{name: database}]");
    project.replace("specs/replicated.yaml", "poolmgr", "newdeploy, MaxScale: 1");
    let answer = async |path| Call::new(release.service, "GET", path).await.text();

    // Errors in the specs and a dry run write nothing.
    let empty = metadata(&cluster, "resourceVersion").await;
    project.fail_to_deploy("", "Secret default/database does not exist").await;
    project.write("specs/data.yaml", DATA);
    let planned = project.deploy("--dry-run").await;
    assert_prints(&planned, &["create  Secret team/database", "9 to create", "the kind \"Ingress\" is not deployed"]);
    assert_eq!(metadata(&cluster, "resourceVersion").await, empty);

    // The function is loaded, but its handler is not called.
    let first = project.deploy("--router-url https://example.com/").await;
    assert_prints(&first, &["GET  https://example.com/pooled      team/pooled"]);
    let pods = async || {
        let pods = cluster.api.pods(TEAM, "functionName").await;
        Vec::from_iter(pods.iter().filter(|pod| !pod.is_terminating()).map(|pod| pod.name().to_owned()))
    };
    let loaded = pods().await;
    assert_eq!(loaded.len(), 2);
    assert_eq!(
        (answer("/pooled").await, answer("/replicated").await),
        ("hunter2 1".into(), "Hello from replicated!\n".into())
    );
    assert_eq!(stored(&cluster, "configmaps", "settings").await["data"]["version"], "1.10");

    let versions = settled_versions(&cluster).await;
    assert_prints(&project.deploy("").await, &["0 to create, 0 to update, 0 to delete, 9 unchanged"]);
    assert_eq!((metadata(&cluster, "resourceVersion").await, pods().await), (versions, loaded));

    project.replace("specs/data.yaml", "hunter2", "swordfish");
    let rotated = project.deploy("").await;
    assert_prints(&rotated, &["update  Secret team/database: data.password\n", "1 to update"]);
    for secret in ["hunter2", "aHVudGVyMg", "swordfish", "c3dvcmRmaXNo"] {
        assert!([&planned, &first, &rotated].iter().all(|output| !output.mentions(secret)), "{secret}");
    }
    assert_eq!(answer("/pooled").await, "swordfish 1");

    // A failure is reported for as long as it lasts, and stops the deletions.
    project.write("pooled/main.py", "import tiem\n");
    project.write("replicated/main.py", "raise ValueError('not today')\n");
    project.replace("specs/data.yaml", "name: settings", "name: renamed");
    let broken = project.fail_to_deploy("--delete", "Function team/pooled did not load").await;
    assert_prints(
        &broken,
        &["No module named 'tiem'", "team/replicated did not load", "not today", "nothing was deleted"],
    );
    fs::remove_file(project.path("specs/replicated.yaml")).unwrap();
    let again = project.fail_to_deploy("", "No module named 'tiem'").await;
    assert_prints(&again, &["0 to update", "keep    ConfigMap team/settings"]);
    project.write("pooled/main.py", CODE);

    // Another project may use neither these names nor these routes, and deletes only what it has adopted.
    let other = Project::new(&kubeconfig, &["neighbour"]).await;
    let owners = metadata(&cluster, "annotations").await;
    other.fail_to_deploy("--delete", "Environment team/python belongs to the project").await;
    other.replace("specs/neighbour.yaml", "\"/neighbour\"", "/pooled");
    other.fail_to_deploy("--adopt", "HTTPTrigger team/pooled has the same host, path and method").await;
    other.replace("specs/neighbour.yaml", "/pooled", "/neighbour");
    let config = "specs/fission-deployment-config.yaml";
    let with_uid = fs::read(other.path(config)).unwrap();
    other.write(config, "{kind: DeploymentConfig, name: other, uid: ''}");
    other.fail_to_deploy("--adopt --delete", "needs a uid").await;
    assert_eq!(metadata(&cluster, "annotations").await, owners);
    other.write(config, with_uid);
    assert_prints(
        &other.deploy("--adopt --delete --no-wait").await,
        &["adopt   Environment team/python", "0 to delete"],
    );

    // An Environment that is not declared is used as the cluster has it.
    fs::remove_file(project.path("specs/env-python.yaml")).unwrap();
    let before = metadata(&cluster, "uid").await;
    assert_prints(&project.deploy("--delete").await, &["update  Function team/pooled: its package", "4 to delete"]);
    let after = metadata(&cluster, "uid").await;
    let deleted: Vec<_> = before.keys().filter(|name| !after.contains_key(*name)).collect();
    assert_eq!(
        deleted,
        ["configmaps/settings", "functions/replicated", "httptriggers/replicated", "packages/replicated"]
    );

    // An object stays while another project's function names it, and so does what it names in turn.
    let from_secret = "runtime: {container: {name: python, envFrom: [{secretRef: {name: shared}}]}, ";
    other.replace("specs/env-python.yaml", "runtime: {", from_secret);
    other.write("specs/shared.yaml", "{apiVersion: v1, kind: Secret, metadata: {name: shared}}");
    other.deploy("--no-wait").await;
    ["env-python", "shared", "neighbour"]
        .iter()
        .for_each(|file| fs::remove_file(other.path(&format!("specs/{file}.yaml"))).unwrap());
    assert_prints(
        &other.deploy("--delete").await,
        &["3 to delete", "Secret team/shared is not in the specs, but is kept, since Environment team/python names it"],
    );
    until("the mended function", async || answer("/pooled").await == "swordfish 1").await;
    cluster.assert_nothing_was_forbidden();
}
