//! The JSON bodies that Fission's router sends, and the errors that it is answered with.

use std::net::SocketAddr;

use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::StatusCode;
use serde::{Deserialize, de::DeserializeOwned};

use crate::contract::{Error, Key};

/// The posted spec is ignored, because only the catalog defines what a function is.
#[derive(Deserialize)]
pub(super) struct Function {
    pub metadata: Metadata,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Metadata {
    pub namespace: String,
    pub name: String,
    uid: String,
    resource_version: String,
    generation: i64,
    labels: Option<Labels>,
}

#[derive(PartialEq, Deserialize)]
struct Labels {
    /// Fission's router adds it when it calls a version.
    #[serde(rename = "fission.io/function-version")]
    version: Option<String>,
}

impl Metadata {
    pub fn key(&self) -> Result<Key, Error> {
        let function = Key::new(&self.namespace, &self.name)?;
        let version = self.labels.as_ref().and_then(|labels| labels.version.as_deref());
        Ok(version.map_or(Ok(function.clone()), |version| function.qualified(version))?)
    }

    /// Limits the memory that a table entry takes.
    pub fn is_too_long(&self) -> bool {
        self.uid.len().max(self.resource_version.len()) > 253
    }

    /// Compares namespace and name. A field that is empty here matches anything.
    pub fn matches(&self, other: &Self) -> bool {
        let fits = |said: &str, actual: &str| said.is_empty() || said == actual;
        fits(&self.namespace, &other.namespace) && fits(&self.name, &other.name)
    }
}

#[derive(Deserialize)]
pub(super) struct Tap {
    #[serde(default, rename = "FnMetadata", alias = "fnMetadata")]
    pub function: Metadata,
    #[serde(default, rename = "FnExecutorType", alias = "fnExecutorType")]
    pub executor_type: String,
    #[serde(rename = "ServiceURL", alias = "serviceURL", alias = "serviceUrl")]
    url: String,
}

impl Tap {
    pub fn address(&self) -> Option<SocketAddr> {
        self.url.trim_start_matches("http://").trim_end_matches('/').parse().ok()
    }
}

pub(super) struct ApiError(StatusCode, String);

impl ApiError {
    pub fn new(status: StatusCode, cause: impl ToString) -> Self {
        Self(status, cause.to_string())
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Invalid(_) => StatusCode::BAD_REQUEST,
            Error::NotFound(_) => StatusCode::NOT_FOUND,
            Error::QueueFull | Error::LimitReached(_) => StatusCode::TOO_MANY_REQUESTS,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error)
    }
}

pub(super) fn parse<T: DeserializeOwned>(body: Bytes) -> Result<T, ApiError> {
    let bad_request = |error| ApiError::new(StatusCode::BAD_REQUEST, format!("Failed to parse request: {error}"));
    serde_json::from_slice(&body).map_err(bad_request)
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let Self(status, cause) = self;
        // Go's `http.Error` ends the text with a newline.
        let text = if cause.is_empty() { cause } else { cause + "\n" };
        (status, text).into_response()
    }
}
