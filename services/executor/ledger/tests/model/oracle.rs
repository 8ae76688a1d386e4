//! Tracks what holders and pods know, and checks each command against that. It never reads the ledger.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use super::super::*;
use crate::contract::{FunctionConfig, Key, Revision};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ClaimState {
    /// A request waits for the slot, or runs on it.
    Needed,
    /// A router keeps it.
    Idle,
    /// The release is on its way.
    Releasing,
    /// The release has reached the ledger.
    Released,
}

/// A lease, or a wait for one, that the ledger has not yet ended.
#[derive(Debug)]
pub struct Claim {
    pub function: Key,
    pub pod: Option<PodName>,
    pub state: ClaimState,
    /// The step at which it was made, granted or last used.
    pub since: u64,
    pub made_at: Instant,
    pub recalled: bool,
    pub has_stream: bool,
    /// A hello has just listed it, so its stream is about to end.
    pub is_moving: bool,
}

#[derive(Debug)]
pub struct Pod {
    pub config: Arc<FunctionConfig>,
    /// Dead, out of date, or shared with a lost router.
    pub must_retire: bool,
    /// One of its routers has been disconnected for a second, so the ledger drains it at its next check.
    pub may_drain: bool,
    pub is_spent: bool,
    /// Its function changed while it was starting.
    pub is_outdated: bool,
    /// A lost router's request may still run on it.
    pub has_lost_leases: bool,
}

pub struct Router {
    pub session: Session,
    pub is_connected: bool,
    pub disconnected_at: Instant,
    pub is_frozen: bool,
    pub last_heard: Instant,
    pub last_number: LeaseNumber,
    pub wanted: BTreeMap<Key, (u32, Option<u64>)>,
    /// Leases that the ledger ended when it declared the router lost.
    pub lost_leases: Vec<(Key, LeaseNumber, PodName)>,
}

#[derive(Default)]
pub struct Oracle {
    pub routes: BTreeMap<Key, Arc<FunctionConfig>>,
    pub claims: BTreeMap<LeaseId, Claim>,
    pub pods: BTreeMap<PodName, Pod>,
    /// With whether each is still wanted. A cancelled one may finish all the same.
    pub starts: BTreeMap<StartId, (Arc<FunctionConfig>, bool)>,
    pub routers: BTreeMap<RouterId, Router>,
    /// The step at which each revision was replaced.
    pub replaced_at: BTreeMap<Revision, u64>,
    pub step: u64,
}

impl Oracle {
    pub fn observe(&mut self, now: Instant, command: Command) {
        self.mark_pods_that_may_drain(now);
        match command {
            Command::Scale { .. } => panic!("no function here is replicated"),
            Command::Admit(_) => panic!("every router here is stored"),
            Command::Lease(_, LeaseEvent::Traced) => panic!("only the driver speaks of traces"),
            Command::Lease(id, LeaseEvent::Granted(grant)) => self.granted(&id, &grant),
            Command::Lease(id, LeaseEvent::Recalled) => self.claims.get_mut(&id).unwrap().recalled = true,
            Command::Lease(id, LeaseEvent::Ended(outcome)) => self.ended(now, &id, outcome.is_err()),
            Command::Control(router, ToRouter::Recalled { number, .. }) => {
                self.claims.entry(LeaseId::of(&router, number)).and_modify(|claim| claim.recalled = true);
            }
            Command::Control(router, ToRouter::Wanted { function, demand, round }) => {
                let wanted = self.routers.get_mut(&router).unwrap().wanted.entry(function).or_default();
                *wanted = (demand.leases_wanted, round.or(wanted.1));
            }
            Command::Control(router, _) => self.routers.get_mut(&router).unwrap().is_connected = true,
            Command::EndSession(router) => {
                let router = self.routers.get_mut(&router).unwrap();
                router.is_connected = false;
                router.disconnected_at = now;
                router.wanted.clear();
            }
            Command::Start(Start { id, config: function, .. }) => {
                self.check_start(now, &function);
                self.starts.insert(id, (function, true));
            }
            Command::CancelStart(id) => self.starts.get_mut(&id).unwrap().1 = false,
            Command::Retire { pod: name, grace, .. } => {
                let pod = self.pods.remove(&name).expect("a pod is retired once");
                assert_eq!(self.claims_on(&name).count(), 0, "safe: {name} is retired under a lease");
                assert!(!pod.has_lost_leases || grace >= pod.config.limits.function_timeout, "safe: too short a grace");
            }
        }
    }

    fn mark_pods_that_may_drain(&mut self, now: Instant) {
        for (id, claim) in &self.claims {
            let router = id.router.as_ref().map(|router| &self.routers[router]);
            if let Some(pod) = claim.pod.as_ref().and_then(|pod| self.pods.get_mut(pod)) {
                pod.may_drain |= router.is_some_and(|it| !it.is_connected && now - it.disconnected_at >= seconds(1));
            }
        }
    }

    fn granted(&mut self, id: &LeaseId, grant: &Grant) {
        let taken = self.claims_on(&grant.pod).count();
        let (_, oldest) = self.waiters(grant.function.key())[0];
        assert_eq!(oldest.since, self.claims[id].since, "{id} jumped the queue");
        let pod = self.pods.get_mut(&grant.pod).unwrap();
        let claim = self.claims.get_mut(id).unwrap();
        assert!(taken < slots(&pod.config), "exact: {} is granted beyond its slots", grant.pod);
        assert!(!pod.must_retire && !pod.is_spent, "exact: {pod:?} is granted again");
        assert_eq!((pod.config.meta.key(), &pod.config.revision), (&claim.function, &grant.revision));
        let replaced_at = self.replaced_at.get(&grant.revision);
        assert!(replaced_at.is_none_or(|step| claim.since < *step), "fresh: {id} is granted old code");
        pod.is_spent = pod.config.limits.kind.pool_limits().once_only;
        claim.pod = Some(grant.pod.clone());
        claim.since = self.step;
        claim.recalled = grant.once;
    }

    fn ended(&mut self, now: Instant, id: &LeaseId, is_refusal: bool) {
        if self.claims.get_mut(id).is_none_or(|claim| std::mem::take(&mut claim.is_moving)) {
            return;
        }
        let claim = self.claims.remove(id).unwrap();
        let router = id.router.as_ref().and_then(|router| self.routers.get_mut(router));
        match (claim.state, claim.pod, router) {
            (ClaimState::Released, ..) | (ClaimState::Releasing, None, _) => {}
            (_, None, router) => assert!(is_refusal || router.is_some_and(|it| !it.is_connected), "{id} was dropped"),
            (_, Some(name), Some(router)) if now - router.last_heard >= seconds(10) => {
                let pod = self.pods.get_mut(&name).unwrap();
                pod.must_retire = true;
                pod.has_lost_leases = true;
                router.lost_leases.push((claim.function, id.number, name));
            }
            (ClaimState::Releasing, ..) => {}
            _ => panic!("safe: {id} was taken from its holder"),
        }
    }

    fn check_start(&self, now: Instant, config: &FunctionConfig) {
        let function = config.meta.key();
        assert_eq!(*self.routes[function], *config, "old code is started");
        let starting = self.starting(function);
        let pods = starting + self.live_pods(function).filter(|(_, pod)| !pod.may_drain).count();
        assert!(
            pods < config.limits.kind.pool_limits().concurrency.get() as usize,
            "exact: more pods than the concurrency"
        );

        let waiters = self.waiters(function);
        let (_, waiter) = waiters.get(starting * slots(config)).expect("reuse: every waiter has a slot coming");
        for (name, _) in self.live_pods(function).filter(|(_, pod)| !pod.is_spent && !pod.may_drain) {
            assert_eq!(self.claims_on(name).count(), slots(config), "reuse: {name} has a free slot");
            for (id, claim) in self.claims_on(name) {
                let allowed_delay = millis(if id.router.is_some() { 250 } else { 25 });
                let stood_idle = claim.state != ClaimState::Needed && claim.since < waiter.since;
                assert!(!stood_idle || now - waiter.made_at >= allowed_delay, "reuse: {id} stands idle");
            }
        }
    }

    /// What must hold after the commands of each step.
    pub fn check_invariants(&self, now: Instant) {
        for (id, claim) in &self.claims {
            let router = id.router.as_ref().map(|router| &self.routers[router]);
            assert!(router.is_none_or(|it| now - it.last_heard <= millis(10_250)), "no leak: {id} outlives its router");
            let can_hear = claim.has_stream || router.is_some_and(|router| router.is_connected);
            let must_retire = claim.pod.as_ref().is_some_and(|pod| self.pods[pod].must_retire);
            assert!(!(can_hear && must_retire) || claim.recalled, "{id} was not recalled");
        }
        for (name, pod) in &self.pods {
            let taken = self.claims_on(name).count();
            if pod.must_retire || pod.is_spent || pod.is_outdated {
                assert!(taken > 0, "no leak: {name} is of no use, and was not retired");
            } else if taken < slots(&pod.config) && !pod.may_drain {
                assert!(
                    self.waiters(pod.config.meta.key()).is_empty(),
                    "no leak: a free slot of {name} is not granted"
                );
            }
        }
        for function in self.routes.keys().filter(|function| !self.waiters(function).is_empty()) {
            assert!(self.starting(function) + self.live_pods(function).count() > 0, "{function} waits for nothing");
        }
    }

    fn starting(&self, function: &Key) -> usize {
        self.starts
            .values()
            .filter(|(config, is_wanted)| *is_wanted && self.routes.get(function) == Some(config))
            .count()
    }

    fn live_pods(&self, function: &Key) -> impl Iterator<Item = (&PodName, &Pod)> {
        self.pods
            .iter()
            .filter(move |(_, pod)| !pod.must_retire && !pod.is_outdated && pod.config.meta.key() == function)
    }

    fn claims_on(&self, pod: &PodName) -> impl Iterator<Item = (&LeaseId, &Claim)> {
        self.claims.iter().filter(move |(_, claim)| claim.pod.as_ref() == Some(pod))
    }

    /// Oldest first.
    fn waiters(&self, function: &Key) -> Vec<(&LeaseId, &Claim)> {
        let mut all: Vec<_> =
            self.claims.iter().filter(|(_, it)| it.pod.is_none() && it.function == *function).collect();
        all.sort_by_key(|(_, claim)| claim.since);
        all
    }
}

fn slots(config: &FunctionConfig) -> usize {
    config.limits.kind.pool_limits().requests_per_pod.get() as usize
}

impl Claim {
    pub fn new(function: Key, since: u64, made_at: Instant) -> Self {
        let pod = None;
        let state = ClaimState::Needed;
        Self { function, pod, state, since, made_at, recalled: false, has_stream: true, is_moving: false }
    }
}

impl Router {
    pub fn new(id: &RouterId, last_heard: Instant) -> Self {
        let session = session(id.as_str(), 0);
        let wanted = BTreeMap::new();
        let lost_leases = Vec::new();
        Self {
            session,
            is_connected: false,
            disconnected_at: last_heard,
            is_frozen: false,
            last_heard,
            last_number: 0,
            wanted,
            lost_leases,
        }
    }
}
