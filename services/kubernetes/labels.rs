//! The names, labels and annotations of Tapline's objects. They are a stored format, which later executors must read.

use std::collections::BTreeMap;

use kube::api::ObjectMeta;
use sha2::{Digest, Sha256};

use crate::contract::{Key, Namespace, Uid};

pub(crate) const INSTANCE: &str = "tapline.io/instance";
pub(crate) const EXECUTOR_NAMESPACE: &str = "tapline.io/home";
pub(crate) const FORMAT: &str = "tapline.io/format";
pub(crate) const POOL: &str = "tapline.io/pool";
pub(crate) const REPLICAS: &str = "tapline.io/replicas";
/// Fission's own label: `true` on a generic pod, `false` once it is claimed.
pub(crate) const MANAGED: &str = "managed";
/// Fission's own label on the pods of a version.
const FUNCTION_VERSION: &str = "fission.io/function-version";

pub(crate) const ENVIRONMENT: &str = "tapline.io/environment";
pub(crate) const FUNCTION: &str = "tapline.io/function";
pub(crate) const TEMPLATE: &str = "tapline.io/template";
pub(crate) const RUNTIME: &str = "tapline.io/runtime";
pub(crate) const REFILL: &str = "tapline.io/refill";
pub(crate) const CLAIM: &str = "tapline.io/claim";
pub(crate) const LOADED: &str = "tapline.io/loaded";

pub(crate) const FORMAT_VERSION: &str = "1";
/// Fission would claim or delete a pod that had one of its own three executor types.
pub(crate) const EXECUTOR_TYPE: &str = "tapline";
const MAX_LABEL_BYTES: usize = 63;
/// Leaves enough of a name's 63 bytes for the hash, and for the two suffixes of a ReplicaSet's pod.
const MAX_PREFIX_BYTES: usize = 33;
/// A user's labels with these names would make a pod look specialized, or make Fission take it for its own.
const RESERVED: [&str; 5] =
    ["executorInstanceId", "functionName", "functionNamespace", "functionUid", "pod-template-hash"];

pub(crate) type Labels = BTreeMap<String, String>;

/// An installation sees only the objects that are labelled with both its name and its executor's namespace.
#[derive(Clone)]
pub(crate) struct Installation {
    pub instance: String,
    pub namespace: Namespace,
}

impl Installation {
    pub fn selector(&self) -> String {
        format!("{INSTANCE}={},{EXECUTOR_NAMESPACE}={}", self.instance, self.namespace)
    }

    pub fn labels(&self) -> Labels {
        let Self { instance, namespace } = self;
        from_pairs([(INSTANCE, instance), (EXECUTOR_NAMESPACE, namespace.as_str()), (FORMAT, FORMAT_VERSION)])
    }

    /// The name of an Environment's Deployment, and the value of its `POOL` label.
    pub fn pool_name(&self, environment: &Key) -> String {
        let identity = format!("{} {} {environment}", self.namespace, self.instance);
        object_name(&format!("{}-{}", self.instance, environment.name), MAX_PREFIX_BYTES, &identity)
    }

    /// The name of a replicated function's objects, and the value of their `REPLICAS` label. It starts with a letter,
    /// as a Service's name must. A version has its function's name and a suffix such as `-v2`.
    pub fn replicas_name(&self, key: &Key) -> String {
        let function = key.unqualified();
        let identity = format!("{} {} function {function}", self.namespace, self.instance);
        let name = object_name(&format!("fn-{}-{}", self.instance, function.name), MAX_PREFIX_BYTES, &identity);
        name + key.qualifier().and_then(|version| version.strip_prefix(function.name.as_str())).unwrap_or_default()
    }
}

/// The labels that name a function or a version on its pods.
pub(crate) fn of_function(namespace: &str, name: &str, uid: &Uid) -> Labels {
    let (name, version) = name.split_once(':').map_or((name, None), |(name, version)| (name, Some(version)));
    let mut labels =
        from_pairs([("functionName", name), ("functionNamespace", namespace), ("functionUid", uid.as_str())]);
    labels.extend(version.into_iter().flat_map(|version| from_pairs([(FUNCTION_VERSION, version)])));
    labels
}

pub(crate) fn label<'a>(metadata: &'a ObjectMeta, name: &str) -> Option<&'a str> {
    metadata.labels.as_ref()?.get(name).map(String::as_str)
}

pub(crate) fn annotation<'a>(metadata: &'a ObjectMeta, name: &str) -> Option<&'a str> {
    metadata.annotations.as_ref()?.get(name).map(String::as_str)
}

/// The value of an annotation that has the form `namespace/name`.
pub(crate) fn key(metadata: &ObjectMeta, name: &str) -> Option<Key> {
    annotation(metadata, name)?.split_once('/').and_then(|(namespace, name)| Key::new(namespace, name).ok())
}

/// A user's labels or annotations, without those that Tapline and Fission reserve.
pub(crate) fn unreserved(all: &Labels) -> Labels {
    let is_free = |name: &str| !name.starts_with("tapline.io/") && !RESERVED.contains(&name);
    all.iter().filter(|(name, _)| is_free(name)).map(|(name, value)| (name.clone(), value.clone())).collect()
}

/// Truncates each value to what a label can hold. The annotations have the full names.
pub(crate) fn from_pairs<const N: usize>(pairs: [(&str, &str); N]) -> Labels {
    pairs.into_iter().map(|(name, value)| (name.to_owned(), truncate(value, MAX_LABEL_BYTES).to_owned())).collect()
}

/// A hash that is short enough for names and labels.
pub(crate) fn digest(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..6])
}

/// A valid object name: up to `prefix_bytes` of the readable `prefix`, and a hash of `identity` to make it unique.
pub(crate) fn object_name(prefix: &str, prefix_bytes: usize, identity: &str) -> String {
    format!("{}-{}", truncate(&prefix.replace('.', "-"), prefix_bytes), digest(identity))
}

fn truncate(text: &str, bytes: usize) -> &str {
    text[..text.floor_char_boundary(bytes)].trim_end_matches(|last: char| !last.is_ascii_alphanumeric())
}
