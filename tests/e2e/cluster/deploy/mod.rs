//! `tapline deploy`, run by a developer whose rights end at one namespace.

mod archives;
mod objects;
mod tutorial;

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::harness::{DEFINITIONS, TestCluster};
use crate::harness::{CommandOutput, run_ok, run_to_end, tapline, until};

const TEAM: &str = "team";
const RESOURCES: [&str; 6] = ["secrets", "configmaps", "environments", "packages", "functions", "httptriggers"];

fn collection(resource: &str) -> String {
    let root = if ["secrets", "configmaps"].contains(&resource) { "api/v1" } else { "apis/fission.io/v1" };
    format!("/{root}/namespaces/{TEAM}/{resource}")
}

async fn stored(cluster: &TestCluster, resource: &str, name: &str) -> Value {
    cluster.api.get(&format!("{}/{name}", collection(resource))).await
}

/// One field of the metadata of each object in the namespace, by `resource/name`.
async fn metadata(cluster: &TestCluster, field: &str) -> BTreeMap<String, Value> {
    let mut found = BTreeMap::new();
    for resource in RESOURCES {
        for object in cluster.api.list(&collection(resource)).await {
            let metadata = &object["metadata"];
            found.insert(format!("{resource}/{}", metadata["name"].as_str().unwrap()), metadata[field].clone());
        }
    }
    found
}

/// The resource versions, once the executor has written the conditions, which it does in its own time.
async fn settled_versions(cluster: &TestCluster) -> BTreeMap<String, Value> {
    for resource in ["functions", "httptriggers"] {
        let status = &schema(cluster, resource).await["schema"]["openAPIV3Schema"]["properties"]["status"];
        if status["properties"]["conditions"].is_object() || status["x-kubernetes-preserve-unknown-fields"] == true {
            // A trigger that is seen before its function is first marked as not ready.
            let is_ready = |object: &Value| {
                object["status"]["conditions"].as_array().is_some_and(|all| all.iter().all(|it| it["status"] == "True"))
            };
            let are_ready = |list: &Value| list["items"].as_array().unwrap().iter().all(is_ready);
            cluster.api.until(&collection(resource), "conditions", are_ready).await;
        }
    }
    metadata(cluster, "resourceVersion").await
}

/// What the resource's CRD says about `v1`.
async fn schema(cluster: &TestCluster, resource: &str) -> Value {
    let path = format!("{DEFINITIONS}/{resource}.fission.io");
    cluster.api.get(&path).await["spec"]["versions"][0].take()
}

/// Makes the namespace, and returns a kubeconfig whose context `developer` may write only functions and their data.
async fn add_developer(cluster: &TestCluster) -> PathBuf {
    cluster.api.namespace(TEAM, json!({})).await;
    let rbac = "rbac.authorization.k8s.io";
    let metadata = json!({"namespace": TEAM, "name": "developer"});
    let object = |kind| json!({"apiVersion": format!("{rbac}/v1"), "kind": kind, "metadata": metadata});
    let mut role = object("Role");
    let verbs = ["get", "list", "create", "update", "patch", "delete"];
    let resources = [&RESOURCES[..], &["packages/status", "timetriggers"]].concat();
    role["rules"] = json!([{"apiGroups": ["", "fission.io"], "resources": resources, "verbs": verbs}]);
    let mut binding = object("RoleBinding");
    binding["roleRef"] = json!({"apiGroup": rbac, "kind": "Role", "name": "developer"});
    binding["subjects"] = json!([{"apiGroup": rbac, "kind": "User", "name": "ada"}]);
    cluster.api.apply(&role).await;
    cluster.api.apply(&binding).await;

    let mut config: Value = serde_json::from_slice(&fs::read(&cluster.control_plane.kubeconfig).unwrap()).unwrap();
    config["users"][0]["user"]["as"] = "ada".into();
    let context = json!({"name": "developer", "context": {"cluster": "test", "user": "test", "namespace": TEAM}});
    config["contexts"].as_array_mut().unwrap().push(context);
    let path = cluster.file("developer.kubeconfig");
    fs::write(&path, config.to_string()).unwrap();
    until("the role to be in force", async || {
        let mut kubectl = Command::new("kubectl");
        kubectl.args(["auth", "can-i", "create", "secrets", "--context=developer"]).env("KUBECONFIG", &path);
        run_to_end(kubectl.env("KUBECACHEDIR", cluster.file("cache"))).await.code == Some(0)
    })
    .await;
    path
}

struct Project {
    folder: TempDir,
    kubeconfig: PathBuf,
}

impl Project {
    /// With a Python function of each name, served at `/NAME`.
    async fn new(kubeconfig: &Path, functions: &[&str]) -> Self {
        let project = Self { folder: tempfile::tempdir().unwrap(), kubeconfig: kubeconfig.to_owned() };
        for name in functions {
            run_ok(tapline().args(["new", name, "--language", "python"]).current_dir(project.folder.path())).await;
        }
        project
    }

    fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join(file)
    }

    fn write(&self, file: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(file), content).unwrap();
    }

    fn replace(&self, file: &str, old: &str, new: &str) {
        let text = fs::read_to_string(self.path(file)).unwrap();
        assert!(text.contains(old), "{file} has no {old:?}");
        self.write(file, text.replace(old, new));
    }

    fn command(&self, flags: &str) -> Command {
        let mut command = tapline();
        command.args(["deploy", "--context", "developer"]).args(flags.split_whitespace());
        command.current_dir(self.folder.path()).env("KUBECONFIG", &self.kubeconfig);
        command
    }

    async fn deploy(&self, flags: &str) -> CommandOutput {
        run_ok(&mut self.command(flags)).await
    }

    async fn fail_to_deploy(&self, flags: &str, cause: &str) -> CommandOutput {
        let output = run_to_end(&mut self.command(flags)).await;
        assert!(output.code == Some(1) && output.stderr.contains(cause), "expected {cause:?}: {output}");
        output
    }
}

#[track_caller]
fn assert_prints(output: &CommandOutput, lines: &[&str]) {
    for line in lines {
        assert!(output.mentions(line), "expected {line:?}: {output}");
    }
}
