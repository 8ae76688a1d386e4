//! Plays a router's executor client and proxy around its real slot logic.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    Bug,
    executor::index_of,
    network::{Connection, FromExecutor, ToExecutor},
    plan::{FUNCTIONS, QUEUE_TIMEOUT},
    world::{Event, World, millis},
};
use crate::{
    contract::{
        ExpiredTerms, Fault, FromRouter, FunctionConfig, Generation, Grant, Hello, LeaseEvent, LeaseNumber, PodName,
        RouterId, Session, StickyKey, TermStatus, ToRouter,
    },
    router::slots::{Effect, Policy, Slots, TICK, WaiterId},
};

const REDIAL: Duration = Duration::from_millis(250);
const MAX_RETRIES: u32 = 5;

pub struct Router {
    pub id: RouterId,
    pub incarnation: usize,
    pub frozen_until: Instant,
    pub partitioned_until: Instant,
    pub connection: Option<usize>,
    /// Whether its executor's term has expired, as far as it has been told.
    is_term_expired: bool,
    fallbacks: ExpiredTerms,
    remembered_routers: Vec<RouterId>,
    pub policy: Arc<Policy>,
    pub functions: [Option<Function>; FUNCTIONS.len()],
    ticks: u64,
}

pub struct Function {
    pub slots: Slots,
    pub config: Arc<FunctionConfig>,
    pub leases: BTreeMap<LeaseNumber, Lease>,
    /// The request that each waiter stands for.
    pub waiters: BTreeMap<WaiterId, usize>,
    /// How many leases it was asked for and has not released since.
    pub leases_owed: u32,
}

#[derive(Default)]
pub struct Lease {
    pub has_stream: bool,
    /// The grant, and when it arrived.
    pub grant: Option<(Arc<Grant>, Instant)>,
    /// More than one only if it is shared.
    pub requests: u32,
    pub was_used: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Waiting(WaiterId),
    Dialing(LeaseNumber),
    Sent(LeaseNumber),
    Over(Instant),
}

#[derive(Clone, Copy)]
pub struct Request {
    pub router: usize,
    pub function: usize,
    /// What its router knew of the function when it arrived.
    pub generation: Option<Generation>,
    pub key: Option<StickyKey>,
    pub work: Duration,
    pub stage: Stage,
    pub waiting_since: Instant,
    pub has_run: bool,
    retries: u32,
}

pub fn pod_of(router: usize) -> PodName {
    PodName::new(format!("router-{router}")).unwrap()
}

impl World {
    pub fn new_router(&mut self, router: usize, incarnation: usize) -> Router {
        let lease_keep = self.pick([None, None, None, Some(Duration::ZERO), Some(millis(200))]);
        let policy = Arc::new(Policy::new(lease_keep, QUEUE_TIMEOUT));
        let phase = millis(self.rng.u64(1..100));
        self.after(phase, Event::Dial { router, incarnation });
        self.after(phase, Event::RouterTick { router, incarnation });
        let id = RouterId::new(format!("router-{router}-{incarnation}")).unwrap();
        Router {
            id,
            incarnation,
            frozen_until: self.now,
            partitioned_until: self.now,
            connection: None,
            is_term_expired: false,
            fallbacks: ExpiredTerms::Any,
            remembered_routers: Vec::new(),
            policy,
            functions: Default::default(),
            ticks: 0,
        }
    }

    /// Restarts a router. The requests that it had sent to pods go on running.
    pub fn replace_router(&mut self, router: usize, is_orderly: bool) {
        let is_busy = self.routers[router].functions.iter().flatten().any(|function| function.slots.is_busy());
        if let Some(connection) = self.routers[router].connection {
            if is_orderly && !is_busy {
                self.send_to_executor(connection, ToExecutor::Control(FromRouter::Goodbye));
            }
            self.send_to_executor(connection, ToExecutor::Closed);
        }
        for request in self.requests.iter_mut().filter(|request| request.router == router) {
            request.stage = Stage::Over(self.now);
        }
        self.routers[router] = self.new_router(router, self.routers[router].incarnation + 1);
    }

    pub fn function(&mut self, router: usize, function: usize) -> &mut Function {
        self.routers[router].functions[function].as_mut().unwrap()
    }

    fn slots<T>(&mut self, router: usize, function: usize, event: impl FnOnce(&mut Slots, Instant) -> T) -> Option<T> {
        let result = event(&mut self.routers[router].functions[function].as_mut()?.slots, self.now);
        self.run_effects(router, function);
        Some(result)
    }

    fn router_sends(&mut self, router: usize, message: ToExecutor) {
        if let Some(connection) = self.routers[router].connection {
            self.send_to_executor(connection, message);
        }
    }

    fn run_effects(&mut self, router: usize, function: usize) {
        while let Some(effect) = self.function(router, function).slots.next_effect() {
            self.log((router, function, &effect));
            let state = self.function(router, function);
            match effect {
                Effect::Acquire { number, sticky, .. } => {
                    state.leases.insert(number, Lease { has_stream: true, ..Lease::default() });
                    let meta = state.config.meta.clone();
                    let sticky = sticky.filter(|_| self.bug != Some(Bug::KeyIsDropped));
                    self.router_sends(router, ToExecutor::Acquire(number, meta, sticky));
                }
                Effect::Release { number, idle } => {
                    let lease = state.leases.remove(&number).unwrap();
                    assert!(lease.requests == 0, "safe: lease {number} is released under its request");
                    state.leases_owed = state.leases_owed.saturating_sub(1);
                    let on_control = ToExecutor::Control(FromRouter::Released { number, idle });
                    self.router_sends(
                        router,
                        if lease.has_stream { ToExecutor::Release(number, idle) } else { on_control },
                    );
                }
                Effect::Serve { waiter, number } => {
                    let request = state.waiters.remove(&waiter).expect("at most once: a waiter is served twice");
                    // A lease on old code skips retries, because they may have arrived after that code was replaced.
                    let is_old = state.leases[&number].grant.as_ref().unwrap().0.revision != state.config.revision;
                    let passed = state.waiters.range(..waiter).filter(|(id, _)| !is_old || **id > 0);
                    let passed: Vec<_> = passed.map(|(_, request)| *request).collect();
                    assert!(passed.iter().all(|it| self.may_be_passed(*it)), "fair: a waiter is served out of order");
                    self.assign_lease(request, number);
                }
                Effect::Refuse { waiter, error: refusal } => {
                    let request = state.waiters.remove(&waiter).expect("at most once: a waiter is answered twice");
                    self.check_refusal(request, &refusal);
                    self.requests[request].stage = Stage::Over(self.now);
                }
                Effect::Send(message) => self.router_sends(router, ToExecutor::Control(message)),
                Effect::Reconnect => {
                    let connection = self.routers[router].connection.unwrap();
                    self.after(Duration::ZERO, Event::FromExecutor(connection, FromExecutor::Closed));
                }
            }
        }
    }

    /// The leader, if the router can reach it.
    fn find_leader(&self, router: usize) -> Option<usize> {
        self.leader().filter(|_| self.routers[router].partitioned_until <= self.now)
    }

    pub fn dial(&mut self, router: usize) {
        let fallbacks = self.routers[router].fallbacks;
        let expired = self.executors.iter().enumerate().filter(|(_, it)| it.ledger.is_some() && !it.is_leading());
        let expired: Vec<_> =
            expired.map(|(index, _)| index).filter(|index| fallbacks.contains(*index as u64)).collect();
        let Some(executor) = self.find_leader(router).or_else(|| self.rng.choice(expired)) else {
            return self.after(REDIAL, Event::Dial { router, incarnation: self.routers[router].incarnation });
        };
        let term = TermStatus { id: executor as u64, is_expired: !self.executors[executor].is_leading() };
        let connection = self.connections.len();
        let dialer = &mut self.routers[router];
        if self.bug != Some(Bug::RouterGoesBack) {
            dialer.fallbacks = ExpiredTerms::after_hello_to(Some(term));
        }
        dialer.is_term_expired = term.is_expired;
        dialer.connection = Some(connection);
        let session = Session { router: dialer.id.clone(), number: connection as u64 + 1 };
        let hello = Hello {
            session: session.clone(),
            holdings: dialer.functions.iter().flatten().filter_map(|function| function.slots.holding()).collect(),
            term: Some(term.id),
            remembered_routers: dialer.remembered_routers.clone(),
            pod: Some(pod_of(router)),
        };
        self.connections.push(Connection::new(router, executor, session));
        self.send_to_executor(connection, ToExecutor::Hello(hello));
    }

    fn leave_if_another_leads(&mut self, router: usize) {
        let Router { connection: Some(connection), is_term_expired: true, .. } = self.routers[router] else { return };
        if self.find_leader(router).is_some_and(|leader| leader != self.connections[connection].executor) {
            self.after(Duration::ZERO, Event::FromExecutor(connection, FromExecutor::Closed));
        }
    }

    pub fn router_receives(&mut self, connection: usize, message: FromExecutor) {
        let Connection { router, is_cut, .. } = self.connections[connection];
        if self.routers[router].connection != Some(connection) || (is_cut && !matches!(message, FromExecutor::Closed)) {
            return;
        }
        match message {
            FromExecutor::Control(ToRouter::Welcome) => {
                (0..FUNCTIONS.len()).for_each(|function| self.slots(router, function, Slots::welcomed).unwrap_or(()));
                self.send_to_executor(connection, ToExecutor::WatchRoutes);
            }
            FromExecutor::Control(ToRouter::Wanted { function, demand, round }) => {
                self.function(router, index_of(&function)).leases_owed = demand.leases_wanted;
                self.slots(router, index_of(&function), |slots, now| slots.wanted(now, demand, round));
            }
            FromExecutor::Control(ToRouter::ServingPods { function, pods }) => {
                self.slots(router, index_of(&function), |slots, now| slots.set_serving_pods(now, pods));
            }
            FromExecutor::Control(ToRouter::PodsWanted { .. }) if self.bug == Some(Bug::WantedPodIsKept) => {}
            FromExecutor::Control(ToRouter::PodsWanted { function, pods }) => {
                self.slots(router, index_of(&function), |slots, now| slots.pods_wanted(now, pods));
            }
            FromExecutor::Control(ToRouter::Recalled { function, number }) => {
                self.slots(router, index_of(&function), |slots, now| {
                    slots.lease_event(now, number, LeaseEvent::Recalled)
                });
            }
            FromExecutor::Control(ToRouter::ReportUsage { .. }) => {}
            FromExecutor::Control(ToRouter::TermChanged { is_expired }) => {
                self.routers[router].is_term_expired = is_expired
            }
            FromExecutor::Control(ToRouter::RememberRouters { serial, routers }) => {
                self.routers[router].remembered_routers = routers;
                self.send_to_executor(connection, ToExecutor::Control(FromRouter::RoutersRemembered { serial }));
            }
            FromExecutor::Route(function, None) => drop(self.slots(router, function, Slots::remove)),
            FromExecutor::Route(function, Some(config)) => self.set_config(router, function, config),
            FromExecutor::Lease(function, number, event) => {
                let now = self.now;
                if let (LeaseEvent::Granted(grant), Some(lease)) =
                    (&event, self.function(router, function).leases.get_mut(&number))
                {
                    lease.grant = Some((grant.clone(), now));
                }
                self.slots(router, function, |slots, now| slots.lease_event(now, number, event));
            }
            FromExecutor::Closed => {
                for function in self.routers[router].functions.iter_mut().flatten() {
                    function.slots.disconnected();
                    function.leases_owed = 0;
                    function.leases.retain(|_, lease| lease.grant.is_some());
                    function.leases.values_mut().for_each(|lease| lease.has_stream = false);
                }
                self.send_to_executor(connection, ToExecutor::Closed);
                self.routers[router].connection = None;
                self.after(REDIAL, Event::Dial { router, incarnation: self.routers[router].incarnation });
            }
        }
    }

    fn set_config(&mut self, router: usize, function: usize, config: Arc<FunctionConfig>) {
        let Router { functions, policy, .. } = &mut self.routers[router];
        let new = || {
            let mut slots = Slots::new(policy.clone(), config.clone());
            slots.welcomed(self.now);
            Function {
                slots,
                config: config.clone(),
                leases: BTreeMap::new(),
                waiters: BTreeMap::new(),
                leases_owed: 0,
            }
        };
        functions[function].get_or_insert_with(new).config = config.clone();
        self.slots(router, function, |slots, now| slots.set_config(now, config));
    }

    pub fn tick_router(&mut self, router: usize) {
        self.routers[router].ticks += 1;
        let is_heartbeat = self.routers[router].ticks.is_multiple_of(10);
        let mut functions = Vec::new();
        for function in 0..FUNCTIONS.len() {
            if self.routers[router].functions[function].as_ref().is_some_and(|it| !it.slots.is_at_rest()) {
                self.slots(router, function, Slots::tick);
                self.check_wait_times(router, function);
                self.check_progress(router, function);
                functions.extend(is_heartbeat.then(|| self.slots(router, function, Slots::usage)).flatten().flatten());
            }
        }
        if self.routers[router].ticks.is_multiple_of(5) {
            self.leave_if_another_leads(router);
        }
        if is_heartbeat {
            self.router_sends(router, ToExecutor::Control(FromRouter::Usage { functions, reply_to: None }));
        }
        self.after(TICK, Event::RouterTick { router, incarnation: self.routers[router].incarnation });
    }

    pub fn arrive(&mut self, router: usize, function: usize, work: Duration, cancel_after: Option<u64>) {
        let request = self.requests.len();
        let stage = Stage::Over(self.now);
        let waiting_since = self.now;
        let generation = self.routers[router].functions[function].as_ref().map(|state| state.config.meta.generation());
        let key = self.random_key(router, function);
        self.requests.push(Request {
            router,
            function,
            generation,
            key,
            work,
            stage,
            waiting_since,
            has_run: false,
            retries: 0,
        });
        cancel_after.into_iter().for_each(|cancel_after| self.after(millis(cancel_after), Event::Cancel(request)));
        self.request_slot(request);
    }

    fn request_slot(&mut self, request: usize) {
        let Request { router, function, key, retries, .. } = self.requests[request];
        let now = self.now;
        let Some(state) = &mut self.routers[router].functions[function] else { return };
        if let Some(number) = state.slots.take(now, key, None) {
            let passed: Vec<_> = state.waiters.values().copied().collect();
            assert!(passed.iter().all(|it| self.may_be_passed(*it)), "fair: a newcomer overtakes those who wait");
            return self.assign_lease(request, number);
        }
        if let Ok(waiter) = state.slots.wait(now, retries > 0, key, None) {
            state.waiters.insert(waiter, request);
            self.requests[request].stage = Stage::Waiting(waiter);
            self.requests[request].waiting_since = now;
            if key.is_none() {
                self.check_new_waiter(router, function);
            }
            self.run_effects(router, function);
        }
    }

    fn assign_lease(&mut self, request: usize, number: LeaseNumber) {
        self.check_lease_use(request, number);
        self.requests[request].stage = Stage::Dialing(number);
        let dial = Duration::from_micros(self.pick([0, 0, 0, 1500]));
        self.after(dial, Event::Send(request));
    }

    /// A request that has been sent keeps its slot.
    pub fn cancel(&mut self, request: usize) {
        let Request { router, function, stage, .. } = self.requests[request];
        match stage {
            Stage::Waiting(waiter) => {
                self.function(router, function).waiters.remove(&waiter);
                self.requests[request].stage = Stage::Over(self.now);
                assert_eq!(self.slots(router, function, |slots, now| slots.cancel(now, waiter)), Some(true));
            }
            Stage::Dialing(_) => self.finish(request, None),
            Stage::Sent(_) | Stage::Over(_) => {}
        }
    }

    pub fn send(&mut self, request: usize) {
        let Request { router, function, stage: Stage::Dialing(number), .. } = self.requests[request] else { return };
        let (grant, _) = self.function(router, function).leases[&number].grant.clone().unwrap();
        if self.call_pod(&grant.pod, request) {
            self.requests[request].stage = Stage::Sent(number);
            return self.after(self.pods[&grant.pod].config.limits.function_timeout, Event::Deadline(request));
        }
        self.finish(request, Some(Fault::Unreachable));
        self.requests[request].retries += 1;
        if self.requests[request].retries < MAX_RETRIES {
            self.request_slot(request);
        }
    }

    pub fn finish(&mut self, request: usize, fault: Option<Fault>) {
        let Request { router, function, stage, .. } = self.requests[request];
        let (Stage::Dialing(number) | Stage::Sent(number)) = stage else { return };
        self.requests[request].stage = Stage::Over(self.now);
        let lease = self.function(router, function).leases.get_mut(&number).unwrap();
        lease.requests -= 1;
        let others = lease.requests;
        let ends = if self.bug == Some(Bug::SharedLeaseEndsEarly) { 1 + others } else { 1 };
        for _ in 0..ends {
            self.slots(router, function, |slots, now| slots.finish(now, number, fault));
        }
    }
}
