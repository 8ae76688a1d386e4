//! Moves a Package's literal into the cache, and reads it again if the cache has dropped it.

use std::sync::Arc;

use bytes::Bytes;
use kube::{
    Client,
    api::{ListParams, VersionMatch},
};

use super::source::Source;
use crate::{
    catalog::{
        Archive,
        literals::{LiteralCache, StoredLiteral},
        objects::{Content, Id, Kind, Object, Package, Version},
    },
    contract::Key,
    fair::FairSemaphore,
    kubernetes::{ApiError, api},
};

#[derive(Debug, thiserror::Error)]
pub(crate) enum LiteralError {
    #[error("cannot read Package {0}: {1}")]
    Unread(Key, ApiError),
    #[error("Package {0} no longer holds the literal that the function runs")]
    Replaced(Key),
}

/// Replaces the object's literal, if it has one, by a reference to the cache.
pub(super) fn move_to_cache(id: &Id, version: &Version, object: &mut Object, cache: &Arc<LiteralCache>) {
    if let Object::Package(Package::Ready(content) | Package::Building(Some(content)) | Package::Failed(Some(content))) =
        object
        && let Archive::Literal(bytes) = &content.archive
    {
        let stored = cache.add(id.key.clone(), version.resource_version.clone(), content.digest, bytes.clone());
        content.archive = Archive::Stored(Arc::new(stored));
    }
}

/// Returns the literal from memory, or else from the API server, when `calls` allows.
pub(crate) async fn read_literal(
    client: &Client,
    calls: &FairSemaphore,
    literal: &StoredLiteral,
) -> Result<Bytes, LiteralError> {
    let _reading = literal.reading.lock().await;
    if let Some(bytes) = literal.get() {
        return Ok(bytes);
    }
    let package = literal.package();
    let packages = Source::Objects(Kind::Package, Some(package.namespace.clone())).api::<false>(client);
    // A list by name needs no permission to `get`. With a version, the API server answers at once from its own cache.
    let params = ListParams::default().fields(&format!("metadata.name={}", package.name));
    let params = params.at(literal.version.as_str()).matching(VersionMatch::NotOlderThan);
    let listed = calls.run(&package.namespace, api::call(packages.list(&params))).await;
    let listed = listed.map_err(|error| LiteralError::Unread(package.clone(), error))?;
    match listed.items.first().and_then(|document| Package::deployment_archive(&document.body)) {
        Some(Content { archive: Archive::Literal(bytes), digest }) if digest == literal.digest() => {
            literal.set(bytes.clone());
            Ok(bytes)
        }
        _ => Err(LiteralError::Replaced(package.clone())),
    }
}
