//! Calls to the API server, with time limits, retries and one error type.

use std::{fmt::Debug, mem, time::Duration};

use anyhow::Chain;
use backon::Retryable;
use humantime::format_duration;
use kube::{
    Api, Client, Resource,
    api::{ApiResource, GroupVersionKind, ListParams, Patch, PatchParams},
    core::DynamicResourceScope,
};
use serde::{Serialize, de::DeserializeOwned};

use super::backoff;
use crate::contract::Namespace;

pub(crate) const CALL_TIMEOUT: Duration = Duration::from_secs(10);
pub(crate) const FIELD_MANAGER: &str = "tapline";

pub(crate) const BAD_REQUEST: u16 = 400;
pub(crate) const UNAUTHORIZED: u16 = 401;
pub(crate) const FORBIDDEN: u16 = 403;
pub(crate) const NOT_FOUND: u16 = 404;
pub(crate) const CONFLICT: u16 = 409;
pub(crate) const GONE: u16 = 410;
pub(crate) const INVALID: u16 = 422;

/// Unless the API server refused it, a call that failed may still have taken effect.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ApiError {
    #[error("{}", .0.message)]
    Refused(Box<kube::core::Status>),
    #[error("the Kubernetes API did not answer: timed out after {}", format_duration(*.0))]
    TimedOut(Duration),
    #[error("the Kubernetes API did not answer: {}", with_causes(.0))]
    Transport(Box<kube::Error>),
    /// It has no details, since serde's message could quote a Secret.
    #[error("the API server's answer cannot be decoded")]
    Undecodable,
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused(status),
            kube::Error::SerdeError(_) => Self::Undecodable,
            error => Self::Transport(Box::new(error)),
        }
    }
}

impl ApiError {
    /// The HTTP status, if the API server refused the call.
    pub fn code(&self) -> Option<u16> {
        if let Self::Refused(status) = self { Some(status.code) } else { None }
    }

    pub fn already_exists(&self) -> bool {
        matches!(self, Self::Refused(status) if status.is_already_exists())
    }

    /// Whether a call with a UID precondition failed because that object no longer exists.
    pub fn is_gone(&self) -> bool {
        matches!(self.code(), Some(NOT_FOUND | CONFLICT))
    }

    /// Whether the API server is out of reach or overloaded, so that any other call would fail too.
    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Transport(_)) || matches!(self.code(), Some(429 | 502 | 503 | 504))
    }

    /// The message for a failed list or watch, where 404 means that the whole kind is unknown.
    pub fn describe_list_failure(&self) -> String {
        match self {
            Self::Refused(status) if status.code == NOT_FOUND => {
                "the API server does not know this kind; are the fission.io CRDs installed?".to_owned()
            }
            Self::Refused(status) => format!("{} ({})", status.message.trim(), status.code),
            Self::TimedOut(limit) => format!("the Kubernetes API server did not answer within {} s", limit.as_secs()),
            Self::Transport(error) => {
                let root_cause = Chain::new(&**error).last().map(ToString::to_string).unwrap_or_default();
                format!("the connection to the Kubernetes API server failed: {root_cause}")
            }
            Self::Undecodable => self.to_string(),
        }
    }
}

/// The error and each of its causes. kube's errors quote their first cause and hide the rest.
fn with_causes(error: &kube::Error) -> String {
    let causes = Chain::new(error).map(ToString::to_string);
    causes.fold(error.to_string(), |text, cause| if text.contains(&cause) { text } else { format!("{text}: {cause}") })
}

/// The API of a `v1` kind that has no Rust type, in one namespace or in all.
pub(crate) fn dynamic<K>(client: &Client, group: &str, kind: &str, namespace: Option<&Namespace>) -> Api<K>
where
    K: Resource<DynamicType = ApiResource, Scope = DynamicResourceScope>,
{
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind));
    match namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace.as_str(), &resource),
        None => Api::all_with(client.clone(), &resource),
    }
}

pub(crate) async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
    call_within(CALL_TIMEOUT, request).await
}

pub(crate) async fn call_within<T>(
    limit: Duration,
    call: impl Future<Output = kube::Result<T>>,
) -> Result<T, ApiError> {
    Ok(tokio::time::timeout(limit, call).await.map_err(|_| ApiError::TimedOut(limit))??)
}

/// Repeats a call with back-off for as long as `should_retry` holds. The first retry is logged with `warning`.
pub(crate) async fn retry<T, F: Future<Output = Result<T, ApiError>>>(
    warning: &str,
    call: impl FnMut() -> F,
    should_retry: impl FnMut(&ApiError) -> bool,
) -> Result<T, ApiError> {
    let mut is_first = true;
    let warn_once = |error: &ApiError, _| {
        if mem::take(&mut is_first) {
            tracing::warn!("{warning}: {error}");
        }
    };
    call.retry(backoff::API).when(should_retry).notify(warn_once).await
}

/// Writes an object by server-side apply, taking over any field that another manager has set.
pub(crate) async fn apply<K>(api: &Api<K>, name: &str, object: impl Serialize + Debug) -> Result<K, ApiError>
where
    K: Clone + DeserializeOwned + Debug,
{
    call(api.patch(name, &PatchParams::apply(FIELD_MANAGER).force(), &Patch::Apply(object))).await
}

/// Passes every listed object to `each`, with only one page in memory at a time.
pub(crate) async fn list_paged<K: Clone + DeserializeOwned + Debug>(
    api: &Api<K>,
    mut params: ListParams,
    page_timeout: Duration,
    mut each: impl FnMut(K),
) -> Result<(), ApiError> {
    loop {
        let page = call_within(page_timeout, api.list(&params)).await?;
        page.items.into_iter().for_each(&mut each);
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_outage_is_reported_with_its_root_cause() {
        crate::crypto::install();
        let not_listening = tokio::net::TcpSocket::new_v4().unwrap();
        not_listening.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let url = format!("http://{}", not_listening.local_addr().unwrap()).parse().unwrap();
        let client = kube::Client::try_from(kube::Config::new(url)).unwrap();
        let error = call(client.apiserver_version()).await.unwrap_err().to_string();
        assert!(error.contains("Connection refused") && error.matches("(Connect)").count() == 1, "{error}");
    }
}
