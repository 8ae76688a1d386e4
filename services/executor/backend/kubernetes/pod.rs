//! One pod: what was seen of it, and what this executor has done with it.

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use futures_util::future::BoxFuture;
use tokio::{sync::watch, time::Instant};

use super::{
    exit::runtime_ended,
    format::Claim,
    seen::{Health, Role, SeenPod},
};
use crate::{
    contract::{PodName, Witness},
    executor::backend::{Endpoint, StartedPod},
    fetcher::RUNTIME_PORT,
};

/// The grace period of a pod in which no request runs, in seconds.
pub(super) const AT_ONCE: u32 = 1;
/// How long a pod that another executor claimed is left alone. That one may still be shutting down.
const STRANGER_PATIENCE: Duration = Duration::from_secs(60);
const DELETED: &str = "the pod was deleted";

pub(super) struct Record {
    pub seen: SeenPod,
    pub owner: Option<Owner>,
    /// A version that is known to be out of date, so that a claim on it would fail.
    pub spent: Option<String>,
    /// The shortest grace period that it was given, by anyone, and when that ends.
    pub leaving: Option<(u32, Instant)>,
    /// The first grace period that the API server showed, which is the one that its kubelet uses.
    pub first_grace: Option<u32>,
    /// For a replica: the ledger has let it go, with no request running.
    pub is_drained: bool,
    /// It existed before this executor led, so it may run requests that the ledger never knew of.
    pub is_inherited: bool,
    /// When it was last seen generic, or first seen at all.
    since: Instant,
}

/// The pod as it was when it was taken. It can serve only while it stays so.
pub(super) struct Owner {
    pub claim: Claim,
    /// The ledger has it.
    pub is_lent: bool,
    ip: IpAddr,
    restarts: i32,
    lost: watch::Sender<Option<String>>,
}

/// A pod that a start has taken, or that was inherited.
pub(super) struct Taken {
    pub name: PodName,
    pub version: String,
    pub restarts: i32,
    pub fetcher: Witness,
    lost: watch::Receiver<Option<String>>,
}

impl Record {
    pub fn new(seen: SeenPod, now: Instant) -> Self {
        let mut record = Self {
            seen: seen.clone(),
            owner: None,
            spent: None,
            leaving: None,
            first_grace: None,
            is_drained: false,
            is_inherited: false,
            since: now,
        };
        record.update(seen, now);
        record
    }

    pub fn update(&mut self, seen: SeenPod, now: Instant) {
        if self.seen.role == Role::Generic {
            self.since = now;
        }
        self.seen = seen;
        if let Some(grace) = self.seen.terminating {
            self.first_grace.get_or_insert(grace);
            self.leave_within(grace, now);
        }
        if let Some(owner) = &self.owner
            && owner.lost.borrow().is_none()
            && let Some(cause) = owner.loss(&self.seen)
        {
            owner.lost.send_replace(Some(cause));
        }
    }

    /// False if it is already leaving as fast as that.
    pub fn leave_within(&mut self, grace: u32, now: Instant) -> bool {
        let is_sooner = self.leaving.is_none_or(|(given, _)| grace < given);
        if is_sooner {
            self.leaving = Some((grace, now + Duration::from_secs(grace.into())));
        }
        is_sooner
    }

    pub fn is_generic(&self) -> bool {
        self.seen.role == Role::Generic && self.owner.is_none() && self.leaving.is_none() && !self.seen.has_ended()
    }

    pub fn is_claimable(&self) -> bool {
        self.seen.health == Health::Ready && self.spent.as_ref() != Some(&self.seen.version)
    }

    /// The claim of a pod that the ledger has and that is not on its way out.
    pub fn serving(&self) -> Option<&Claim> {
        self.owner.as_ref().filter(|owner| owner.is_lent && self.leaving.is_none()).map(|owner| &owner.claim)
    }

    pub fn take(&mut self, name: &str, claim: &Claim) -> Option<Taken> {
        let name = PodName::new(name).ok()?;
        let ip = self.seen.ip?;
        let restarts = self.seen.restarts;
        let (sender, lost) = watch::channel(None);
        self.owner = Some(Owner { claim: claim.clone(), is_lent: false, ip, restarts, lost: sender });
        let fetcher = self.seen.fetcher()?;
        Some(Taken { name, version: self.seen.version.clone(), restarts, fetcher, lost })
    }

    /// The grace period to delete it with, if it is of no more use. `is_abandoned` knows this executor's own claims.
    pub fn verdict(&self, is_abandoned: impl Fn(&str) -> Option<bool>, now: Instant) -> Option<u32> {
        match (&self.owner, &self.seen.role) {
            (Some(owner), _) if !owner.is_lent => None,
            (Some(owner), _) if self.seen.has_ended() || self.seen.restarts != owner.restarts => Some(AT_ONCE),
            // Whoever else deletes a serving pod has chosen its grace period.
            (Some(owner), _) => {
                (owner.lost.borrow().is_some() && self.leaving.is_none()).then_some(owner.claim.timeout_seconds)
            }
            // Only a replica with a fetcher is marked as loaded. A container function stops in its own time.
            (None, Role::Replica(_, Some(_))) if self.is_drained => {
                let grace = Duration::from_secs(self.first_grace?.into());
                (!self.is_inherited || now >= self.since + grace).then_some(AT_ONCE)
            }
            (None, Role::Unknown | Role::Replica(..)) => None,
            // A ReplicaSet deletes with the Environment's grace period, for all of which the quota would be held.
            (None, Role::Generic) => self.leaving.map(|_| AT_ONCE),
            (None, Role::Damaged) => Some(AT_ONCE),
            (None, Role::Claimed(claim, _)) => match is_abandoned(&claim.id) {
                Some(is_abandoned) => is_abandoned.then_some(AT_ONCE),
                None => {
                    (self.leaving.is_none() && now >= self.since + STRANGER_PATIENCE).then_some(claim.timeout_seconds)
                }
            },
        }
    }
}

impl Owner {
    fn loss(&self, seen: &SeenPod) -> Option<String> {
        match &seen.health {
            _ if seen.terminating.is_some() => Some(DELETED.into()),
            Health::Ended(cause) => Some(format!("the pod ended: {cause}")),
            Health::NodeLost => Some("the pod's node is lost".into()),
            _ if seen.restarts != self.restarts => Some(runtime_ended(seen.exits.first())),
            _ if seen.ip != Some(self.ip) => Some("the pod's address changed".into()),
            _ => None,
        }
    }
}

impl Taken {
    pub fn gone(&self) -> BoxFuture<'static, String> {
        let mut lost = self.lost.clone();
        Box::pin(async move {
            let cause = lost.wait_for(Option::is_some).await.ok().and_then(|cause| cause.clone());
            cause.unwrap_or_else(|| DELETED.into())
        })
    }

    pub fn started(self) -> StartedPod {
        let address = SocketAddr::new(self.fetcher.address.ip(), RUNTIME_PORT);
        StartedPod { gone: self.gone(), name: self.name, endpoint: Endpoint { address, witness: Some(self.fetcher) } }
    }
}
