//! One pod: how it was last observed, and what this executor has done with it.

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use tokio::{sync::watch, time::Instant};

use super::observed::{Exit, Health, ObservedPod, Role};
use crate::{
    contract::{FetcherEndpoint, PodName},
    executor::backend::{Endpoint, StartedPod, kubernetes::claim::Claim},
    fetcher::RUNTIME_PORT,
};

/// The grace period of a pod in which no request is running.
pub(crate) const MIN_GRACE_SECONDS: u32 = 1;
/// How long a pod that another executor claimed is left alone, since that executor may still be shutting down.
const FOREIGN_CLAIM_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) struct PodState {
    pub observed: ObservedPod,
    pub reservation: Option<Reservation>,
    /// A `resourceVersion` that is known to be out of date, so that a claim based on it would fail.
    pub stale_version: Option<String>,
    /// Once anyone has deleted the pod: the shortest grace period that it was given, and when that ends.
    pub deletion: Option<(u32, Instant)>,
    /// The first grace period that the API server showed, which is the one that the kubelet uses.
    pub first_grace: Option<u32>,
    /// The pod is a replica that the ledger has retired with no request running.
    pub is_drained: bool,
    /// The pod existed before this executor became leader, so it may run requests that the ledger never knew of.
    pub predates_leader: bool,
    /// When the pod was last observed as generic, or else when it was first observed.
    since: Instant,
}

/// Marks a pod as taken by this executor. The pod can serve only while its address and restart count stay the same.
pub(crate) struct Reservation {
    pub claim: Claim,
    /// The pod has been specialized and handed to the ledger.
    pub is_in_ledger: bool,
    ip: IpAddr,
    restarts: i32,
    loss: watch::Sender<Option<PodLoss>>,
}

/// A handle to a pod that a cold start has reserved, or that is being adopted.
pub(crate) struct ReservedPod {
    pub name: PodName,
    pub version: String,
    pub restarts: i32,
    pub fetcher: FetcherEndpoint,
    loss: watch::Receiver<Option<PodLoss>>,
}

/// Why a pod can no longer serve.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum PodLoss {
    #[error("the pod was deleted")]
    Deleted,
    #[error("the pod ended: {0}")]
    Ended(String),
    #[error("the pod's node is lost")]
    NodeLost,
    #[error("the runtime ended{}", .0.as_ref().map(|exit| format!(" ({exit})")).unwrap_or_default())]
    RuntimeEnded(Option<Exit>),
    #[error("the pod's address changed")]
    AddressChanged,
    #[error("the replica is terminating")]
    ReplicaTerminating,
    #[error("the replica is not ready")]
    ReplicaNotReady,
    #[error("the replica's address changed")]
    ReplicaAddressChanged,
    #[error("the replica was deleted or replaced")]
    ReplicaRemoved,
}

/// Waits until the pod is lost. Returns `None` if the pod was forgotten with no cause given.
pub(super) async fn wait_for_loss(mut loss: watch::Receiver<Option<PodLoss>>) -> Option<PodLoss> {
    loss.wait_for(Option::is_some).await.ok()?.clone()
}

impl PodState {
    pub fn new(observed: ObservedPod, now: Instant) -> Self {
        let mut pod = Self {
            observed: observed.clone(),
            reservation: None,
            stale_version: None,
            deletion: None,
            first_grace: None,
            is_drained: false,
            predates_leader: false,
            since: now,
        };
        pod.update(observed, now);
        pod
    }

    pub fn update(&mut self, observed: ObservedPod, now: Instant) {
        if self.observed.role == Role::Generic {
            self.since = now;
        }
        self.observed = observed;
        if let Some(grace) = self.observed.deletion_grace {
            self.first_grace.get_or_insert(grace);
            self.mark_deleted(grace, now);
        }
        if let Some(reservation) = &self.reservation
            && reservation.loss.borrow().is_none()
            && let Some(loss) = reservation.detect_loss(&self.observed)
        {
            reservation.loss.send_replace(Some(loss));
        }
    }

    /// Returns false if the pod is already being deleted with a grace period at least as short.
    pub fn mark_deleted(&mut self, grace: u32, now: Instant) -> bool {
        let is_shorter = self.deletion.is_none_or(|(given, _)| grace < given);
        if is_shorter {
            self.deletion = Some((grace, now + Duration::from_secs(grace.into())));
        }
        is_shorter
    }

    pub fn is_terminating(&self) -> bool {
        self.deletion.is_some()
    }

    pub fn is_generic(&self) -> bool {
        let is_free = self.reservation.is_none() && !self.is_terminating();
        self.observed.role == Role::Generic && is_free && !self.observed.has_ended()
    }

    pub fn is_claimable(&self) -> bool {
        self.observed.health == Health::Ready && self.stale_version.as_ref() != Some(&self.observed.version)
    }

    /// The pod's claim, if the pod was handed to the ledger.
    pub fn ledger_claim(&self) -> Option<&Claim> {
        self.reservation.as_ref().filter(|it| it.is_in_ledger).map(|it| &it.claim)
    }

    pub fn serving_claim(&self) -> Option<&Claim> {
        self.ledger_claim().filter(|_| !self.is_terminating())
    }

    pub fn reserve(&mut self, name: &str, claim: &Claim) -> Option<ReservedPod> {
        let name = PodName::new(name).ok()?;
        let fetcher = self.observed.fetcher()?;
        let ip = fetcher.address.ip();
        let restarts = self.observed.restarts;
        let (sender, loss) = watch::channel(None);
        self.reservation = Some(Reservation { claim: claim.clone(), is_in_ledger: false, ip, restarts, loss: sender });
        Some(ReservedPod { name, version: self.observed.version.clone(), restarts, fetcher, loss })
    }

    /// If the pod is of no more use, returns the grace period to delete it with.
    ///
    /// `is_abandoned` says whether the cold start with a claim id has ended, or `None` if it was another executor's.
    pub fn cleanup_grace(&self, is_abandoned: impl Fn(&str) -> Option<bool>, now: Instant) -> Option<u32> {
        match (&self.reservation, &self.observed.role) {
            (Some(it), _) if !it.is_in_ledger => None,
            (Some(it), _) if self.observed.has_ended() || self.observed.restarts != it.restarts => {
                Some(MIN_GRACE_SECONDS)
            }
            // If someone else deleted a serving pod, the grace period that they chose stands.
            (Some(it), _) => (it.loss.borrow().is_some() && !self.is_terminating()).then_some(it.claim.timeout_seconds),
            // A drained replica need not wait out its grace period. This leaves out container functions, which are
            // never marked as loaded and stop in their own time.
            (None, Role::Replica(_, Some(_))) if self.is_drained => {
                let grace = Duration::from_secs(self.first_grace?.into());
                (!self.predates_leader || now >= self.since + grace).then_some(MIN_GRACE_SECONDS)
            }
            (None, Role::Unknown | Role::Replica(..)) => None,
            // A ReplicaSet deletes with the Environment's long grace period, for all of which the pod would use quota.
            (None, Role::Generic) => self.is_terminating().then_some(MIN_GRACE_SECONDS),
            (None, Role::Damaged) => Some(MIN_GRACE_SECONDS),
            (None, Role::Claimed(claim, _)) => match is_abandoned(&claim.id) {
                Some(is_abandoned) => is_abandoned.then_some(MIN_GRACE_SECONDS),
                None if self.is_terminating() => None,
                None => (now >= self.since + FOREIGN_CLAIM_TIMEOUT).then_some(claim.timeout_seconds),
            },
        }
    }
}

impl Reservation {
    fn detect_loss(&self, pod: &ObservedPod) -> Option<PodLoss> {
        match &pod.health {
            _ if pod.deletion_grace.is_some() => Some(PodLoss::Deleted),
            Health::Ended(cause) => Some(PodLoss::Ended(cause.clone())),
            Health::NodeLost => Some(PodLoss::NodeLost),
            _ if pod.restarts != self.restarts => Some(PodLoss::RuntimeEnded(pod.exits.first().cloned())),
            _ if pod.ip != Some(self.ip) => Some(PodLoss::AddressChanged),
            _ => None,
        }
    }
}

impl ReservedPod {
    /// Resolves once the pod can no longer serve.
    pub fn lost(&self) -> impl Future<Output = PodLoss> + use<> {
        let loss = wait_for_loss(self.loss.clone());
        async { loss.await.unwrap_or(PodLoss::Deleted) }
    }

    pub fn into_started(self) -> StartedPod {
        let lost = self.lost();
        let address = SocketAddr::new(self.fetcher.address.ip(), RUNTIME_PORT);
        let endpoint = Endpoint { address, fetcher: Some(self.fetcher) };
        StartedPod { name: self.name, endpoint, gone: Box::pin(async { lost.await.to_string() }) }
    }
}
