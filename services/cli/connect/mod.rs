//! The flags with which a command reaches the executor.

mod cluster;

use std::net::Ipv4Addr;

use anyhow::{Context, anyhow, ensure};
use clap::Args;
use tokio::net::TcpStream;

use self::cluster::Installation;
use super::{flags::boolean, pods::dns_label, tls::Certificates};
use crate::{
    contract::{Client, ExecutorUrl},
    telemetry::logs,
};

const LOCAL_PORT: u16 = 50051;

#[derive(Args)]
pub(super) struct Connect {
    /// The executor's gRPC address [default: http://127.0.0.1:50051]
    #[arg(long, env = "TAPLINE_EXECUTOR", value_name = "URL")]
    executor: Option<ExecutorUrl>,
    #[command(flatten)]
    certificates: Certificates,
    /// Reach the leading executor through the API server that KUBECONFIG names, with the chart's admin certificate
    #[arg(long, env = "TAPLINE_CLUSTER", value_parser = boolean)]
    cluster: bool,
    /// The kubeconfig's context to use; for a command that only reads, it implies --cluster [default: its current one]
    #[arg(long, env = "TAPLINE_CONTEXT", value_name = "NAME")]
    context: Option<String>,
    /// The namespace that the cluster's executor runs in [default: search all]
    #[arg(long, env = "TAPLINE_OWN_NAMESPACE", value_name = "NAMESPACE", value_parser = dns_label)]
    own_namespace: Option<String>,
    /// The installation's name, if the cluster has several
    #[arg(long, env = "TAPLINE_INSTANCE", value_name = "NAME", value_parser = dns_label)]
    instance: Option<String>,
}

/// How to reach an executor.
pub(super) struct Target {
    pub url: ExecutorUrl,
    /// What people know it by, which for a cluster is not the URL.
    pub name: String,
    /// Whether reaching it takes something that other users of this machine do not have.
    pub is_protected: bool,
}

impl Connect {
    /// For a command that may change something, and so goes to a cluster only when told to.
    pub async fn dial(&self) -> anyhow::Result<Client> {
        // The context may come from a variable that was set for `tapline deploy`.
        ensure!(self.cluster || !self.names_cluster(), "a context is set: give --cluster too, or else --executor");
        let target = if self.cluster { self.in_cluster().await? } else { self.direct()? };
        let is_default = !self.cluster && self.executor.is_none();
        let advice = if is_default { "; for a cluster, give --cluster" } else { "" };
        Client::dial(&target.url).await.map_err(|error| anyhow!("{error}{advice}"))
    }

    /// For a command that only reads. If it is told nothing and no local executor listens, it takes the cluster's.
    pub async fn find(&self) -> anyhow::Result<Target> {
        if self.names_cluster() {
            return self.in_cluster().await;
        }
        let is_told = self.executor.is_some() || self.certificates.tls.is_some();
        if is_told
            || TcpStream::connect((Ipv4Addr::LOCALHOST, LOCAL_PORT)).await.is_ok()
            || !cluster::is_configured().await
        {
            return self.direct();
        }
        let target = self.in_cluster().await;
        let target = target.with_context(|| {
            format!("no executor listens on 127.0.0.1:{LOCAL_PORT}, nor is one found in the cluster")
        })?;
        logs::print(&format!("Using {}\n", target.name));
        logs::flush();
        Ok(target)
    }

    fn names_cluster(&self) -> bool {
        self.cluster || (self.context.is_some() && self.executor.is_none())
    }

    fn direct(&self) -> anyhow::Result<Target> {
        let url = self.executor.clone().map_or_else(|| format!("127.0.0.1:{LOCAL_PORT}").parse(), Ok)?;
        let url = self.certificates.secure(url)?;
        Ok(Target { name: url.to_string(), is_protected: url.has_tls(), url })
    }

    async fn in_cluster(&self) -> anyhow::Result<Target> {
        let found = Installation::find(self.context.clone(), self.own_namespace.as_deref(), self.instance.as_deref());
        let installation = found.await?;
        let tls = if self.certificates.tls.is_some() { None } else { installation.admin_certificate().await? };
        let name = installation.to_string();
        let url: ExecutorUrl = installation.forward_port().await?.to_string().parse()?;
        let url = match tls {
            Some(tls) => url.with_tls(tls),
            None => self.certificates.secure(url)?,
        };
        Ok(Target { url, name, is_protected: true })
    }
}
