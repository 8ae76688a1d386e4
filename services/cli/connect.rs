//! The flags with which a command reaches the executor.

use clap::Args;

use super::tls::Certificates;
use crate::contract::{Client, ExecutorUrl};

#[derive(Args)]
pub(super) struct Connect {
    /// The executor's gRPC address
    #[arg(long, env = "TAPLINE_EXECUTOR", value_name = "URL", default_value = "http://127.0.0.1:50051")]
    executor: ExecutorUrl,
    #[command(flatten)]
    certificates: Certificates,
}

impl Connect {
    pub fn url(&self) -> anyhow::Result<ExecutorUrl> {
        self.certificates.secure(self.executor.clone())
    }

    pub async fn dial(&self) -> anyhow::Result<Client> {
        Ok(Client::dial(&self.url()?).await?)
    }
}
