//! Reads and writes the `fission.io` objects of one namespace, as JSON.

use kube::{
    Api, Client,
    api::{DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams, Preconditions},
};
use serde_json::{Value, json};

use crate::{
    contract::Namespace,
    kubernetes::{
        ApiError,
        api::{self, CALL_TIMEOUT, FIELD_MANAGER},
    },
};

pub(super) const VERSION: &str = "FunctionVersion";
pub(super) const ALIAS: &str = "FunctionAlias";
/// The label by which Fission finds a function's versions and aliases.
pub(super) const FUNCTION_LABEL: &str = "fission.io/function-name";
const PAGE_SIZE: u32 = 100;

pub(crate) struct Objects {
    pub client: Client,
    pub namespace: Namespace,
}

impl Objects {
    fn api(&self, kind: &str) -> Api<DynamicObject> {
        api::dynamic(&self.client, "fission.io", kind, Some(&self.namespace))
    }

    pub(super) async fn list(&self, kind: &str, params: ListParams) -> Result<Vec<Value>, ApiError> {
        let mut objects = Vec::new();
        api::list_paged(&self.api(kind), params.limit(PAGE_SIZE), CALL_TIMEOUT, |it| objects.push(json!(it))).await?;
        Ok(objects)
    }

    /// It lists by name, so that the executor needs no permission to `get`.
    pub(super) async fn get(&self, kind: &str, name: &str) -> Result<Option<Value>, ApiError> {
        let listed = self.list(kind, ListParams::default().fields(&format!("metadata.name={name}"))).await?;
        Ok(listed.into_iter().find(|object| name_of(object) == name))
    }

    pub(super) async fn versions_of(&self, function: &str) -> Result<Vec<Value>, ApiError> {
        self.list(VERSION, ListParams::default().labels(&format!("{FUNCTION_LABEL}={function}"))).await
    }

    pub(super) async fn create(&self, kind: &str, mut object: Value) -> Result<Value, ApiError> {
        object["apiVersion"] = "fission.io/v1".into();
        object["kind"] = kind.into();
        let object = serde_json::from_value(object).map_err(|_| ApiError::Undecodable)?;
        let params = PostParams { field_manager: Some(FIELD_MANAGER.into()), ..PostParams::default() };
        Ok(json!(api::call(self.api(kind).create(&params, &object)).await?))
    }

    /// Merges `change` into the object, or into its status if it has one. With a `metadata.resourceVersion`, it fails if
    /// the object has changed since.
    pub(super) async fn patch(&self, kind: &str, name: &str, change: Value) -> Result<Value, ApiError> {
        let is_status = change.get("status").is_some();
        let params = PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() };
        let objects = self.api(kind);
        let patch = Patch::Merge(change);
        let patched = if is_status {
            api::call(objects.patch_status(name, &params, &patch)).await?
        } else {
            api::call(objects.patch(name, &params, &patch)).await?
        };
        Ok(json!(patched))
    }

    /// An object that is already gone is no error.
    pub(super) async fn delete(&self, kind: &str, stored: &Value) -> Result<(), ApiError> {
        let uid = Some(text(&stored["metadata"]["uid"]).to_owned());
        let params = DeleteParams::background().preconditions(Preconditions { uid, resource_version: None });
        match api::call(self.api(kind).delete(name_of(stored), &params)).await {
            Err(error) if !error.is_gone() => Err(error),
            _ => Ok(()),
        }
    }
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(super) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub(super) fn name_of(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub(super) fn owner_reference(kind: &str, name: &str, uid: &str) -> Value {
    json!({"apiVersion": "fission.io/v1", "kind": kind, "name": name, "uid": uid})
}

pub(super) fn condition<'a>(object: &'a Value, kind: &str) -> Option<&'a Value> {
    items(&object["status"]["conditions"]).iter().find(|condition| condition["type"] == kind)
}
