//! Fission's own settings, as its chart put them in its components' variables.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::anyhow;
use kube::{
    Api, Client,
    api::{ApiResource, GroupVersionKind, ListParams},
};
use serde_json::Value;

use super::{Survey, list};
use crate::{
    catalog::{
        Scope, Severity,
        cluster::{document::Document, source::RequestError},
    },
    contract::Namespace,
};

/// The components that Tapline stands in for. The take-over renames the router.
const REPLACED: [&str; 3] = ["router", "router-fallback", "executor"];
const DIALLING: &str = "has no effect: connections are kept, and a pod that refuses one is replaced";
const REAPING: &str = "has no effect: a pod goes when its idletimeout has passed";
const NO_TAPS: &str = "has no effect: routers hold leases, and look up no address";
const STARTS: &str = "has no effect: a function's concurrency limits the pods that start";
const SIDECAR: &str = "is not carried over: set pods.fetcher.resources";
const TRACES: &str = "is not carried over: set the values under traces";

/// A variable, the values that need no mention (the chart's defaults), and what becomes of any other.
const VARIABLES: &[(&str, &[&str], &str)] = &[
    ("ROUTER_ROUND_TRIP_TIMEOUT", &["50ms"], DIALLING),
    ("ROUTER_ROUNDTRIP_TIMEOUT_EXPONENT", &["2"], DIALLING),
    ("ROUTER_ROUND_TRIP_MAX_RETRIES", &["10"], DIALLING),
    ("ROUTER_ROUND_TRIP_KEEP_ALIVE_TIME", &["30s"], DIALLING),
    ("ROUTER_ROUND_TRIP_DISABLE_KEEP_ALIVE", &["true", "false"], DIALLING),
    ("ROUTER_ROUND_TRIP_MAX_IDLE_CONNS_PER_HOST", &["32", "256"], DIALLING),
    ("ROUTER_SVC_ADDRESS_MAX_RETRIES", &["5"], NO_TAPS),
    ("ROUTER_SVC_ADDRESS_UPDATE_TIMEOUT", &["30s"], NO_TAPS),
    ("ROUTER_UNTAP_SERVICE_TIMEOUT", &["3600s"], NO_TAPS),
    ("ROUTER_ENDPOINTSLICE_CACHE_MODE", &["on"], NO_TAPS),
    ("ROUTER_ENDPOINTSLICE_ENDPOINT_LB", &["false"], NO_TAPS),
    ("ASYNC_INVOCATION_ENABLED", &["false"], "has no effect: every call is synchronous"),
    ("EXECUTOR_PROVISIONED_CONCURRENCY_ENABLED", &["false"], "has no effect: no pod is started ahead of a call"),
    ("EXECUTOR_SPECIALIZATION_CONCURRENCY", &["0"], STARTS),
    ("EXECUTOR_MAX_PENDING_SPECIALIZATIONS_PER_FUNCTION", &["0"], STARTS),
    ("STATESVC_URL", &[], "has no effect: pods are not told of the state service"),
    ("GATEWAY_API_ENABLED", &["false"], "has no effect: Tapline makes no HTTPRoute"),
    ("GRACEFUL_SHUTDOWN_TIMEOUT", &["75s"], "is not carried over: the router has --drain-timeout"),
    ("OBJECT_REAPER_INTERVAL", &["5"], REAPING),
    ("POOLMGR_OBJECT_REAPER_INTERVAL", &[], REAPING),
    ("NEWDEPLOY_OBJECT_REAPER_INTERVAL", &[], REAPING),
    ("CONTAINER_OBJECT_REAPER_INTERVAL", &[], REAPING),
    ("POD_READY_TIMEOUT", &["300s"], "has no effect: SpecializationTimeout limits a cold start"),
    ("DISABLE_OWNER_REFERENCES", &["false"], "has no effect: Tapline deletes its own objects"),
    (
        "SERVICEACCOUNT_CHECK_INTERVAL",
        &["0"],
        "has no effect: Tapline makes no fission-fetcher or fission-builder account",
    ),
    ("KUBE_CLIENT_QPS", &["200"], "has no effect: only the API server limits Tapline's calls"),
    ("KUBE_CLIENT_BURST", &["500"], "has no effect: only the API server limits Tapline's calls"),
    ("PPROF_ENABLED", &["false"], "has no effect: Tapline serves no profiles"),
    ("HTTP_PROXY", &[], "has no effect: the router dials pods directly"),
    ("FETCHER_ALLOW_INSECURE_REGISTRIES", &[], "has no effect: OCI packages are not supported"),
    ("DEBUG_ENV", &["false"], "is not carried over: set router.debugErrors, and log to debug"),
    ("USE_ENCODED_PATH", &["false"], "is not carried over: set router.useEncodedPath, which v1.22 ignores"),
    ("DISPLAY_ACCESS_LOG", &["false"], "is not carried over: see docs/access.md"),
    ("ROUTER_STRUCTURED_ERRORS", &["true"], "is not carried over: set router.structuredErrors"),
    ("ROUTER_STREAM_IDLE_TIMEOUT", &["60s"], "is not carried over: set it in router.extraEnv"),
    ("RUNTIME_IMAGE_PULL_POLICY", &["IfNotPresent"], "is not carried over: set image.pullPolicy"),
    ("FETCHER_MINCPU", &["10m"], SIDECAR),
    ("FETCHER_MINMEM", &["16Mi"], SIDECAR),
    ("FETCHER_MAXCPU", &[], SIDECAR),
    ("FETCHER_MAXMEM", &[], SIDECAR),
    ("OTEL_EXPORTER_OTLP_ENDPOINT", &[], TRACES),
    ("JWT_SIGNING_KEY", &[], "is not carried over: set router.auth, or Tapline serves callers without a token"),
];

/// `inhabited` are the namespaces that have Functions or Packages.
pub(super) async fn inspect(
    client: &Client,
    scope: &Scope,
    fission: &Namespace,
    inhabited: &BTreeSet<Namespace>,
    survey: &mut Survey,
) -> anyhow::Result<()> {
    let tenants = all(client, "fission.io", "FissionTenant", None).await?;
    for tenant in tenants.iter().filter(|tenant| !text(&tenant["spec"]["functionNamespace"]).is_empty()) {
        let subject = format!("FissionTenant {}", text(&tenant["metadata"]["name"]));
        survey.add(Severity::Warning, subject, "spec.functionNamespace is ignored: pods run in the tenant's namespace");
    }

    let mut unwatched = BTreeMap::<_, Vec<_>>::new();
    let mut is_installed = false;
    for kind in ["Deployment", "DaemonSet"] {
        for workload in all(client, "apps", kind, Some(fission)).await? {
            let name = text(&workload["metadata"]["name"]);
            let pod = &workload["spec"]["template"]["spec"];
            let variables = variables(pod);
            if REPLACED.contains(&name) {
                is_installed = true;
                replaced(&format!("{kind} {fission}/{name}"), pod, &variables, scope, survey);
            } else if let Some(listed) = variables.get("FISSION_RESOURCE_NAMESPACES") {
                is_installed = true;
                let watched: BTreeSet<_> = (listed.split(',').map(str::trim))
                    .chain(variables.get("FISSION_DEFAULT_NAMESPACE").copied())
                    .chain(tenants.iter().map(|tenant| text(&tenant["spec"]["namespace"])))
                    .collect();
                for namespace in inhabited.iter().filter(|namespace| !watched.contains(namespace.as_str())) {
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
        survey.add(Severity::Warning, format!("Namespace {namespace}"), &message);
    }
    if !is_installed {
        let message = "has none of Fission's components, so no setting was checked; see --fission-namespace";
        survey.add(Severity::Warning, format!("Namespace {fission}"), message);
    }
    Ok(())
}

/// No value is quoted, since some are secrets.
fn replaced(subject: &str, pod: &Value, variables: &BTreeMap<&str, &str>, scope: &Scope, survey: &mut Survey) {
    let value = |name: &str| variables.get(name).copied().filter(|value| !value.is_empty());
    if value("ENABLE_ISTIO").is_some_and(|value| ["1", "t", "true"].contains(&value.to_ascii_lowercase().as_str())) {
        survey.add(
            Severity::Error,
            subject,
            "ENABLE_ISTIO is not supported: routers dial pods, with no Service between",
        );
    }
    for (name, usual, outcome) in VARIABLES {
        if value(name).is_some_and(|value| !usual.contains(&value)) {
            survey.add(Severity::Warning, subject, &format!("{name} {outcome}"));
        }
    }
    let ours = scope.function_namespace.as_ref().map(Namespace::as_str);
    if value("FISSION_FUNCTION_NAMESPACE").is_some_and(|theirs| Some(theirs) != ours) {
        let message = "FISSION_FUNCTION_NAMESPACE is not carried over: set namespaces.functionNamespace";
        survey.add(Severity::Warning, subject, message);
    }
    if items(&pod["volumes"]).any(|volume| volume["configMap"]["name"] == "runtime-podspec-patch") {
        survey.add(Severity::Warning, subject, "runtimePodSpec is not carried over: set pods.spec");
    }
}

fn variables(pod: &Value) -> BTreeMap<&str, &str> {
    (items(&pod["containers"]).flat_map(|container| items(&container["env"])))
        .map(|it| (text(&it["name"]), if it["valueFrom"].is_object() { "(a reference)" } else { text(&it["value"]) }))
        .collect()
}

/// Empty if the cluster does not know the kind.
pub(super) async fn all(
    client: &Client,
    group: &str,
    kind: &str,
    namespace: Option<&Namespace>,
) -> anyhow::Result<Vec<Value>> {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind));
    let api: Api<Document> = match namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace.as_str(), &resource),
        None => Api::all_with(client.clone(), &resource),
    };
    let mut objects = Vec::new();
    match list(api, ListParams::default(), |object| objects.push(object)).await {
        Err(RequestError::Failed(kube::Error::Api(status))) if status.code == 404 => Ok(Vec::new()),
        Err(error) => Err(anyhow!("cannot read the objects of the kind {kind}: {error}")),
        Ok(()) => Ok(objects),
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
