//! `tapline fetcher`: runs the sidecar of a function's pod.

use std::{
    net::{Ipv6Addr, SocketAddr},
    path::PathBuf,
};

use anyhow::Context;
use clap::Args;
use tokio::signal::unix::{SignalKind, signal};

use super::flags::address;
use crate::{
    contract::Uid,
    fetcher::{Folders, PublicKey, Sidecar, SidecarSettings},
    net,
};

#[derive(Args)]
pub(super) struct Fetcher {
    /// Where to serve the executor's request to specialize, routers' identity checks and the kubelet's probes
    #[arg(long, env = "TAPLINE_LISTEN", default_value = "127.0.0.1:8000", value_name = "ADDRESS", value_parser = address)]
    listen: SocketAddr,
    /// Where the runtime listens
    #[arg(long, env = "TAPLINE_RUNTIME_ADDRESS", default_value = "127.0.0.1:8888", value_name = "ADDRESS", value_parser = address)]
    runtime_address: SocketAddr,
    /// Where the package goes
    #[arg(long, env = "TAPLINE_USERFUNC", default_value = "/userfunc", value_name = "DIR")]
    userfunc: PathBuf,
    /// Where Secrets go
    #[arg(long, env = "TAPLINE_SECRETS", default_value = "/secrets", value_name = "DIR")]
    secrets: PathBuf,
    /// Where ConfigMaps go
    #[arg(long, env = "TAPLINE_CONFIGS", default_value = "/configs", value_name = "DIR")]
    configs: PathBuf,
    /// A folder of the fetcher's own that outlives its container
    #[arg(long, env = "TAPLINE_STATE", default_value = "/tapline-state", value_name = "DIR")]
    state: PathBuf,
    /// The public key of the only executor that may specialize this pod
    #[arg(long, env = "TAPLINE_LOADER_KEY", value_name = "HEX", value_parser = PublicKey::parse)]
    loader_key: PublicKey,
    /// The uid of this pod
    #[arg(long, env = "TAPLINE_POD_UID", hide_env_values = true, value_name = "UID", value_parser = |text: &str| Uid::new(text))]
    pod_uid: Uid,
}

impl Fetcher {
    /// Runs on a single thread, since every function's pod pays for its memory.
    pub fn execute(self) -> anyhow::Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().context("cannot start")?;
        let result = runtime.block_on(self.serve());
        runtime.shutdown_background();
        result
    }

    async fn serve(self) -> anyhow::Result<()> {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let sidecar = Sidecar::new(SidecarSettings {
            pod_uid: self.pod_uid,
            loader_key: self.loader_key,
            runtime: self.runtime_address,
            folders: Folders { userfunc: self.userfunc, secrets: self.secrets, configs: self.configs },
            state: self.state,
        })?;
        // A pod's address may be of either family.
        let ip = if self.listen.ip().is_unspecified() { Ipv6Addr::UNSPECIFIED.into() } else { self.listen.ip() };
        let listener = net::listen("fetcher", "--listen", SocketAddr::new(ip, self.listen.port()))?;
        tokio::select! {
            () = sidecar.serve(listener, async { terminate.recv().await.unwrap_or_default() }) => {}
            _ = interrupt.recv() => {}
        }
        Ok(())
    }
}
