//! What one leader leaves for the next in the executor's own namespace: a Secret with the key that signs requests to
//! fetchers, a ConfigMap with the routers that may hold leases, and one with the history.

use std::{collections::BTreeSet, time::Duration};

use anyhow::Context as _;
use k8s_openapi::{
    ByteString,
    api::core::v1::{ConfigMap, Secret},
};
use kube::api::{Api, ObjectMeta, PostParams};
use tokio::time::{Instant, timeout};

use super::{context::Context, delete::POOL_CAP_TIMEOUT, manifests::UnsafeSpecs};
use crate::{
    contract::RouterId,
    fetcher::Loader,
    kubernetes::{ApiError, Installation, api, labels},
};

const KEY: &str = "key";
/// An annotation on the Secret, which is as old as the installation. Versions that allowed any pod spec lacked it.
const REFUSES_UNSAFE_SPECS: &str = "tapline.io/refuses-unsafe-pod-specs";
const ROUTERS: &str = "routers";
const HISTORY: &str = "history.zst";
/// How long a refusal is retried, since a role that was just bound takes a moment to apply.
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(10);
const DELETION_TIMEOUT: Duration = POOL_CAP_TIMEOUT.saturating_add(Duration::from_secs(1));

/// Returns the key, which the first executor creates, and the installation's default for unsafe pod specs.
pub(super) async fn loader_secret(
    client: &kube::Client,
    installation: &Installation,
) -> anyhow::Result<(Vec<u8>, UnsafeSpecs)> {
    let secrets = Api::<Secret>::namespaced(client.clone(), installation.namespace.as_str());
    let name = format!("{}-loader", installation.instance);
    let what = format!("Secret {}/{name}", installation.namespace);
    let annotations = Some([(REFUSES_UNSAFE_SPECS.into(), "true".into())].into());
    let new_secret = Secret {
        metadata: ObjectMeta { annotations, ..metadata(installation, &name) },
        data: Some([(KEY.into(), ByteString(Loader::new_key()?))].into()),
        immutable: Some(true),
        ..Secret::default()
    };
    let get_or_create = || async {
        match api::call(secrets.get_opt(&name)).await? {
            Some(secret) => Ok(secret),
            None => api::call(secrets.create(&PostParams::default(), &new_secret)).await,
        }
    };
    let secret = get_with_retries(&what, get_or_create).await?;
    let refuses = labels::annotation(&secret.metadata, REFUSES_UNSAFE_SPECS).is_some();
    let key = secret.data.and_then(|mut data| data.remove(KEY));
    let key = key.with_context(|| format!("{what} has no entry `{KEY}`; delete it to have a new one made"))?;
    Ok((key.0, if refuses { UnsafeSpecs::Refuse } else { UnsafeSpecs::Warn }))
}

pub(super) async fn read_routers(ctx: &Context) -> anyhow::Result<BTreeSet<RouterId>> {
    let (config_maps, name) = config_map(ctx, ROUTERS);
    let what = format!("ConfigMap {}/{name}", ctx.config.installation.namespace);
    let stored = get_with_retries(&what, || api::call(config_maps.get_opt(&name))).await?;
    let lines = stored.and_then(|stored| stored.data?.remove(ROUTERS)).unwrap_or_default();
    let routers: BTreeSet<_> = lines.lines().filter_map(|line| RouterId::new(line).ok()).collect();
    ctx.possibly_stored_routers.lock().clone_from(&routers);
    Ok(routers)
}

/// Stores the routers that the next leader must hear from before it grants leases on adopted pods.
///
/// A router is dropped only once every pod deletion requested before `serial` is confirmed. Otherwise the next leader
/// could adopt a pod that the router is still using.
pub(super) async fn store_routers(
    ctx: &Context,
    mut routers: BTreeSet<RouterId>,
    serial: u64,
) -> anyhow::Result<BTreeSet<RouterId>> {
    let stored = ctx.possibly_stored_routers.lock().clone();
    if !stored.is_subset(&routers) {
        let mut pending = ctx.pending_deletions.subscribe();
        let confirmed = pending.wait_for(|pending| pending.first().is_none_or(|oldest| *oldest > serial));
        if timeout(DELETION_TIMEOUT, confirmed).await.is_err() {
            // A pod that can't be deleted must not keep new routers out, so the old ones stay until a later call.
            routers.extend(stored);
        }
    }
    let (config_maps, name) = config_map(ctx, ROUTERS);
    let lines = routers.iter().map(|router| format!("{router}\n")).collect();
    let metadata = metadata(&ctx.config.installation, &name);
    let config_map = ConfigMap { metadata, data: Some([(ROUTERS.into(), lines)].into()), ..ConfigMap::default() };
    // A write that seems to fail may have taken effect.
    ctx.possibly_stored_routers.lock().extend(routers.iter().cloned());
    let applied = api::apply(&config_maps, &name, config_map).await;
    applied.with_context(|| format!("cannot write ConfigMap {}/{name}", ctx.config.installation.namespace))?;
    *ctx.possibly_stored_routers.lock() = routers.clone();
    Ok(routers)
}

/// A refusal is not retried, since leading must not wait for the history.
pub(super) async fn read_history(ctx: &Context) -> anyhow::Result<Option<Vec<u8>>> {
    let (config_maps, name) = config_map(ctx, "history");
    let what = format!("ConfigMap {}/{name}", ctx.config.installation.namespace);
    let get = || api::call(config_maps.get_opt(&name));
    let stored = api::retry(&format!("waiting for {what}"), get, |error| !is_refusal(error)).await.context(what)?;
    Ok(stored.and_then(|stored| Some(stored.binary_data?.remove(HISTORY)?.0)))
}

pub(super) async fn store_history(ctx: &Context, history: Vec<u8>) -> anyhow::Result<()> {
    let (config_maps, name) = config_map(ctx, "history");
    let metadata = metadata(&ctx.config.installation, &name);
    let binary_data = Some([(HISTORY.into(), ByteString(history))].into());
    let applied = api::apply(&config_maps, &name, ConfigMap { metadata, binary_data, ..ConfigMap::default() }).await;
    applied.map(drop).with_context(|| format!("ConfigMap {}/{name}", ctx.config.installation.namespace))
}

fn config_map(ctx: &Context, suffix: &str) -> (Api<ConfigMap>, String) {
    (ctx.api(&ctx.config.installation.namespace), format!("{}-{suffix}", ctx.config.installation.instance))
}

fn metadata(installation: &Installation, name: &str) -> ObjectMeta {
    ObjectMeta { name: Some(name.into()), labels: Some(installation.labels()), ..ObjectMeta::default() }
}

fn is_refusal(error: &ApiError) -> bool {
    matches!(error.code(), Some(api::UNAUTHORIZED | api::FORBIDDEN | api::NOT_FOUND | api::INVALID))
}

/// Retries for as long as the API server is down, but only briefly if it refuses.
async fn get_with_retries<T, F>(what: &str, get: impl Fn() -> F) -> anyhow::Result<T>
where
    F: Future<Output = Result<T, ApiError>>,
{
    let mut refused_since = None;
    let should_retry = |error: &ApiError| {
        !is_refusal(error) || refused_since.get_or_insert_with(Instant::now).elapsed() < REFUSAL_TIMEOUT
    };
    api::retry(&format!("waiting for {what}"), get, should_retry).await.with_context(|| format!("cannot get {what}"))
}
