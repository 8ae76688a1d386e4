use std::{sync::Arc, time::Duration};

use http::{Method, Request, Response};
use kube::client::Body;
use parking_lot::Mutex;
use tower::{BoxError, service_fn};

use super::*;
use crate::{contract::Namespace, kubernetes::Installation};

/// With an API server that stores whatever Lease it is sent.
fn election() -> Election {
    let stored = Arc::new(Mutex::new(br#"{"metadata": {"name": "test-leader"}}"#.to_vec()));
    let server = service_fn(move |request: Request<Body>| {
        let stored = stored.clone();
        async move {
            if request.method() == Method::PUT {
                let lease = request.into_body().collect_bytes().await?;
                *stored.lock() = lease.to_vec();
            }
            Ok::<_, BoxError>(Response::new(Body::from(stored.lock().clone())))
        }
    });
    let installation = Installation { instance: "test".into(), namespace: Namespace::new("default").unwrap() };
    Election::new(kube::Client::new(server, "default"), installation, None)
}

#[tokio::test]
async fn a_leader_that_makes_no_progress_stops_renewing_and_says_what_it_waits_for() {
    let election = election();
    let term = election.acquire(&LeaderGate::default()).await;
    let watchdog = Watchdog::new(Duration::from_millis(10));
    watchdog.set_waiting_for("a list of pods".into());
    let stalled = election.hold(&term, &watchdog).await.unwrap_err();
    assert_eq!(stalled.to_string(), "the leader made no progress for 10ms, waiting for a list of pods");

    term.extend(std::time::Instant::now());
    assert!(election.hold(&term, &watchdog).await.is_ok(), "a leader whose term has expired only stands by");
    assert!(term.is_over());
}
