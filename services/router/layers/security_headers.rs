//! Adds the two headers that Fission v1.27 puts on every response.

use http::{
    HeaderValue,
    header::{VARY, X_CONTENT_TYPE_OPTIONS},
};
use tower::layer::util::Stack;
use tower_http::set_header::SetResponseHeaderLayer;

use super::cors::missing_vary;
use crate::router::message::Response;

type MakeValue = fn(&Response) -> Option<HeaderValue>;

pub(crate) fn security_headers(
    is_enabled: bool,
) -> Stack<SetResponseHeaderLayer<MakeValue>, SetResponseHeaderLayer<MakeValue>> {
    let [nosniff, vary]: [MakeValue; 2] = if is_enabled {
        [|_| Some(const { HeaderValue::from_static("nosniff") }), |response| missing_vary(response.headers())]
    } else {
        [|_| None, |_| None]
    };
    Stack::new(
        SetResponseHeaderLayer::if_not_present(X_CONTENT_TYPE_OPTIONS, nosniff),
        SetResponseHeaderLayer::appending(VARY, vary),
    )
}

#[cfg(test)]
mod tests {
    use tower::{Layer, ServiceExt};

    use super::*;
    use crate::router::testing::{answering, request};

    #[tokio::test]
    async fn the_headers_are_added_once_and_only_if_enabled() {
        let twice = security_headers(true).layer(security_headers(true).layer(answering(200)));
        let response = twice.oneshot(request("GET /", &[])).await.unwrap();
        assert_eq!(format!("{:?}", response.headers()), r#"{"x-content-type-options": "nosniff", "vary": "Origin"}"#);
        let response = security_headers(false).layer(answering(200)).oneshot(request("GET /", &[])).await.unwrap();
        assert!(response.headers().is_empty());
    }
}
