use serde_json::{Value, json};

use super::super::{
    manifests::{Refused, Settings, replica_pod},
    state::Size,
};
use crate::{catalog::Image, contract::Key, fetcher::testing::data_set};

#[test]
fn the_autoscalers_choice_stands_unless_the_function_wakes_or_sleeps() {
    let sizes = |size: Size| [None, Some(0), Some(5)].map(|current| size.given(current));
    assert_eq!(sizes(Size::Unchanged(2)), [2, 0, 5]);
    assert_eq!(sizes(Size::AtLeast(2)), [2, 2, 5]);
    assert_eq!(sizes(Size::Exactly(0)), [0, 0, 0]);
}

fn container_pod(pod_spec: Value, resources: Value) -> Value {
    try_container_pod(pod_spec, resources, false).unwrap()
}

fn try_container_pod(pod_spec: Value, resources: Value, exec_sleep: bool) -> Result<Value, Refused> {
    let settings = Settings {
        fetcher_image: "tapline:1".into(),
        pull_policy: "Never".into(),
        fetcher_resources: Default::default(),
        patch: None,
        loader_key: "ab".into(),
        unsafe_specs: None,
        exec_sleep,
        router_url: None,
    };
    let secrets = vec![data_set("db", "a", "b")];
    let config_maps = vec![data_set("tuning", "a", "b")];
    let image = Image {
        pod_spec: serde_json::from_value(pod_spec).unwrap(),
        port: 3000,
        secrets,
        config_maps,
        variables: None,
    };
    let function = Key::new("default", "web").unwrap();
    replica_pod::of_image(&settings, &function, &image, &serde_json::from_value(resources).unwrap(), 60)
        .map(|pod| json!(pod))
}

#[test]
fn a_container_function_may_not_reach_beyond_its_pod() {
    let container = json!({"name": "web", "image": "web:1", "securityContext": {"privileged": true}});
    let refused = try_container_pod(json!({"containers": [container], "hostPID": true}), json!({}), false).unwrap_err();
    let fields = "spec.podspec.hostPID, spec.podspec.containers[0].securityContext.privileged: ";
    assert!(refused.to_string().starts_with(fields), "{refused}");
}

#[test]
fn on_an_older_cluster_the_container_runs_sleep() {
    let pod = try_container_pod(json!({"containers": [{"name": "web", "image": "web:1"}]}), json!({}), true).unwrap();
    assert_eq!(pod["containers"][0]["lifecycle"], json!({"preStop": {"exec": {"command": ["sleep", "65"]}}}));
}

#[test]
fn a_container_gets_a_probe_a_hook_and_its_variables() {
    let container = json!({"name": "web", "image": "web:1", "ports": [{"containerPort": 3000}]});
    let resources = json!({"limits": {"cpu": "0", "memory": "1Gi"}});
    let pod = container_pod(json!({"containers": [container], "terminationGracePeriodSeconds": 1}), resources);
    let container = &pod["containers"][0];
    assert_eq!(container["readinessProbe"]["tcpSocket"], json!({"port": 3000}));
    assert_eq!(container["envFrom"], json!([{"configMapRef": {"name": "tuning"}}, {"secretRef": {"name": "db"}}]));
    assert_eq!(container["resources"], json!({"limits": {"memory": "1Gi"}}));
    assert_eq!(container["lifecycle"], json!({"preStop": {"sleep": {"seconds": 65}}}));
    assert_eq!(pod["terminationGracePeriodSeconds"], 70);
}

#[test]
fn a_containers_own_probe_survives_the_renaming_of_its_port() {
    let ports = json!([{"name": "web", "containerPort": 3000}]);
    let probe = json!({"httpGet": {"port": "web"}});
    let container = json!({"name": "web", "image": "web:1", "ports": ports, "readinessProbe": probe});
    let pod = container_pod(json!({"containers": [container], "terminationGracePeriodSeconds": 360}), json!({}));
    assert_eq!(pod["containers"][0]["ports"][0]["name"], "http-env");
    assert_eq!(pod["containers"][0]["readinessProbe"], json!({"httpGet": {"port": 3000}}));
    assert_eq!(pod["terminationGracePeriodSeconds"], 360);
}
