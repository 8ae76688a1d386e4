//! Finds the fields that Tapline supports, but with a different outcome than Fission.

use serde_json::Value;

use super::text;
use crate::catalog::{objects::Kind, unsafe_fields};

/// The fields of an Environment's pod spec that Fission passes on.
const MERGED_BY_FISSION: &str = "containers initContainers volumes imagePullSecrets tolerations hostAliases nodeSelector \
    securityContext affinity serviceAccountName serviceAccount automountServiceAccountToken \
    terminationGracePeriodSeconds nodeName hostname subdomain schedulerName priorityClassName priority \
    preemptionPolicy runtimeClassName restartPolicy activeDeadlineSeconds dnsPolicy enableServiceLinks \
    shareProcessNamespace hostNetwork hostPID hostIPC";

pub(super) fn of(kind: Kind, document: &Value) -> Vec<String> {
    let spec = &document["spec"];
    let mut found = Vec::new();
    let mut note = |applies: bool, message: &str| found.extend(applies.then(|| message.to_owned()));
    match kind {
        Kind::Function => {
            let strategy = &spec["InvokeStrategy"]["ExecutionStrategy"];
            note(
                text(&strategy["ExecutorType"]).is_empty(),
                "has no ExecutorType: it runs as poolmgr, and fails in Fission",
            );
            note(
                text(&strategy["ExecutorType"]) == "poolmgr"
                    && (spec["env"][0].is_object() || spec["envFrom"][0].is_object()),
                "has variables, so each cold start makes a pod, where Fission refuses them for poolmgr",
            );
            note(
                matches!(strategy["SpecializationTimeout"].as_i64(), Some(1..120)),
                "its SpecializationTimeout counts as written, where Fission raises it to 120",
            );
        }
        Kind::Environment => {
            note(spec["poolsize"].as_i64() > Some(1_000), "spec.poolsize is cut to 1,000");
            for name in spec["runtime"]["podspec"].as_object().into_iter().flat_map(|fields| fields.keys()) {
                let is_new = name != "ephemeralContainers" && !MERGED_BY_FISSION.split(' ').any(|known| known == name);
                note(is_new, &format!("spec.runtime.podspec.{name} takes effect, where Fission drops it"));
            }
        }
        Kind::Trigger => {
            let path = [&spec["prefix"], &spec["relativeurl"]].map(text).into_iter().find(|path| !path.is_empty());
            note(
                path.is_some_and(|path| !path.starts_with('/')),
                "its path has no leading slash: it is served with one, and matches nothing in Fission",
            );
            note(
                spec["routeConfig"]["provider"] == "gateway" && text(&spec["routeConfig"]["path"]).is_empty(),
                "spec.routeConfig exposes only this trigger, where Fission's HTTPRoute exposes all of the router's paths",
            );
            let mut weights = spec["functionref"]["functionweights"].as_object().into_iter().flatten();
            note(
                weights.any(|(_, weight)| weight == 0),
                "a function of weight 0 gets no request, where Fission v1.22 can send it a few",
            );
        }
        Kind::Package
        | Kind::FunctionVersion
        | Kind::Alias
        | Kind::TimeTrigger
        | Kind::Secret
        | Kind::ConfigMap
        | Kind::Upload => {}
    }
    let fields = match kind {
        Kind::Environment => unsafe_fields::of_environment(&spec["runtime"]),
        Kind::Function if spec["InvokeStrategy"]["ExecutionStrategy"]["ExecutorType"] == "container" => {
            unsafe_fields::of_function(&spec["podspec"])
        }
        _ => Vec::new(),
    };
    let consequence = "reaches beyond the pod: a new installation refuses it, unless pods.unsafeSpecs is allow";
    found.extend(fields.iter().map(|field| format!("{field} {consequence}")));
    found
}
