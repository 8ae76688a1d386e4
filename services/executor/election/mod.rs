//! Decides which executor leads, by a Kubernetes Lease.
//!
//! Every write names the `resourceVersion` that it replaces. No timestamp in the Lease is ever read: a leader counts
//! its term from before it sent a write, and the others count a longer time from after they saw that write.

mod office;
mod progress;
mod term;
#[cfg(test)]
mod tests;

use std::{
    net::SocketAddr,
    pin::pin,
    time::{Duration, Instant},
};

use anyhow::Context;
use futures_util::StreamExt;
use k8s_openapi::{
    api::coordination::v1::Lease,
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
    jiff::Timestamp,
};
use kube::{
    Api, ResourceExt,
    api::PostParams,
    runtime::{WatchStreamExt, watcher},
};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

pub(crate) use self::{
    office::Office,
    progress::{Progress, STALL_TIMEOUT, Stalled},
    term::Term,
};
use super::backend::kubernetes::{Installation, with_causes};

/// How long a Lease must stand unchanged before it may be taken.
const LEASE_SECONDS: u16 = 10;
/// Shorter, by a margin for clocks that run at different rates and for calls on their way.
const TERM: Duration = Duration::from_secs(8);
const RENEWAL_INTERVAL: Duration = Duration::from_secs(1);
/// A standby also looks this often, since a watch can die in silence.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);
const CALL_TIMEOUT: Duration = Duration::from_secs(4);
const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);
const RELEASE_PAUSE: Duration = Duration::from_millis(100);
const ADDRESS: &str = "tapline.io/address";

#[derive(Clone)]
pub(crate) struct Election {
    leases: Api<Lease>,
    name: String,
    installation: Installation,
    /// The machine's name, which on Kubernetes is the pod's, and a part that differs after a restart.
    identity: String,
    address: Option<SocketAddr>,
}

/// The Lease's last `resourceVersion`, or `None` if it was absent, and since when that has been known.
struct Sighting {
    version: Option<String>,
    since: Instant,
}

impl Election {
    /// `address` is where standbys send callers while this executor leads.
    pub fn new(client: kube::Client, installation: Installation, address: Option<SocketAddr>) -> Self {
        let identity = format!("{}_{:016x}", rustix::system::uname().nodename().to_string_lossy(), fastrand::u64(..));
        let leases = Api::namespaced(client, installation.home.as_str());
        let name = installation.instance.clone();
        Self { leases, name: name + "-leader", installation, identity, address }
    }

    /// Returns once this executor leads. Until then it tells the office who does.
    pub async fn win(&self, office: &Office) -> Term {
        let only_ours = watcher::Config::default().fields(&format!("metadata.name={}", self.name));
        let mut changes = pin!(watcher(self.leases.clone(), only_ours).default_backoff());
        let mut sighting = None;
        let mut is_failing = false;
        info!(identity = %self.identity, "standing by");
        loop {
            match self.try_to_win(&mut sighting, office).await {
                Ok(Some(term)) => return term,
                Ok(None) => is_failing = false,
                Err(error) if !std::mem::replace(&mut is_failing, true) => self.complain("take", &error),
                Err(_) => {}
            }
            let left = sighting.as_ref().map(Sighting::time_left).filter(|left| !left.is_zero());
            let _ = timeout(left.unwrap_or(LOOK_INTERVAL).min(LOOK_INTERVAL), changes.next()).await;
        }
    }

    async fn try_to_win(&self, sighting: &mut Option<Sighting>, office: &Office) -> anyhow::Result<Option<Term>> {
        let lease = self.read().await?;
        let version = lease.as_ref().and_then(Lease::resource_version);
        if sighting.as_ref().and_then(|last| last.version.as_ref()) != version.as_ref() {
            *sighting = Some(Sighting { version, since: Instant::now() });
        }
        // The holder of a Lease that was deleted may not know yet.
        let is_free = lease.as_ref().is_some_and(|lease| holder(lease).is_none() || self.holds(lease));
        if !is_free && sighting.as_ref().is_some_and(|last| !last.time_left().is_zero()) {
            office.refer_to(lease.and_then(|lease| lease.annotations().get(ADDRESS)?.parse().ok()));
            return Ok(None);
        }
        office.refer_to(None);
        Ok(self.claim(lease).await?.map(Term::until))
    }

    /// Extends the term for as long as it can, and the leader makes progress.
    pub async fn hold(&self, term: &Term, progress: &Progress) -> Result<(), Stalled> {
        tokio::select! {
            () = self.keep_renewing(term) => Ok(()),
            // A process that was paused has made no progress either, but it has lost its term and can stand by.
            stalled = progress.stalled() => if term.is_over() { Ok(()) } else { Err(stalled) },
        }
    }

    async fn keep_renewing(&self, term: &Term) {
        let mut is_failing = false;
        while !term.is_over() {
            sleep(RENEWAL_INTERVAL).await;
            match self.renew(term).await {
                Ok(()) => is_failing = false,
                Err(error) if !std::mem::replace(&mut is_failing, true) => self.complain("renew", &error),
                Err(_) => {}
            }
        }
    }

    async fn renew(&self, term: &Term) -> anyhow::Result<()> {
        match self.read().await?.filter(|lease| self.holds(lease)) {
            None => term.end(),
            ours => self.claim(ours).await?.into_iter().for_each(|deadline| term.extend(deadline)),
        }
        Ok(())
    }

    /// Lets a standby take over at once. The term must be over.
    pub async fn release(&self) {
        let release = async || {
            let Some(mut lease) = self.read().await?.filter(|lease| self.holds(lease)) else { return Ok(()) };
            lease.spec.get_or_insert_default().holder_identity = None;
            lease.annotations_mut().remove(ADDRESS);
            self.leases.replace(&self.name, &PostParams::default(), &lease).await?;
            anyhow::Ok(())
        };
        let persist = async {
            while release().await.is_err() {
                sleep(RELEASE_PAUSE).await;
            }
        };
        if timeout(RELEASE_TIMEOUT, persist).await.is_err() {
            warn!("cannot release Lease {}/{}; it will run out", self.installation.home, self.name);
        }
    }

    /// Returns the end of the term, or `None` if another write came first.
    async fn claim(&self, found: Option<Lease>) -> anyhow::Result<Option<Instant>> {
        let deadline = Instant::now() + TERM;
        let exists = found.is_some();
        let name = Some(self.name.clone());
        let labels = Some(self.installation.labels());
        let mut lease =
            found.unwrap_or(Lease { metadata: ObjectMeta { name, labels, ..Default::default() }, spec: None });
        let is_new_holder = !self.holds(&lease);
        let now = Some(MicroTime(Timestamp::now()));
        lease.annotations_mut().remove(ADDRESS);
        lease.annotations_mut().extend(self.address.map(|address| (ADDRESS.to_owned(), address.to_string())));
        let spec = lease.spec.get_or_insert_default();
        if is_new_holder {
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time.clone_from(&now);
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        (spec.renew_time, spec.lease_duration_seconds) = (now, Some(LEASE_SECONDS.into()));
        let options = PostParams::default();
        let write = async {
            if exists {
                self.leases.replace(&self.name, &options, &lease).await
            } else {
                self.leases.create(&options, &lease).await
            }
        };
        match timeout(CALL_TIMEOUT, write).await.context("the API server does not answer")? {
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(None),
            written => Ok(written.map(|_| Some(deadline))?),
        }
    }

    async fn read(&self) -> anyhow::Result<Option<Lease>> {
        Ok(timeout(CALL_TIMEOUT, self.leases.get_opt(&self.name)).await.context("the API server does not answer")??)
    }

    fn holds(&self, lease: &Lease) -> bool {
        holder(lease) == Some(&self.identity)
    }

    fn complain(&self, verb: &str, error: &anyhow::Error) {
        let error = with_causes(error.as_ref());
        warn!("cannot {verb} Lease {}/{}, and will keep trying: {error}", self.installation.home, self.name);
    }
}

impl Sighting {
    fn time_left(&self) -> Duration {
        Duration::from_secs(LEASE_SECONDS.into()).saturating_sub(self.since.elapsed())
    }
}

fn holder(lease: &Lease) -> Option<&String> {
    lease.spec.as_ref()?.holder_identity.as_ref().filter(|identity| !identity.is_empty())
}
