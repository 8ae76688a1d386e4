//! The gRPC server. It turns each call into a call of [`ExecutorApi`], [`AdminApi`] or [`QueueApi`].

mod admin;
mod connection;
mod executor;
mod lease;
mod listener;
mod queue;
mod stream_limit;

use std::{
    net::SocketAddr,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures_util::stream::BoxStream;
use tonic::{Response, Status, Streaming, service::interceptor::InterceptedService, transport::Server};

pub(crate) use self::{
    connection::Peer,
    listener::{Listener, accept},
    queue::{DeliveryGuard, QueueApi},
    stream_limit::DEFAULT_MAX_CLIENT_LEASES,
};
use self::{executor::ExecutorService, queue::QueueService, stream_limit::StreamLimit};
use super::{
    Acquire, Error, Event, Filter, FromRouter, FunctionInfo, Hello, HistoryEntry, Key, LeaseEvent, LeaseInfo, LogBatch,
    LogQuery, Namespace, Page, PodInfo, PodName, PodTime, Query, RecentTraffic, RouteUpdate, TermStatus, ToRouter,
    WaiterInfo,
    wire::{
        CONNECTION_WINDOW, DESCRIPTOR, MAX_MESSAGE_BYTES,
        pb::{admin_server::AdminServer, executor_server::ExecutorServer, queue_server::QueueServer},
    },
};

/// The most leases and pending acquires on one connection. The client holds further ones back until there is room.
const MAX_STREAMS_PER_CONNECTION: u32 = 200_000;
/// Together these two bound how long a client that stops responding keeps its streams, and with them its slots.
const PING_INTERVAL: Duration = Duration::from_secs(3);
const PING_TIMEOUT: Duration = Duration::from_secs(7);
const FIRST_MESSAGE_TIMEOUT: Duration = Duration::from_secs(10);

/// Gives the implementation that handles a call. On a standby it fails, and that error is the call's answer.
pub(crate) type Gate<Api> = Arc<dyn Fn() -> Result<Api, Error> + Send + Sync>;

/// The implementation of the `tapline.v1.Executor` service.
pub(crate) trait ExecutorApi: Send + Sync + 'static {
    fn acquire(&self, acquire: Acquire, peer: Option<SocketAddr>) -> Result<Call<dyn SlotGuard, LeaseEvent>, Error>;
    fn hello(&self, hello: Hello) -> Result<Call<dyn SessionGuard, ToRouter>, Error>;
    fn watch_routes(&self) -> BoxStream<'static, RouteUpdate>;
    fn term(&self) -> TermStatus;
}

/// The executor's end of a bidi stream. The guard is dropped with the stream, however that ends, unwinding included.
pub(crate) struct Call<Guard: ?Sized, Message> {
    pub guard: Box<Guard>,
    pub messages: BoxStream<'static, Message>,
}

/// A slot, or a place in the queue for one. Dropping it says that the stream ended without a release.
pub(crate) trait SlotGuard: Send {
    fn release(self: Box<Self>, idle: Duration);
}

/// A router's session. Dropping it says that the control stream ended.
pub(crate) trait SessionGuard: Send {
    fn on_message(&mut self, message: FromRouter);
}

/// The implementation of the `tapline.v1.Admin` service.
pub(crate) trait AdminApi: Send + Sync + 'static {
    fn functions(&self, query: Query) -> impl Future<Output = Page<FunctionInfo>> + Send;
    fn leases(&self, query: Query) -> impl Future<Output = Page<LeaseInfo>> + Send;
    fn pods(&self, query: Query) -> impl Future<Output = Page<PodInfo>> + Send;
    fn waiters(&self, query: Query) -> impl Future<Output = Page<WaiterInfo>> + Send;
    fn events(&self, query: &Query<u64>) -> Page<Event, u64>;
    fn watch_events(&self, filter: Filter) -> BoxStream<'static, Result<Event, Error>>;
    fn costs(&self) -> Vec<(Namespace, PodTime)>;
    fn history(&self, query: &Query<u64>, since: Option<SystemTime>) -> Page<HistoryEntry, u64>;
    fn traffic(&self, function: Key) -> impl Future<Output = Result<RecentTraffic, Error>> + Send;
    fn logs(&self, query: LogQuery) -> impl Future<Output = Result<BoxStream<'static, LogBatch>, Error>> + Send;
    fn warm(&self, function: Key, pods: u32, who: String) -> impl Future<Output = Result<FunctionInfo, Error>> + Send;
    fn drain(&self, pod: PodName, who: String) -> impl Future<Output = Result<PodInfo, Error>> + Send;
}

/// Serves the three services, with health and reflection, until the future is dropped.
pub(crate) async fn serve(
    listener: Listener,
    executor: Gate<impl ExecutorApi>,
    admin: Gate<impl AdminApi>,
    queue: Gate<impl QueueApi>,
) -> anyhow::Result<()> {
    let (health, health_service) = tonic_health::server::health_reporter();
    for service in ["tapline.v1.Executor", "tapline.v1.Admin", "tapline.v1.Queue"] {
        health.set_service_status(service, tonic_health::ServingStatus::Serving).await;
    }
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTOR)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            // This one lets grpcurl print the details of a refusal.
            .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
    };
    let gate = executor.clone();
    // A standby refuses a call before it reads any of its messages.
    let admit = move |request| gate().map(|_| request).map_err(Error::into_status);
    let executor =
        ExecutorService { adapter: Adapter(executor), streams: StreamLimit::new(listener.max_client_leases) };
    let executor = ExecutorServer::new(executor).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let queue = QueueService { adapter: Adapter(queue), streams: StreamLimit::new(listener.max_client_leases) };
    Server::builder()
        .max_concurrent_streams(MAX_STREAMS_PER_CONNECTION)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .http2_keepalive_timeout(Some(PING_TIMEOUT))
        // By default, 20 calls that are cancelled before we accept them close the connection, and every lease on it.
        .http2_max_pending_accept_reset_streams(Some(MAX_STREAMS_PER_CONNECTION as usize))
        .add_service(health_service)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?)
        .add_service(InterceptedService::new(executor, admit.clone()))
        .add_service(InterceptedService::new(QueueServer::new(queue), admit.clone()))
        .add_service(InterceptedService::new(AdminServer::new(Adapter(admin)), admit))
        .serve_with_incoming(listener.connections())
        .await?;
    Ok(())
}

/// Gives tonic's trait of a service the implementation to call.
struct Adapter<Api>(Gate<Api>);

impl<Api> Adapter<Api> {
    fn api(&self) -> Result<Api, Status> {
        self.0().map_err(Error::into_status)
    }
}

type Reply<Message> = Result<Response<Message>, Status>;

fn invalid(field: super::InvalidField) -> Status {
    Error::from(field).into_status()
}

/// Reads a stream's first message. An empty stream gives an empty message, whose conversion names what is missing.
async fn first<Message: Default>(requests: &mut Streaming<Message>) -> Result<Message, Status> {
    let message = tokio::time::timeout(FIRST_MESSAGE_TIMEOUT, requests.message()).await;
    Ok(message.map_err(|_| Status::deadline_exceeded("no first message within 10 s"))??.unwrap_or_default())
}
