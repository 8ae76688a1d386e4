//! The gRPC server runs whether or not this executor leads. The leader handles calls, and a standby answers with the
//! leader's address.

use std::{net::SocketAddr, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::term::Term;
use crate::{
    catalog::Change,
    contract::{Error, server},
    executor::{Executor, serve_grpc},
};

#[derive(Default)]
pub(crate) struct LeaderGate(Mutex<Leader>);

#[derive(Default)]
enum Leader {
    #[default]
    Unknown,
    Other(SocketAddr),
    This(Executor, Term),
}

impl LeaderGate {
    pub async fn serve(self: Arc<Self>, listener: server::Listener) -> anyhow::Result<()> {
        serve_grpc(listener, Arc::new(move || self.leader())).await
    }

    /// From now on, calls are refused with the address of the leader, if that is known.
    pub fn set_standby(&self, leader: Option<SocketAddr>) {
        *self.0.lock() = leader.map_or(Leader::Unknown, Leader::Other);
    }

    /// Runs the executor. Calls are passed to it once it has adopted the previous leader's pods and read the catalog.
    pub async fn lead(
        &self,
        executor: &Executor,
        term: &Term,
        catalog: mpsc::Receiver<Vec<Change>>,
    ) -> anyhow::Result<()> {
        let open_gate = async {
            *self.0.lock() = Leader::This(executor.clone(), term.clone());
            std::future::pending().await
        };
        executor.run(catalog, open_gate).await
    }

    fn leader(&self) -> Result<Executor, Error> {
        match &*self.0.lock() {
            Leader::This(executor, term) if !term.is_over() => Ok(executor.clone()),
            Leader::Other(leader) => Err(Error::Standby(Some(*leader))),
            Leader::This(..) | Leader::Unknown => Err(Error::Standby(None)),
        }
    }
}
