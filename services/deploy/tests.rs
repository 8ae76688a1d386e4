//! What a document becomes, and when two objects count as the same.

use serde_json::{Value, json};

use super::{
    compare::{changed_fields, dropped_fields},
    manifest::Manifests,
};
use crate::catalog::Project;

const CONFIG: &str = "{apiVersion: fission.io/v1, kind: DeploymentConfig, name: shop, uid: 0123}";

fn read(documents: &[&str], namespace: &str) -> anyhow::Result<Manifests> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("specs")).unwrap();
    std::fs::write(folder.path().join("specs/all.yaml"), documents.join("\n---\n")).unwrap();
    Manifests::read(&Project::read(folder.path()).unwrap().documents, namespace)
}

fn object(document: &str) -> Value {
    read(&[CONFIG, document], "team").unwrap().objects.into_values().next().unwrap().object
}

#[test]
fn text_stays_as_it_was_written_and_numbers_stay_numbers() {
    let environment = object(
        "kind: environment
metadata: {name: 2024, labels: {Release: 1.10}, creationTimestamp: null, resourceVersion: '7'}
Spec:
  PoolSize: 2
  keeparchive: yes
  resources: {limits: {cpu: 0.5}}
  runtime:
    container: {env: [{name: DEBUG, value: true}], args: [0x1F], ports: [{containerPort: 80}]}
    podSpec: {volumes: [{secret: {defaultMode: 0644}}], affinity: {labelSelector: {}}}",
    );
    let annotations = json!({"fission-name": "shop", "fission-uid": "0123"});
    let metadata =
        json!({"namespace": "team", "name": "2024", "labels": {"Release": "1.10"}, "annotations": annotations});
    assert_eq!(environment["metadata"], metadata);
    let container =
        json!({"env": [{"name": "DEBUG", "value": "true"}], "args": ["0x1F"], "ports": [{"containerPort": 80}]});
    let pod = json!({"volumes": [{"secret": {"defaultMode": 0o644}}], "affinity": {"labelSelector": {}}});
    let runtime = json!({"image": "", "container": container, "podspec": pod});
    let resources = json!({"limits": {"cpu": "0.5"}});
    assert_eq!(
        environment["spec"],
        json!({"version": 3, "poolsize": 2, "keeparchive": true, "resources": resources, "runtime": runtime})
    );
    let secret = object("{kind: Secret, metadata: {name: a}, data: {a: YQ==}, stringData: {Pin: 0012, empty: }}");
    assert_eq!(secret["data"], json!({"a": "YQ==", "Pin": "MDAxMg==", "empty": ""}));
}

#[test]
fn a_function_depends_on_the_objects_of_its_variables() {
    let spec = "env: [{name: A, valueFrom: {secretKeyRef: {name: a, key: k}}}], envFrom: \
        [{secretRef: {name: a, optional: true}}, {configMapRef: {name: b, optional: true}}, {secretRef: {name: c}}]";
    let manifests = read(&[CONFIG, &format!("{{kind: Function, metadata: {{name: f}}, spec: {{{spec}}}}}")], "team");
    let function = manifests.unwrap().objects.into_values().next().unwrap();
    let required = Vec::from_iter(function.required_dependencies().iter().map(ToString::to_string));
    assert_eq!(required, ["Secret team/a", "Secret team/c"]);
    assert!(function.dependencies().iter().any(|id| id.to_string() == "ConfigMap team/b"));
}

#[test]
fn references_follow_an_object_into_the_chosen_namespace() {
    let spec = "spec: {environment: {name: e, namespace: shared}, \
                package: {packageref: {name: p, namespace: default}}, secrets: [{name: s}]}";
    let namespaces = |metadata: &str| {
        let function = object(&format!("{{kind: Function, metadata: {metadata}, {spec}}}"));
        let places = ["/metadata", "/spec/environment", "/spec/package/packageref", "/spec/secrets/0"];
        places.map(|place| function.pointer(place).unwrap()["namespace"].as_str().unwrap().to_owned())
    };
    assert_eq!(namespaces("{name: f}"), ["team", "shared", "team", "team"]);
    assert_eq!(namespaces("{name: f, namespace: default}"), ["default", "shared", "default", ""]);
}

#[test]
fn a_project_needs_one_uid_and_owns_only_what_carries_it() {
    let error = |documents: &[&str]| read(documents, "team").err().unwrap().to_string();
    assert!(error(&[""]).contains("no DeploymentConfig"));
    assert!(
        error(&["{kind: DeploymentConfig, name: shop, uid: ''}"]).contains("all.yaml:1: the DeploymentConfig needs")
    );
    assert!(error(&[CONFIG, "{kind: DeploymentConfig, uid: other}"]).contains("all.yaml:3: this DeploymentConfig has"));
    assert!(error(&[CONFIG, "{kind: MessageQueueTrigger, metadata: {name: ../x}}"]).contains("metadata.name"));

    let owner = read(&[CONFIG], "team").unwrap().owner;
    let owns = |annotations| owner.owns(&json!({"metadata": {"annotations": annotations}}));
    assert!(owns(json!({"fission-uid": "0123"})));
    assert!(!owns(json!({"fission-uid": "", "fission-name": "shop"})) && !owns(Value::Null));
}

#[test]
fn timers_and_destinations_get_what_fissions_crds_require_or_fill_in() {
    let timer = object("{kind: TimeTrigger, metadata: {name: t}, spec: {functionref: {functionweights: {f: 1}}}}");
    let reference = json!({"type": "function-weights", "name": "", "functionweights": {"f": 1}});
    assert_eq!(timer["spec"], json!({"functionref": reference, "method": "POST", "subpath": "/"}));

    let invocation = "{Retry: {BackoffBase: 0, jitter: false}, onfailure: {function: {name: g}}}";
    let function = object(&format!("{{kind: Function, metadata: {{name: f}}, spec: {{invocation: {invocation}}}}}"));
    let expected = json!({"retry": {"backoffBase": "0", "jitter": false}, "onFailure": {"function": {"type": "name", "name": "g"}}});
    assert_eq!(function["spec"]["invocation"], expected);
}

#[test]
fn a_local_object_and_other_kinds_are_left_out() {
    let local = "{kind: Secret, metadata: {name: a, annotations: {config.kubernetes.io/local-config: true}}}";
    let kept = "{kind: TimeTrigger, metadata: {name: a}}";
    let manifests = read(&[CONFIG, local, "{kind: Ingress, metadata: {name: a}}", kept], "team").unwrap();
    assert_eq!(Vec::from_iter(manifests.objects.keys().map(ToString::to_string)), ["TimeTrigger team/a"]);
}

#[test]
fn empty_fields_are_no_change_unless_they_have_a_meaning() {
    let changes = |old: Value, new: Value| changed_fields(&json!({"spec": old}), &json!({"spec": new})).join(" ");
    let by_fission = json!({
        "builder": {}, "keeparchive": false, "imagepullsecret": "", "secrets": null, "concurrency": 0,
        "resources": {"limits": {"cpu": "500m", "memory": "1Gi"}}, "container": {"name": "a", "resources": {}},
    });
    let by_hand = json!({"resources": {"limits": {"cpu": "0.5", "memory": "1024Mi"}}, "container": {"name": "a"}});
    assert_eq!(changes(by_fission, by_hand), "");

    assert_eq!(
        changes(json!({"a": 1}), json!({"a": 1, "idletimeout": 0, "streaming": {}})),
        "spec.idletimeout spec.streaming"
    );
    let pod = |context| json!({"podspec": {"containers": [{"securityContext": context}]}});
    assert_eq!(
        changes(pod(json!({})), pod(json!({"runAsUser": 0}))),
        "spec.podspec.containers[0].securityContext.runAsUser"
    );
    let weights = |weights| json!({"functionweights": weights});
    assert_eq!(changes(weights(json!({"a": 1})), weights(json!({"a": 1, "b": 0}))), "spec.functionweights.b");
    assert_eq!(changed_fields(&json!({"data": {"a": "eA=="}}), &json!({"data": {"a": "eA==", "b": ""}})), ["data.b"]);

    let stored = json!({"metadata": {"uid": "1"}, "spec": {"a": 2, "default": 90}, "status": {"b": 1}});
    assert_eq!(dropped_fields(&json!({"spec": {"a": 1, "typo": 1}}), &stored), ["spec.typo"]);
}
