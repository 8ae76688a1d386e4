//! Refuses the requests that Go's server refuses and hyper lets through. The texts are Go's, which callers have seen.

use http::{
    HeaderValue, Response, StatusCode, Version,
    header::{CONNECTION, EXPECT, HOST, TRANSFER_ENCODING},
    request::Parts,
};

use super::body::{Body, plain};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Invalid {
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

pub(super) fn check_headers(head: &Parts) -> Result<(), Invalid> {
    let mut has_host = false;
    let mut is_chunked = false;
    for (name, value) in &head.headers {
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
    if has_host || head.version != Version::HTTP_11 { Ok(()) } else { Err(Invalid::MissingHost) }
}

fn is_host_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b".:-_[]%!$&'()*+,;=~".contains(&byte)
}

impl Invalid {
    pub fn response(&self, version: Version) -> Response<Body> {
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
