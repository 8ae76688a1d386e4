//! Lends slots on pods.
//!
//! The `ledger` decides, and everything here only carries events in and commands out.

mod admin;
mod api;
pub(crate) mod backend;
mod driver;
pub(crate) mod election;
mod events;
mod feed;
pub(crate) mod fission_api;
pub(crate) mod ledger;
mod metrics;
mod pods;
mod reconcile;
mod replicas;
mod roster;
#[cfg(test)]
mod tests;
mod trace;

use std::sync::Arc;

use anyhow::Context;
use prometheus_client::registry::Registry;
use tokio::sync::mpsc;

use self::{
    backend::Backend,
    driver::Driver,
    election::{Progress, Term},
};
use crate::{catalog::Change, contract::server};

#[derive(Clone)]
pub(crate) struct Executor(Arc<Driver>);

impl Executor {
    pub fn new(backend: Arc<dyn Backend>) -> Self {
        Self(Driver::new(backend))
    }

    /// One that carries out nothing once the term is over.
    pub fn for_term(backend: Arc<dyn Backend>, term: Term, progress: Progress) -> Self {
        let executor = Self::new(backend);
        executor.0.state.lock().term = Some(term);
        executor.0.state.lock().progress = Some(progress);
        executor
    }

    pub fn register_metrics(&self, registry: &mut Registry) {
        self.0.repairs.register(registry);
        registry.register_collector(Box::new(metrics::Metrics(self.clone())));
    }

    /// Serves until the future is dropped.
    pub async fn serve(&self, listener: server::Listener, catalog: mpsc::Receiver<Vec<Change>>) -> anyhow::Result<()> {
        let api = Arc::new(self.clone());
        self.lend(catalog, server::serve(listener, api.clone(), api)).await
    }

    /// `answer` is first polled when the ledger is ready for calls.
    async fn lend(
        &self,
        mut catalog: mpsc::Receiver<Vec<Change>>,
        answer: impl Future<Output = anyhow::Result<()>>,
    ) -> anyhow::Result<()> {
        let inheritance = self.0.backend.inherit().await.context("cannot read what an earlier executor left")?;
        let stored_routers = inheritance.routers.clone();
        // An answer given before the first batch would tell routers that every function is gone.
        self.0.apply(catalog.recv().await.context("the catalog could not be read")?).await;
        self.0.adopt(inheritance);
        self.0.is_lending.send_replace(true);
        let follow = async {
            while let Some(changes) = catalog.recv().await {
                self.0.apply(changes).await;
            }
            anyhow::bail!("the catalog stopped")
        };
        tokio::select! {
            result = answer => result,
            result = follow => result,
            never = self.0.reconcile(reconcile::INTERVAL) => match never {},
            never = self.0.report_crashes() => match never {},
            never = self.0.report_progress() => match never {},
            never = self.0.keep_time() => match never {},
            never = self.0.keep_roster(stored_routers) => match never {},
        }
    }

    async fn until_lending(&self) {
        // The sender lives as long as `self`.
        let _ = self.0.is_lending.subscribe().wait_for(|is_lending| *is_lending).await;
    }

    /// Ends whatever must not outlive the executor.
    pub async fn shutdown(&self) {
        self.0.close();
        self.0.backend.shutdown().await;
    }
}
