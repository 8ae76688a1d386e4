//! Answers 503 on a connection that is over the router's limit.

use http::{HeaderValue, StatusCode, header::RETRY_AFTER};
use tower_http::validate_request::ValidateRequest;

use super::builtin_paths::PROBES;
use crate::router::message::{Body, Request, RequestBody, Response, plain};

#[derive(Clone)]
pub(crate) struct Overload {
    pub is_over_limit: bool,
}

impl ValidateRequest<RequestBody> for Overload {
    type ResponseBody = Body;

    fn validate(&mut self, request: &mut Request) -> Result<(), Response> {
        // Probes still pass, since restarting a full router would only make things worse.
        if !self.is_over_limit || PROBES.contains(&request.uri().path()) {
            return Ok(());
        }
        let mut response = plain(StatusCode::SERVICE_UNAVAILABLE, "the router has too many connections\n");
        response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
        Err(response)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::router::testing::{request, status_behind};

    #[tokio::test]
    async fn over_the_limit_only_probes_pass() {
        for (is_over_limit, line, status) in [(false, "GET /a", 200), (true, "GET /a", 503), (true, "GET /readyz", 200)]
        {
            assert_eq!(status_behind(Overload { is_over_limit }, request(line, &[])).await, status, "{line}");
        }
    }
}
