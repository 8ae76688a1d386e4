//! The flag for mutual TLS on the gRPC port, for its server and for its clients.

use std::path::PathBuf;

use anyhow::ensure;
use clap::Args;

use crate::contract::ExecutorUrl;

#[derive(Args)]
pub(super) struct Certificates {
    /// Use mutual TLS for gRPC, whatever the URL's scheme, with the tls.crt, tls.key and ca.crt in this folder
    #[arg(long, env = "TAPLINE_TLS", value_name = "DIR")]
    pub tls: Option<PathBuf>,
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
