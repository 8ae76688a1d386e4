//! Asks a pod's fetcher to prove that an address still belongs to that pod, since Kubernetes reuses pod IPs.

use std::{
    io::{self, ErrorKind},
    sync::LazyLock,
    time::{Duration, Instant},
};

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use ring::rand::{SecureRandom, SystemRandom};
use tokio::sync::Mutex;

use crate::{
    contract::FetcherEndpoint,
    fetcher::{IDENTITY_PATH, identity_proof},
    net,
};

/// How long a check is cached. Kubernetes needs longer than this to give the IP to a new pod and start its runtime.
const CACHE_FOR: Duration = Duration::from_secs(1);
const MAX_ANSWER_BYTES: usize = 8 << 10;

pub(super) struct IdentityCheck {
    fetcher: FetcherEndpoint,
    /// Locked during a check, so that a burst of new connections causes only one.
    last: Mutex<Option<Check>>,
}

#[derive(Clone, Copy)]
struct Check {
    began: Instant,
    is_same_pod: bool,
}

impl IdentityCheck {
    pub fn new(fetcher: FetcherEndpoint) -> Self {
        Self { fetcher, last: Mutex::default() }
    }

    /// Whether a connection made at `connected` leads to the pod. The caller must set a timeout.
    pub async fn is_same_pod(&self, connected: Instant) -> io::Result<bool> {
        let mut last = self.last.lock().await;
        if let Some(check) = last.filter(|check| connected < check.began + CACHE_FOR) {
            return Ok(check.is_same_pod);
        }
        let check = Check { began: Instant::now(), is_same_pod: ask(&self.fetcher).await? };
        *last = Some(check);
        Ok(check.is_same_pod)
    }
}

async fn ask(fetcher: &FetcherEndpoint) -> io::Result<bool> {
    let mut random = [0; 16];
    SystemRandom::new().fill(&mut random).map_err(|_| io::Error::other("the system gives no random numbers"))?;
    let challenge = hex::encode(random);
    let answer = get(format!("http://{}{IDENTITY_PATH}?{challenge}", fetcher.address)).await.map_err(|error| {
        // An error of the router's own, such as having no file descriptor left, must not count against the pod.
        let is_connect = error.downcast_ref().is_some_and(reqwest::Error::is_connect);
        let kind = error.root_cause().downcast_ref().filter(|_| is_connect).map(io::Error::kind);
        io::Error::new(kind.unwrap_or(ErrorKind::ConnectionReset), format!("{error:#}"))
    })?;
    Ok(answer == identity_proof(&fetcher.pod_uid, &challenge))
}

async fn get(url: String) -> anyhow::Result<Bytes> {
    /// It keeps no connection, so each check reaches whichever pod has the address now.
    static CLIENT: LazyLock<reqwest::Result<reqwest::Client>> =
        LazyLock::new(|| net::client().pool_max_idle_per_host(0).build());
    let body = reqwest::Body::from(CLIENT.as_ref()?.get(url).send().await?);
    Ok(Limited::new(body, MAX_ANSWER_BYTES).collect().await.map_err(anyhow::Error::from_boxed)?.to_bytes())
}
