//! Calls to the API server, each with a time limit.

use std::{error::Error, iter, time::Duration};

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
        Ok(Err(error)) => Err(ApiError::Unanswered(with_causes(&error))),
        Err(_) => Err(ApiError::Unanswered(format!("timed out after {}", humantime::format_duration(limit)))),
    }
}

/// The error and each of its causes. kube's errors quote their first cause and hide the rest.
pub(crate) fn with_causes(error: &(dyn Error + 'static)) -> String {
    let causes = iter::successors(error.source(), |&cause| cause.source()).map(ToString::to_string);
    causes.fold(error.to_string(), |text, cause| if text.contains(&cause) { text } else { format!("{text}: {cause}") })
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
