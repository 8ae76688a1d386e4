//! TLS on the router's public port. Callers are not asked for certificates.

use std::{
    convert::Infallible,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::Context;
use parking_lot::RwLock;
use rustls::ServerConfig;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    task::spawn_blocking,
    time::sleep,
};
use tokio_rustls::{Accept, TlsAcceptor};

use super::{
    folder::{Credentials, Folder},
    provider,
};

const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

/// Unlike the gRPC port's acceptor it reads its files on a timer, since anyone may begin any number of handshakes.
pub(crate) struct PublicAcceptor {
    folder: Arc<Folder<ServerConfig>>,
    config: RwLock<Arc<ServerConfig>>,
    is_stale: AtomicBool,
}

impl PublicAcceptor {
    pub fn open(folder: &Path) -> anyhow::Result<Self> {
        let folder = Folder::open_without_ca(folder, server_config)?;
        let config = RwLock::new(folder.refresh().config);
        Ok(Self { folder, config, is_stale: AtomicBool::new(false) })
    }

    pub fn accept<Io: AsyncRead + AsyncWrite + Unpin>(&self, io: Io) -> Accept<Io> {
        TlsAcceptor::from(self.config.read().clone()).accept(io)
    }

    /// Whether the files are unusable, so that an earlier certificate is being served.
    pub fn is_stale(&self) -> bool {
        self.is_stale.load(Relaxed)
    }

    pub async fn keep_current(&self) -> Infallible {
        loop {
            sleep(RELOAD_INTERVAL).await;
            let folder = self.folder.clone();
            if let Ok(current) = spawn_blocking(move || folder.refresh()).await {
                *self.config.write() = current.config;
                self.is_stale.store(current.is_stale, Relaxed);
            }
        }
    }
}

fn server_config(Credentials { chain, key, .. }: Credentials) -> anyhow::Result<ServerConfig> {
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .context("tls.key does not go with tls.crt")?;
    config.alpn_protocols = ["h2", "http/1.1", "http/1.0"].map(Vec::from).into();
    Ok(config)
}
