//! The two annotations that record a cold start on its pod, so that the next executor can adopt or delete the pod.

use std::time::Duration;

use ring::hmac;
use serde::{Deserialize, Serialize};

use crate::{
    contract::{FunctionConfig, Key, Revision, Uid},
    kubernetes::{Labels, labels},
};

/// Written when a cold start takes the pod. It says which start that was, and for which function.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Claim {
    pub id: String,
    pub namespace: String,
    /// Qualified for a version.
    pub function: String,
    pub revision: String,
    pub timeout_seconds: u32,
}

/// Written once the function has been loaded into the pod.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Loaded {
    /// The runtime container's restart count before the load. A later restart has lost the code.
    pub restarts: i32,
    /// An HMAC of the claim. Without it, a tenant who may create pods could have one adopted as another's function.
    #[serde(rename = "seal")]
    pub signature: String,
}

impl Claim {
    pub fn new(id: String, function: &FunctionConfig) -> Self {
        Self {
            id,
            namespace: function.meta.namespace().to_string(),
            function: function.meta.key().name.to_string(),
            revision: function.revision.to_string(),
            timeout_seconds: grace_seconds(function.limits.function_timeout),
        }
    }

    /// The labels that take a generic pod out of its pool and make it the function's.
    pub fn labels(&self, function_uid: &Uid) -> Labels {
        let mut labels = labels::of_function(&self.namespace, &self.function, function_uid);
        labels.insert(labels::MANAGED.into(), "false".into());
        labels
    }

    pub fn annotations(&self) -> Labels {
        [(labels::CLAIM.to_owned(), serde_json::json!(self).to_string())].into()
    }

    pub fn function_revision(&self) -> Option<(Key, Revision)> {
        Some((Key::new(&self.namespace, &self.function).ok()?, Revision::new(&self.revision).ok()?))
    }

    pub fn is_for_same_revision(&self, other: &Self) -> bool {
        self.namespace == other.namespace && self.function == other.function && self.revision == other.revision
    }

    pub fn timeout(&self) -> Duration {
        Duration::from_secs(self.timeout_seconds.into())
    }

    pub fn sign(&self, key: &hmac::Key, pod: &Uid) -> String {
        hex::encode(hmac::sign(key, self.signed_text(pod).as_bytes()))
    }

    pub fn verify(&self, key: &hmac::Key, pod: &Uid, signature: &str) -> bool {
        hex::decode(signature).is_ok_and(|tag| hmac::verify(key, self.signed_text(pod).as_bytes(), &tag).is_ok())
    }

    fn signed_text(&self, pod: &Uid) -> String {
        format!("{} {}/{} {}", pod.as_str(), self.namespace, self.function, self.revision)
    }
}

/// A grace period in whole seconds. It is never 0, which would remove the pod's object while its containers still run.
pub(super) fn grace_seconds(grace: Duration) -> u32 {
    grace.as_millis().div_ceil(1000).clamp(1, i32::MAX as u128) as u32
}
