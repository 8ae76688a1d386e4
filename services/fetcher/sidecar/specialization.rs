//! Specializes the pod: writes the function's files, then has the runtime load them. A pod does this only once.

use std::{
    fs::{self, File},
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use anyhow::{Context, bail};
use backon::{ConstantBuilder, Retryable};
use bytes::Bytes;
use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use http::HeaderMap;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::time::timeout;
use tracing::{info, warn};

use super::SidecarSettings;
use crate::{
    catalog::Code,
    contract::FunctionMeta,
    fetcher::{
        Fetcher, LoadError, load,
        protocol::{self, SIGNATURE_HEADERS, SpecializeError},
    },
};

/// A file in the state folder. It is created before any other, and tells a restarted container that the pod is used.
const MARKER_FILE: &str = "ordered";
/// How long the runtime may take to listen. The executor usually gives up sooner, at the specialization timeout.
const RUNTIME_START_TIMEOUT: Duration = Duration::from_secs(600);
/// How long the runtime may take to answer. This matters only when no executor is left to delete the pod.
const LOAD_TIMEOUT: Duration = Duration::from_secs(3600);
const REDIAL: ConstantBuilder = ConstantBuilder::new().with_delay(Duration::from_millis(20)).without_max_times();

type Outcome = Shared<BoxFuture<'static, Result<(), SpecializeError>>>;

pub(super) struct Specialization {
    pub settings: SidecarSettings,
    state: Mutex<State>,
    /// How long fetching and writing the files took.
    pub fetch_time: OnceLock<Duration>,
}

enum State {
    Generic,
    Started { request_digest: [u8; 32], outcome: Outcome },
    StartedBeforeRestart,
}

impl Specialization {
    pub fn new(settings: SidecarSettings) -> anyhow::Result<Self> {
        let was_started = fs::create_dir_all(&settings.state)
            .and_then(|()| fs::exists(settings.state.join(MARKER_FILE)))
            .with_context(|| format!("cannot use {} (choose another with --state)", settings.state.display()))?;
        let state = if was_started { State::StartedBeforeRestart } else { State::Generic };
        Ok(Self { settings, state: Mutex::new(state), fetch_time: OnceLock::new() })
    }

    /// Whether the pod may have loaded its function, so that routers may be sending it requests.
    pub fn may_be_serving(&self) -> bool {
        match &*self.state.lock() {
            State::Generic => false,
            State::Started { outcome, .. } => outcome.clone().now_or_never() == Some(Ok(())),
            State::StartedBeforeRestart => true,
        }
    }

    /// The work continues if the future is dropped, and a retry of the same request gets the same outcome.
    pub async fn run(self: &Arc<Self>, request: Bytes, headers: &HeaderMap) -> Result<(), SpecializeError> {
        self.start(request, headers).map_err(|error| SpecializeError::Pod(format!("{error:#}")))?.await
    }

    fn start(self: &Arc<Self>, request: Bytes, headers: &HeaderMap) -> anyhow::Result<Outcome> {
        let digest = Sha256::digest(&request).into();
        let mut state = self.state.lock();
        match &*state {
            State::Generic => {}
            State::Started { request_digest, outcome } if *request_digest == digest => return Ok(outcome.clone()),
            State::Started { .. } => bail!("this pod was already asked to load another function"),
            State::StartedBeforeRestart => bail!("this pod was asked to load a function before its fetcher restarted"),
        }
        let (function, code) = protocol::decode(&request, &self.settings.pod_uid)?;
        File::create_new(self.settings.state.join(MARKER_FILE)).context("cannot record the specialize request")?;
        let signature = headers.iter().filter(|(name, _)| SIGNATURE_HEADERS.contains(&name.as_str()));
        let signature = signature.map(|(name, value)| (name.clone(), value.clone())).collect();
        let this = self.clone();
        let work = tokio::spawn(async move {
            let outcome = this.specialize(&function, &code, &signature).await;
            outcome
                .inspect(|()| info!(function = %function.key(), "loaded"))
                .inspect_err(|error| warn!(function = %function.key(), reason = ?error.to_string(), "not loaded"))
        });
        let outcome =
            work.map(|ended| ended.map_err(|error| SpecializeError::Pod(error.to_string()))?).boxed().shared();
        *state = State::Started { request_digest: digest, outcome: outcome.clone() };
        Ok(outcome)
    }

    async fn specialize(
        &self,
        function: &FunctionMeta,
        code: &Code,
        signature: &HeaderMap,
    ) -> Result<(), SpecializeError> {
        let settings = &self.settings;
        let began = Instant::now();
        // The `Fetcher` is dropped at the end of this statement, which deletes its download.
        let fetched =
            Fetcher::new(settings.state.clone()).fetch_signed(code, signature, settings.folders.clone()).await;
        fetched.map_err(|error| SpecializeError::Function(format!("{error:#}")))?;
        self.fetch_time.get_or_init(|| began.elapsed());

        let began = Instant::now();
        let attempt = || async {
            let loaded = timeout(LOAD_TIMEOUT, load(settings.runtime, &settings.folders, function, code)).await;
            loaded.unwrap_or_else(|elapsed| Err(LoadError::Unanswered(elapsed.into())))
        };
        let is_starting =
            |error: &LoadError| matches!(error, LoadError::Unreachable(_)) && began.elapsed() < RUNTIME_START_TIMEOUT;
        attempt.retry(REDIAL).when(is_starting).await.map_err(|error| match error {
            LoadError::Unreachable(_) => SpecializeError::Pod(error.to_string()),
            _ => SpecializeError::Function(error.to_string()),
        })
    }
}
