//! Answers `getServiceForFunction` with the address of a leased pod. If the caller disconnects, the future is dropped,
//! and that withdraws its acquire.

use std::{
    net::SocketAddr,
    time::{Duration, Instant},
};

use futures_util::StreamExt;
use http::StatusCode;
use tokio::time::timeout;

use super::{
    FissionApi,
    table::HeldLease,
    wire::{ApiError, Metadata},
};
use crate::{
    contract::{Acquire, Error, FunctionConfig, LeaseEvent, server::ExecutorApi},
    executor::stopping,
};

/// How long a lookup may wait for a slot, on top of the time that a cold start may take.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(60);

impl FissionApi {
    pub(super) async fn look_up(&self, requested: Metadata, peer: SocketAddr) -> Result<String, ApiError> {
        let key = requested.key()?;
        if requested.is_too_long() {
            return Err(ApiError::new(StatusCode::BAD_REQUEST, "uid or resourceVersion is too long"));
        }
        let driver = &self.executor.driver;
        let config = driver.config(&key)?;
        let acquire = async {
            loop {
                let acquire = Acquire::direct(driver.config(&key)?.meta.clone());
                let mut call = match self.executor.acquire(acquire, Some(peer)) {
                    // The function changed between reading its route and acquiring.
                    Err(Error::Stale(_)) => {
                        tokio::task::yield_now().await;
                        continue;
                    }
                    call => call?,
                };
                loop {
                    match call.messages.next().await {
                        Some(LeaseEvent::Granted(grant)) => return Ok((call, grant)),
                        Some(LeaseEvent::Ended(Err(error))) => return Err(error),
                        Some(LeaseEvent::Ended(Ok(()))) | None => return Err(stopping()),
                        Some(LeaseEvent::Recalled | LeaseEvent::Traced) => {}
                    }
                }
            }
        };
        let limit = config.limits.specialization_timeout.saturating_add(QUEUE_TIMEOUT);
        let (call, grant) = timeout(limit, acquire).await.map_err(|_| limit_reached(&config))??;
        // The router untaps when it has the response's headers, so the body may still be streaming after the release.
        driver.update(|state, _| state.ledger.extend_grace_period(&key, &grant.pod));
        let address = grant.address;
        let limits = driver.config(&key).unwrap_or(config).limits;
        self.table.lock().insert(HeldLease { call, grant, limits, requested, last_used: Instant::now() });
        Ok(address.to_string())
    }
}

/// The answer of Fission's own executor, word for word.
fn limit_reached(FunctionConfig { meta, limits, .. }: &FunctionConfig) -> ApiError {
    let function = format!("{}_{}_{}", meta.uid(), meta.resource_version(), meta.generation());
    let concurrency = limits.kind.pool_limits().concurrency;
    ApiError::new(
        StatusCode::TOO_MANY_REQUESTS,
        format!("function '{function}' concurrency '{concurrency}' limit reached."),
    )
}
