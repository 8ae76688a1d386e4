//! Makes the request that tells `onSuccess` or `onFailure` how a call ended, in Fission's format.

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderValue, Method, header::CONTENT_TYPE, uri::PathAndQuery};
use serde_json::json;

use crate::contract::{AsyncRequest, StoredCall, TRACEPARENT, without_nulls};

/// A chain of destinations ends here, so that two functions cannot call each other for ever.
pub(super) const MAX_DEPTH: u32 = 3;
const MAX_PAYLOAD_BYTES: usize = 64 << 10;

pub(super) fn request(stored: &StoredCall, condition: &str) -> AsyncRequest {
    let original = &stored.call.request;
    let payload = |bytes: &[u8]| (!bytes.is_empty()).then(|| BASE64_STANDARD.encode(bytes));
    let is_omitted = original.body.len() > MAX_PAYLOAD_BYTES;
    let result = stored.result.clone().map(|result| result.with_body_up_to(MAX_PAYLOAD_BYTES));
    let body = without_nulls(json!({
        "version": "1.0",
        "requestContext": {
            "invocationId": stored.id.to_string(),
            "functionRef": stored.function.unqualified().to_string(),
            "condition": condition,
            "attempts": stored.attempts,
            "depth": stored.call.depth,
        },
        "requestPayload": payload(if is_omitted { &[] } else { &original.body }),
        "requestPayloadOmitted": is_omitted.then_some(true),
        "responseContext": without_nulls(json!({
            "statusCode": result.as_ref().map_or(0, |result| result.status.as_u16()),
            "truncated": result.as_ref().is_some_and(|result| result.is_truncated).then_some(true),
        })),
        "responsePayload": result.as_ref().and_then(|result| payload(&result.body)),
    }));
    let mut headers = vec![(CONTENT_TYPE, HeaderValue::from_static("application/json"))];
    headers.extend(original.headers.iter().find(|(name, _)| *name == TRACEPARENT).cloned());
    AsyncRequest::internal(Method::POST, PathAndQuery::from_static("/"), headers, body.to_string().into())
}

#[cfg(test)]
mod tests {
    use http::StatusCode;
    use serde_json::Value;

    use super::*;
    use crate::{contract::AttemptResult, queue::tests::stored_call};

    fn body(request_bytes: usize, response_bytes: Option<usize>) -> Value {
        let mut stored = stored_call();
        stored.call.request.body = vec![0; request_bytes].into();
        stored.result = response_bytes
            .map(|bytes| AttemptResult { body: vec![0; bytes].into(), ..AttemptResult::without_body(StatusCode::OK) });
        serde_json::from_slice(&request(&stored, "Success").body).unwrap()
    }

    #[test]
    fn empty_payloads_are_left_out_and_long_ones_are_omitted_or_cut() {
        let empty = body(0, None);
        assert_eq!(Vec::from_iter(empty.as_object().unwrap().keys()).len(), 3);
        assert_eq!(empty["responseContext"], json!({"statusCode": 0}));

        let long = body(MAX_PAYLOAD_BYTES + 1, Some(MAX_PAYLOAD_BYTES + 1));
        assert_eq!((&long["requestPayload"], &long["requestPayloadOmitted"]), (&Value::Null, &json!(true)));
        assert_eq!(long["responseContext"], json!({"statusCode": 200, "truncated": true}));
        let response = BASE64_STANDARD.decode(long["responsePayload"].as_str().unwrap()).unwrap();
        assert_eq!(response.len(), MAX_PAYLOAD_BYTES);
    }
}
