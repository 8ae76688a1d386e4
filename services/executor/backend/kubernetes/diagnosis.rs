//! Finds out why a function did not load. Most runtimes answer with a bare 500 and log the traceback, and one that
//! is killed answers nothing.

use std::{pin::pin, time::Duration};

use futures_util::AsyncReadExt;
use k8s_openapi::api::core::v1::Pod;
use kube::api::LogParams;
use tokio::time::{sleep, timeout};

use super::{
    Shared,
    api::{self, ApiError},
    exit::runtime_ended,
    seen::SeenPod,
    state::Space,
};
use crate::contract::Namespace;

/// A fetcher of any version answers with text alone, and these are how it begins when the runtime is at fault.
const UNANSWERED: &str = "the runtime did not answer";
const REFUSED: &str = "the runtime could not load";

/// How long a kubelet may take to report a container's exit.
const STATUS_TIMEOUT: Duration = Duration::from_secs(5);
/// A container's output reaches its log a little after it was written.
const LOG_DELAY: Duration = Duration::from_millis(100);
const LOG_TIMEOUT: Duration = Duration::from_secs(3);
const LOG_LINES: i64 = 50;
/// The API cuts from the end, which matters most, so far more is asked for than is kept.
const MAX_READ_BYTES: u32 = 1 << 20;
const MAX_KEPT_BYTES: usize = 4 << 10;

pub(super) enum LoadFailure {
    /// With the fetcher's words.
    Reported(String),
    RuntimeEnded,
    TimedOut(Duration),
}

/// A pod that is loading a function.
pub(super) struct LoadingPod<'a> {
    pub shared: &'a Shared,
    pub namespace: &'a Namespace,
    pub name: &'a str,
    /// Those of its runtime before the load.
    pub restarts: i32,
}

impl LoadingPod<'_> {
    /// Call it before the pod is deleted.
    pub async fn explain(&self, failure: LoadFailure) -> String {
        let cause = match failure {
            LoadFailure::Reported(cause) if cause.starts_with(UNANSWERED) => {
                timeout(STATUS_TIMEOUT, self.runtime_ends()).await.ok();
                cause
            }
            LoadFailure::Reported(cause) if cause.starts_with(REFUSED) => cause,
            // The runtime was never called, so its log has nothing to add.
            LoadFailure::Reported(cause) => return cause,
            LoadFailure::RuntimeEnded => format!("{} while the function was loading", runtime_ended(None)),
            LoadFailure::TimedOut(limit) => {
                format!("the function did not load within {}", humantime::format_duration(limit))
            }
        };
        let Some(seen) = self.shared.state.lock().space(self.namespace).pods.get(self.name).map(|it| it.seen.clone())
        else {
            return cause;
        };
        let has_ended = seen.restarts != self.restarts;
        let exit = seen.exits.first().filter(|_| has_ended);
        let cause = if has_ended { format!("{} while the function was loading", runtime_ended(exit)) } else { cause };
        if exit.is_some_and(|exit| exit.is_out_of_memory) {
            return cause;
        }
        let pod = format!("pod {}/{}", self.namespace, self.name);
        match self.read_log(&seen, has_ended && seen.is_running).await {
            Ok(log) if log.is_empty() => cause,
            Ok(log) => format!("{cause}\n--- the end of the log of {pod} ---\n{log}"),
            Err(error) => format!("{cause}\n--- cannot read the log of {pod}: {error}"),
        }
    }

    /// Resolves once the kubelet has reported that the runtime ended.
    pub async fn runtime_ends(&self) {
        let has_ended = |space: &mut Space| (space.pods.get(self.name)?.seen.restarts != self.restarts).then_some(());
        self.shared.until(self.namespace, has_ended).await;
    }

    async fn read_log(&self, seen: &SeenPod, previous: bool) -> Result<String, ApiError> {
        sleep(LOG_DELAY).await;
        let params = LogParams {
            container: Some(seen.runtime.clone()),
            previous,
            tail_lines: Some(LOG_LINES),
            limit_bytes: Some(MAX_READ_BYTES.into()),
            ..LogParams::default()
        };
        let pods = self.shared.api::<Pod>(self.namespace);
        let read = async {
            let mut log = pin!(pods.log_stream(self.name, &params).await?.take(MAX_READ_BYTES.into()));
            let mut bytes = Vec::new();
            log.read_to_end(&mut bytes).await.map_err(kube::Error::ReadEvents)?;
            Ok(printable_end(&bytes))
        };
        api::call_within(LOG_TIMEOUT, read).await
    }
}

fn printable_end(log: &[u8]) -> String {
    let text = String::from_utf8_lossy(log).replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), "");
    text[text.ceil_char_boundary(text.len().saturating_sub(MAX_KEPT_BYTES))..].trim_end().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_end_of_a_log_is_kept_and_it_is_safe_to_print() {
        let log = ["é".repeat(MAX_KEPT_BYTES).as_bytes(), b"\xff\r\n\x1bValueError: no\n"].concat();
        let kept = printable_end(&log);
        assert!(kept.ends_with("é\u{fffd}\nValueError: no") && kept.len() <= MAX_KEPT_BYTES, "{kept}");
    }
}
