//! Paces the controllers' writes, so that neither many objects nor one that keeps failing can flood the API server.

use std::{collections::HashMap, hash::Hash, mem, time::Duration};

use backon::ExponentialBuilder;
use kube::api::{DynamicObject, Patch, PatchParams};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use crate::{
    catalog::StoredMetadata,
    kubernetes::{ApiError, RetryTimer, api, backoff},
};

pub(super) const WRITE_INTERVAL: Duration = Duration::from_millis(50);
/// The limit for each controller, so that none holds up the others.
pub(super) const WRITES_PER_PASS: usize = 20;
const BACKOFF: ExponentialBuilder = backoff::unlimited(Duration::from_secs(1), Duration::from_secs(300));

/// The back-off of each write that has been tried, and whether the current pass still needs that write.
pub(super) struct Backoffs<K>(HashMap<K, (RetryTimer, bool)>);

impl<K> Default for Backoffs<K> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Eq + Hash> Backoffs<K> {
    /// Each pass must ask this about every write that it still needs.
    pub fn is_due(&mut self, write: &K) -> bool {
        self.0.get_mut(write).is_none_or(|(timer, is_needed)| {
            *is_needed = true;
            timer.is_due(Instant::now())
        })
    }

    /// Delays the next attempt at the write. Returns whether this one is the first.
    pub fn record_attempt(&mut self, write: K) -> bool {
        let (timer, _) = self.0.entry(write).or_insert((RetryTimer::default(), true));
        timer.fail(BACKOFF);
        timer.failures == 1
    }

    /// Forgets the writes that are no longer needed, and returns whether any is left.
    pub fn end_pass(&mut self) -> bool {
        self.0.retain(|_, (_, is_needed)| mem::take(is_needed));
        !self.0.is_empty()
    }
}

/// Merges `change` into a `fission.io` object or its subresource, unless the object has changed since it was read.
pub(super) async fn patch<T: serde::de::DeserializeOwned>(
    client: &kube::Client,
    kind: &str,
    object: &StoredMetadata,
    subresource: Option<&str>,
    mut change: Value,
) -> Result<T, ApiError> {
    sleep(WRITE_INTERVAL).await;
    change["metadata"]["resourceVersion"] = object.resource_version.as_str().into();
    let objects = api::dynamic::<DynamicObject>(client, "fission.io", kind, Some(&object.key.namespace));
    let requests = kube::core::Request::new(objects.resource_url());
    let name = object.key.name.as_str();
    let params = PatchParams { field_manager: Some(api::FIELD_MANAGER.into()), ..PatchParams::default() };
    let request = match subresource {
        Some(subresource) => requests.patch_subresource(subresource, name, &params, &Patch::Merge(change)),
        None => requests.patch(name, &params, &Patch::Merge(change)),
    };
    api::call(async { client.request(request.map_err(kube::Error::BuildRequest)?).await }).await
}
