//! Serves the HTTP API of Fission's executor, so that Fission's own router can use Tapline's.
//!
//! Each lookup takes a lease as a direct client would. The lease is kept in a table until the router gives it back.

mod lookup;
mod table;
mod wire;

use std::{convert::Infallible, env, net::SocketAddr, sync::Arc, time::Duration};

use axum::{
    Router,
    body::Body,
    extract::{ConnectInfo, Request, State},
    middleware::{Next, from_fn_with_state},
    response::Response,
    routing::{any, post},
};
use bytes::Bytes;
use http::StatusCode;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use parking_lot::Mutex;
use prometheus_client::{metrics::counter::Counter, registry::Registry};
use tokio::{
    net::TcpListener,
    sync::Semaphore,
    time::{sleep, timeout},
};
use tracing::warn;

use self::{
    table::Table,
    wire::{ApiError, Function, Tap, parse},
};
use super::{Executor, counters::LabelledCounter, ledger::RetireReason};
use crate::{
    net::{self, ServerLimits},
    signature::{CanonicalRequest, RequestSignature, Signer},
};

/// A lookup posts a whole Function. This is more than the API server allows one to have.
const MAX_BODY_BYTES: usize = 2 << 20;
const MAX_BODIES_AT_ONCE: usize = 64;
const BODY_TIMEOUT: Duration = Duration::from_secs(5);
/// It also closes idle connections, so it is longer than the 90 s after which Go's client closes them itself.
const HEAD_TIMEOUT: Duration = Duration::from_secs(120);
const EXPIRY_INTERVAL: Duration = Duration::from_millis(500);

pub(crate) struct FissionApi {
    executor: Executor,
    /// Routers of Fission v1.23 and later sign their calls. If this is empty, no signature is needed.
    signers: Vec<Signer>,
    table: Mutex<Table>,
    bodies: Semaphore,
    untaps: LabelledCounter,
    expired: Counter,
}

impl FissionApi {
    pub fn new(executor: Executor, registry: &mut Registry) -> Arc<Self> {
        let signer = |variable| {
            let secret = env::var_os(variable).filter(|secret| !secret.is_empty())?;
            Some(Signer::new(secret.as_encoded_bytes(), "executor"))
        };
        // During a rotation the old secret is accepted too, but never on its own.
        let secrets = ["FISSION_INTERNAL_AUTH_SECRET", "FISSION_INTERNAL_AUTH_SECRET_OLD"];
        let signers: Vec<_> = secrets.into_iter().map_while(signer).collect();
        if signers.is_empty() {
            warn!("Fission's API takes unsigned calls, since FISSION_INTERNAL_AUTH_SECRET is not set");
        }
        let untaps = LabelledCounter::new("outcome", &["exact", "stale_key", "unknown"]);
        untaps.register(registry, "tapline_fission_api_untaps", "Untaps, by what they matched");
        let expired = Counter::default();
        registry.register("tapline_fission_api_expired_slots", "Slots that were never untapped", expired.clone());
        let bodies = Semaphore::new(MAX_BODIES_AT_ONCE);
        Arc::new(Self { executor, signers, table: Mutex::default(), bodies, untaps, expired })
    }

    /// Serves until the future is dropped, which ends its connections.
    pub async fn serve(self: &Arc<Self>, listener: TcpListener) -> Infallible {
        // Before the catalog has been read, every function would seem not to exist.
        let _ = self.executor.driver.is_ready.subscribe().wait_for(|is_ready| *is_ready).await;
        let app = Router::new()
            .route("/v2/getServiceForFunction", post(get_service))
            .route("/v2/unTapService", post(untap_service))
            .route("/v2/tapServices", post(tap_services))
            .route("/v2/tapService", post(async || ""))
            // A v1.27 router that gets this for `/v2/ensureCapacity` falls back to a plain lookup.
            .fallback(async || ApiError::new(StatusCode::NOT_FOUND, "404 page not found"))
            .layer(from_fn_with_state(self.clone(), verify_signature))
            .route("/healthz", any(async || ""))
            .route("/readyz", any(async || ""))
            .with_state(self.clone());
        let limits = ServerLimits { head_timeout: Some(HEAD_TIMEOUT), ..ServerLimits::DEFAULT };
        let expire = async {
            loop {
                sleep(EXPIRY_INTERVAL).await;
                self.expire_leases();
            }
        };
        tokio::select! {
            never = net::serve(listener, app, limits) => never,
            never = expire => never,
        }
    }

    async fn read_body(&self, body: Body) -> Result<Bytes, ApiError> {
        let reading = async {
            let _permit = self.bodies.acquire().await;
            Limited::new(body, MAX_BODY_BYTES).collect().await
        };
        match timeout(BODY_TIMEOUT, reading).await {
            Ok(Ok(body)) => Ok(body.to_bytes()),
            Ok(Err(error)) if error.is::<LengthLimitError>() => Err(ApiError::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                format!("the body has more than {MAX_BODY_BYTES} bytes"),
            )),
            Ok(Err(_)) => Err(ApiError::new(StatusCode::BAD_REQUEST, "the body was cut short")),
            // Fission's router retries a 503, but not a 408.
            Err(_) => Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "the body could not be read in time")),
        }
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
}

type Api = State<Arc<FissionApi>>;

/// Reads the whole body first, because the signature covers it.
async fn verify_signature(State(api): Api, request: Request, next: Next) -> Result<Response, ApiError> {
    let (head, body) = request.into_parts();
    let body = api.read_body(body).await?;
    let target = head.uri.path_and_query().map_or("/", |target| target.as_str());
    let is_valid = |signature: RequestSignature| {
        signature
            .is_signed_by_any(&api.signers, &CanonicalRequest::new(head.method.as_str(), target, &body, signature.time))
    };
    if !api.signers.is_empty() && !RequestSignature::of(&head.headers).is_ok_and(is_valid) {
        return Err(ApiError::new(StatusCode::UNAUTHORIZED, ""));
    }
    Ok(next.run(Request::from_parts(head, body.into())).await)
}

async fn get_service(State(api): Api, peer: ConnectInfo<SocketAddr>, body: Bytes) -> Result<String, ApiError> {
    api.look_up(parse::<Function>(body)?.metadata, *peer).await
}

async fn untap_service(State(api): Api, body: Bytes) -> Result<(), ApiError> {
    let tap: Tap = parse(body)?;
    if !matches!(tap.executor_type.as_str(), "" | "poolmgr") {
        return Err(ApiError::new(StatusCode::BAD_REQUEST, "only a poolmgr function can be untapped"));
    }
    let lease = api.table.lock().untap(&tap);
    let outcome = lease.map_or("unknown", |lease| if lease.requested == tap.function { "exact" } else { "stale_key" });
    api.untaps.of(outcome).inc();
    Ok(())
}

async fn tap_services(State(api): Api, body: Bytes) -> Result<(), ApiError> {
    let taps = parse::<Option<Vec<Tap>>>(body)?.unwrap_or_default();
    let mut table = api.table.lock();
    let unknown = taps.iter().filter(|tap| !table.tap(tap)).count();
    if unknown == 0 { Ok(()) } else { Err(ApiError::new(StatusCode::NOT_FOUND, "Not found")) }
}
