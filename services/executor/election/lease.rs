//! Acquires, renews and releases the leader's Lease.
//!
//! Every write names the `resourceVersion` that it replaces, so only one of two competing writes succeeds. The Lease's
//! timestamps are never read, so the nodes' clocks need not agree: the leader counts its term from before it sent a
//! write, and the standbys count a longer time from after they saw that write.

use std::{
    env, mem,
    net::SocketAddr,
    time::{Duration, Instant},
};

use backon::{ConstantBuilder, Retryable};
use futures_util::StreamExt;
use k8s_openapi::{
    api::{coordination::v1::Lease, core::v1::Pod},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use kube::{
    Api, ResourceExt,
    api::{ObjectMeta, PostParams},
    runtime::watcher,
};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::{
    gate::LeaderGate,
    term::Term,
    watchdog::{Stalled, Watchdog},
};
use crate::{
    executor::own_pods::has_executor_ended_after,
    kubernetes::{ApiError, Installation, api, watch},
};

/// How long a Lease must stay unchanged before a standby may take it.
const LEASE_SECONDS: u16 = 10;
/// The same, if the status of the holder's pod shows that it has ended. A living holder renews more often than this, so
/// the pod is not read in ordinary times.
const ENDED_HOLDER_WAIT: Duration = Duration::from_millis(1500);
/// How long a standby leaves the Lease to its holder after the API server was away, so that an outage ends without a
/// fail-over. The holder may first have to wait out a call that will never be answered.
const HEAD_START: Duration = Duration::from_secs(6);
/// How long each renewal lets the leader write. It is shorter than the Lease, to allow for clocks that run at different
/// rates and for calls that are still in flight.
const TERM: Duration = Duration::from_secs(8);
const RENEWAL_INTERVAL: Duration = Duration::from_secs(1);
/// A standby also reads the Lease this often, since a watch can die silently.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const CALL_TIMEOUT: Duration = Duration::from_secs(4);
const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);
const RELEASE_RETRY: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_millis(100)).without_max_times();
/// The annotation on the Lease that holds the leader's gRPC address.
const ADDRESS: &str = "tapline.io/address";
/// The one that names the leader's pod.
const POD: &str = "tapline.io/pod";

/// The pod of the executor that holds this Lease, and its gRPC port.
pub(crate) fn leader_of(lease: &Lease) -> Option<(&str, u16)> {
    holder(lease)?;
    let address: SocketAddr = lease.annotations().get(ADDRESS)?.parse().ok()?;
    Some((lease.annotations().get(POD)?, address.port()))
}

#[derive(Clone)]
pub(crate) struct Election {
    leases: Api<Lease>,
    pods: Api<Pod>,
    name: String,
    installation: Installation,
    /// The machine's name, which on Kubernetes is the pod's, and a part that differs after a restart.
    identity: String,
    address: Option<SocketAddr>,
    pod: Option<String>,
}

/// The Lease's `resourceVersion`, or `None` if it was deleted, and when a standby first saw that.
struct ObservedLease {
    version: Option<String>,
    since: Instant,
    expires: Instant,
}

impl Election {
    /// `address` is where standbys send callers while this executor leads.
    pub fn new(client: kube::Client, installation: Installation, address: Option<SocketAddr>) -> Self {
        let identity = format!("{}_{:016x}", rustix::system::uname().nodename().to_string_lossy(), fastrand::u64(..));
        let leases = Api::namespaced(client.clone(), installation.namespace.as_str());
        let pods = Api::namespaced(client, installation.namespace.as_str());
        // Container runtimes set this variable to the pod's name.
        let pod = env::var("HOSTNAME").ok();
        Self { leases, pods, name: format!("{}-leader", installation.instance), installation, identity, address, pod }
    }

    /// Returns once this executor leads. Until then it keeps the gate informed of the leader.
    pub async fn acquire(&self, gate: &LeaderGate) -> Term {
        let only_ours = watcher::Config::default().fields(&format!("metadata.name={}", self.name));
        let mut changes = watch(self.leases.clone(), only_ours, self.description(), |_| Some(()));
        let mut observed: Option<ObservedLease> = None;
        let mut is_failing = false;
        info!(identity = %self.identity, "standing by");
        loop {
            match self.try_acquire(&mut observed, is_failing, gate).await {
                Ok(Some(term)) => return term,
                Ok(None) => is_failing = false,
                Err(_) if mem::replace(&mut is_failing, true) => {}
                Err(error) => warn!("cannot take {}, and will keep trying: {error}", self.description()),
            }
            let _ = timeout(observed.as_ref().map_or(POLL_INTERVAL, ObservedLease::next_check), changes.next()).await;
        }
    }

    async fn try_acquire(
        &self,
        observed: &mut Option<ObservedLease>,
        has_been_failing: bool,
        gate: &LeaderGate,
    ) -> Result<Option<Term>, ApiError> {
        let lease = self.read().await?;
        if let Some(last) = observed.as_mut().filter(|_| has_been_failing) {
            last.expires = last.expires.max(Instant::now() + HEAD_START);
        }
        let version = lease.as_ref().and_then(Lease::resource_version);
        if observed.as_ref().and_then(|last| last.version.as_ref()) != version.as_ref() {
            let since = Instant::now();
            *observed =
                Some(ObservedLease { version, since, expires: since + Duration::from_secs(LEASE_SECONDS.into()) });
        }
        // A deleted Lease is not free at once, since its holder may not know yet and still act as the leader.
        let is_free = lease.as_ref().is_some_and(|lease| holder(lease).is_none() || self.holds(lease));
        if let Some(last) = observed.as_ref().filter(|last| !is_free && Instant::now() < last.expires)
            && (last.since.elapsed() < ENDED_HOLDER_WAIT || self.has_holder_ended(lease.as_ref()).await != Some(true))
        {
            gate.set_standby(lease.and_then(|lease| lease.annotations().get(ADDRESS)?.parse().ok()));
            return Ok(None);
        }
        gate.set_standby(None);
        Ok(self.write(lease).await?.map(Term::until))
    }

    /// Returns `None` if that cannot be told.
    async fn has_holder_ended(&self, lease: Option<&Lease>) -> Option<bool> {
        // The holder wrote this time, so it is from the same clock as its pod's status.
        let acquired = lease?.spec.as_ref()?.acquire_time.as_ref()?.0;
        let pod = api::call_within(POLL_INTERVAL, self.pods.get(lease?.annotations().get(POD)?)).await.ok()?;
        let has_ended = has_executor_ended_after(&pod, acquired);
        if has_ended {
            info!(pod = pod.name_any(), "not waiting for the Lease to run out, since its holder has ended");
        }
        Some(has_ended)
    }

    /// Renews the Lease until another executor has taken it. It stops early, with an error, if the leader makes no
    /// progress.
    pub async fn hold(&self, term: &Term, watchdog: &Watchdog) -> Result<(), Stalled> {
        tokio::select! {
            () = self.keep_renewing(term) => Ok(()),
            // A process that was paused has made no progress either, but its term has expired and it can stand by.
            stalled = watchdog.stalled() => if term.is_expired() { Ok(()) } else { Err(stalled) },
        }?;
        term.end();
        Ok(())
    }

    async fn keep_renewing(&self, term: &Term) {
        let mut is_failing = false;
        while !term.is_over() {
            sleep(RENEWAL_INTERVAL).await;
            match self.renew(term).await {
                Ok(()) => is_failing = false,
                Err(_) if mem::replace(&mut is_failing, true) => {}
                Err(error) => warn!("cannot renew {}, and will keep trying: {error}", self.description()),
            }
        }
    }

    async fn renew(&self, term: &Term) -> Result<(), ApiError> {
        let ours = self.read().await?.filter(|lease| self.holds(lease));
        if ours.is_none() {
            term.end();
        } else if let Some(deadline) = self.write(ours).await? {
            term.extend(deadline);
        }
        Ok(())
    }

    /// Gives up the Lease, so that a standby can take over at once. The term must already be over.
    pub async fn release(&self) {
        let release = || async {
            let Some(mut lease) = self.read().await?.filter(|lease| self.holds(lease)) else { return Ok(()) };
            lease.spec.get_or_insert_default().holder_identity = None;
            remove_annotations(&mut lease);
            api::call(self.leases.replace(&self.name, &PostParams::default(), &lease)).await.map(drop)
        };
        if timeout(RELEASE_TIMEOUT, release.retry(RELEASE_RETRY)).await.is_err() {
            warn!("cannot release {}; it will run out", self.description());
        }
    }

    /// Writes the Lease with this executor as its holder. Returns the end of the term, or `None` if another write came
    /// first.
    async fn write(&self, found: Option<Lease>) -> Result<Option<Instant>, ApiError> {
        let deadline = Instant::now() + TERM;
        let exists = found.is_some();
        let name = Some(self.name.clone());
        let labels = Some(self.installation.labels());
        let mut lease =
            found.unwrap_or(Lease { metadata: ObjectMeta { name, labels, ..Default::default() }, spec: None });
        let is_new_holder = !self.holds(&lease);
        let now = Some(MicroTime(Timestamp::now()));
        remove_annotations(&mut lease);
        lease.annotations_mut().extend(self.address.map(|address| (ADDRESS.to_owned(), address.to_string())));
        lease.annotations_mut().extend(self.pod.clone().map(|pod| (POD.to_owned(), pod)));
        let spec = lease.spec.get_or_insert_default();
        if is_new_holder {
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time.clone_from(&now);
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        spec.renew_time = now;
        spec.lease_duration_seconds = Some(LEASE_SECONDS.into());
        let options = PostParams::default();
        let written = if exists {
            api::call_within(CALL_TIMEOUT, self.leases.replace(&self.name, &options, &lease)).await
        } else {
            api::call_within(CALL_TIMEOUT, self.leases.create(&options, &lease)).await
        };
        match written {
            Err(error) if error.code() == Some(api::CONFLICT) => Ok(None),
            written => written.map(|_| Some(deadline)),
        }
    }

    async fn read(&self) -> Result<Option<Lease>, ApiError> {
        api::call_within(CALL_TIMEOUT, self.leases.get_opt(&self.name)).await
    }

    fn holds(&self, lease: &Lease) -> bool {
        holder(lease) == Some(&self.identity)
    }

    fn description(&self) -> String {
        format!("Lease {}/{}", self.installation.namespace, self.name)
    }
}

impl ObservedLease {
    /// How long to wait for a change before reading the Lease again.
    fn next_check(&self) -> Duration {
        let now = Instant::now();
        let coming = [self.since + ENDED_HOLDER_WAIT, self.expires].into_iter().filter(|at| now < *at);
        coming.map(|at| at - now).fold(POLL_INTERVAL, Duration::min)
    }
}

fn remove_annotations(lease: &mut Lease) {
    lease.annotations_mut().retain(|name, _| name != ADDRESS && name != POD);
}

fn holder(lease: &Lease) -> Option<&String> {
    lease.spec.as_ref()?.holder_identity.as_ref().filter(|identity| !identity.is_empty())
}
