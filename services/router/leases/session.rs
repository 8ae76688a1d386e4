//! The router's session with the executor.
//!
//! A session begins with a hello that lists the leases which the router holds. That is how a new executor learns of
//! them after a fail-over. The session then carries control messages, usage reports and routes until a stream breaks.

use std::{
    convert::Infallible,
    env,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::{TryStreamExt, stream::BoxStream};
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, watch},
    time::{sleep, timeout},
};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::{
    connection::ExecutorConnection,
    functions::Functions,
    route_sync::RouteSync,
    slots::{Slots, TICK},
    traffic::TrafficReports,
};
use crate::{
    contract::{
        Error, ExecutorUrl, ExpiredTerms, FromRouter, FunctionTraffic, Hello, InvalidField, LeaseEvent,
        MAX_CONTROL_BACKLOG, PodName, Redial, RouterId, Session, TermId, ToRouter,
    },
    router::{routes::Routes, stats::RouterStats},
};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// How long a stopping router waits to reconnect, so that it can say goodbye. The chart's grace period allows for it.
const LAST_SESSION_TIMEOUT: Duration = Duration::from_secs(4);
const GOODBYE_TIMEOUT: Duration = Duration::from_millis(500);
/// This keeps a usage report well below the limit on a gRPC message.
const MAX_FUNCTIONS_PER_REPORT: usize = 256;

pub(crate) struct ExecutorSession {
    router: RouterId,
    pod: Option<PodName>,
    /// Routers that the executor could not store for its successor, which learns of them from our hello.
    remembered_routers: Mutex<Vec<RouterId>>,
    executor: ExecutorUrl,
    functions: Arc<Functions>,
    routes: Arc<Routes>,
    stats: Arc<RouterStats>,
    traffic: TrafficReports,
    is_closing: AtomicBool,
}

fn send_traffic(connection: &ExecutorConnection, mut reports: Vec<FunctionTraffic>) {
    while !reports.is_empty() {
        connection.send(FromRouter::Traffic(reports.split_off(reports.len().saturating_sub(MAX_FUNCTIONS_PER_REPORT))));
    }
}

impl ExecutorSession {
    pub fn new(
        executor: ExecutorUrl,
        functions: Arc<Functions>,
        routes: Arc<Routes>,
        stats: Arc<RouterStats>,
    ) -> Result<Self, InvalidField> {
        // The host's name, which on Kubernetes is the pod's, and a random part that differs after a restart.
        let system = rustix::system::uname();
        let host = system.nodename().to_string_lossy().replace(|it: char| !it.is_ascii_alphanumeric(), "-");
        let router = RouterId::new(format!("{host:.54}-{:08x}", fastrand::u32(..)))?;
        // Container runtimes set this variable to the pod's name.
        let pod = env::var("HOSTNAME").ok().and_then(|name| PodName::new(name).ok());
        let remembered_routers = Mutex::default();
        Ok(Self {
            router,
            pod,
            remembered_routers,
            executor,
            functions,
            routes,
            stats,
            traffic: TrafficReports::default(),
            is_closing: AtomicBool::new(false),
        })
    }

    /// Connects, and reconnects whenever a session ends. Meanwhile requests are served with the leases already held.
    pub async fn run(&self) -> Infallible {
        let mut number = 0;
        let mut last_logged = None;
        let mut redial = Redial::default();
        let mut fallbacks = ExpiredTerms::Any;
        loop {
            number += 1;
            let Err(error) = self.run_once(number, &redial, &mut fallbacks).await;
            let was_connected = self.functions.is_connected();
            self.functions.disconnect();
            if self.is_closing.load(Relaxed) {
                return std::future::pending().await;
            }
            let message = Some(error.to_string());
            if was_connected || message != last_logged {
                warn!("no executor; serving with the leases held, and trying again: {error}");
                last_logged = message;
            }
            redial.pause(was_connected).await;
        }
    }

    async fn run_once(&self, number: u64, redial: &Redial, fallbacks: &mut ExpiredTerms) -> Result<Infallible, Error> {
        let (client, term) = redial.dial(&self.executor, *fallbacks).await?;
        // This comes before the hello, which may arrive even if no answer does.
        *fallbacks = ExpiredTerms::after_hello_to(term);
        let is_expired = watch::Sender::new(term.is_some_and(|term| term.is_expired));
        let term = term.map(|term| term.id);
        let (control, queued) = mpsc::channel(MAX_CONTROL_BACKLOG);
        let session = Session { router: self.router.clone(), number };
        let closed = CancellationToken::new();
        let connection = Arc::new(ExecutorConnection { client, session: session.clone(), control, closed });

        let hello = Hello {
            session,
            holdings: self.functions.connect(&connection),
            term,
            remembered_routers: self.remembered_routers.lock().clone(),
            pod: self.pod.clone(),
        };
        tokio::select! {
            result = self.run_session(&connection, hello, queued, redial, &is_expired) => result,
            () = self.until_replaced(term, redial, is_expired.subscribe()) => Err(unreachable("another executor leads now")),
        }
    }

    /// An executor whose term has expired may be cut off from the API server alone, and never learn that it was
    /// replaced.
    async fn until_replaced(&self, term: Option<TermId>, redial: &Redial, mut is_expired: watch::Receiver<bool>) {
        loop {
            let _ = is_expired.wait_for(|is_expired| *is_expired).await;
            tokio::select! {
                () = redial.until_another_leads(&self.executor, term) => return,
                _ = is_expired.wait_for(|is_expired| !is_expired) => {}
            }
        }
    }

    async fn run_session(
        &self,
        connection: &ExecutorConnection,
        hello: Hello,
        queued: mpsc::Receiver<FromRouter>,
        redial: &Redial,
        is_expired: &watch::Sender<bool>,
    ) -> Result<Infallible, Error> {
        let handshake = async {
            let mut messages = connection.client.control(hello, ReceiverStream::new(queued)).await?;
            let is_welcome = messages.try_next().await? == Some(ToRouter::Welcome);
            if is_welcome { Ok(messages) } else { Err(unreachable("the executor sent no welcome")) }
        };
        let messages =
            timeout(redial.timeout(), handshake).await.map_err(|_| unreachable("the executor does not answer"))??;
        self.functions.welcomed();
        send_traffic(connection, self.traffic.take_after_gap(&self.functions));
        info!(router = %self.router, executor = %self.executor, "connected");

        tokio::select! {
            result = self.handle_control_messages(connection, messages, is_expired) => result,
            result = self.watch_routes(connection) => result,
            never = self.send_heartbeats(connection) => match never {},
            () = connection.closed.cancelled() => Err(unreachable("a stream broke")),
        }
    }

    async fn handle_control_messages(
        &self,
        connection: &ExecutorConnection,
        mut messages: BoxStream<'_, Result<ToRouter, Error>>,
        is_term_expired: &watch::Sender<bool>,
    ) -> Result<Infallible, Error> {
        while let Some(message) = messages.try_next().await? {
            match message {
                ToRouter::Wanted { function, demand, round } if let Some(function) = self.functions.get(&function) => {
                    function.update(|slots, now| slots.wanted(now, demand, round));
                }
                ToRouter::ServingPods { function, pods } if let Some(function) = self.functions.get(&function) => {
                    function.update(|slots, now| slots.set_serving_pods(now, pods));
                }
                ToRouter::PodsWanted { function, pods } if let Some(function) = self.functions.get(&function) => {
                    function.update(|slots, now| slots.pods_wanted(now, pods));
                }
                ToRouter::Recalled { function, number } if let Some(function) = self.functions.get(&function) => {
                    function.update(|slots, now| slots.lease_event(now, number, LeaseEvent::Recalled));
                }
                ToRouter::ReportUsage { serial } => self.report_usage(connection, Some(serial)),
                ToRouter::TermChanged { is_expired } => {
                    if is_expired {
                        warn!("the executor cannot renew its Lease, so only functions that have a pod are served");
                    } else {
                        info!("the executor has renewed its Lease");
                    }
                    is_term_expired.send_replace(is_expired);
                }
                ToRouter::RememberRouters { serial, routers } => {
                    *self.remembered_routers.lock() = routers;
                    connection.send(FromRouter::RoutersRemembered { serial });
                }
                ToRouter::Welcome
                | ToRouter::Wanted { .. }
                | ToRouter::ServingPods { .. }
                | ToRouter::PodsWanted { .. }
                | ToRouter::Recalled { .. } => {}
            }
        }
        Err(unreachable("the executor ended the session"))
    }

    async fn watch_routes(&self, connection: &ExecutorConnection) -> Result<Infallible, Error> {
        let mut updates = connection.client.watch_routes().await?;
        let mut sync = RouteSync::new(&self.routes, &self.functions, &self.stats);
        while let Some(update) = updates.try_next().await? {
            sync.apply(update);
            // A long list of routes must not hold up the heartbeat, or requests on this thread.
            tokio::task::yield_now().await;
        }
        Err(unreachable("the executor ended the route stream"))
    }

    /// A usage report, even an empty one, is the heartbeat.
    async fn send_heartbeats(&self, connection: &ExecutorConnection) -> Infallible {
        loop {
            self.report_usage(connection, None);
            sleep(HEARTBEAT_INTERVAL).await;
        }
    }

    fn report_usage(&self, connection: &ExecutorConnection, reply_to: Option<u64>) {
        send_traffic(connection, self.traffic.take(&self.functions));
        let mut functions: Vec<_> = self.functions.active().iter().filter_map(|it| it.update(Slots::usage)).collect();
        while functions.len() > MAX_FUNCTIONS_PER_REPORT {
            let functions = functions.split_off(functions.len() - MAX_FUNCTIONS_PER_REPORT);
            connection.send(FromRouter::Usage { functions, reply_to: None });
        }
        connection.send(FromRouter::Usage { functions, reply_to });
    }

    /// At shutdown, says goodbye, which frees all leases. If a request still runs, it releases only the idle ones, and
    /// the executor retires the others' pods once this router counts as lost.
    pub async fn close(&self) {
        // An upgrade replaces routers and executors together. Without this router's goodbye, the next leader would lend
        // none of the pods that it adopts for 10 s, and would then retire them.
        let reconnected = async {
            while self.routes.is_synced() && !self.functions.is_connected() {
                sleep(TICK).await;
            }
        };
        let _ = timeout(LAST_SESSION_TIMEOUT, reconnected).await;
        self.is_closing.store(true, Relaxed);
        let Some(connection) = self.functions.connection() else { return };
        self.report_usage(&connection, None);
        if self.functions.is_busy() {
            self.functions.active().iter().for_each(|function| function.update(Slots::drain_all));
        } else {
            connection.send(FromRouter::Goodbye);
        }
        let _ = timeout(GOODBYE_TIMEOUT, connection.closed.cancelled()).await;
    }
}

fn unreachable(cause: &str) -> Error {
    Error::Unreachable(cause.to_owned())
}
