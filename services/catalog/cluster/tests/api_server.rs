//! The watches, against a real API server.

use std::time::Duration;

use kube::config::{KubeConfigOptions, Kubeconfig};
use tokio::{sync::mpsc, time::timeout};

use super::*;
use crate::{catalog::watch_cluster, testing::cluster::Cluster};

struct Watch {
    batches: mpsc::Receiver<Vec<Change>>,
    view: View,
}

impl Watch {
    /// Returns after the first batch.
    async fn start(client: kube::Client, namespaces: Namespaces) -> Self {
        let (batches, _) =
            watch_cluster(client, Scope { namespaces, ..Scope::default() }, Namespace::new("fission").unwrap());
        let mut watch = Self { batches, view: View::default() };
        watch.next().await;
        watch
    }

    async fn next(&mut self) {
        let batch = timeout(Duration::from_secs(60), self.batches.recv()).await;
        self.view.apply(&batch.unwrap_or_else(|_| panic!("stuck at {:?}", self.view.functions)).unwrap());
    }

    async fn until(&mut self, holds: impl Fn(&View) -> bool) {
        while !holds(&self.view) {
            self.next().await;
        }
    }
}

async fn kubectl(cluster: &Cluster, line: &str) {
    cluster.kubectl(&line.split(' ').collect::<Vec<_>>(), "").await;
}

/// Fission's CRDs demand more fields than the parsers do.
fn complete(yaml: &str) -> String {
    let mut document: Value = serde_saphyr::from_str(yaml).unwrap();
    let namespace = document["metadata"]["namespace"].clone();
    let fields = match document["kind"].as_str().unwrap() {
        "Function" => vec!["environment", "package.packageref"],
        "Package" => vec!["environment"],
        _ => vec![],
    };
    for path in fields {
        let reference = path.split('.').fold(&mut document["spec"], |parent, name| &mut parent[name]);
        *reference = json!({"name": reference["name"].as_str().unwrap_or("python"), "namespace": namespace});
    }
    if document["kind"] == "Function" {
        document["spec"]["InvokeStrategy"] = json!({"ExecutionStrategy": {"ExecutorType": "poolmgr"}});
        document["spec"]["secrets"] = json!([{"name": "db", "namespace": namespace}]);
    }
    format!("---\n{document}\n")
}

async fn add_tenant(cluster: &Cluster, name: &str) {
    let namespace = format!("apiVersion: v1\nkind: Namespace\nmetadata: {{name: {name}}}\n");
    cluster.apply(&tenant(name).iter().fold(namespace, |all, yaml| all + &complete(yaml))).await;
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane"]
async fn namespaces_come_and_go_and_a_forbidden_one_harms_no_other() {
    let cluster = Cluster::start_with(&["--no-node"]);
    add_tenant(&cluster, "a").await;
    let mut all = Watch::start(cluster.client().await, Namespaces::All).await;
    let mut chosen = Watch::start(cluster.client().await, Namespaces::Matching("tenant=true".to_owned())).await;
    assert_eq!((all.view.working(), chosen.view.functions.len()), (vec!["a/f"], 0));

    add_tenant(&cluster, "b").await;
    all.until(|view| view.working() == ["a/f", "b/f"]).await;
    kubectl(&cluster, "label namespace b tenant=true").await;
    chosen.until(|view| view.working() == ["b/f"]).await;
    assert_eq!(chosen.view.revision("b/f"), all.view.revision("b/f"));
    kubectl(&cluster, "label namespace b tenant-").await;
    chosen.until(|view| view.functions.is_empty() && view.environments.is_empty()).await;

    let kinds = "functions,environments,packages,httptriggers,secrets,configmaps";
    kubectl(&cluster, &format!("create clusterrole reader --verb=list,watch --resource={kinds}")).await;
    kubectl(&cluster, "create rolebinding reader -n a --clusterrole=reader --user=reader").await;
    let file = Kubeconfig::read_from(&cluster.kubeconfig).unwrap();
    let mut config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.unwrap();
    config.auth_info.impersonate = Some("reader".to_owned());
    let mut listed = Watch::start(config.try_into().unwrap(), Namespaces::Listed(names(&["a", "b"]))).await;
    listed.until(|view| view.working() == ["a/f"]).await;
    assert_eq!(listed.view.unlisted, Some(names(&["b"])));
    kubectl(&cluster, "create rolebinding reader -n b --clusterrole=reader --user=reader").await;
    listed.until(|view| view.working() == ["a/f", "b/f"]).await;
    assert_eq!(listed.view.unlisted, Some(names(&[])));

    kubectl(&cluster, "delete namespace b --wait=false").await;
    all.until(|view| view.functions.len() == 1 && view.environments.len() == 1).await;
    assert_eq!(all.view.working(), ["a/f"]);
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane"]
async fn only_changes_that_matter_make_a_new_revision() {
    let cluster = Cluster::start_with(&["--no-node"]);
    add_tenant(&cluster, "a").await;
    let mut watch = Watch::start(cluster.client().await, Namespaces::All).await;
    let first = watch.view.revision("a/f");

    // The CRDs let a negative number through. A watch is in order, so `g` arrives after the edits to `f`.
    kubectl(&cluster, "annotate -n a secret/db package/f function/f environment/python note=new").await;
    kubectl(&cluster, r#"patch -n a environment python --type=merge -p {"spec":{"poolsize":2}}"#).await;
    kubectl(&cluster, r#"patch -n a function f --type=merge -p {"spec":{"idletimeout":-1}}"#).await;
    cluster.apply(&complete(&function("a/g", "idletimeout: -1"))).await;
    watch.until(|view| view.functions.contains_key("a/g") && view.environments["a/python"].pool_size == 2).await;
    assert_eq!(watch.view.fault("a/g"), "Function a/g: spec.idletimeout must not be negative");
    assert_eq!((watch.view.working(), watch.view.revision("a/f")), (vec!["a/f"], first.clone()));

    kubectl(&cluster, r#"patch -n a secret db -p {"stringData":{"password":"two"}}"#).await;
    watch.until(|view| view.revision("a/f") != first).await;
    assert_eq!(watch.view.functions["a/f"].code.as_ref().unwrap().secrets[0].set.entries["password"], "two");

    kubectl(&cluster, r#"patch -n a function f --type=merge -p {"spec":{"idletimeout":1}}"#).await;
    kubectl(&cluster, "delete -n a secret db").await;
    kubectl(&cluster, "create -n a secret generic db --type=helm.sh/release.v1 --from-literal=release=x").await;
    watch.until(|view| view.working().is_empty()).await;
    let next = Watch::start(cluster.client().await, Namespaces::All).await;
    assert_eq!(next.view.fault("a/f"), "Secret a/db does not exist");
}
