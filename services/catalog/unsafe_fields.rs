//! Finds the pod spec fields that would give a tenant access to the node, or to another service account.
//!
//! These are the fields that Fission has refused or stripped since v1.24.

use serde_json::Value;

/// The one capability that the restricted Pod Security Standard lets a container add.
const SAFE_CAPABILITY: &str = "NET_BIND_SERVICE";

/// Takes an Environment's `spec.runtime`, and returns the paths of the fields.
pub(crate) fn of_environment(runtime: &Value) -> Vec<String> {
    let mut found = of_container(&runtime["container"], "spec.runtime.container");
    found.extend(of_pod(&runtime["podspec"], "spec.runtime.podspec"));
    if runtime["podspec"]["automountServiceAccountToken"] == true {
        found.push("spec.runtime.podspec.automountServiceAccountToken".into());
    }
    found
}

/// Takes a container function's `spec.podspec`.
pub(crate) fn of_function(pod: &Value) -> Vec<String> {
    of_pod(pod, "spec.podspec")
}

fn of_pod(pod: &Value, path: &str) -> Vec<String> {
    let namespaces = ["hostNetwork", "hostPID", "hostIPC"].into_iter().filter(|field| pod[field] == true);
    let accounts = ["serviceAccountName", "serviceAccount"].into_iter();
    let accounts = accounts.filter(|field| pod[field].as_str().is_some_and(|name| !name.is_empty()));
    let mut found: Vec<_> = namespaces.chain(accounts).map(|field| format!("{path}.{field}")).collect();
    for (index, volume) in items(&pod["volumes"]) {
        if !volume["hostPath"].is_null() {
            found.push(format!("{path}.volumes[{index}].hostPath"));
        }
    }
    for list in ["containers", "initContainers"] {
        for (index, container) in items(&pod[list]) {
            found.extend(of_container(container, &format!("{path}.{list}[{index}]")));
        }
    }
    found
}

fn of_container(container: &Value, path: &str) -> Vec<String> {
    let context = &container["securityContext"];
    let flags = ["privileged", "allowPrivilegeEscalation"].into_iter().filter(|field| context[field] == true);
    let mut found: Vec<_> = flags.map(|field| format!("{path}.securityContext.{field}")).collect();
    if items(&context["capabilities"]["add"]).any(|(_, capability)| capability != SAFE_CAPABILITY) {
        found.push(format!("{path}.securityContext.capabilities.add"));
    }
    found
}

fn items(list: &Value) -> impl Iterator<Item = (usize, &Value)> {
    list.as_array().into_iter().flatten().enumerate()
}
