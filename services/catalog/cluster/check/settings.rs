//! Finds the settings of a Fission installation that Tapline would not follow. Fission's chart keeps them in the
//! environment variables of its components.

use std::collections::{BTreeMap, BTreeSet};

use kube::Client;
use serde_json::Value;

use super::{super::tenants::ignored_fields, ClusterReport, list_kind, text};
use crate::{
    catalog::{Namespaces, Scope, Severity},
    contract::Namespace,
    kubernetes::fission_variables::{IGNORED_BY_ROUTER, IGNORED_ELSEWHERE, NOT_CARRIED_OVER},
};

/// The components that Tapline replaces. Migration renames Fission's router to `router-fallback`.
const REPLACED: [&str; 3] = ["router", "router-fallback", "executor"];

/// `used_namespaces` are the namespaces that have Functions or Packages.
pub(super) async fn inspect(
    client: &Client,
    scope: &Scope,
    fission: &Namespace,
    used_namespaces: &BTreeSet<Namespace>,
    report: &mut ClusterReport,
) -> anyhow::Result<()> {
    let tenants = list_kind(client, "fission.io", "FissionTenant", None).await?;
    for tenant in &tenants {
        let subject = format!("FissionTenant {}", text(&tenant["metadata"]["name"]));
        ignored_fields(tenant).iter().for_each(|message| report.add(Severity::Warning, &subject, message));
    }

    let mut unwatched = BTreeMap::<_, Vec<_>>::new();
    let mut is_installed = false;
    for kind in ["Deployment", "DaemonSet"] {
        for workload in list_kind(client, "apps", kind, Some(fission)).await? {
            let name = text(&workload["metadata"]["name"]);
            let pod = &workload["spec"]["template"]["spec"];
            let variables = variables(pod);
            if REPLACED.contains(&name) {
                is_installed = true;
                check_replaced(&format!("{kind} {fission}/{name}"), pod, &variables, scope, report);
            } else if let Some(listed) = variables.get("FISSION_RESOURCE_NAMESPACES") {
                is_installed = true;
                let watched: BTreeSet<_> = listed
                    .split(',')
                    .map(str::trim)
                    .chain(variables.get("FISSION_DEFAULT_NAMESPACE").copied())
                    .chain(tenants.iter().map(|tenant| text(&tenant["spec"]["namespace"])))
                    .collect();
                for namespace in used_namespaces.iter().filter(|namespace| !watched.contains(namespace.as_str())) {
                    unwatched.entry(namespace).or_default().push(name.to_owned());
                }
            }
        }
    }
    for (namespace, components) in unwatched {
        let mut message = format!("is not watched by Fission's {}", components.join(", "));
        if components.iter().any(|name| name == "storagesvc") {
            message += "; the archive pruner, if it is on, deletes the archives of its Packages";
        }
        report.add(Severity::Warning, format!("Namespace {namespace}"), &message);
    }
    if !is_installed {
        let message = "has none of Fission's components, so no setting was checked; see --fission-namespace";
        report.add(Severity::Warning, format!("Namespace {fission}"), message);
    }
    Ok(())
}

/// Checks the pod of a component that Tapline replaces. No value is quoted, since some are secrets.
fn check_replaced(
    subject: &str,
    pod: &Value,
    variables: &BTreeMap<&str, &str>,
    scope: &Scope,
    report: &mut ClusterReport,
) {
    let value = |name: &str| variables.get(name).copied().filter(|value| !value.is_empty());
    if value("ENABLE_ISTIO").is_some_and(|value| ["1", "t", "true"].contains(&value.to_ascii_lowercase().as_str())) {
        report.add(
            Severity::Error,
            subject,
            "ENABLE_ISTIO is not supported: routers dial pods, with no Service between",
        );
    }
    let tables = [
        ("has no effect", IGNORED_BY_ROUTER),
        ("has no effect", IGNORED_ELSEWHERE),
        ("is not carried over", NOT_CARRIED_OVER),
    ];
    for (outcome, table) in tables {
        for (name, defaults, reason) in table {
            if value(name).is_some_and(|value| !defaults.contains(&value)) {
                report.add(Severity::Warning, subject, &format!("{name} {outcome}: {reason}"));
            }
        }
    }
    let ours = scope.function_namespace.as_ref().map(Namespace::as_str);
    if value("FISSION_FUNCTION_NAMESPACE").is_some_and(|theirs| Some(theirs) != ours) {
        let message = "FISSION_FUNCTION_NAMESPACE is not carried over: set namespaces.functionNamespace";
        report.add(Severity::Warning, subject, message);
    }
    let our_mode = match &scope.namespaces {
        Namespaces::Tenants(tenancy) if tenancy.is_cluster_mode => "cluster",
        Namespaces::Tenants(_) => "dynamic",
        _ => "static",
    };
    if value("FISSION_TENANCY_MODE").is_some_and(|theirs| !theirs.eq_ignore_ascii_case(our_mode)) {
        report.add(Severity::Warning, subject, "FISSION_TENANCY_MODE is not carried over: set tenancy.mode");
    }
    if items(&pod["volumes"]).any(|volume| volume["configMap"]["name"] == "runtime-podspec-patch") {
        report.add(Severity::Warning, subject, "runtimePodSpec is not carried over: set pods.spec");
    }
}

fn variables(pod: &Value) -> BTreeMap<&str, &str> {
    items(&pod["containers"])
        .flat_map(|container| items(&container["env"]))
        .map(|it| (text(&it["name"]), if it["valueFrom"].is_object() { "(a reference)" } else { text(&it["value"]) }))
        .collect()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
