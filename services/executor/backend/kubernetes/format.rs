//! The labels and annotations on pools and pods. docs/pods.md describes them, and later executors must read them.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use ring::hmac;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{
    catalog::Workload,
    contract::{FunctionRoute, Key, Namespace, Revision},
};

pub(super) const INSTANCE: &str = "tapline.io/instance";
pub(super) const HOME: &str = "tapline.io/home";
pub(super) const FORMAT: &str = "tapline.io/format";
pub(super) const POOL: &str = "tapline.io/pool";
pub(super) const REPLICAS: &str = "tapline.io/replicas";
/// Fission's own label: `true` on a generic pod, `false` once it is claimed.
pub(super) const MANAGED: &str = "managed";

pub(super) const ENVIRONMENT: &str = "tapline.io/environment";
pub(super) const FUNCTION: &str = "tapline.io/function";
pub(super) const TEMPLATE: &str = "tapline.io/template";
pub(super) const RUNTIME: &str = "tapline.io/runtime";
pub(super) const REFILL: &str = "tapline.io/refill";
pub(super) const CLAIM: &str = "tapline.io/claim";
pub(super) const LOADED: &str = "tapline.io/loaded";

pub(super) const VERSION: &str = "1";
/// Fission claims or deletes pods of its own three types.
pub(super) const EXECUTOR_TYPE: &str = "tapline";
const MAX_LABEL_BYTES: usize = 63;
/// Leaves room in 63 bytes for the pool's id, and for the two suffixes of a ReplicaSet's pod.
const MAX_STEM_BYTES: usize = 33;
/// An Environment's own would make a pod look specialized, or make Fission take it for its own.
const RESERVED: [&str; 5] =
    ["executorInstanceId", "functionName", "functionNamespace", "functionUid", "pod-template-hash"];

pub(super) type Labels = BTreeMap<String, String>;

/// One installation. It sees only the objects that carry both of its labels.
#[derive(Clone)]
pub(crate) struct Installation {
    pub instance: String,
    /// The executor's own namespace.
    pub home: Namespace,
}

impl Installation {
    pub(crate) fn selector(&self) -> String {
        format!("{INSTANCE}={},{HOME}={}", self.instance, self.home)
    }

    pub(crate) fn labels(&self) -> Labels {
        labels([(INSTANCE, &self.instance), (HOME, self.home.as_str()), (FORMAT, VERSION)])
    }

    /// The name of the environment's Deployment, and the value of its `POOL` label.
    pub(super) fn pool_name(&self, environment: &Key) -> String {
        let stem = format!("{}-{}", self.instance, environment.name).replace('.', "-");
        let id = digest(format!("{} {} {environment}", self.home, self.instance));
        format!("{}-{id}", cut(&stem, MAX_STEM_BYTES))
    }

    pub(super) fn pool_labels(&self, environment: &Key, workload: &Workload) -> Labels {
        let mut all = unreserved(&workload.labels);
        all.extend(self.labels());
        all.extend(environment_labels(environment, workload));
        all.extend(labels([("executorType", EXECUTOR_TYPE), (POOL, &self.pool_name(environment)), (MANAGED, "true")]));
        all
    }

    /// The name of a replicated function's objects, and the value of their `REPLICAS` label. It suits a Service.
    pub(super) fn replicas_name(&self, function: &Key) -> String {
        let stem = format!("fn-{}-{}", self.instance, function.name).replace('.', "-");
        let id = digest(format!("{} {} function {function}", self.home, self.instance));
        format!("{}-{id}", cut(&stem, MAX_STEM_BYTES))
    }
}

pub(super) fn environment_labels(environment: &Key, workload: &Workload) -> Labels {
    labels([
        ("environmentName", environment.name.as_str()),
        ("environmentNamespace", environment.namespace.as_str()),
        ("environmentUid", workload.uid.as_str()),
    ])
}

/// Says which start took a pod, and for what.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Claim {
    pub id: String,
    pub namespace: String,
    pub function: String,
    pub revision: String,
    pub timeout_seconds: u32,
}

/// Says that the function was loaded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Loaded {
    /// Those of the runtime container before the load.
    pub restarts: i32,
    /// Anyone who may make a pod can label it. Only the executor can seal it, so no tenant's pod is adopted as another's.
    pub seal: String,
}

impl Claim {
    pub fn new(id: String, function: &FunctionRoute) -> Self {
        Self {
            id,
            namespace: function.meta.namespace().to_string(),
            function: function.meta.name().to_string(),
            revision: function.revision.to_string(),
            timeout_seconds: grace_seconds(function.limits.function_timeout),
        }
    }

    /// What turns a generic pod into the function's.
    pub fn metadata(&self, function: &FunctionRoute) -> (Labels, Labels) {
        let labels = labels([
            (MANAGED, "false"),
            ("functionName", &self.function),
            ("functionNamespace", &self.namespace),
            ("functionUid", function.meta.uid().as_str()),
        ]);
        (labels, [(CLAIM.to_owned(), serde_json::json!(self).to_string())].into())
    }

    pub fn subject(&self) -> Option<(Key, Revision)> {
        Some((Key::new(&self.namespace, &self.function).ok()?, Revision::new(&self.revision).ok()?))
    }

    pub fn timeout(&self) -> Duration {
        Duration::from_secs(self.timeout_seconds.into())
    }

    pub fn seal(&self, key: &hmac::Key, pod_uid: &str) -> String {
        hex::encode(hmac::sign(key, self.sealed_text(pod_uid).as_bytes()))
    }

    pub fn has_seal(&self, key: &hmac::Key, pod_uid: &str, seal: &str) -> bool {
        hex::decode(seal).is_ok_and(|seal| hmac::verify(key, self.sealed_text(pod_uid).as_bytes(), &seal).is_ok())
    }

    fn sealed_text(&self, pod_uid: &str) -> String {
        format!("{pod_uid} {}/{} {}", self.namespace, self.function, self.revision)
    }
}

/// Never 0, which would drop the object without waiting for its containers to end.
pub(super) fn grace_seconds(grace: Duration) -> u32 {
    grace.as_millis().div_ceil(1000).clamp(1, i32::MAX as u128) as u32
}

pub(super) fn label<'a>(metadata: &'a ObjectMeta, name: &str) -> Option<&'a str> {
    metadata.labels.as_ref()?.get(name).map(String::as_str)
}

pub(super) fn annotation<'a>(metadata: &'a ObjectMeta, name: &str) -> Option<&'a str> {
    metadata.annotations.as_ref()?.get(name).map(String::as_str)
}

pub(super) fn unreserved(own: &Labels) -> Labels {
    let is_free = |name: &str| !name.starts_with("tapline.io/") && !RESERVED.contains(&name);
    own.iter().filter(|(name, _)| is_free(name)).map(|(name, value)| (name.clone(), value.clone())).collect()
}

pub(super) fn digest(text: String) -> String {
    hex::encode(&Sha256::digest(text)[..6])
}

/// A name can be longer than a label's value. The annotations hold it whole.
pub(super) fn labels<const N: usize>(pairs: [(&str, &str); N]) -> Labels {
    pairs.into_iter().map(|(name, value)| (name.to_owned(), cut(value, MAX_LABEL_BYTES).to_owned())).collect()
}

pub(super) fn cut(text: &str, bytes: usize) -> &str {
    text[..text.floor_char_boundary(bytes)].trim_end_matches(|last: char| !last.is_ascii_alphanumeric())
}
