//! Counts the responses that the router makes without a function, such as a 404, and gives them a request id.

use std::sync::Arc;

use super::{
    builtin_paths::PROBES,
    service::{Handler, MapWith, Middleware},
};
use crate::router::{
    message::{Local, REQUEST_ID, Request, RequestId},
    stats::{MethodLabel, RouterStats},
};

#[derive(Clone)]
pub(crate) struct LocalResponse {
    pub stats: Arc<RouterStats>,
}

impl<S: Handler<Request>> Middleware<Request, S> for LocalResponse {
    type Inner = Request;
    type Future = MapWith<S::Future, (Arc<RouterStats>, &'static str, MethodLabel, Option<RequestId>)>;

    fn call(&self, request: Request, inner: &mut S) -> Self::Future {
        // Any other path could be anything that a caller invents, so it must not become a label.
        let path = PROBES.into_iter().find(|probe| *probe == request.uri().path()).unwrap_or("unmatched");
        let state = (self.stats.clone(), path, MethodLabel::of(request.method()), RequestId::given(request.headers()));
        MapWith::new(inner.call(request), state, |(stats, path, method, id), Ok(mut response)| {
            if response.extensions().get::<Local>().is_some() {
                stats.record_without_function(path, method, response.status());
                response.headers_mut().insert(REQUEST_ID, id.unwrap_or_else(RequestId::generate).into_header());
            }
            Ok(response)
        })
    }
}

#[cfg(test)]
mod tests {
    use tower::{ServiceExt, service_fn};

    use super::{super::service::Layered, *};
    use crate::router::{
        message::not_found,
        testing::{answering, request},
    };

    #[tokio::test]
    async fn only_a_local_response_is_counted_and_gets_the_id() {
        let stats = Arc::<RouterStats>::default();
        let request = || request("GET /invented", &[("x-fission-request-id", "mine")]);
        let response =
            Layered(LocalResponse { stats: stats.clone() }, answering(404)).oneshot(request()).await.unwrap();
        assert!(response.headers().is_empty() && stats.without_function.lock().is_empty());

        let local = service_fn(async |_| Ok(not_found()));
        let response = Layered(LocalResponse { stats: stats.clone() }, local).oneshot(request()).await.unwrap();
        assert_eq!(response.headers()[REQUEST_ID], "mine");
        assert_eq!(Vec::from_iter(stats.without_function.lock().keys()), [&"unmatched"]);
    }
}
