//! The gRPC server runs whether or not this executor leads. The leader handles calls, and a standby answers with the
//! leader's address.

use std::{net::SocketAddr, sync::Arc};

use futures_util::{StreamExt, stream, stream::BoxStream};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::term::Term;
use crate::{
    catalog::Change,
    contract::{
        Acquire, Error, Event, EventQuery, Filter, FunctionInfo, Hello, Key, LeaseEvent, LeaseInfo, Page, PodInfo,
        PodName, Query, RouteUpdate, ToRouter, WaiterInfo,
        server::{self, AdminApi, Call, ExecutorApi, SessionGuard, SlotGuard},
    },
    executor::{Executor, stopping},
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
        server::serve(listener, self.clone(), self).await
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

    fn leader(&self) -> Result<(Executor, Term), Error> {
        match &*self.0.lock() {
            Leader::This(executor, term) if !term.is_over() => Ok((executor.clone(), term.clone())),
            Leader::Other(leader) => Err(Error::Standby(Some(*leader))),
            Leader::This(..) | Leader::Unknown => Err(Error::Standby(None)),
        }
    }
}

impl ExecutorApi for LeaderGate {
    fn admit(&self) -> Result<(), Error> {
        self.leader().map(drop)
    }

    fn acquire(&self, acquire: Acquire, peer: Option<SocketAddr>) -> Result<Call<dyn SlotGuard, LeaseEvent>, Error> {
        self.leader()?.0.acquire(acquire, peer)
    }

    fn hello(&self, hello: Hello) -> Result<Call<dyn SessionGuard, ToRouter>, Error> {
        self.leader()?.0.hello(hello)
    }

    fn watch_routes(&self) -> Result<BoxStream<'static, RouteUpdate>, Error> {
        let (executor, term) = self.leader()?;
        Ok(executor.watch_routes()?.take_until(async move { term.over().await }).boxed())
    }
}

impl AdminApi for LeaderGate {
    async fn functions(&self, query: Query) -> Result<Page<FunctionInfo>, Error> {
        self.leader()?.0.functions(query).await
    }

    async fn leases(&self, query: Query) -> Result<Page<LeaseInfo>, Error> {
        self.leader()?.0.leases(query).await
    }

    async fn pods(&self, query: Query) -> Result<Page<PodInfo>, Error> {
        self.leader()?.0.pods(query).await
    }

    async fn waiters(&self, query: Query) -> Result<Page<WaiterInfo>, Error> {
        self.leader()?.0.waiters(query).await
    }

    /// A standby has no events, since each term starts with a new executor.
    fn events(&self, query: &EventQuery) -> (Vec<Event>, bool) {
        self.leader().map(|(executor, _)| executor.events(query)).unwrap_or_default()
    }

    fn watch_events(&self, filter: Filter) -> BoxStream<'static, Result<Event, Error>> {
        match self.leader() {
            Ok((executor, term)) => executor.watch_events(filter).take_until(async move { term.over().await }).boxed(),
            Err(error) => stream::iter([Err(error)]).boxed(),
        }
    }

    async fn warm(&self, function: Key, pods: u32, asker: String) -> Result<FunctionInfo, Error> {
        let (executor, term) = self.leader()?;
        tokio::select! {
            result = executor.warm(function, pods, asker) => result,
            () = term.over() => Err(stopping()),
        }
    }

    async fn drain(&self, pod: PodName, asker: String) -> Result<PodInfo, Error> {
        self.leader()?.0.drain(pod, asker).await
    }
}
