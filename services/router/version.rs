//! `/_version`, which `fission version` and `fission check` read.

use http::{HeaderValue, Response, StatusCode, header::CONTENT_TYPE};
use serde_json::json;

use super::body::{Body, plain};

pub(super) const PATH: &str = "/_version";

pub(super) fn answer(version: &str) -> Response<Body> {
    let time = json!({"Timezone": "UTC", "CurrentTime": jiff::Timestamp::now().to_string()});
    let mut response = plain(StatusCode::OK, json!({"Build": {"Version": version}, "ServerTime": time}).to_string());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json; charset=utf-8"));
    response
}
