//! Holders, routers and a back end that keep to the protocol, however late.

use std::{collections::BTreeMap, time::Instant};

use super::{
    super::*,
    FUNCTIONS, Pick, ROUTERS, Step,
    judge::{Claim, Judge, Pod, Router, Use},
};
use crate::contract::{Fault, Key};

pub struct World {
    ledger: Ledger,
    judge: Judge,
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
        let mut world = Self { ledger: Ledger::new(now), judge: Judge::default(), now };
        limits.into_iter().enumerate().for_each(|(function, limits)| world.take(Step::Update(function, limits)));
        (0..ROUTERS.len()).for_each(|router| world.take(Step::Hello(router)));
        world
    }

    pub fn take(&mut self, step: Step) {
        self.judge.step += 1;
        self.try_step(step);
        self.settle();
    }

    /// Plain holders let go and routers die. That, and time, must leave only the retained pods.
    pub fn wind_down(mut self) {
        (0..ROUTERS.len()).for_each(|router| self.take(Step::Freeze(router)));
        for id in self.judge.claims.keys().filter(|id| id.router.is_none()).cloned().collect::<Vec<_>>() {
            self.break_stream(&id);
            self.settle();
        }
        self.take(Step::Wait(11_000));
        while !self.judge.starts.is_empty() {
            self.take(Step::Started(0));
        }
        self.take(Step::Wait(20_000));
        assert!(self.judge.claims.is_empty(), "no leak: {:?}", self.judge.claims);
        for route in self.judge.routes.values() {
            let pods = self.judge.pods.values().filter(|pod| pod.route == *route).count();
            assert!(pods <= route.limits.kind.pool_limits().retain_pods as usize, "no leak: idle pods are left");
        }
        (0..FUNCTIONS.len()).for_each(|function| self.take(Step::Delete(function)));
        assert!(self.judge.pods.is_empty());
        let Ledger { functions, deadlines, cx, .. } = self.ledger;
        assert_eq!([functions.len(), deadlines.len(), cx.function_of_lease.len(), cx.routers.len()], [0; 4]);
    }

    fn settle(&mut self) {
        self.ledger.take_commands().into_iter().for_each(|command| self.judge.see(self.now, command));
        self.judge.check_rest(self.now);
    }

    /// `None` if there is nothing for the step to apply to.
    fn try_step(&mut self, step: Step) -> Option<()> {
        let now = self.now;
        match step {
            Step::Acquire { function, router } => self.acquire(key(FUNCTIONS[function]), router)?,
            Step::Finish(pick) => {
                let id = self.pick(pick, |claim| claim.pod.is_some() && claim.state == Use::Needed)?;
                let claim = self.judge.claims.get_mut(&id)?;
                let router = id.router.as_ref().map(|router| &self.judge.routers[router]);
                let is_kept = router.is_some_and(|it| it.wanted.get(&claim.function).is_none_or(|it| it.0 == 0));
                claim.state = if is_kept && !claim.recalled { Use::Idle } else { Use::LetGo };
                claim.since = self.judge.step;
            }
            Step::Reuse(pick) => {
                let id = self.pick(pick, |claim| claim.state == Use::Idle && !claim.recalled)?;
                self.judge.claims.get_mut(&id)?.state = Use::Needed;
            }
            Step::LetGo(pick) => {
                let id = self.pick(pick, |claim| claim.state == Use::Idle || claim.pod.is_none())?;
                self.judge.claims.get_mut(&id)?.state = Use::LetGo;
            }
            Step::Deliver(pick) => self.deliver(&self.pick(pick, |claim| claim.state == Use::LetGo)?)?,
            Step::BreakStream(pick) => self.break_stream(&self.pick(pick, |claim| claim.has_stream)?),
            Step::Answer(router) => self.answer(&router_id(router))?,
            Step::Fault(pick) => {
                let id = self.pick(pick, |claim| claim.pod.is_some() && claim.state == Use::Needed)?;
                self.say(id.router.as_ref()?, FromRouter::PodFault { ticket: id.ticket, fault: Fault::Unreachable })?;
                self.judge.pods.get_mut(self.judge.claims[&id].pod.as_ref()?)?.is_doomed = true;
            }
            Step::Hello(router) => self.hello(&router_id(router)),
            Step::BreakSession(router) => {
                self.ledger.control_stream_ended(now, &self.judge.routers[&router_id(router)].session)
            }
            Step::Freeze(router) => self.judge.routers.get_mut(&router_id(router))?.is_frozen = true,
            Step::Began(pick) => {
                let (start, (route, _)) = choose(self.judge.starts.iter(), pick)?;
                self.ledger.start_began(route.meta.key(), *start);
            }
            Step::Started(pick) => {
                let start = *choose(self.judge.starts.keys(), pick)?;
                let (route, is_wanted) = self.judge.starts.remove(&start)?;
                self.ledger.pod_started(now, route.meta.key(), start, pod_of(start), address(1).into());
                let is_outdated = self.judge.replaced_at.contains_key(&route.revision);
                let pod = Pod { route, is_doomed: !is_wanted, is_spent: false, is_outdated, has_orphans: false };
                self.judge.pods.insert(pod_of(start), pod);
            }
            Step::StartFailed(pick) => {
                let start = *choose(self.judge.starts.keys(), pick)?;
                let (route, _) = self.judge.starts.remove(&start)?;
                let error = if pick.is_multiple_of(3) { StartError::Load } else { StartError::NoPod };
                self.ledger.start_failed(now, route.meta.key(), start, error("no".into()));
            }
            Step::PodDied(pick) => {
                let (name, pod) = choose(self.judge.pods.iter_mut(), pick)?;
                pod.is_doomed = true;
                self.ledger.drain(now, pod.route.meta.key(), name, RetireReason::Lost("it died".into()));
            }
            Step::Update(function, limits) => {
                let route = route(FUNCTIONS[function], self.judge.step.cast_signed(), limits);
                self.forget(route.meta.key(), |pod| !pod.is_outdated);
                self.judge.routes.insert(route.meta.key().clone(), route.clone());
                self.ledger.set_function(now, route);
            }
            Step::Delete(function) => {
                self.forget(&key(FUNCTIONS[function]), |_| true);
                self.ledger.remove_function(now, &key(FUNCTIONS[function]));
            }
            Step::Wait(time) => self.wait(millis(time)),
            Step::PauseExecutor => {
                self.now += seconds(30);
                self.judge.routers.values_mut().for_each(|router| router.last_heard = self.now);
                self.ledger.tick(self.now);
            }
        }
        Some(())
    }

    fn pick(&self, pick: Pick, fits: impl Fn(&Claim) -> bool) -> Option<LeaseId> {
        choose(self.judge.claims.iter().filter(|(_, claim)| fits(claim)), pick).map(|(id, _)| id.clone())
    }

    fn forget(&mut self, function: &Key, is_doomed: fn(&Pod) -> bool) {
        if let Some(route) = self.judge.routes.remove(function) {
            self.judge.replaced_at.insert(route.revision.clone(), self.judge.step);
        }
        for pod in self.judge.pods.values_mut().filter(|pod| pod.route.meta.key() == function) {
            pod.is_doomed |= is_doomed(pod);
        }
    }

    fn wait(&mut self, time: Duration) {
        let end = self.now + time;
        while let Some(at) = self.ledger.next_deadline().filter(|at| *at <= end) {
            assert!(at > self.now, "a deadline in the past");
            self.now = at;
            for router in 0..ROUTERS.len() {
                self.say(&router_id(router), heartbeat());
            }
            self.ledger.tick(at);
            self.settle();
        }
        self.now = end;
    }

    fn awake(&mut self, router: &RouterId) -> Option<&mut Router> {
        self.judge.routers.get_mut(router).filter(|router| router.is_connected && !router.is_frozen)
    }

    fn say(&mut self, router: &RouterId, message: FromRouter) -> Option<()> {
        let now = self.now;
        let router = self.awake(router)?;
        router.last_heard = now;
        let session = router.session.clone();
        self.ledger.router_message(now, &session, message);
        Some(())
    }

    fn acquire(&mut self, function: Key, router: Option<usize>) -> Option<()> {
        let mut acquire =
            Acquire { trace: None, function: self.judge.routes.get(&function)?.meta.clone(), holder: None };
        if let Some(router) = router {
            let router = self.awake(&router_id(router))?;
            router.last_ticket += 1;
            acquire.holder = Some((router.session.clone(), router.last_ticket));
        }
        let id = self.ledger.acquire(self.now, acquire, None).unwrap();
        self.judge.claims.insert(id, Claim::new(function, self.judge.step, self.now));
        Some(())
    }

    fn deliver(&mut self, id: &LeaseId) -> Option<()> {
        if self.judge.claims[id].has_stream {
            self.ledger.release(self.now, id, Duration::ZERO);
        } else {
            self.say(id.router.as_ref()?, FromRouter::Released { ticket: id.ticket, idle: Duration::ZERO })?;
        }
        self.judge.claims.get_mut(id)?.state = Use::Released;
        self.settle();
        assert!(!self.judge.claims.contains_key(id), "no leak: the release of {id} missed");
        Some(())
    }

    fn break_stream(&mut self, id: &LeaseId) {
        let Some(claim) = self.judge.claims.get_mut(id) else { return };
        if id.router.is_none() || claim.pod.is_none() {
            claim.state = Use::LetGo;
        }
        self.ledger.stream_ended(self.now, id);
    }

    fn answer(&mut self, id: &RouterId) -> Option<()> {
        let router = self.awake(id)?;
        let last_ticket = router.last_ticket;
        let (function, mut owed, round) =
            router.wanted.iter_mut().find_map(|(key, (slots, round))| Some((key.clone(), *slots, round.take()?)))?;
        let mut answer = Answer { function: function.clone(), round, last_ticket, tickets: vec![], has_idle: false };
        let is_its = |lease: &LeaseId, claim: &Claim| lease.router.as_ref() == Some(id) && claim.function == function;
        for (lease, claim) in self.judge.claims.iter_mut().filter(|(lease, claim)| is_its(lease, claim)) {
            if claim.state == Use::Idle && owed > 0 {
                (claim.state, owed) = (Use::LetGo, owed - 1);
            }
            answer.has_idle |= claim.state == Use::Idle;
            answer.tickets.extend((claim.state != Use::LetGo).then_some(lease.ticket));
        }
        self.say(id, FromRouter::Answer(answer))
    }

    fn hello(&mut self, id: &RouterId) {
        let router = self.judge.routers.entry(id.clone()).or_insert_with(|| Router::new(id, self.now));
        router.session.number += 1;
        (router.is_frozen, router.last_heard) = (false, self.now);
        let session = router.session.clone();
        let orphans = std::mem::take(&mut router.orphans);
        let mut held = BTreeMap::<Key, Vec<_>>::new();
        for (function, ticket, pod) in &orphans {
            held.entry(function.clone()).or_default().push((*ticket, pod.clone()));
        }
        for (lease, claim) in self.judge.claims.iter_mut().filter(|(lease, _)| lease.router.as_ref() == Some(id)) {
            if let Some(pod) = claim.pod.clone().filter(|_| claim.state != Use::LetGo) {
                held.entry(claim.function.clone()).or_default().push((lease.ticket, pod));
                claim.is_moving = std::mem::take(&mut claim.has_stream);
            }
        }
        let holdings = held.into_iter().map(|(function, leases)| Holding { function, leases }).collect();
        self.ledger.hello(self.now, Hello { session: session.clone(), holdings }).unwrap();
        for (_, ticket, _) in orphans {
            self.ledger.router_message(self.now, &session, FromRouter::Released { ticket, idle: Duration::ZERO });
        }
    }
}
