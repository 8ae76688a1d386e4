//! A Function's `spec.invocation`, which is copied into each asynchronous call when it is accepted.

use std::time::Duration;

use super::Key;

/// Has every default applied.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct InvocationPolicy {
    /// It includes the first.
    pub max_attempts: u32,
    pub backoff_base: Duration,
    pub backoff_cap: Duration,
    pub has_jitter: bool,
    pub max_age: Duration,
    /// A function, version or alias in the same namespace.
    pub on_success: Option<Key>,
    pub on_failure: Option<Key>,
}

impl Default for InvocationPolicy {
    fn default() -> Self {
        Self {
            max_attempts: 3,
            backoff_base: Duration::from_secs(1),
            backoff_cap: Duration::from_mins(5),
            has_jitter: true,
            max_age: Duration::from_hours(6),
            on_success: None,
            on_failure: None,
        }
    }
}
