//! Refuses the requests that Fission's Go server refuses and hyper lets through, with the same statuses and texts.

use http::{
    HeaderValue, StatusCode, Version,
    header::{CONNECTION, EXPECT, HOST, TRANSFER_ENCODING},
};

use crate::router::message::{Request, Response, plain, target::InvalidTarget};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
enum Invalid {
    #[error("400 Bad Request: missing required Host header")]
    MissingHost,
    #[error("400 Bad Request: too many Host headers")]
    RepeatedHost,
    #[error("400 Bad Request: malformed Host header")]
    MalformedHost,
    #[error("400 Bad Request: invalid URL escape")]
    Escape,
    #[error("414 URI Too Long")]
    TooLong,
    #[error("417 Expectation Failed")]
    Expectation,
    #[error("Unsupported transfer encoding")]
    TransferEncoding,
}

pub(crate) fn validate(request: &mut Request) -> Result<(), Response> {
    check(request).map_err(|invalid| invalid.response(request.version()))
}

fn check(request: &Request) -> Result<(), Invalid> {
    match request.extensions().get() {
        Some(InvalidTarget::Escape) => return Err(Invalid::Escape),
        Some(InvalidTarget::TooLong) => return Err(Invalid::TooLong),
        None => {}
    }
    let mut has_host = false;
    let mut is_chunked = false;
    for (name, value) in request.headers() {
        let value = value.as_bytes();
        match *name {
            HOST if has_host => return Err(Invalid::RepeatedHost),
            HOST if !value.iter().copied().all(is_host_byte) => return Err(Invalid::MalformedHost),
            HOST => has_host = true,
            TRANSFER_ENCODING if is_chunked || !value.eq_ignore_ascii_case(b"chunked") => {
                return Err(Invalid::TransferEncoding);
            }
            TRANSFER_ENCODING => is_chunked = true,
            EXPECT if !value.is_empty() && !value.eq_ignore_ascii_case(b"100-continue") => {
                return Err(Invalid::Expectation);
            }
            _ => {}
        }
    }
    if has_host || request.version() != Version::HTTP_11 { Ok(()) } else { Err(Invalid::MissingHost) }
}

fn is_host_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b".:-_[]%!$&'()*+,;=~".contains(&byte)
}

impl Invalid {
    fn response(&self, version: Version) -> Response {
        let status = match self {
            Self::MissingHost | Self::RepeatedHost | Self::MalformedHost | Self::Escape => StatusCode::BAD_REQUEST,
            Self::TooLong => StatusCode::URI_TOO_LONG,
            Self::Expectation => StatusCode::EXPECTATION_FAILED,
            Self::TransferEncoding => StatusCode::NOT_IMPLEMENTED,
        };
        let mut response = plain(status, self.to_string());
        if version < Version::HTTP_2 {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::router::testing::{request, status_behind};

    #[tokio::test]
    async fn each_fault_has_the_status_that_go_gives_it() {
        let host = ("host", "shop.test");
        for (headers, status) in [
            (&[host][..], 200),
            (&[], 400),
            (&[host, host], 400),
            (&[("host", "a b")], 400),
            (&[host, ("expect", "wonders")], 417),
            (&[host, ("transfer-encoding", "gzip, chunked")], 501),
        ] {
            assert_eq!(status_behind(validate, request("GET /", headers)).await, status, "{headers:?}");
        }
        let mut too_long = request("GET /", &[host]);
        too_long.extensions_mut().insert(InvalidTarget::TooLong);
        assert_eq!(status_behind(validate, too_long).await, 414);
    }
}
