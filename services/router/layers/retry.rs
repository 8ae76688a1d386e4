//! Makes further attempts for as long as the proxy says that it is safe to.

use futures_util::future::BoxFuture;

use super::{
    requests::{Attempt, Invocation, Mode},
    service::{Handler, Middleware},
};
use crate::router::{
    message::Response,
    upstream::{AttemptError, PodRequest},
};

/// How many pods may refuse a connection, or close a new one unasked, before the request fails.
const MAX_POD_FAULTS: u32 = 5;

/// Encodes the request once, for all its attempts.
pub(crate) fn first_attempt(invocation: Invocation) -> Attempt {
    let Invocation { function, request, forwarding, trace, permit, mode, .. } = invocation;
    let sticky_key = function.sticky_key(request.headers(), request.uri());
    let request = PodRequest::new(request, forwarding, trace.sampling.parent, permit);
    let slot = if let Mode::Deliver(delivery) = mode { delivery.slot } else { None };
    Attempt { function, request, trace, sticky_key, slot, is_retry: false }
}

/// tower's own retry layer does not fit: it clones the request, and a streaming body cannot be cloned.
#[derive(Clone)]
pub(crate) struct Retry;

impl<S: Handler<Attempt, AttemptError>> Middleware<Attempt, S> for Retry {
    type Inner = Attempt;
    type Future = BoxFuture<'static, Result<Response, AttemptError>>;

    fn call(&self, mut attempt: Attempt, inner: &mut S) -> Self::Future {
        let mut inner = inner.clone();
        Box::pin(async move {
            let mut pod_faults = 0;
            loop {
                let function = attempt.function.clone();
                let trace = attempt.trace.clone();
                let sticky_key = attempt.sticky_key;
                match inner.call(attempt).await {
                    Err(AttemptError::Retry { request, slot, is_pod_at_fault })
                        if pod_faults + u32::from(is_pod_at_fault) < MAX_POD_FAULTS =>
                    {
                        pod_faults += u32::from(is_pod_at_fault);
                        attempt = Attempt { function, request, trace, sticky_key, slot, is_retry: true };
                    }
                    result => return result,
                }
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use parking_lot::Mutex;
    use tower::{ServiceExt, service_fn};

    use super::{super::service::Layered, *};
    use crate::router::{
        error::InvocationError,
        testing::{attempt, function, response},
    };

    /// Runs a request whose first `failures` attempts fail, and returns its result and each attempt's `is_retry`.
    async fn run(failures: usize, is_pod_at_fault: bool) -> (Result<u16, InvocationError>, Vec<bool>) {
        let attempts = Arc::new(Mutex::new(Vec::new()));
        let seen = attempts.clone();
        let inner = service_fn(move |Attempt { request, is_retry, .. }| {
            seen.lock().push(is_retry);
            let retry = AttemptError::Retry { request, slot: None, is_pod_at_fault };
            std::future::ready(if seen.lock().len() <= failures { Err(retry) } else { Ok(response(200)) })
        });
        let result = Layered(Retry, inner).oneshot(attempt(&function())).await;
        (result.map(|response| response.status().as_u16()).map_err(Into::into), attempts.lock().clone())
    }

    #[tokio::test]
    async fn a_request_fails_at_the_fifth_bad_pod_and_ordinary_races_do_not_count() {
        assert_eq!(run(4, true).await, (Ok(200), vec![false, true, true, true, true]));
        assert_eq!(run(5, true).await, (Err(InvocationError::ConnectionRefused), vec![false, true, true, true, true]));
        assert_eq!(run(20, false).await.0, Ok(200));
    }
}
