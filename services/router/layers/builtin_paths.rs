//! Answers the paths that belong to the router itself: its probes, and `/_version`.

use std::sync::Arc;

use http::{HeaderValue, Method, StatusCode, header::CONTENT_TYPE};
use tower_http::validate_request::ValidateRequest;

use super::{authenticate, cors, login::Login};
use crate::router::{
    message::{Body, Request, RequestBody, Response, json, plain},
    routes::{Path, Routes},
};

const LIVENESS: &str = "/router-healthz";
const READINESS: &str = "/readyz";
pub(super) const PROBES: [&str; 2] = [LIVENESS, READINESS];
/// `fission version` and `fission check` read this.
const VERSION: &str = "/_version";

#[derive(Clone)]
pub(crate) struct BuiltinPaths {
    pub routes: Arc<Routes>,
    pub login: Option<Arc<Login>>,
    pub version: Arc<str>,
    pub use_encoded_path: bool,
}

impl BuiltinPaths {
    fn version(&self) -> Response {
        let time = serde_json::json!({"Timezone": "UTC", "CurrentTime": jiff::Timestamp::now().to_string()});
        let mut response =
            json(StatusCode::OK, &serde_json::json!({"Build": {"Version": self.version}, "ServerTime": time}));
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json; charset=utf-8"));
        response
    }
}

impl ValidateRequest<RequestBody> for BuiltinPaths {
    type ResponseBody = Body;

    /// An `Err` is the response, and `Ok` passes the request on.
    fn validate(&mut self, request: &mut Request) -> Result<(), Response> {
        let is_read = matches!(*request.method(), Method::GET | Method::HEAD);
        Err(match &*Path::of(request.uri(), self.use_encoded_path).text {
            LIVENESS | READINESS | VERSION if !is_read => cors::wrong_method(request),
            LIVENESS => plain(StatusCode::OK, ""),
            "*" if request.method() == Method::OPTIONS => plain(StatusCode::OK, ""),
            VERSION => authenticate::rejection(self.login.as_deref(), request).unwrap_or_else(|| self.version()),
            // Until the routes have arrived, a 404 could be wrong.
            _ if !self.routes.is_synced() => plain(StatusCode::SERVICE_UNAVAILABLE, "the router has no routes yet\n"),
            READINESS => plain(StatusCode::OK, ""),
            _ => return Ok(()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::router::testing::{login, request, status_behind};

    #[tokio::test]
    async fn only_liveness_is_answered_before_the_routes_and_only_the_version_needs_a_token() {
        let routes = Arc::<Routes>::default();
        let paths =
            BuiltinPaths { routes: routes.clone(), login: Some(login()), version: "1".into(), use_encoded_path: false };
        let status = async |line| status_behind(paths.clone(), request(line, &[])).await;
        assert_eq!(
            [status("GET /router-healthz").await, status("GET /readyz").await, status("GET /a").await],
            [200, 503, 503]
        );
        routes.mark_synced();
        assert_eq!(
            [status("GET /readyz").await, status("POST /readyz").await, status("GET /_version").await],
            [200, 405, 401]
        );
        assert_eq!(status("GET /a").await, 200);
    }
}
