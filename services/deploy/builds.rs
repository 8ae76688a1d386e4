//! Keeps a Package's `status.buildstatus` true, since Fission's builder manager and the executor both act on it.

use std::time::Duration;

use anyhow::{Context, bail};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use tracing::info;

use super::{
    cluster::Cluster,
    fields::{set, text},
    step::Step,
};
use crate::kubernetes::api::FORBIDDEN;

const POLL_INTERVAL: Duration = Duration::from_millis(500);

fn status_of(package: &Value) -> &str {
    text(&package["status"]["buildstatus"])
}

pub(super) fn is_set(archive: &Value) -> bool {
    [&archive["literal"], &archive["url"], &archive["oci"]["image"]].into_iter().any(|field| !text(field).is_empty())
}

/// Whether the Package is written with its source, which only happens when Fission is to build it.
pub(super) fn has_source(step: &Step) -> bool {
    is_set(&step.manifest.spec()["source"])
}

/// The status that the Package must be given, if the stored one will not do.
pub(super) fn new_status(step: &Step) -> Option<&'static str> {
    let status = status_of(step.stored());
    if has_source(step) {
        let is_unbuilt = !is_set(&step.stored()["spec"]["deployment"]) && ["none", "succeeded"].contains(&status);
        (step.changes_content() || is_unbuilt || status == "failed").then_some("pending")
    } else {
        let is_misleading = ["pending", "running", "failed"].contains(&status);
        (is_misleading || (status.is_empty() && step.needs_write())).then_some("none")
    }
}

/// Writes the Package and its status, as far as they have changed.
pub(super) async fn write_package(cluster: &Cluster, step: &mut Step, limit: Duration) -> anyhow::Result<()> {
    let id = step.manifest.id.clone();
    let status = new_status(step);
    if status.is_some() && status_of(step.stored()) == "running" {
        // The builder would write its result over the new archive.
        info!("waiting for Fission to finish building {id}");
        let ended = timeout(limit, until_status(cluster, step, |status| status != "running")).await;
        ended.with_context(|| format!("Fission is still building an earlier version of {id}; try again later"))??;
    }
    let is_apart = cluster.has_status_subresource(id.kind);
    if let Some(status) = status.filter(|_| !is_apart) {
        set(&mut step.manifest.object, &["status", "buildstatus"], status);
    }
    if step.needs_write() {
        step.write(cluster).await?;
    }
    if let Some(status) = status.filter(|status| is_apart && *status != status_of(step.stored())) {
        match cluster.patch(&id, Some("status"), json!({"status": {"buildstatus": status}})).await {
            // A Package with no status at all is read correctly, so the right to write one is not needed.
            Err(error) if error.code() == Some(FORBIDDEN) && status_of(step.stored()).is_empty() => {}
            answer => step.stored = Some(answer.with_context(|| format!("cannot write the status of {id}"))?),
        }
    }
    Ok(())
}

/// Waits for Fission's builder, and fails with its log if the build does.
pub(super) async fn until_built(cluster: &Cluster, step: &mut Step) -> anyhow::Result<()> {
    until_status(cluster, step, |status| ["none", "succeeded", "failed"].contains(&status)).await?;
    if status_of(step.stored()) == "failed" {
        bail!("Fission failed to build {}:\n{}", step.manifest.id, text(&step.stored()["status"]["buildlog"]));
    }
    Ok(())
}

async fn until_status(cluster: &Cluster, step: &mut Step, is_awaited: impl Fn(&str) -> bool) -> anyhow::Result<()> {
    while !is_awaited(status_of(step.stored())) {
        sleep(POLL_INTERVAL).await;
        step.read_again(cluster).await?;
    }
    Ok(())
}
