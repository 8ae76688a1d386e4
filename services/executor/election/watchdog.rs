//! Notices a leader that still renews its Lease but no longer works.

use std::{sync::Arc, time::Duration};

use http::Request;
use kube::client::Body;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};
use tower::service_fn;

/// Long enough for a few requests that go unanswered.
pub(crate) const STALL_TIMEOUT: Duration = Duration::from_secs(90);

/// A watchdog that the leader resets while it works. It has its own lock, so it fires even if the ledger's is stuck.
#[derive(Clone)]
pub(crate) struct Watchdog {
    timeout: Duration,
    last: Arc<Mutex<LastProgress>>,
}

struct LastProgress {
    at: Instant,
    waiting_for: String,
}

#[derive(Debug, thiserror::Error)]
#[error("the leader made no progress for {}, waiting for {waiting_for}", humantime::format_duration(*timeout))]
pub(crate) struct Stalled {
    timeout: Duration,
    waiting_for: String,
}

impl Watchdog {
    pub fn new(timeout: Duration) -> Self {
        let last = LastProgress { at: Instant::now(), waiting_for: "its first read of the cluster".to_owned() };
        Self { timeout, last: Arc::new(Mutex::new(last)) }
    }

    pub fn advance(&self) {
        *self.last.lock() = LastProgress { at: Instant::now(), waiting_for: "its own main loop".to_owned() };
    }

    /// Wraps a client so that each further page of a list counts as progress, since a large cluster takes long to read.
    pub fn count_pages(&self, client: kube::Client) -> kube::Client {
        let last = self.last.clone();
        let namespace = client.default_namespace().to_owned();
        let send = service_fn(move |request: Request<Body>| {
            let last = last.clone();
            let client = client.clone();
            let is_further_page =
                request.uri().query().unwrap_or_default().split('&').any(|it| it.starts_with("continue="));
            async move {
                let response = client.send(request).await?;
                if is_further_page && response.status().is_success() {
                    last.lock().at = Instant::now();
                }
                Ok::<_, kube::Error>(response)
            }
        });
        kube::Client::new(send, namespace)
    }

    /// Records what the leader is waiting for, to name it in the error if the leader stalls.
    pub fn set_waiting_for(&self, what: String) {
        self.last.lock().waiting_for = what;
    }

    pub async fn stalled(&self) -> Stalled {
        loop {
            let deadline = self.last.lock().at + self.timeout;
            if deadline <= Instant::now() {
                return Stalled { timeout: self.timeout, waiting_for: self.last.lock().waiting_for.clone() };
            }
            sleep_until(deadline).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_a_further_page_of_a_list_counts_as_progress() {
        let server = service_fn(async |_: Request<Body>| Ok::<_, kube::Error>(http::Response::new(Body::empty())));
        let watchdog = Watchdog::new(STALL_TIMEOUT);
        let client = watchdog.count_pages(kube::Client::new(server, "default"));
        for (target, is_progress) in [("/pods?limit=500", false), ("/pods?limit=500&continue=abc", true)] {
            let before = watchdog.last.lock().at;
            client.send(Request::get(target).body(Body::empty()).unwrap()).await.unwrap();
            assert_eq!(watchdog.last.lock().at > before, is_progress, "{target}");
        }
    }
}
