//! What `tapline cleanup` deletes and what it leaves. `migration` runs it on objects that a real executor made.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::harness::{TestCluster, path_of};

const KINDS: &str = "deployments,pods,services,hpa,ingresses,secrets,configmaps";

fn object(kind: &str, place: &str, instance: &str, owner: Value) -> Value {
    let (namespace, name) = place.split_once('/').unwrap();
    let mut labels = owner;
    labels["test"] = "cleanup".into();
    (labels["tapline.io/home"], labels["tapline.io/instance"]) =
        instance.split_once('/').map(|(home, instance)| (home.into(), instance.into())).unwrap();
    let pod = json!({"terminationGracePeriodSeconds": 360, "containers": [{"name": "c", "image": "pause"}]});
    let (version, spec) = match kind {
        "Pod" => ("v1", pod),
        "Service" => ("v1", json!({"ports": [{"port": 80}]})),
        "Deployment" => {
            let template = json!({"metadata": {"labels": labels}, "spec": pod});
            ("apps/v1", json!({"replicas": 0, "selector": {"matchLabels": labels}, "template": template}))
        }
        "HorizontalPodAutoscaler" => {
            let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": name});
            ("autoscaling/v2", json!({"maxReplicas": 2, "scaleTargetRef": target}))
        }
        "Ingress" => {
            ("networking.k8s.io/v1", json!({"defaultBackend": {"service": {"name": "router", "port": {"number": 80}}}}))
        }
        _ => ("v1", Value::Null),
    };
    let metadata = json!({"namespace": namespace, "name": name, "labels": labels});
    let mut object = json!({"apiVersion": version, "kind": kind, "metadata": metadata});
    if !spec.is_null() {
        object["spec"] = spec;
    }
    object
}

async fn names(cluster: &TestCluster) -> String {
    let arguments = ["get", KINDS, "-A", "-l", "test=cleanup", "-o", "jsonpath={.items[*].metadata.name}"];
    let names = cluster.control_plane.kubectl(&arguments, "").await;
    Vec::from_iter(names.split_whitespace().collect::<BTreeSet<_>>()).join(" ")
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane"]
async fn it_takes_one_installations_objects_and_says_what_stays() {
    let cluster = TestCluster::with_crds().await;
    cluster.api.namespace("home", json!({})).await;
    for kind in ["Deployment", "Pod", "Service", "HorizontalPodAutoscaler", "Secret", "ConfigMap", "Ingress"] {
        let label = if kind == "Ingress" { "triggerNamespace" } else { "functionNamespace" };
        for (name, instance, owner) in [
            ("of-a", "home/tapline", "a"),
            ("of-b", "home/tapline", "b"),
            ("other-home", "away/tapline", "a"),
            ("other-instance", "home/second", "a"),
        ] {
            cluster.api.apply(&object(kind, &format!("default/{name}"), instance, json!({label: owner}))).await;
        }
    }
    let mut key = object("Secret", "home/key", "home/tapline", json!({}));
    key["metadata"]["finalizers"] = json!(["example.com/hold"]);
    cluster.api.apply(&key).await;

    // A kubelet keeps the first grace period that it sees, and this pod's hook uses all of it.
    let mut terminating = object("Pod", "default/terminating", "home/tapline", json!({"functionNamespace": "a"}));
    terminating["spec"]["containers"][0]["lifecycle"] = json!({"preStop": {"sleep": {"seconds": 360}}});
    cluster.api.apply(&terminating).await;
    cluster.api.until(&path_of(&terminating), "started", |pod| pod["status"]["phase"] == "Running").await;
    cluster.api.delete(&path_of(&terminating)).await;

    let report = cluster.tapline("cleanup --own-namespace home --dry-run").await;
    assert!(report.code == Some(0) && report.mentions("would remove Ingress default/of-a"), "{report}");
    assert_eq!(names(&cluster).await, "key of-a of-b other-home other-instance terminating");

    for namespace in ["home", "a"] {
        let report = cluster.tapline(&format!("cleanup --own-namespace home --grace 1s --namespace {namespace}")).await;
        assert_eq!(report.code, Some(0), "{report}");
    }
    assert_eq!(names(&cluster).await, "key of-b other-home other-instance");

    let report = cluster.tapline("cleanup --own-namespace home --grace 1s --timeout 0s").await;
    assert!(report.code == Some(1) && report.mentions("is still there"), "{report}");
    cluster.api.patch(&path_of(&key), json!({"metadata": {"finalizers": null}})).await;
    let report = cluster.tapline("cleanup --own-namespace home --grace 1s").await;
    assert_eq!(report.code, Some(0), "{report}");
    assert_eq!(names(&cluster).await, "other-home other-instance");
    let left = cluster.control_plane.kubectl(&["get", KINDS, "-A", "-l", "test=cleanup", "-o", "name"], "").await;
    assert_eq!(left.lines().count(), 2 * KINDS.split(',').count(), "{left}");
}
