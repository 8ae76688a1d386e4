//! What the executor keeps in its own namespace: the loader's key, and the routers that may hold leases.

use std::{collections::BTreeSet, time::Duration};

use anyhow::Context;
use k8s_openapi::{
    ByteString,
    api::core::v1::{ConfigMap, Secret},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use kube::{
    Api, Client,
    api::{Patch, PatchParams, PostParams},
};
use tokio::time::{Instant, timeout};

use super::{
    FIELD_MANAGER, Shared,
    api::{self, ApiError, FORBIDDEN, INVALID, NOT_FOUND, Pauses, UNAUTHORIZED},
    format::{self, Installation},
    template::UnsafeSpecs,
    writes::HOLD_PATIENCE,
};
use crate::{contract::RouterId, fetcher::Loader};

const KEY: &str = "key";
/// On the loader's Secret, which is as old as the installation. Versions that applied any pod spec did not write it.
const REFUSES_UNSAFE_SPECS: &str = "tapline.io/refuses-unsafe-pod-specs";
const ROUTERS: &str = "routers";
/// A role that was just bound takes a moment to count.
const REFUSAL_PATIENCE: Duration = Duration::from_secs(10);
const RETIRE_PATIENCE: Duration = HOLD_PATIENCE.saturating_add(Duration::from_secs(1));

/// Reads the key, which the first executor makes, and what the installation does by default with unsafe pod specs.
pub(super) async fn loader_secret(
    client: &Client,
    installation: &Installation,
) -> anyhow::Result<(Vec<u8>, UnsafeSpecs)> {
    let secrets = Api::<Secret>::namespaced(client.clone(), installation.home.as_str());
    let name = format!("{}-loader", installation.instance);
    let what = format!("Secret {}/{name}", installation.home);
    let fresh = Secret {
        metadata: ObjectMeta {
            annotations: Some([(REFUSES_UNSAFE_SPECS.into(), "true".into())].into()),
            ..metadata(installation, &name)
        },
        data: Some([(KEY.into(), ByteString(Loader::new_key()?))].into()),
        immutable: Some(true),
        ..Secret::default()
    };
    let read_or_make = || async {
        match api::call(secrets.get_opt(&name)).await? {
            Some(secret) => Ok(secret),
            None => api::call(secrets.create(&PostParams::default(), &fresh)).await,
        }
    };
    let secret = patiently(&what, read_or_make).await?;
    let refuses = format::annotation(&secret.metadata, REFUSES_UNSAFE_SPECS).is_some();
    let default = if refuses { UnsafeSpecs::Refuse } else { UnsafeSpecs::Warn };
    let key = secret.data.and_then(|mut data| data.remove(KEY));
    key.map(|key| (key.0, default))
        .with_context(|| format!("{what} has no entry `{KEY}`; delete it to have a new one made"))
}

pub(super) async fn read_routers(shared: &Shared) -> anyhow::Result<BTreeSet<RouterId>> {
    let (config_maps, name) = routers_place(shared);
    let what = format!("ConfigMap {}/{name}", shared.installation.home);
    let stored = patiently(&what, || api::call(config_maps.get_opt(&name))).await?;
    let lines = stored.and_then(|stored| stored.data?.remove(ROUTERS)).unwrap_or_default();
    let routers: BTreeSet<_> = lines.lines().filter_map(|line| RouterId::new(line).ok()).collect();
    shared.routers.lock().clone_from(&routers);
    Ok(routers)
}

/// `retired_before` is a serial from the time of the call.
pub(super) async fn store_routers(
    shared: &Shared,
    mut routers: BTreeSet<RouterId>,
    retired_before: u64,
) -> anyhow::Result<()> {
    let stored = shared.routers.lock().clone();
    if !stored.is_subset(&routers) {
        let mut retiring = shared.retiring.subscribe();
        let deleted = retiring.wait_for(|retiring| retiring.first().is_none_or(|first| *first > retired_before));
        if timeout(RETIRE_PATIENCE, deleted).await.is_err() {
            // A pod that can't be deleted must not keep new routers out, so the old ones stay until the next call.
            routers.extend(stored);
        }
    }
    let (config_maps, name) = routers_place(shared);
    let lines = routers.iter().map(|router| format!("{router}\n")).collect();
    let config_map = Patch::Apply(ConfigMap {
        metadata: metadata(&shared.installation, &name),
        data: Some([(ROUTERS.into(), lines)].into()),
        ..ConfigMap::default()
    });
    // A write that seems to fail may have happened.
    shared.routers.lock().extend(routers.iter().cloned());
    api::call(config_maps.patch(&name, &PatchParams::apply(FIELD_MANAGER).force(), &config_map))
        .await
        .with_context(|| format!("cannot write ConfigMap {}/{name}", shared.installation.home))?;
    *shared.routers.lock() = routers;
    Ok(())
}

fn routers_place(shared: &Shared) -> (Api<ConfigMap>, String) {
    (shared.api(&shared.installation.home), format!("{}-routers", shared.installation.instance))
}

fn metadata(installation: &Installation, name: &str) -> ObjectMeta {
    ObjectMeta { name: Some(name.into()), labels: Some(installation.labels()), ..ObjectMeta::default() }
}

/// Waits for as long as the API server is down, but not for long if it refuses.
async fn patiently<T, F: Future<Output = Result<T, ApiError>>>(what: &str, send: impl Fn() -> F) -> anyhow::Result<T> {
    let mut pauses = Pauses::default();
    let mut refused_since = None;
    loop {
        let error = match send().await {
            Ok(answer) => return Ok(answer),
            Err(error) => error,
        };
        let is_refused = matches!(error.code(), Some(UNAUTHORIZED | FORBIDDEN | NOT_FOUND | INVALID));
        if is_refused && refused_since.get_or_insert_with(Instant::now).elapsed() >= REFUSAL_PATIENCE {
            return Err(error).with_context(|| format!("cannot get {what}"));
        }
        if pauses.is_first() {
            tracing::warn!("waiting for {what}: {error}");
        }
        pauses.wait().await;
    }
}
