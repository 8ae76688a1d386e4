//! `X-Fission-Request-Id`, which names a request to the function, to the caller and in the log.

use http::{HeaderMap, HeaderName, HeaderValue};
use uuid::fmt::Hyphenated;

use super::headers;

pub(crate) const REQUEST_ID: HeaderName = HeaderName::from_static("x-fission-request-id");
const MAX_BYTES: usize = 192;

#[derive(Clone)]
pub(crate) enum RequestId {
    Given(HeaderValue),
    /// Held inline, so that making and cloning it allocate nothing.
    Generated([u8; Hyphenated::LENGTH]),
}

impl RequestId {
    /// The caller's id, or else a new one.
    pub fn of(headers: &HeaderMap) -> Self {
        Self::given(headers).unwrap_or_else(Self::generate)
    }

    /// The caller's id, if it sent a usable one.
    pub fn given(headers: &HeaderMap) -> Option<Self> {
        let id = headers::get(headers, &REQUEST_ID)?;
        let is_usable = (1..=MAX_BYTES).contains(&id.len()) && id.as_bytes().iter().all(u8::is_ascii_graphic);
        is_usable.then(|| Self::Given(id.clone()))
    }

    pub fn generate() -> Self {
        let uuid = uuid::Builder::from_random_bytes(fastrand::u128(..).to_le_bytes()).into_uuid();
        let mut text = [0; Hyphenated::LENGTH];
        uuid.hyphenated().encode_lower(&mut text);
        Self::Generated(text)
    }

    pub fn as_bytes(&self) -> &[u8] {
        match self {
            Self::Given(id) => id.as_bytes(),
            Self::Generated(id) => id,
        }
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(self.as_bytes()).unwrap_or_default()
    }

    pub fn into_header(self) -> HeaderValue {
        match self {
            Self::Given(id) => id,
            Self::Generated(id) => headers::value(id.to_vec()),
        }
    }
}
