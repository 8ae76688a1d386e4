//! The time during which the leader may act, measured by its own monotonic clock.

use std::time::Instant;

use http::Request;
use kube::client::Body;
use tokio::{sync::watch, time::timeout_at};
use tower::{BoxError, service_fn};

/// Each renewal of the Lease extends the term. A term that has ended can never be extended.
#[derive(Clone)]
pub(crate) struct Term(watch::Sender<Instant>);

impl Term {
    pub fn until(deadline: Instant) -> Self {
        Self(watch::Sender::new(deadline))
    }

    /// Reads the clock, so it is right even in the first instant after a pause of the whole process.
    pub fn is_over(&self) -> bool {
        let deadline = self.0.borrow();
        *deadline <= Instant::now()
    }

    pub fn extend(&self, to: Instant) {
        self.0.send_modify(|deadline| {
            if Instant::now() < *deadline {
                *deadline = to;
            }
        });
    }

    pub fn end(&self) {
        self.extend(Instant::now());
    }

    pub async fn over(&self) {
        let mut deadlines = self.0.subscribe();
        while !self.is_over() {
            let deadline = *deadlines.borrow_and_update();
            let _ = timeout_at(deadline.into(), deadlines.changed()).await;
        }
    }

    /// Wraps a client so that it sends nothing once the term is over, whichever task still holds it.
    pub fn fence(&self, client: kube::Client) -> kube::Client {
        let term = self.clone();
        let namespace = client.default_namespace().to_owned();
        let send = service_fn(move |request: Request<Body>| {
            let term = term.clone();
            let client = client.clone();
            async move {
                tokio::select! {
                    biased;
                    () = term.over() => Err(BoxError::from("this executor no longer leads")),
                    response = client.send(request) => Ok(response?),
                }
            }
        });
        kube::Client::new(send, namespace)
    }
}

#[cfg(test)]
mod tests {
    use std::{
        sync::{
            Arc,
            atomic::{AtomicU32, Ordering::Relaxed},
        },
        time::Duration,
    };

    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[test]
    fn a_late_renewal_does_not_revive_a_term() {
        let term = Term::until(Instant::now());
        term.extend(Instant::now() + HOUR);
        assert!(term.is_over());
    }

    #[tokio::test]
    async fn no_call_leaves_after_the_term() {
        let calls = Arc::new(AtomicU32::new(0));
        let counted = calls.clone();
        let server = service_fn(move |_: Request<Body>| {
            counted.fetch_add(1, Relaxed);
            async { Ok::<_, BoxError>(http::Response::new(Body::empty())) }
        });
        let term = Term::until(Instant::now() + HOUR);
        let client = term.fence(kube::Client::new(server, "default"));
        assert!(client.send(Request::new(Body::empty())).await.is_ok());
        term.end();
        assert!(client.send(Request::new(Body::empty())).await.is_err());
        assert_eq!(calls.load(Relaxed), 1);
    }
}
