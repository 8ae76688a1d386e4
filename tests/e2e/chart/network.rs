//! What rendered selectors and NetworkPolicies mean for a pod.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use serde_json::{Value, json};

use super::Rendered;

pub const HOME: &str = "home";

#[derive(Debug)]
pub struct Pod {
    pub namespace: &'static str,
    pub labels: Value,
}

pub fn selects(selector: &Value, labels: &Value) -> bool {
    let selector: LabelSelector = serde_json::from_value(selector.clone()).unwrap();
    let labels: Option<BTreeMap<String, String>> = serde_json::from_value(labels.clone()).unwrap();
    Selector::try_from(selector).unwrap().matches(&labels.unwrap_or_default())
}

impl Rendered {
    /// A pod of this Deployment or DaemonSet.
    pub fn pod_of(&self, name: &str) -> Pod {
        let workload = self.all("Deployment").chain(self.all("DaemonSet")).find(|it| it["metadata"]["name"] == name);
        Pod { namespace: HOME, labels: workload.expect(name)["spec"]["template"]["metadata"]["labels"].clone() }
    }

    pub fn admits(&self, from: &Pod, to: &Pod, port: u16) -> bool {
        let is_peer = |peer: &Value| {
            let in_namespace = match &peer["namespaceSelector"] {
                Value::Null => from.namespace == to.namespace,
                selector => selects(selector, &json!({"kubernetes.io/metadata.name": from.namespace})),
            };
            in_namespace && peer.get("podSelector").is_none_or(|selector| selects(selector, &from.labels))
        };
        let allows = |rule: &Value| {
            rule["ports"].as_array().is_none_or(|ports| ports.iter().any(|it| it["port"] == port))
                && rule["from"].as_array().is_none_or(|peers| peers.iter().any(is_peer))
        };
        let policies = self.all("NetworkPolicy").filter(|policy| {
            policy["metadata"]["namespace"].as_str().unwrap_or(HOME) == to.namespace
                && selects(&policy["spec"]["podSelector"], &to.labels)
        });
        let policies: Vec<_> = policies.collect();
        policies.is_empty() || policies.iter().flat_map(|it| it["spec"]["ingress"].as_array().unwrap()).any(allows)
    }
}
