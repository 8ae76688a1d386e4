//! The one order that a pod takes in its life.

use std::{
    fs::{self, File},
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use anyhow::Context;
use bytes::Bytes;
use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use http::HeaderMap;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tracing::{info, warn};

use super::SidecarSettings;
use crate::{
    catalog::Code,
    contract::FunctionMeta,
    fetcher::{
        Fetcher, LoadError, load,
        order::{self, OrderError},
        storage::SIGNATURE_HEADERS,
    },
};

/// Made in the state folder before anything else is written, so that a restarted container knows.
const MARKER: &str = "ordered";
/// The executor usually gives up sooner, at the function's specialization timeout.
const RUNTIME_START_TIMEOUT: Duration = Duration::from_secs(600);
/// For the runtime's answer, should no executor be left to delete the pod.
const LOAD_TIMEOUT: Duration = Duration::from_secs(3600);
const PAUSE_BETWEEN_DIALS: Duration = Duration::from_millis(20);

type Outcome = Shared<BoxFuture<'static, Result<(), OrderError>>>;

pub(super) struct Job {
    settings: Arc<SidecarSettings>,
    state: Mutex<State>,
    pub fetch_took: Arc<OnceLock<Duration>>,
}

enum State {
    Generic,
    Ordered { digest: [u8; 32], outcome: Outcome },
    OrderedBeforeRestart,
}

impl Job {
    pub fn new(settings: Arc<SidecarSettings>) -> anyhow::Result<Self> {
        let was_ordered = (fs::create_dir_all(&settings.state).and_then(|()| fs::exists(settings.state.join(MARKER))))
            .with_context(|| format!("cannot use {} (choose another with --state)", settings.state.display()))?;
        let state = if was_ordered { State::OrderedBeforeRestart } else { State::Generic };
        Ok(Self { settings, state: Mutex::new(state), fetch_took: Arc::default() })
    }

    /// Whether a router can have been given this pod.
    pub fn may_be_serving(&self) -> bool {
        match &*self.state.lock() {
            State::Generic => false,
            State::Ordered { outcome, .. } => outcome.clone().now_or_never() == Some(Ok(())),
            State::OrderedBeforeRestart => true,
        }
    }

    /// The work goes on if the future is dropped, and a repeat of the order gets its outcome.
    pub async fn take(&self, order: Bytes, headers: &HeaderMap) -> Result<(), OrderError> {
        self.begin(order, headers).map_err(|error| OrderError::Pod(format!("{error:#}")))?.await
    }

    fn begin(&self, order: Bytes, headers: &HeaderMap) -> anyhow::Result<Outcome> {
        let digest = Sha256::digest(&order).into();
        let mut state = self.state.lock();
        match &*state {
            State::Generic => {}
            State::Ordered { digest: first, outcome } if *first == digest => return Ok(outcome.clone()),
            State::Ordered { .. } => anyhow::bail!("this pod has taken another order"),
            State::OrderedBeforeRestart => anyhow::bail!("this pod took an order before its fetcher restarted"),
        }
        let (function, code) = order::decode(&order, &self.settings.pod_uid)?;
        File::create_new(self.settings.state.join(MARKER)).context("cannot record the order")?;
        let signature = headers.iter().filter(|(name, _)| SIGNATURE_HEADERS.contains(&name.as_str()));
        let signature = signature.map(|(name, value)| (name.clone(), value.clone())).collect();
        let settings = self.settings.clone();
        let fetch_took = self.fetch_took.clone();
        let work = tokio::spawn(async move {
            (carry_out(&settings, &function, &code, &signature, &fetch_took).await)
                .inspect(|()| info!(function = %function.key(), "loaded"))
                .inspect_err(|error| warn!(function = %function.key(), reason = ?error.to_string(), "not loaded"))
        });
        let outcome = work.map(|ended| ended.map_err(|error| OrderError::Pod(error.to_string()))?).boxed().shared();
        *state = State::Ordered { digest, outcome: outcome.clone() };
        Ok(outcome)
    }
}

async fn carry_out(
    settings: &SidecarSettings,
    function: &FunctionMeta,
    code: &Code,
    signature: &HeaderMap,
    fetch_took: &OnceLock<Duration>,
) -> Result<(), OrderError> {
    let ordered = Instant::now();
    // Dropping the fetcher deletes its download.
    (Fetcher::new(settings.state.clone()).fetch_signed(code, signature, settings.folders.clone()).await)
        .map_err(|error| OrderError::Function(format!("{error:#}")))?;
    fetch_took.get_or_init(|| ordered.elapsed());
    let began = Instant::now();
    loop {
        let loaded =
            tokio::time::timeout(LOAD_TIMEOUT, load(settings.runtime, &settings.folders, function, code)).await;
        match loaded.unwrap_or_else(|elapsed| Err(LoadError::Unanswered(elapsed.into()))) {
            Ok(()) => return Ok(()),
            Err(LoadError::Unreachable(_)) if began.elapsed() < RUNTIME_START_TIMEOUT => {}
            Err(error @ LoadError::Unreachable(_)) => return Err(OrderError::Pod(error.to_string())),
            Err(error) => return Err(OrderError::Function(error.to_string())),
        }
        tokio::time::sleep(PAUSE_BETWEEN_DIALS).await;
    }
}
