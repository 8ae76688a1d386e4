//! Plays the holders, routers and back end. They follow the protocol, but with arbitrary delays.

use std::{collections::BTreeMap, time::Instant};

use super::{
    super::*,
    FUNCTIONS, Pick, ROUTERS, Step,
    oracle::{Claim, ClaimState, Oracle, Pod, Router},
};
use crate::contract::{Fault, Key};

pub struct World {
    ledger: Ledger,
    oracle: Oracle,
    now: Instant,
}

fn choose<T>(items: impl Iterator<Item = T>, pick: Pick) -> Option<T> {
    let mut items: Vec<T> = items.collect();
    pick.checked_rem(items.len()).map(|index| items.swap_remove(index))
}

fn router_id(index: usize) -> RouterId {
    RouterId::new(ROUTERS[index]).unwrap()
}

impl World {
    pub fn new(limits: [Limits; 2]) -> Self {
        let now = Instant::now();
        let mut world = Self { ledger: Ledger::new(now), oracle: Oracle::default(), now };
        limits.into_iter().enumerate().for_each(|(function, limits)| world.take(Step::Update(function, limits)));
        (0..ROUTERS.len()).for_each(|router| world.take(Step::Hello(router)));
        world
    }

    pub fn take(&mut self, step: Step) {
        self.oracle.step += 1;
        self.try_step(step);
        self.check_commands();
    }

    /// Direct clients release and routers die. That, and time, must leave only the retained pods.
    pub fn drain_everything(mut self) {
        (0..ROUTERS.len()).for_each(|router| self.take(Step::Freeze(router)));
        for id in self.oracle.claims.keys().filter(|id| id.router.is_none()).cloned().collect::<Vec<_>>() {
            self.break_stream(&id);
            self.check_commands();
        }
        self.take(Step::Wait(11_000));
        while !self.oracle.starts.is_empty() {
            self.take(Step::Started(0));
        }
        self.take(Step::Wait(20_000));
        assert!(self.oracle.claims.is_empty(), "no leak: {:?}", self.oracle.claims);
        for config in self.oracle.routes.values() {
            let pods = self.oracle.pods.values().filter(|pod| pod.config == *config).count();
            assert!(pods <= config.limits.kind.pool_limits().retain_pods as usize, "no leak: idle pods are left");
        }
        (0..FUNCTIONS.len()).for_each(|function| self.take(Step::Delete(function)));
        assert!(self.oracle.pods.is_empty());
        let Ledger { functions, deadlines, cx, .. } = self.ledger;
        assert_eq!([functions.len(), deadlines.len(), cx.function_of_lease.len(), cx.routers.len()], [0; 4]);
    }

    fn check_commands(&mut self) {
        self.ledger.take_commands().into_iter().for_each(|command| self.oracle.observe(self.now, command));
        self.oracle.check_invariants(self.now);
    }

    /// `None` if there is nothing for the step to apply to.
    fn try_step(&mut self, step: Step) -> Option<()> {
        let now = self.now;
        match step {
            Step::Acquire { function, router } => self.acquire(key(FUNCTIONS[function]), router)?,
            Step::Finish(pick) => {
                let id = self.pick(pick, |claim| claim.pod.is_some() && claim.state == ClaimState::Needed)?;
                let claim = self.oracle.claims.get_mut(&id)?;
                let router = id.router.as_ref().map(|router| &self.oracle.routers[router]);
                let is_kept = router.is_some_and(|it| it.wanted.get(&claim.function).is_none_or(|it| it.0 == 0));
                claim.state = if is_kept && !claim.recalled { ClaimState::Idle } else { ClaimState::Releasing };
                claim.since = self.oracle.step;
            }
            Step::Reuse(pick) => {
                let id = self.pick(pick, |claim| claim.state == ClaimState::Idle && !claim.recalled)?;
                self.oracle.claims.get_mut(&id)?.state = ClaimState::Needed;
            }
            Step::Release(pick) => {
                let id = self.pick(pick, |claim| claim.state == ClaimState::Idle || claim.pod.is_none())?;
                self.oracle.claims.get_mut(&id)?.state = ClaimState::Releasing;
            }
            Step::Deliver(pick) => self.deliver(&self.pick(pick, |claim| claim.state == ClaimState::Releasing)?)?,
            Step::BreakStream(pick) => self.break_stream(&self.pick(pick, |claim| claim.has_stream)?),
            Step::Answer(router) => self.answer(&router_id(router))?,
            Step::Fault(pick) => {
                let id = self.pick(pick, |claim| claim.pod.is_some() && claim.state == ClaimState::Needed)?;
                self.send(id.router.as_ref()?, FromRouter::PodFault { number: id.number, fault: Fault::Unreachable })?;
                self.oracle.pods.get_mut(self.oracle.claims[&id].pod.as_ref()?)?.must_retire = true;
            }
            Step::Hello(router) => self.hello(&router_id(router)),
            Step::BreakSession(router) => {
                self.ledger.control_stream_ended(now, &self.oracle.routers[&router_id(router)].session)
            }
            Step::Freeze(router) => self.oracle.routers.get_mut(&router_id(router))?.is_frozen = true,
            Step::Began(pick) => {
                let (start, (config, _)) = choose(self.oracle.starts.iter(), pick)?;
                self.ledger.start_took_pod(config.meta.key(), *start);
            }
            Step::Started(pick) => {
                let start = *choose(self.oracle.starts.keys(), pick)?;
                let (config, is_wanted) = self.oracle.starts.remove(&start)?;
                self.ledger.pod_started(now, config.meta.key(), start, pod_of(start), address(1).into());
                let is_outdated = self.oracle.replaced_at.contains_key(&config.revision);
                let pod = Pod {
                    config,
                    must_retire: !is_wanted,
                    may_drain: false,
                    is_spent: false,
                    is_outdated,
                    has_lost_leases: false,
                };
                self.oracle.pods.insert(pod_of(start), pod);
            }
            Step::StartFailed(pick) => {
                let start = *choose(self.oracle.starts.keys(), pick)?;
                let (config, _) = self.oracle.starts.remove(&start)?;
                let error = if pick.is_multiple_of(3) { StartError::Load } else { StartError::NoPod };
                self.ledger.start_failed(now, config.meta.key(), start, error("no".into()));
            }
            Step::PodDied(pick) => {
                let (name, pod) = choose(self.oracle.pods.iter_mut(), pick)?;
                pod.must_retire = true;
                self.ledger.drain(now, pod.config.meta.key(), name, RetireReason::Lost("it died".into()));
            }
            Step::Update(function, limits) => {
                let config = config(FUNCTIONS[function], self.oracle.step.cast_signed(), limits);
                self.replace_revision(config.meta.key(), |pod| !pod.is_outdated);
                self.oracle.routes.insert(config.meta.key().clone(), config.clone());
                self.ledger.set_function(now, config, FunctionSettings::default());
            }
            Step::Delete(function) => {
                self.replace_revision(&key(FUNCTIONS[function]), |_| true);
                self.ledger.remove_function(now, &key(FUNCTIONS[function]));
            }
            Step::Wait(time) => self.wait(millis(time)),
            Step::PauseExecutor => {
                self.now += seconds(30);
                self.oracle.routers.values_mut().for_each(|router| router.last_heard = self.now);
                self.ledger.tick(self.now);
            }
        }
        Some(())
    }

    fn pick(&self, pick: Pick, fits: impl Fn(&Claim) -> bool) -> Option<LeaseId> {
        choose(self.oracle.claims.iter().filter(|(_, claim)| fits(claim)), pick).map(|(id, _)| id.clone())
    }

    fn replace_revision(&mut self, function: &Key, must_retire: fn(&Pod) -> bool) {
        if let Some(config) = self.oracle.routes.remove(function) {
            self.oracle.replaced_at.insert(config.revision.clone(), self.oracle.step);
        }
        for pod in self.oracle.pods.values_mut().filter(|pod| pod.config.meta.key() == function) {
            pod.must_retire |= must_retire(pod);
        }
    }

    fn wait(&mut self, time: Duration) {
        let end = self.now + time;
        while let Some(at) = self.ledger.next_deadline().filter(|at| *at <= end) {
            assert!(at > self.now, "a deadline in the past");
            self.now = at;
            for router in 0..ROUTERS.len() {
                self.send(&router_id(router), heartbeat());
            }
            self.ledger.tick(at);
            self.check_commands();
        }
        self.now = end;
    }

    fn responsive_router(&mut self, router: &RouterId) -> Option<&mut Router> {
        self.oracle.routers.get_mut(router).filter(|router| router.is_connected && !router.is_frozen)
    }

    fn send(&mut self, router: &RouterId, message: FromRouter) -> Option<()> {
        let now = self.now;
        let router = self.responsive_router(router)?;
        router.last_heard = now;
        let session = router.session.clone();
        self.ledger.router_message(now, &session, message);
        Some(())
    }

    fn acquire(&mut self, function: Key, router: Option<usize>) -> Option<()> {
        let mut acquire = Acquire::direct(self.oracle.routes.get(&function)?.meta.clone());
        if let Some(router) = router {
            let router = self.responsive_router(&router_id(router))?;
            router.last_number += 1;
            acquire.router_lease = Some((router.session.clone(), router.last_number));
        }
        let id = self.ledger.acquire(self.now, acquire, None).unwrap();
        self.oracle.claims.insert(id, Claim::new(function, self.oracle.step, self.now));
        Some(())
    }

    fn deliver(&mut self, id: &LeaseId) -> Option<()> {
        if self.oracle.claims[id].has_stream {
            self.ledger.release(self.now, id, Duration::ZERO);
        } else {
            self.send(id.router.as_ref()?, FromRouter::Released { number: id.number, idle: Duration::ZERO })?;
        }
        self.oracle.claims.get_mut(id)?.state = ClaimState::Released;
        self.check_commands();
        assert!(!self.oracle.claims.contains_key(id), "no leak: the release of {id} missed");
        Some(())
    }

    fn break_stream(&mut self, id: &LeaseId) {
        let Some(claim) = self.oracle.claims.get_mut(id) else { return };
        if id.router.is_none() || claim.pod.is_none() {
            claim.state = ClaimState::Releasing;
        }
        self.ledger.stream_ended(self.now, id);
    }

    fn answer(&mut self, id: &RouterId) -> Option<()> {
        let router = self.responsive_router(id)?;
        let last_number = router.last_number;
        let (function, mut owed, round) =
            router.wanted.iter_mut().find_map(|(key, (slots, round))| Some((key.clone(), *slots, round.take()?)))?;
        let mut answer = Answer { function: function.clone(), round, last_number, numbers: vec![], has_idle: false };
        let is_its = |lease: &LeaseId, claim: &Claim| lease.router.as_ref() == Some(id) && claim.function == function;
        for (lease, claim) in self.oracle.claims.iter_mut().filter(|(lease, claim)| is_its(lease, claim)) {
            if claim.state == ClaimState::Idle && owed > 0 {
                claim.state = ClaimState::Releasing;
                owed -= 1;
            }
            answer.has_idle |= claim.state == ClaimState::Idle;
            answer.numbers.extend((claim.state != ClaimState::Releasing).then_some(lease.number));
        }
        self.send(id, FromRouter::Answer(answer))
    }

    fn hello(&mut self, id: &RouterId) {
        let router = self.oracle.routers.entry(id.clone()).or_insert_with(|| Router::new(id, self.now));
        router.session.number += 1;
        router.is_frozen = false;
        router.last_heard = self.now;
        let session = router.session.clone();
        let lost_leases = std::mem::take(&mut router.lost_leases);
        let mut held = BTreeMap::<Key, Vec<_>>::new();
        for (function, number, pod) in &lost_leases {
            held.entry(function.clone()).or_default().push((*number, pod.clone()));
        }
        for (lease, claim) in self.oracle.claims.iter_mut().filter(|(lease, _)| lease.router.as_ref() == Some(id)) {
            if let Some(pod) = claim.pod.clone().filter(|_| claim.state != ClaimState::Releasing) {
                held.entry(claim.function.clone()).or_default().push((lease.number, pod));
                claim.is_moving = std::mem::take(&mut claim.has_stream);
            }
        }
        let holdings = held.into_iter().map(|(function, leases)| Holding { function, leases }).collect();
        self.ledger.hello(self.now, hello_of(session.clone(), holdings)).unwrap();
        for (_, number, _) in lost_leases {
            self.ledger.router_message(self.now, &session, FromRouter::Released { number, idle: Duration::ZERO });
        }
    }
}
