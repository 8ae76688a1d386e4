//! The two annotations of a Function through which `tapline deploy` asks whether it loads, and the executor answers.
//!
//! Annotations need no right beyond writing Functions, and work with CRDs that have no status.

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    catalog::objects::{Id, Kind},
    contract::{Key, ResourceVersion},
};

pub(crate) const LOAD_REQUEST: &str = "tapline.io/load-request";
pub(crate) const LOAD_RESULT: &str = "tapline.io/load-result";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LoadRequest {
    /// Chosen by the asker, and repeated in the result.
    pub id: String,
    /// What the executor must have seen first. Each kind has a watch of its own, so the request can overtake them.
    pub after: Vec<ObjectVersion>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ObjectVersion {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub resource_version: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct LoadResult {
    pub id: String,
    /// `None` if a pod has loaded the function.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl LoadRequest {
    /// The Function's request, unless it has been answered.
    pub fn of(function: &Value) -> Option<Self> {
        let request: Self = annotation(function, LOAD_REQUEST)?;
        LoadResult::of(function).is_none_or(|result| result.id != request.id).then_some(request)
    }
}

impl LoadResult {
    pub fn of(function: &Value) -> Option<Self> {
        annotation(function, LOAD_RESULT)
    }
}

impl ObjectVersion {
    pub(super) fn id(&self) -> Option<Id> {
        Some(Kind::named(&self.kind)?.id(&Key::new(&self.namespace, &self.name).ok()?))
    }

    /// Resource versions of one kind are decimal numbers that only rise.
    pub(super) fn is_reached_by(&self, seen: &ResourceVersion) -> bool {
        (seen.as_str().len(), seen.as_str()) >= (self.resource_version.len(), &self.resource_version)
    }
}

fn annotation<T: DeserializeOwned>(function: &Value, name: &str) -> Option<T> {
    serde_json::from_str(function["metadata"]["annotations"][name].as_str()?).ok()
}
