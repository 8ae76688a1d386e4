//! Waiting for a condition, and failing when it never comes.

use std::time::Duration;

use tokio::time::{sleep, timeout};

/// This only ends a test that hangs, so it is long enough for a busy machine.
const WAIT_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

pub async fn with_timeout<T>(what: &str, work: impl Future<Output = T>) -> T {
    within(WAIT_TIMEOUT, what, work).await
}

/// Like `with_timeout`, for something that takes long even on an idle machine.
pub async fn within<T>(limit: Duration, what: &str, work: impl Future<Output = T>) -> T {
    timeout(limit, work).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

/// Polls until `look` returns something.
pub async fn eventually<T>(what: &str, mut look: impl AsyncFnMut() -> Option<T>) -> T {
    let polling = async {
        loop {
            if let Some(found) = look().await {
                return found;
            }
            sleep(POLL_INTERVAL).await;
        }
    };
    with_timeout(what, polling).await
}

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    eventually(what, async || holds().await.then_some(())).await;
}

/// Like `until`, for something that takes long even on an idle machine.
pub async fn until_within(limit: Duration, what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let polling = async {
        while !holds().await {
            sleep(POLL_INTERVAL).await;
        }
    };
    within(limit, what, polling).await;
}
