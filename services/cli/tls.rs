//! The flags for mutual TLS on the gRPC port, for its server and for its clients.

use std::{net::SocketAddr, path::PathBuf};

use anyhow::ensure;
use clap::Args;

use super::flags::boolean;
use crate::{
    contract::{ExecutorUrl, server::Listener, tls::Acceptor},
    net,
};

#[derive(Args)]
pub(super) struct Certificates {
    /// Use mutual TLS for gRPC, whatever the URL's scheme, with the tls.crt, tls.key and ca.crt in this folder
    #[arg(long, env = "TAPLINE_TLS", value_name = "DIR")]
    tls: Option<PathBuf>,
}

impl Certificates {
    pub fn secure(&self, executor: ExecutorUrl) -> anyhow::Result<ExecutorUrl> {
        if let Some(folder) = &self.tls {
            return Ok(executor.with_certificates(folder)?);
        }
        ensure!(!executor.lacks_certificates(), "{executor} needs certificates: give --tls DIR");
        Ok(executor)
    }
}

#[derive(Args)]
pub(super) struct ServerTls {
    #[command(flatten)]
    pub certificates: Certificates,
    /// Without --tls, serve gRPC in plaintext even outside loopback
    #[arg(long, env = "TAPLINE_INSECURE", value_name = "BOOL", value_parser = boolean)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    insecure: Option<bool>,
}

impl ServerTls {
    pub fn listen(&self, address: SocketAddr) -> anyhow::Result<Listener> {
        let tls = self.certificates.tls.as_deref().map(Acceptor::open).transpose()?;
        ensure!(
            tls.is_some() || self.insecure == Some(true) || address.ip().to_canonical().is_loopback(),
            "gRPC on {address} would let anyone on the network list functions and hold their slots: \
             give --tls DIR, or --insecure to allow that"
        );
        Ok(Listener::new(net::listen("grpc", "--grpc", address)?, tls))
    }
}
