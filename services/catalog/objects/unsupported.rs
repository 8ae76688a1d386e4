//! Finds the fields of an object that Tapline ignores. The executor and `tapline check` report them as warnings.

use serde_json::Value;

use super::{Field, Kind, field::is_nonzero, other_features, pod_policy::parse_provisioned, route_config, sticky};

/// The fields that any Fission since v1.22 knows, by the path of their mapping or list. Fields inside Kubernetes' own
/// types are not checked, because those are passed on whole.
const KNOWN: &[(Kind, &str, &str)] = &[
    (
        Kind::Function,
        "spec",
        "InvokeStrategy concurrency configmaps env envFrom environment functionTimeout idletimeout invocation onceOnly \
         package podspec provisionedConcurrency requestsPerPod resources retainPods secrets state streaming tool \
         versioning",
    ),
    (Kind::Function, "spec.InvokeStrategy", "ExecutionStrategy StrategyType"),
    (
        Kind::Function,
        "spec.InvokeStrategy.ExecutionStrategy",
        "ExecutorType MaxScale MinScale SpecializationTimeout TargetCPUPercent hpaBehavior hpaMetrics",
    ),
    (Kind::Function, "spec.environment", "name namespace"),
    (Kind::Function, "spec.package", "functionName packageref"),
    (Kind::Function, "spec.package.packageref", "name namespace resourceversion"),
    (Kind::Function, "spec.env", "name value valueFrom"),
    (Kind::Function, "spec.envFrom", "configMapRef prefix secretRef"),
    (Kind::Function, "spec.secrets", "mountPath name namespace"),
    (Kind::Function, "spec.configmaps", "mountPath name namespace"),
    (Kind::Function, "spec.provisionedConcurrency", "target windows"),
    (Kind::Function, "spec.provisionedConcurrency.windows", "duration name start target"),
    (Kind::Function, "spec.state", "backend defaultTTL keyspace maxKeys maxValueBytes sticky"),
    (Kind::Function, "spec.state.sticky", "name source"),
    (Kind::Function, "spec.versioning", "mode retain"),
    (Kind::Function, "spec.invocation", "maxAge onFailure onSuccess retry"),
    (Kind::Function, "spec.invocation.retry", "backoffBase backoffCap jitter maxAttempts"),
    (Kind::Function, "spec.invocation.onSuccess", "function topic"),
    (Kind::Function, "spec.invocation.onSuccess.function", FUNCTION_REFERENCE),
    (Kind::Function, "spec.invocation.onFailure", "function topic"),
    (Kind::Function, "spec.invocation.onFailure.function", FUNCTION_REFERENCE),
    (Kind::TimeTrigger, "spec", "cron functionref method subpath"),
    (Kind::TimeTrigger, "spec.functionref", FUNCTION_REFERENCE),
    (Kind::Alias, "spec", "functionName packageDigest secondaryVersion version weight"),
    (Kind::Function, "spec.streaming", "idleTimeoutSeconds maxDurationSeconds protocol"),
    (
        Kind::Environment,
        "spec",
        "allowAccessToExternalNetwork allowedFunctionsPerContainer builder imagepullsecret keeparchive poolsize \
         resources runtime terminationGracePeriod version",
    ),
    (Kind::Environment, "spec.runtime", "container image podspec"),
    (Kind::Package, "spec", "buildcmd deployment environment source"),
    (Kind::Package, "spec.deployment", "checksum literal oci type url"),
    (Kind::Package, "spec.deployment.checksum", "sum type"),
    (Kind::Package, "spec.deployment.oci", "digest image imagePullSecrets subPath"),
    (Kind::Package, "spec.source", "checksum literal oci type url"),
    (Kind::Package, "spec.source.checksum", "sum type"),
    (
        Kind::Trigger,
        "spec",
        "corsConfig createingress functionref host ingressconfig invocationMode keepPrefix method methods prefix \
         relativeurl routeConfig",
    ),
    (Kind::Trigger, "spec.functionref", FUNCTION_REFERENCE),
    (Kind::Trigger, "spec.ingressconfig", "annotations host path tls"),
    (Kind::Trigger, "spec.routeConfig", "annotations gateway hostnames path provider tls"),
    (Kind::Trigger, "spec.routeConfig.gateway", "parentRefs"),
    (Kind::Trigger, "spec.routeConfig.gateway.parentRefs", "name namespace port sectionName"),
    (Kind::Trigger, "spec.corsConfig", "allowCredentials allowHeaders allowMethods allowOrigins exposeHeaders maxAge"),
];
const FUNCTION_REFERENCE: &str = "alias functionweights name type version";
/// The most unknown fields that are named for one mapping, and the most characters of each name.
const MAX_UNKNOWN: usize = 10;
const MAX_NAME: usize = 63;

/// Returns one sentence for each ignored field. A field that cannot safely be ignored is refused by the parser instead.
pub(in crate::catalog) fn unsupported(kind: Kind, document: &Value) -> Vec<String> {
    let root = Field::root(document);
    let text = |path| root.get(path).and_then(|field| field.text()).unwrap_or_default().to_ascii_lowercase();
    let mut found = Vec::new();
    let mut note = |path: &str, applies: bool, outcome: &str| {
        if applies && root.get(path).is_ok_and(|field| is_nonzero(field.value())) {
            found.push(format!("{path} {outcome}"));
        }
    };
    match kind {
        Kind::Function => {
            let executor = text("spec.InvokeStrategy.ExecutionStrategy.ExecutorType");
            let is_pooled = matches!(executor.as_str(), "" | "poolmgr");
            let strategy = "spec.InvokeStrategy.StrategyType";
            note(strategy, text(strategy) != "execution", "is ignored: the only strategy is execution");
            note("spec.provisionedConcurrency", !is_pooled, "is ignored: only a poolmgr function has it; see MinScale");
            if let Some(why) = root.get("spec").ok().and_then(|spec| sticky::why_ignored(&spec)) {
                note("spec.state.sticky", true, &format!("is ignored: {why}"));
            }
            note("spec.podspec", executor != "container", "is ignored: only a container function has its own");
            note("spec.resources", is_pooled, "is ignored: a poolmgr function has its Environment's");
            for name in ["MinScale", "hpaMetrics", "hpaBehavior"] {
                let path = format!("spec.InvokeStrategy.ExecutionStrategy.{name}");
                note(&path, is_pooled, "is ignored: a poolmgr function has no autoscaler");
            }
        }
        Kind::Environment => {
            let sharing = "spec.allowedFunctionsPerContainer";
            note(sharing, text(sharing) != "single", "is served as single: each function has its own pods");
            note("spec.runtime.podspec.ephemeralContainers", true, "is ignored: no pod can be created with them");
        }
        Kind::Trigger => found.extend(route_config::ignored(document).unwrap_or_default()),
        Kind::Alias => note("spec.secondaryVersion", text("spec.weight").is_empty(), "is ignored without a weight"),
        Kind::Package | Kind::FunctionVersion | Kind::TimeTrigger | Kind::Secret | Kind::ConfigMap | Kind::Upload => {}
    }
    found.extend(other_features(kind.name(), document));
    if kind == Kind::Function
        && let Err(error) = parse_provisioned(&root)
    {
        found.push(format!("{error}, so the function has no provisioned concurrency"));
    }
    for (_, path, names) in KNOWN.iter().filter(|(of, ..)| *of == kind) {
        let Ok(field) = root.get(path) else { continue };
        let mappings = field.items().unwrap_or_else(|_| vec![field.clone()]);
        let entries = mappings.iter().flat_map(|mapping| mapping.entries().unwrap_or_default());
        let unknown = entries.filter(|(name, field)| {
            is_nonzero(field.value()) && !names.split(' ').any(|known| known.eq_ignore_ascii_case(name))
        });
        found.extend(unknown.take(MAX_UNKNOWN).map(|(name, _)| {
            let name: String = name.chars().filter(|c| !c.is_control()).take(MAX_NAME).collect();
            format!("{path}.{name} is ignored: Fission has no such field")
        }));
    }
    found
}
