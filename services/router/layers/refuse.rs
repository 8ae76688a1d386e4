//! Answers the request of a connection that the router will not serve. Only the probes pass.

use http::{HeaderValue, StatusCode, header::RETRY_AFTER};
use tower_http::validate_request::ValidateRequest;

use super::builtin_paths::PROBES;
use crate::router::message::{Body, Request, RequestBody, Response, plain};

#[derive(Clone, Copy)]
pub(crate) enum Refusal {
    TooManyConnections,
    /// The caller speaks plain HTTP to a port that has TLS.
    NeedsTls,
}

/// `None` lets every request pass.
#[derive(Clone)]
pub(crate) struct Refuse(pub Option<Refusal>);

impl ValidateRequest<RequestBody> for Refuse {
    type ResponseBody = Body;

    fn validate(&mut self, request: &mut Request) -> Result<(), Response> {
        // Restarting a full router would only make things worse, and a probe has nothing to keep secret.
        match self.0.filter(|_| !PROBES.contains(&request.uri().path())) {
            None => Ok(()),
            Some(Refusal::NeedsTls) => Err(plain(StatusCode::BAD_REQUEST, "this port needs TLS: use https://\n")),
            Some(Refusal::TooManyConnections) => {
                let mut response = plain(StatusCode::SERVICE_UNAVAILABLE, "the router has too many connections\n");
                response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
                Err(response)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::router::testing::{request, status_behind};

    #[tokio::test]
    async fn on_a_refused_connection_only_probes_pass() {
        for (refusal, status) in [(None, 200), (Some(Refusal::TooManyConnections), 503), (Some(Refusal::NeedsTls), 400)]
        {
            assert_eq!(status_behind(Refuse(refusal), request("GET /a", &[])).await, status);
            assert_eq!(status_behind(Refuse(refusal), request("GET /readyz", &[])).await, 200);
        }
    }
}
