//! One executor's time as the leader, measured by its own monotonic clock.

use std::time::Instant;

use http::{Method, Request};
use kube::client::Body;
use tokio::{sync::watch, time::timeout_at};
use tower::{BoxError, service_fn};

/// A term *expires* when its Lease is not renewed in time. Another executor may lead from then on, so this one writes
/// nothing to the cluster. A later renewal proves that none did, and the term goes on. It is *over* once one has.
///
/// It holds the time at which it expires, or `None` once it is over.
#[derive(Clone)]
pub(crate) struct Term(watch::Sender<Option<Instant>>);

impl Term {
    pub fn until(deadline: Instant) -> Self {
        Self(watch::Sender::new(Some(deadline)))
    }

    /// Reads the clock, so it is right even in the first instant after a pause of the whole process.
    pub fn is_expired(&self) -> bool {
        has_passed(&self.0.borrow())
    }

    pub fn is_over(&self) -> bool {
        self.0.borrow().is_none()
    }

    pub fn extend(&self, to: Instant) {
        self.0.send_modify(|deadline| *deadline = deadline.and(Some(to)));
    }

    pub fn end(&self) {
        self.0.send_replace(None);
    }

    pub async fn expired(&self) {
        let mut deadlines = self.0.subscribe();
        loop {
            let Some(deadline) = deadlines.borrow_and_update().filter(|deadline| Instant::now() < *deadline) else {
                return;
            };
            let _ = timeout_at(deadline.into(), deadlines.changed()).await;
        }
    }

    /// Resolves once the term is not expired.
    pub async fn renewed(&self) {
        let _ = self.0.subscribe().wait_for(|deadline| !has_passed(deadline)).await;
    }

    pub async fn over(&self) {
        let _ = self.0.subscribe().wait_for(Option::is_none).await;
    }

    /// Wraps a client so that it writes nothing while the term is expired, and sends nothing once it is over, whichever
    /// task still holds it.
    pub fn fence(&self, client: kube::Client) -> kube::Client {
        let term = self.clone();
        let namespace = client.default_namespace().to_owned();
        let send = service_fn(move |request: Request<Body>| {
            let term = term.clone();
            let client = client.clone();
            let is_write = request.method() != Method::GET;
            async move {
                tokio::select! {
                    biased;
                    () = term.over() => Err(BoxError::from("this executor no longer leads")),
                    () = term.expired(), if is_write => Err(BoxError::from("this executor cannot renew its Lease")),
                    response = client.send(request) => Ok(response?),
                }
            }
        });
        kube::Client::new(send, namespace)
    }
}

fn has_passed(deadline: &Option<Instant>) -> bool {
    deadline.is_none_or(|deadline| deadline <= Instant::now())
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
    fn a_renewal_revives_an_expired_term_but_not_one_that_is_over() {
        let term = Term::until(Instant::now());
        assert!(term.is_expired() && !term.is_over());
        term.extend(Instant::now() + HOUR);
        assert!(!term.is_expired());
        term.end();
        term.extend(Instant::now() + HOUR);
        assert!(term.is_expired() && term.is_over());
    }

    #[tokio::test]
    async fn no_write_leaves_in_an_expired_term_and_no_call_after_it() {
        let calls = Arc::new(AtomicU32::new(0));
        let counted = calls.clone();
        let server = service_fn(move |_: Request<Body>| {
            counted.fetch_add(1, Relaxed);
            async { Ok::<_, BoxError>(http::Response::new(Body::empty())) }
        });
        let term = Term::until(Instant::now() + HOUR);
        let client = term.fence(kube::Client::new(server, "default"));
        let is_sent =
            async |method| client.send(Request::builder().method(method).body(Body::empty()).unwrap()).await.is_ok();
        assert!(is_sent(Method::PATCH).await);
        term.extend(Instant::now());
        assert!(!is_sent(Method::PATCH).await && !is_sent(Method::DELETE).await && is_sent(Method::GET).await);
        term.extend(Instant::now() + HOUR);
        assert!(is_sent(Method::DELETE).await);
        term.end();
        assert!(!is_sent(Method::GET).await);
        assert_eq!(calls.load(Relaxed), 3);
    }
}
