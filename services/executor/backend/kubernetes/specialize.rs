//! Specializes a pod: has its fetcher load the function, and marks the pod as loaded or explains why it is not.

use std::{pin::pin, sync::Arc, time::Duration};

use futures_util::AsyncReadExt;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{LogParams, Patch, PatchParams};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use super::{
    claim::{Claim, Loaded},
    context::Context,
    state::{NamespaceState, PodLoss},
};
use crate::{
    contract::{Namespace, Uid},
    fetcher::SpecializeError,
    kubernetes::{ApiError, api, labels},
};

/// Fetchers of every version report errors as plain text, which begins with one of these if the runtime is at fault.
const RUNTIME_SILENT: &str = "the runtime did not answer";
const RUNTIME_REFUSED: &str = "the runtime could not load";

/// In a burst of cold starts the claims go first, since callers wait for them. A pod that is not marked by the time of
/// a fail-over is replaced, so the delay is short.
const MAX_MARK_DELAY: Duration = Duration::from_secs(1);
const MARK_POLL_INTERVAL: Duration = Duration::from_millis(20);
/// How long a kubelet may take to report a container's exit.
const STATUS_TIMEOUT: Duration = Duration::from_secs(5);
/// A container's output reaches its log a little after it was written.
const LOG_DELAY: Duration = Duration::from_millis(100);
const LOG_TIMEOUT: Duration = Duration::from_secs(3);
const LOG_LINES: i64 = 50;
/// The API's byte limit cuts off the end of a log, which matters most, so far more is read than is kept.
const MAX_READ_BYTES: u32 = 1 << 20;
const MAX_KEPT_BYTES: usize = 4 << 10;

pub(super) struct LoadingPod<'a> {
    pub ctx: &'a Arc<Context>,
    pub namespace: &'a Namespace,
    pub name: &'a str,
    /// The runtime's restart count before the load.
    pub restarts: i32,
}

impl LoadingPod<'_> {
    /// Waits for `load`, the call to the fetcher, unless the pod is `lost` first or `limit` has passed since `began`.
    pub async fn specialize(
        &self,
        load: impl Future<Output = Result<(), SpecializeError>>,
        lost: impl Future<Output = PodLoss>,
        began: Instant,
        limit: Duration,
    ) -> Result<(), SpecializeError> {
        let cause = tokio::select! {
            biased;
            loss = lost => match loss {
                // This is the function's fault, since code that ends one runtime would end the next.
                PodLoss::RuntimeEnded(_) => while_loading(&PodLoss::RuntimeEnded(None)),
                loss => return Err(SpecializeError::Pod(while_loading(&loss))),
            },
            loaded = timeout(limit.saturating_sub(began.elapsed()), load) => match loaded {
                Err(_) => format!("the function did not load within {}", humantime::format_duration(limit)),
                Ok(Err(SpecializeError::Function(cause))) if cause.starts_with(RUNTIME_REFUSED) => cause,
                Ok(Err(SpecializeError::Function(cause))) if cause.starts_with(RUNTIME_SILENT) => {
                    timeout(STATUS_TIMEOUT, self.runtime_ended()).await.ok();
                    cause
                }
                // After any other error the runtime was never called, so its log has nothing to add.
                Ok(outcome) => return outcome,
            },
        };
        Err(SpecializeError::Function(self.diagnose(cause).await))
    }

    /// Annotates the pod as loaded, in the background, so that the next leader can adopt it.
    pub fn mark_loaded(&self, claim: &Claim, uid: &Uid) {
        let loaded = Loaded { restarts: self.restarts, signature: claim.sign(&self.ctx.signing_key, uid) };
        let annotations = json!({labels::LOADED: json!(loaded).to_string()});
        let patch = Patch::Merge(json!({"metadata": {"uid": uid.as_str(), "annotations": annotations}}));
        let ctx = self.ctx.clone();
        let pods = ctx.api::<Pod>(self.namespace);
        let name = self.name.to_owned();
        let warning = format!("cannot mark pod {}/{name} as loaded, and will keep trying", self.namespace);
        let namespace = self.namespace.clone();
        self.ctx.spawn_write(async move {
            let after_other_starts = async {
                while !ctx.start_calls.is_idle() {
                    sleep(MARK_POLL_INTERVAL).await;
                }
            };
            timeout(MAX_MARK_DELAY, after_other_starts).await.ok();
            let params = PatchParams::default();
            let send = || ctx.throttled(&namespace, api::call(pods.patch_metadata(&name, &params, &patch)));
            // If another pod has taken the name, the patch would change its UID, which is invalid.
            api::retry(&warning, send, |error| !error.is_gone() && error.code() != Some(api::INVALID)).await.ok();
        });
    }

    /// Resolves once the kubelet has reported that the runtime ended.
    pub async fn runtime_ended(&self) -> PodLoss {
        let restarts = |state: &NamespaceState| state.pods.get(self.name).map(|pod| pod.observed.restarts);
        self.ctx.wait_for(self.namespace, |state| restarts(state).filter(|count| *count != self.restarts)).await;
        PodLoss::RuntimeEnded(None)
    }

    /// Adds the runtime's exit status and the end of its log to the cause of a failed load. Most runtimes answer with
    /// a bare 500 and only log the traceback, and one that is killed answers nothing.
    async fn diagnose(&self, mut cause: String) -> String {
        let pod = self.ctx.state.lock().namespace(self.namespace).pods.get(self.name).map(|pod| pod.observed.clone());
        let Some(pod) = pod else { return cause };
        let has_ended = pod.restarts != self.restarts;
        if has_ended {
            let exit = pod.exits.first();
            cause = while_loading(&PodLoss::RuntimeEnded(exit.cloned()));
            if exit.is_some_and(|exit| exit.is_out_of_memory) {
                return cause;
            }
        }
        let name = format!("pod {}/{}", self.namespace, self.name);
        match self.read_log(pod.runtime_name, has_ended && pod.is_running).await {
            Ok(log) if log.is_empty() => cause,
            Ok(log) => format!("{cause}\n--- the end of the log of {name} ---\n{log}"),
            Err(error) => format!("{cause}\n--- cannot read the log of {name}: {error}"),
        }
    }

    async fn read_log(&self, container: String, previous: bool) -> Result<String, ApiError> {
        sleep(LOG_DELAY).await;
        let params = LogParams {
            container: Some(container),
            previous,
            tail_lines: Some(LOG_LINES),
            limit_bytes: Some(MAX_READ_BYTES.into()),
            ..LogParams::default()
        };
        let pods = self.ctx.api::<Pod>(self.namespace);
        let read = async {
            let mut log = pin!(pods.log_stream(self.name, &params).await?.take(MAX_READ_BYTES.into()));
            let mut bytes = Vec::new();
            log.read_to_end(&mut bytes).await.map_err(kube::Error::ReadEvents)?;
            Ok(printable_end(&bytes))
        };
        api::call_within(LOG_TIMEOUT, read).await
    }
}

fn while_loading(loss: &PodLoss) -> String {
    format!("{loss} while the function was loading")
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
