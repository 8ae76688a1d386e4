//! Why a function did not answer a request, and the status that the caller gets instead.

use std::{sync::Arc, time::Duration};

use http::StatusCode;

/// nginx's status for a caller that hung up. It appears only in metrics, logs and spans.
pub(crate) const CALLER_LEFT: u16 = 499;

/// One of the optional limits on requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Limit {
    CallerRate,
    CallerInFlight,
    NamespaceRate,
    NamespaceInFlight,
}

impl Limit {
    pub const ALL: [Self; 4] = [Self::CallerRate, Self::CallerInFlight, Self::NamespaceRate, Self::NamespaceInFlight];

    /// Its flag, without the leading dashes.
    pub fn name(self) -> &'static str {
        match self {
            Self::CallerRate => "caller-rate",
            Self::CallerInFlight => "caller-in-flight",
            Self::NamespaceRate => "namespace-rate",
            Self::NamespaceInFlight => "namespace-in-flight",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum InvocationError {
    #[error("there is no such function")]
    NotFound,
    #[error("too many requests already wait for this function")]
    QueueFull,
    /// `wait` is the time until a request would pass, or zero if that is not known.
    #[error("the request is past the limit of --{}", limit.name())]
    Limited { limit: Limit, wait: Duration },
    /// The executor's limit on pods or leases, which the text names.
    #[error("{0}")]
    ExecutorLimit(Arc<str>),
    #[error("waiting requests take all the memory that --max-buffered-mib allows them")]
    BuffersFull,
    #[error("every slot stayed busy for the whole queue timeout")]
    QueueTimeout,
    #[error("{0}")]
    LoadFailed(Arc<str>),
    #[error("{0}")]
    NoPod(Arc<str>),
    #[error("the executor cannot be reached")]
    NoExecutor,
    #[error("no pod of the function takes connections")]
    ConnectionRefused,
    #[error("cannot open a connection: {0}")]
    CannotDial(Arc<str>),
    #[error("the pod broke the connection: {0}")]
    Broken(Arc<str>),
    #[error("the function's timeout passed")]
    TimedOut,
    #[error("the function's timeout passed before the caller had sent the whole body")]
    SlowUpload,
    #[error("the function sent nothing for its stream's idle timeout")]
    StreamIdle,
    #[error("the stream reached its maximum duration")]
    StreamTooLong,
    #[error("no answer from the fallback {0}")]
    FallbackFailed(Arc<str>),
    #[error("the fallback leads back to Tapline; it must be Fission's own router")]
    FallbackLoop,
    #[error("the caller broke off its request")]
    CallerLeft,
}

impl InvocationError {
    pub fn broken(cause: impl ToString) -> Self {
        Self::Broken(cause.to_string().into())
    }

    pub fn status(&self) -> StatusCode {
        StatusCode::from_u16(self.classify().0).unwrap_or(StatusCode::BAD_GATEWAY)
    }

    pub fn component(&self) -> &'static str {
        self.classify().1
    }

    pub fn reason(&self) -> &'static str {
        self.classify().2
    }

    /// The seconds for a `Retry-After` header, if the response has one.
    pub fn retry_after(&self) -> Option<u64> {
        match self {
            Self::Limited { wait, .. } => Some((wait.as_secs_f64().ceil() as u64).max(1)),
            _ => (self.status() == StatusCode::TOO_MANY_REQUESTS).then_some(1),
        }
    }

    /// The status, with the component and the reason that Fission v1.27 reports.
    fn classify(&self) -> (u16, &'static str, &'static str) {
        match self {
            Self::NotFound => (404, "router", "function_not_found"),
            Self::QueueFull | Self::ExecutorLimit(_) | Self::BuffersFull | Self::QueueTimeout => {
                (429, "executor", "capacity_exceeded")
            }
            Self::Limited { limit: Limit::CallerRate, .. } => (429, "router", "caller_rate_limit"),
            Self::Limited { limit: Limit::CallerInFlight, .. } => (429, "router", "caller_in_flight_limit"),
            Self::Limited { limit: Limit::NamespaceRate, .. } => (429, "router", "namespace_rate_limit"),
            Self::Limited { limit: Limit::NamespaceInFlight, .. } => (429, "router", "namespace_in_flight_limit"),
            Self::CallerLeft => (CALLER_LEFT, "router", "client_disconnect"),
            Self::LoadFailed(_) => (500, "executor", "specialization_failed"),
            Self::ConnectionRefused => (502, "function", "connection_refused"),
            Self::CannotDial(_) => (502, "router", "dial_error"),
            Self::Broken(_) => (502, "function", "function_error"),
            Self::NoPod(_) => (503, "executor", "capacity_exceeded"),
            Self::NoExecutor => (503, "executor", "executor_unavailable"),
            Self::TimedOut | Self::SlowUpload => (504, "timeout", "function_timeout"),
            Self::StreamIdle => (504, "timeout", "stream_idle"),
            Self::StreamTooLong => (504, "timeout", "stream_max_duration"),
            Self::FallbackFailed(_) => (502, "router", "fallback_failed"),
            Self::FallbackLoop => (508, "router", "fallback_loop"),
        }
    }
}
