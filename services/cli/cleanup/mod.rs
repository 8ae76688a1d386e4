//! `tapline cleanup`: deletes the objects that an executor has created.

mod executor;
mod objects;

use std::{collections::HashMap, time::Duration};

use anyhow::{Context, bail};
use clap::Args;
use kube::Client;
use tokio::time::{Instant, sleep, timeout};

use self::objects::OwnedObject;
use super::{pods::dns_label, process::print};
use crate::{contract::Namespace, kubernetes::Installation};

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// An executor that is stopping may put a Deployment back once or twice. One that goes on doing so is running.
const MAX_DELETIONS: u32 = 3;
/// A pod that was already terminating keeps its longer grace period, so it is force-deleted this long after ours.
const FORCE_DELAY: Duration = Duration::from_secs(10);
const CALL_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Args)]
pub(super) struct Cleanup {
    /// The namespace that the executor ran in: the Helm release's
    #[arg(long, env = "TAPLINE_OWN_NAMESPACE", value_name = "NAMESPACE", value_parser = dns_label)]
    own_namespace: String,
    /// The installation's name: the Helm release's, unless its value `instance` was set
    #[arg(long, env = "TAPLINE_INSTANCE", value_name = "NAME", default_value = "tapline", value_parser = dns_label)]
    instance: String,
    /// Remove only what was made for this namespace's functions, environments and triggers
    #[arg(long, env = "TAPLINE_NAMESPACE", value_name = "NAMESPACE", value_parser = dns_label)]
    namespace: Option<String>,
    /// List what would be removed, and remove nothing
    #[arg(long, env = "TAPLINE_DRY_RUN")]
    dry_run: bool,
    /// How long a pod has to finish its requests
    #[arg(long, env = "TAPLINE_GRACE", value_name = "DURATION", default_value = "10s")]
    grace: humantime::Duration,
    /// How long to wait, beyond the grace period, for everything to be gone
    #[arg(long, env = "TAPLINE_TIMEOUT", value_name = "DURATION", default_value = "2m")]
    timeout: humantime::Duration,
}

impl Cleanup {
    pub async fn execute(self) -> anyhow::Result<()> {
        let client = crate::kubernetes::connect().await.context("cannot find a cluster (set KUBECONFIG)")?;
        let installation =
            Installation { instance: self.instance.clone(), namespace: Namespace::new(&self.own_namespace)? };
        if let Some(executor) = with_timeout(executor::find(&client, &installation, self.namespace.as_deref())).await? {
            let remedy = match &self.namespace {
                Some(namespace) => format!("take {namespace} out of its namespaces first"),
                None => "uninstall it first".to_owned(),
            };
            let obstacle = format!("the executor ({executor}) is still running and would make them again; {remedy}");
            if !self.dry_run {
                bail!("no object was removed: {obstacle}");
            }
            eprintln!("warning: {obstacle}");
        }
        let count = if self.dry_run {
            let found = self.find(&client, &installation).await?;
            print(found.iter().map(|object| format!("would remove {object}\n")).collect::<String>())?;
            found.len()
        } else {
            self.remove(&client, &installation).await?
        };
        let outcome = if self.dry_run { "would be removed" } else { "removed" };
        let instance = &self.instance;
        let namespace = &self.own_namespace;
        let plural = if count == 1 { "" } else { "s" };
        print(format!("{count} object{plural} of the installation {namespace}/{instance} {outcome}\n")).map(drop)
    }

    async fn find(&self, client: &Client, installation: &Installation) -> anyhow::Result<Vec<OwnedObject>> {
        let mut found = with_timeout(objects::find(client, installation)).await?;
        found.retain(|object| self.namespace.as_deref().is_none_or(|only| object.is_for(only, installation)));
        Ok(found)
    }

    /// Repeats until nothing is left, since a ReplicaSet may add a pod and a terminating pod still holds quota.
    async fn remove(&self, client: &Client, installation: &Installation) -> anyhow::Result<usize> {
        let began = Instant::now();
        let limit = self.grace.saturating_add(*self.timeout);
        let mut deleted = HashMap::<Option<String>, Instant>::new();
        let mut deletions = HashMap::<String, u32>::new();
        loop {
            let found = self.find(client, installation).await?;
            let Some(first) = found.first() else { return Ok(deleted.len()) };
            if !deleted.is_empty() && began.elapsed() > limit {
                bail!("{first} is still there ({} in all); look for a finalizer", found.len());
            }
            for object in &found {
                if let Some(deleted_at) = deleted.get(&object.uid()) {
                    if object.is_pod() && deleted_at.elapsed() > self.grace.saturating_add(FORCE_DELAY) {
                        with_timeout(object.delete(client, 0)).await?;
                    }
                    continue;
                }
                deleted.insert(object.uid(), Instant::now());
                let times = deletions.entry(object.to_string()).or_default();
                *times += 1;
                if *times > MAX_DELETIONS {
                    bail!("{object} keeps coming back: an executor of this installation is still running");
                }
                with_timeout(object.delete(client, object.grace_seconds(*self.grace))).await?;
                print(format!("removing {object}\n"))?;
            }
            sleep(POLL_INTERVAL).await;
        }
    }
}

async fn with_timeout<T>(calls: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    timeout(CALL_TIMEOUT, calls).await.context("the API server does not answer")?
}
