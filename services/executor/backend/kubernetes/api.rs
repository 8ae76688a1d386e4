//! Calls to the API server, each with a time limit.

use std::time::Duration;

const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

pub(super) const UNAUTHORIZED: u16 = 401;
pub(super) const FORBIDDEN: u16 = 403;
pub(super) const NOT_FOUND: u16 = 404;
pub(super) const CONFLICT: u16 = 409;
pub(super) const INVALID: u16 = 422;

#[derive(Debug, thiserror::Error)]
pub(super) enum ApiError {
    #[error("{}", .0.message)]
    Refused(Box<kube::core::Status>),
    /// The call may have taken effect.
    #[error("the Kubernetes API did not answer: {0}")]
    Unanswered(String),
}

impl ApiError {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused(status) => Some(status.code),
            Self::Unanswered(_) => None,
        }
    }

    pub fn already_exists(&self) -> bool {
        matches!(self, Self::Refused(status) if status.is_already_exists())
    }

    /// For a call with a UID as its precondition: that object no longer exists.
    pub fn is_gone(&self) -> bool {
        matches!(self.code(), Some(NOT_FOUND | CONFLICT))
    }
}

pub(super) async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
    call_within(CALL_TIMEOUT, request).await
}

pub(super) async fn call_within<T>(
    limit: Duration,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T, ApiError> {
    match tokio::time::timeout(limit, request).await {
        Ok(Ok(answer)) => Ok(answer),
        Ok(Err(kube::Error::Api(status))) => Err(ApiError::Refused(status)),
        Ok(Err(error)) => Err(ApiError::Unanswered(error.to_string())),
        Err(_) => Err(ApiError::Unanswered("timed out".into())),
    }
}

/// Pauses that double, up to a limit.
#[derive(Default)]
pub(super) struct Pauses(Option<Duration>);

impl Pauses {
    pub fn is_first(&self) -> bool {
        self.0.is_none()
    }

    pub fn lengthen(&mut self) -> Duration {
        *self.0.insert(self.0.map_or(FIRST_PAUSE, |last| (last * 2).min(LONGEST_PAUSE)))
    }

    pub async fn wait(&mut self) {
        tokio::time::sleep(self.lengthen()).await;
    }
}
