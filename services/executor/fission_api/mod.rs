//! Serves the HTTP API of Fission's executor, so that Fission's own router can use Tapline's.
//!
//! Each lookup takes a lease as a direct client would. The lease is kept in a table until the router gives it back.

mod lookup;
mod table;
mod verifier;
mod wire;

use std::{convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use prometheus_client::{
    metrics::{counter::Counter, family::Family},
    registry::Registry,
};
use tokio::{
    net::TcpListener,
    sync::Semaphore,
    task::JoinSet,
    time::{sleep, timeout},
};
use tracing::warn;

use self::{
    table::Table,
    verifier::Verifier,
    wire::{Answer, ApiError, Tap, parse},
};
use super::{Executor, ledger::RetireReason};
use crate::net::accept;

/// More than the API server stores of one Function.
const MAX_BODY_BYTES: usize = 2 << 20;
const MAX_BODIES_AT_ONCE: usize = 64;
const BODY_TIMEOUT: Duration = Duration::from_secs(5);
/// Also for an idle connection. Above the 90 s after which Go's client closes one.
const HEAD_TIMEOUT: Duration = Duration::from_secs(120);
const SWEEP_INTERVAL: Duration = Duration::from_millis(500);

pub(crate) struct FissionApi {
    executor: Executor,
    verifier: Option<Verifier>,
    table: Mutex<Table>,
    bodies: Semaphore,
    untaps: Family<[(&'static str, &'static str); 1], Counter>,
    expired: Counter,
}

impl FissionApi {
    pub fn new(executor: Executor, registry: &mut Registry) -> Arc<Self> {
        let verifier = Verifier::from_environment();
        if verifier.is_none() {
            warn!("Fission's API takes unsigned calls, since FISSION_INTERNAL_AUTH_SECRET is not set");
        }
        let (table, untaps, expired) = Default::default();
        let api = Self { executor, verifier, table, bodies: Semaphore::new(MAX_BODIES_AT_ONCE), untaps, expired };
        for outcome in ["exact", "stale_key", "unknown"] {
            api.untaps(outcome);
        }
        registry.register("tapline_fission_api_untaps", "Untaps, by what they matched", api.untaps.clone());
        registry.register("tapline_fission_api_expired_slots", "Slots that were never untapped", api.expired.clone());
        Arc::new(api)
    }

    /// Serves until the future is dropped, which ends its connections.
    pub async fn serve(self: &Arc<Self>, listener: &TcpListener) -> Infallible {
        // Before the catalog has been read, every function would seem not to exist.
        let _ = self.executor.driver.is_ready.subscribe().wait_for(|is_ready| *is_ready).await;
        let converse = async {
            let mut connections = JoinSet::new();
            loop {
                let (socket, peer) = accept(listener).await;
                while connections.try_join_next().is_some() {}
                let api = self.clone();
                let service = service_fn(move |request| api.clone().respond(request, peer));
                let mut http = http1::Builder::new();
                http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT);
                connections.spawn(http.serve_connection(TokioIo::new(socket), service));
            }
        };
        let sweep = async {
            loop {
                sleep(SWEEP_INTERVAL).await;
                self.expire_leases();
            }
        };
        tokio::select! {
            never = converse => never,
            never = sweep => never,
        }
    }

    async fn respond(
        self: Arc<Self>,
        request: Request<Incoming>,
        peer: SocketAddr,
    ) -> Result<Response<Full<Bytes>>, Infallible> {
        Ok(wire::response(self.answer(request, peer).await))
    }

    async fn answer(&self, request: Request<Incoming>, peer: SocketAddr) -> Answer {
        let (head, body) = request.into_parts();
        if matches!(head.uri.path(), "/healthz" | "/readyz") {
            return Ok(String::new());
        }
        let body = self.read(body).await?;
        if self.verifier.as_ref().is_some_and(|verifier| !verifier.admits(&head, &body)) {
            return Err(ApiError::new(StatusCode::UNAUTHORIZED, ""));
        }
        match (head.method == Method::POST, head.uri.path()) {
            (true, "/v2/getServiceForFunction") => self.look_up(parse::<wire::Function>(body)?.metadata, peer).await,
            (true, "/v2/unTapService") => self.untap(&parse(body)?),
            (true, "/v2/tapServices") => self.tap(&parse::<Option<Vec<_>>>(body)?.unwrap_or_default()),
            (true, "/v2/tapService") => Ok(String::new()),
            (false, "/v2/getServiceForFunction" | "/v2/unTapService" | "/v2/tapServices" | "/v2/tapService") => {
                Err(ApiError::new(StatusCode::METHOD_NOT_ALLOWED, ""))
            }
            // For `/v2/ensureCapacity`, this makes a v1.27 router do a plain lookup.
            _ => Err(ApiError::new(StatusCode::NOT_FOUND, "404 page not found")),
        }
    }

    async fn read(&self, body: Incoming) -> Result<Bytes, ApiError> {
        let reading = async {
            let _turn = self.bodies.acquire().await;
            Limited::new(body, MAX_BODY_BYTES).collect().await
        };
        match timeout(BODY_TIMEOUT, reading).await {
            Ok(Ok(body)) => Ok(body.to_bytes()),
            Ok(Err(error)) if error.is::<LengthLimitError>() => Err(ApiError::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                format!("the body has more than {MAX_BODY_BYTES} bytes"),
            )),
            Ok(Err(_)) => Err(ApiError::new(StatusCode::BAD_REQUEST, "the body was cut short")),
            // Unlike a 408, a stock router tries this again.
            Err(_) => Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "the body could not be read in time")),
        }
    }

    fn untap(&self, tap: &Tap) -> Answer {
        if !matches!(tap.executor_type.as_str(), "" | "poolmgr") {
            return Err(ApiError::new(StatusCode::BAD_REQUEST, "only a poolmgr function can be untapped"));
        }
        let held = self.table.lock().untap(tap);
        let outcome = held.map_or("unknown", |held| if held.requested == tap.function { "exact" } else { "stale_key" });
        self.untaps(outcome).inc();
        Ok(String::new())
    }

    fn tap(&self, taps: &[Tap]) -> Answer {
        let mut table = self.table.lock();
        let unknown = taps.iter().filter(|tap| !table.tap(tap)).count();
        if unknown == 0 { Ok(String::new()) } else { Err(ApiError::new(StatusCode::NOT_FOUND, "Not found")) }
    }

    fn expire_leases(&self) {
        let replicas = self.table.lock().take_unused_replicas();
        for lease in replicas {
            lease.call.guard.release(lease.last_used.elapsed());
        }
        let slots = self.table.lock().take_expired_slots();
        for lease in slots {
            let function = lease.grant.function.key();
            let pod = &lease.grant.pod;
            warn!(%function, %pod, "a slot was never untapped");
            self.expired.inc();
            // The pod is drained before the lease is dropped, because the request may still be running on it.
            self.executor.driver.update(|state, now| state.ledger.drain(now, function, pod, RetireReason::TimedOut));
        }
    }

    fn untaps(&self, outcome: &'static str) -> Counter {
        self.untaps.get_or_create(&[("outcome", outcome)]).clone()
    }
}
