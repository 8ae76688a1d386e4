//! Turns a document as people write it into the JSON that an API server expects.
//!
//! Fission's CLI and Tapline read field names in any case, and take `name: 2024` for text. An API server does neither.

use serde_json::{Map, Value, json};

use super::kind::Kind;

/// The fields of Fission's own types, and of the object around them, in the case that the CRDs have.
const FIELD_NAMES: &str = "
    ExecutionStrategy ExecutorType InvokeStrategy MaxScale MinScale SpecializationTimeout StrategyType TargetCPUPercent
    allowAccessToExternalNetwork allowCredentials allowHeaders allowMethods allowOrigins allowedFunctionsPerContainer
    annotations apiVersion binaryData buildcmd builder checksum command concurrency configmaps container contentType
    cooldownPeriod corsConfig createingress cron data deployment digest duration environment errorTopic exposeHeaders
    functionName functionTimeout functionref functionweights host hpaBehavior hpaMetrics idleTimeoutSeconds idletimeout
    image imagePullSecrets imagepullsecret immutable ingressconfig keepPrefix keeparchive kind labels labelselector
    literal maxAge maxDurationSeconds maxReplicaCount maxRetries messageQueueType metadata method methods
    minReplicaCount mqtkind name namespace oci onceOnly package packageref path podspec pollingInterval poolsize prefix
    protocol provisionedConcurrency relativeurl requestsPerPod resources resourceversion respTopic retainPods runtime
    secret secrets source spec start streaming stringData sum target terminationGracePeriod tls topic type uid url
    version windows gateway hostnames parentRefs provider routeConfig sectionName
    alias mode packageDigest retain secondaryVersion versioning weight
    backoffBase backoffCap function invocation invocationMode jitter maxAttempts onFailure onSuccess retry";

/// Fields that hold Kubernetes' types, in which nothing is renamed and a zero may have a meaning.
const KUBERNETES_FIELDS: &str = "container env envFrom hpaMetrics podspec resources";

/// Fields in which no name says anything about its value.
const PLAIN_FIELDS: &str = "functionweights hpaBehavior inputSchema states";

/// Maps whose keys are the user's own, and whose values are text.
const TEXT_MAPS: &str = "annotations binaryData data labels labelselector limits matchLabels nodeSelector requests
    stringData";

/// Fields that hold text, or a list of it, whatever it looks like.
const TEXT_FIELDS: &str = "alias args buildcmd command errorTopic functionName image key literal mountPath name
    namespace prefix resourceversion respTopic secretName sum topic uid value values hostnames sectionName
    backoffBase backoffCap cron maxAge subpath";

fn is_among(names: &str, name: &str) -> bool {
    names.split_ascii_whitespace().any(|listed| listed == name)
}

/// What the value of a field consists of.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Content {
    FissionFields,
    KubernetesFields,
    /// Text, or a map or list of it.
    Text,
    /// JSON that is taken as YAML reads it.
    Plain,
}

impl Content {
    /// The content of a field of this value. `depth` is 0 for the fields of the object itself.
    pub fn of_field(self, name: &str, depth: usize) -> Self {
        // A MessageQueueTrigger has a map named `spec.metadata`.
        let is_queue_metadata = self == Self::FissionFields && depth == 1 && name == "metadata";
        match self {
            Self::Text | Self::Plain => self,
            _ if is_queue_metadata || is_among(TEXT_MAPS, name) || is_among(TEXT_FIELDS, name) => Self::Text,
            _ if is_among(PLAIN_FIELDS, name) => Self::Plain,
            _ if is_among(KUBERNETES_FIELDS, name) => Self::KubernetesFields,
            _ => self,
        }
    }
}

/// Combines the two readings of a document. Fields that are `null` are left out.
pub(super) fn normalize(typed: &Value, verbatim: &Value) -> Value {
    normalize_at(typed, verbatim, Content::FissionFields, 0)
}

fn normalize_at(typed: &Value, verbatim: &Value, content: Content, depth: usize) -> Value {
    match verbatim {
        Value::Object(fields) => {
            let normalized = fields.iter().filter_map(|(written, value)| {
                let name = if content == Content::FissionFields { proper_case(written) } else { written };
                let value = match normalize_at(&typed[written], value, content.of_field(name, depth), depth + 1) {
                    // An entry such as `key:` in a ConfigMap is an empty file.
                    Value::Null if content == Content::Text => "".into(),
                    Value::Null => return None,
                    value => value,
                };
                Some((name.to_owned(), value))
            });
            Value::Object(normalized.collect())
        }
        Value::Array(items) => {
            let normalized = items.iter().enumerate().map(|(at, item)| normalize_at(&typed[at], item, content, depth));
            normalized.filter(|item| !item.is_null()).collect()
        }
        Value::String(text) if content != Content::Text && !typed.is_string() => {
            // Kubernetes reads YAML 1.1, where a file mode such as 0644 is octal.
            let octal = text.strip_prefix('0').and_then(|digits| i64::from_str_radix(digits, 8).ok());
            octal.map_or_else(|| typed.clone(), Value::from)
        }
        _ => verbatim.clone(),
    }
}

fn proper_case(written: &str) -> &str {
    FIELD_NAMES.split_ascii_whitespace().find(|name| name.eq_ignore_ascii_case(written)).unwrap_or(written)
}

/// Adds the fields that Fission's CLI writes even when they are empty. Its CRDs require some of them. The others are
/// added so that `fission spec apply` does not raise a Function's generation, which would replace its pods.
pub(super) fn add_empty_fields(kind: Kind, spec: &mut Value) {
    let function_reference = json!({"type": "name", "name": ""});
    let empty = match kind {
        Kind::Environment => json!({"version": 3, "runtime": {"image": ""}}),
        Kind::Package => json!({"environment": {"namespace": ""}}),
        Kind::Function => json!({
            "environment": {"namespace": ""},
            "package": {"packageref": {"namespace": ""}},
            "resources": {},
            "InvokeStrategy": {
                "StrategyType": "",
                "ExecutionStrategy": {
                    "ExecutorType": "", "MinScale": 0, "MaxScale": 0, "TargetCPUPercent": 0, "SpecializationTimeout": 0,
                },
            },
        }),
        Kind::HttpTrigger | Kind::TimeTrigger
            if spec["functionref"]["functionweights"].as_object().is_some_and(|it| !it.is_empty()) =>
        {
            json!({"functionref": {"type": "function-weights", "name": ""}})
        }
        Kind::HttpTrigger | Kind::TimeTrigger | Kind::MessageQueueTrigger => json!({"functionref": function_reference}),
        Kind::KubernetesWatchTrigger => json!({"functionref": function_reference, "namespace": ""}),
        Kind::Secret | Kind::ConfigMap | Kind::FunctionAlias | Kind::Workflow => return,
    };
    add_missing(spec, empty);
    for destination in ["/invocation/onSuccess/function", "/invocation/onFailure/function"] {
        if let Some(reference) = spec.pointer_mut(destination) {
            add_missing(reference, json!({"type": "name"}));
        }
    }
    // Fission's CRDs fill these in, which must not look like a change at each deployment.
    if kind == Kind::TimeTrigger {
        add_missing(spec, json!({"method": "POST", "subpath": "/"}));
    }
}

fn add_missing(value: &mut Value, defaults: Value) {
    match (value, defaults) {
        (Value::Object(fields), Value::Object(defaults)) => {
            for (name, default) in defaults {
                add_missing(fields.entry(name).or_insert(Value::Null), default);
            }
        }
        (value, default) if value.is_null() || *value == "" => *value = default,
        _ => {}
    }
}

/// The text of a field, which is empty if the field is missing.
pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Sets the field at this path. Whatever is on the way and is not a map is replaced by one.
pub(super) fn set(object: &mut Value, path: &[&str], value: impl Into<Value>) {
    let mut place = object;
    for name in path {
        if !place.is_object() {
            *place = Value::Object(Map::new());
        }
        place = &mut place[name];
    }
    *place = value.into();
}

/// Removes the field at this path, and returns it.
pub(super) fn remove(object: &mut Value, path: &[&str]) -> Option<Value> {
    let (last, parents) = path.split_last()?;
    parents.iter().try_fold(object, |parent, name| parent.get_mut(name))?.as_object_mut()?.remove(*last)
}
