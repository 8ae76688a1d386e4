//! Paces the controllers' writes, so that many objects cannot flood the API server.

use std::time::Duration;

use kube::api::{DynamicObject, Patch, PatchParams};
use serde_json::Value;
use tokio::time::sleep;

use crate::{
    catalog::StoredMetadata,
    kubernetes::{ApiError, api},
};

/// The pause before each write. Only one is in flight, so a slow API server slows them further.
pub(super) const WRITE_INTERVAL: Duration = Duration::from_millis(5);

/// The one kind that has no namespace. The key of its objects has the namespace that they select.
pub(super) const TENANT: &str = "FissionTenant";

/// Merges `change` into a `fission.io` object or its subresource, unless the object has changed since it was read.
pub(super) async fn patch<T: serde::de::DeserializeOwned>(
    client: &kube::Client,
    kind: &str,
    object: &StoredMetadata,
    subresource: Option<&str>,
    mut change: Value,
) -> Result<T, ApiError> {
    change["metadata"]["resourceVersion"] = object.resource_version.as_str().into();
    patch_latest(client, kind, object, subresource, change).await
}

/// Like `patch`, whatever has been written to the object since it was read.
pub(super) async fn patch_latest<T: serde::de::DeserializeOwned>(
    client: &kube::Client,
    kind: &str,
    object: &StoredMetadata,
    subresource: Option<&str>,
    change: Value,
) -> Result<T, ApiError> {
    sleep(WRITE_INTERVAL).await;
    let namespace = (kind != TENANT).then_some(&object.key.namespace);
    let objects = api::dynamic::<DynamicObject>(client, "fission.io", kind, namespace);
    let requests = kube::core::Request::new(objects.resource_url());
    let name = object.key.name.as_str();
    let params = PatchParams { field_manager: Some(api::FIELD_MANAGER.into()), ..PatchParams::default() };
    let request = match subresource {
        Some(subresource) => requests.patch_subresource(subresource, name, &params, &Patch::Merge(change)),
        None => requests.patch(name, &params, &Patch::Merge(change)),
    };
    api::call(async { client.request(request.map_err(kube::Error::BuildRequest)?).await }).await
}
