//! `getServiceForFunction`. A caller that leaves drops the future, and with it the place in the queue.

use std::{
    net::SocketAddr,
    time::{Duration, Instant},
};

use futures_util::StreamExt;
use http::StatusCode;
use tokio::time::timeout;

use super::{
    FissionApi,
    table::Held,
    wire::{Answer, Metadata, Refusal},
};
use crate::{
    contract::{Acquire, Error, Key, LeaseEvent, server::ExecutorApi},
    executor::driver::closed,
};

/// On top of the time that a cold start may take.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(60);

impl FissionApi {
    pub(super) async fn look_up(&self, asked_as: Metadata, peer: SocketAddr) -> Answer {
        let key = Key::new(&asked_as.namespace, &asked_as.name).map_err(Error::from)?;
        if !asked_as.is_bounded() {
            return Err(Refusal::new(StatusCode::BAD_REQUEST, "uid or resourceVersion is too long"));
        }
        let route = || {
            let route = self.executor.0.state.lock().functions.get(&key).map(|listed| listed.function.route.clone());
            route.ok_or_else(|| Error::no_function(&key))
        };
        let granted = async {
            loop {
                let acquire = Acquire { function: route()?.meta.clone(), holder: None, trace: None };
                let error = match self.executor.acquire(acquire, Some(peer), None) {
                    Ok(mut slot) => loop {
                        match slot.messages.next().await {
                            Some(LeaseEvent::Granted(grant)) => return Ok((slot, grant)),
                            Some(LeaseEvent::Ended(Err(error))) => break error,
                            Some(LeaseEvent::Ended(Ok(()))) | None => break closed(),
                            Some(_) => {}
                        }
                    },
                    Err(error) => error,
                };
                if !matches!(error, Error::Stale(_)) {
                    return Err(error);
                }
                tokio::task::yield_now().await;
            }
        };
        let first = route()?;
        let Ok(granted) = timeout(first.limits.specialization_timeout.saturating_add(QUEUE_TIMEOUT), granted).await
        else {
            let meta = &first.meta;
            let most = first.limits.concurrency;
            let function = format!("{}_{}_{}", meta.uid(), meta.resource_version(), meta.generation());
            let cause = format!("function '{function}' concurrency '{most}' limit reached.");
            return Err(Refusal::new(StatusCode::TOO_MANY_REQUESTS, cause));
        };
        let (slot, grant) = granted?;
        // The untap comes at the response's head, so the body may still be under way when the pod is retired.
        self.executor.0.event(|state, _| state.ledger.allow_for_stragglers(&key, &grant.pod));
        let address = grant.address;
        let limits = route().unwrap_or(first).limits;
        self.table.lock().insert(Held { slot, grant, limits, asked_as, last_used: Instant::now() });
        Ok(address.to_string())
    }
}
