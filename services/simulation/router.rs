//! What a router's link and proxy do around its slots.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::AtomicU64},
    time::{Duration, Instant},
};

use super::{
    executor::index_of,
    network::{Connection, Down, Up},
    plan::{FUNCTIONS, QUEUE_TIMEOUT},
    world::{Event, World, millis},
};
use crate::{
    contract::{
        Fault, FromRouter, FunctionRoute, Generation, Grant, Hello, LeaseEvent, RouterId, Session, Ticket, ToRouter,
    },
    router::slots::{Effect, Policy, Slots, TICK, WaiterId},
};

const REDIAL: Duration = Duration::from_millis(250);
const MAX_SETBACKS: u32 = 5;

pub struct Router {
    pub id: RouterId,
    pub life: usize,
    pub frozen_until: Instant,
    pub connection: Option<usize>,
    pub policy: Arc<Policy>,
    pub functions: [Option<Function>; FUNCTIONS.len()],
    ticks: u64,
}

pub struct Function {
    pub slots: Slots,
    pub route: Arc<FunctionRoute>,
    pub leases: BTreeMap<Ticket, Lease>,
    /// With their requests.
    pub waiters: BTreeMap<WaiterId, usize>,
    /// How many leases it was asked for and has not released since.
    pub owes: u32,
}

#[derive(Default)]
pub struct Lease {
    pub has_stream: bool,
    /// With its time.
    pub grant: Option<(Arc<Grant>, Instant)>,
    pub is_busy: bool,
    pub was_used: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Waiting(WaiterId),
    Dialing(Ticket),
    Sent(Ticket),
    Over(Instant),
}

#[derive(Clone, Copy)]
pub struct Request {
    pub router: usize,
    pub function: usize,
    /// What its router knew of the function when it arrived.
    pub generation: Option<Generation>,
    pub work: Duration,
    pub stage: Stage,
    pub waiting_since: Instant,
    pub has_run: bool,
    setbacks: u32,
}

impl World {
    pub fn new_router(&mut self, router: usize, life: usize) -> Router {
        let lease_keep = self.pick([None, None, None, Some(Duration::ZERO), Some(millis(200))]);
        let policy = Arc::new(Policy { lease_keep, queue_timeout: QUEUE_TIMEOUT, last_ticket: AtomicU64::new(0) });
        let phase = millis(self.rng.u64(1..100));
        self.after(phase, Event::Dial { router, life });
        self.after(phase, Event::RouterTick { router, life });
        let id = RouterId::new(format!("router-{router}-{life}")).unwrap();
        Router { id, life, frozen_until: self.now, connection: None, policy, functions: Default::default(), ticks: 0 }
    }

    /// What it had sent to pods goes on running.
    pub fn replace_router(&mut self, router: usize, is_orderly: bool) {
        let is_busy = self.routers[router].functions.iter().flatten().any(|function| function.slots.is_busy());
        if let Some(connection) = self.routers[router].connection {
            if is_orderly && !is_busy {
                self.send_up(connection, Up::Control(FromRouter::Goodbye));
            }
            self.send_up(connection, Up::Closed);
        }
        for request in self.requests.iter_mut().filter(|request| request.router == router) {
            request.stage = Stage::Over(self.now);
        }
        self.routers[router] = self.new_router(router, self.routers[router].life + 1);
    }

    pub fn function(&mut self, router: usize, function: usize) -> &mut Function {
        self.routers[router].functions[function].as_mut().unwrap()
    }

    fn slots<T>(&mut self, router: usize, function: usize, event: impl FnOnce(&mut Slots, Instant) -> T) -> Option<T> {
        let result = event(&mut self.routers[router].functions[function].as_mut()?.slots, self.now);
        self.carry_out_effects(router, function);
        Some(result)
    }

    fn tell(&mut self, router: usize, message: Up) {
        if let Some(connection) = self.routers[router].connection {
            self.send_up(connection, message);
        }
    }

    fn carry_out_effects(&mut self, router: usize, function: usize) {
        while let Some(effect) = self.function(router, function).slots.next_effect() {
            self.note((router, function, &effect));
            let ours = self.function(router, function);
            match effect {
                Effect::Acquire { ticket, .. } => {
                    ours.leases.insert(ticket, Lease { has_stream: true, ..Lease::default() });
                    let meta = ours.route.meta.clone();
                    self.tell(router, Up::Acquire(ticket, meta));
                }
                Effect::Release { ticket, idle } => {
                    let lease = ours.leases.remove(&ticket).unwrap();
                    assert!(!lease.is_busy, "safe: lease {ticket} is released under its request");
                    ours.owes = ours.owes.saturating_sub(1);
                    let on_control = Up::Control(FromRouter::Released { ticket, idle });
                    self.tell(router, if lease.has_stream { Up::Release(ticket, idle) } else { on_control });
                }
                Effect::Serve { waiter, ticket } => {
                    let request = ours.waiters.remove(&waiter).expect("at most once: a waiter is served twice");
                    // Old code passes over retries, which may have come after it was replaced.
                    let is_old = ours.leases[&ticket].grant.as_ref().unwrap().0.revision != ours.route.revision;
                    let passed = ours.waiters.range(..waiter).find(|(id, _)| !is_old || **id > 0);
                    assert_eq!(passed, None, "fair: a waiter is served out of order");
                    self.lend(request, ticket);
                }
                Effect::Refuse { waiter, refusal } => {
                    let request = ours.waiters.remove(&waiter).expect("at most once: a waiter is answered twice");
                    self.judge_refusal(request, &refusal);
                    self.requests[request].stage = Stage::Over(self.now);
                }
                Effect::Tell(message) => self.tell(router, Up::Control(message)),
                Effect::Reconnect => {
                    let connection = self.routers[router].connection.unwrap();
                    self.after(Duration::ZERO, Event::Down(connection, Down::Closed));
                }
            }
        }
    }

    pub fn dial(&mut self, router: usize) {
        if self.executor.ledger.is_none() {
            return self.after(REDIAL, Event::Dial { router, life: self.routers[router].life });
        }
        let connection = self.connections.len();
        let dialer = &mut self.routers[router];
        let session = Session { router: dialer.id.clone(), number: connection as u64 + 1 };
        let holdings = dialer.functions.iter().flatten().filter_map(|function| function.slots.holding()).collect();
        dialer.connection = Some(connection);
        self.connections.push(Connection::new(router, session.clone()));
        self.send_up(connection, Up::Hello(Hello { session, holdings }));
    }

    pub fn router_hears(&mut self, connection: usize, message: Down) {
        let Connection { router, is_cut, .. } = self.connections[connection];
        if self.routers[router].connection != Some(connection) || (is_cut && !matches!(message, Down::Closed)) {
            return;
        }
        match message {
            Down::Control(ToRouter::Welcome) => {
                (0..FUNCTIONS.len()).for_each(|function| self.slots(router, function, Slots::welcomed).unwrap_or(()));
                self.send_up(connection, Up::WatchRoutes);
            }
            Down::Control(ToRouter::Wanted { function, demand, round }) => {
                self.function(router, index_of(&function)).owes = demand.slots;
                self.slots(router, index_of(&function), |slots, now| slots.wanted(now, demand, round));
            }
            Down::Control(ToRouter::Recalled { function, ticket }) => {
                self.slots(router, index_of(&function), |slots, now| {
                    slots.lease_event(now, ticket, LeaseEvent::Recalled)
                });
            }
            Down::Control(ToRouter::ReportUsage { .. }) => {}
            Down::Route(function, None) => drop(self.slots(router, function, Slots::remove)),
            Down::Route(function, Some(route)) => self.set_route(router, function, route),
            Down::Lease(function, ticket, event) => {
                let now = self.now;
                if let (LeaseEvent::Granted(grant), Some(lease)) =
                    (&event, self.function(router, function).leases.get_mut(&ticket))
                {
                    lease.grant = Some((grant.clone(), now));
                }
                self.slots(router, function, |slots, now| slots.lease_event(now, ticket, event));
            }
            Down::Closed => {
                for function in self.routers[router].functions.iter_mut().flatten() {
                    function.slots.disconnected();
                    function.owes = 0;
                    function.leases.retain(|_, lease| lease.grant.is_some());
                    function.leases.values_mut().for_each(|lease| lease.has_stream = false);
                }
                self.send_up(connection, Up::Closed);
                self.routers[router].connection = None;
                self.after(REDIAL, Event::Dial { router, life: self.routers[router].life });
            }
        }
    }

    fn set_route(&mut self, router: usize, function: usize, route: Arc<FunctionRoute>) {
        let Router { functions, policy, .. } = &mut self.routers[router];
        let new = || {
            let mut slots = Slots::new(policy.clone(), route.clone());
            slots.welcomed(self.now);
            Function { slots, route: route.clone(), leases: BTreeMap::new(), waiters: BTreeMap::new(), owes: 0 }
        };
        functions[function].get_or_insert_with(new).route = route.clone();
        self.slots(router, function, |slots, now| slots.set_route(now, route));
    }

    pub fn tick_router(&mut self, router: usize) {
        self.routers[router].ticks += 1;
        let is_heartbeat = self.routers[router].ticks.is_multiple_of(10);
        let mut functions = Vec::new();
        for function in 0..FUNCTIONS.len() {
            if self.routers[router].functions[function].as_ref().is_some_and(|it| !it.slots.is_at_rest()) {
                self.slots(router, function, Slots::tick);
                self.judge_waits(router, function);
                functions.extend(is_heartbeat.then(|| self.slots(router, function, Slots::usage)).flatten().flatten());
            }
        }
        if is_heartbeat {
            self.tell(router, Up::Control(FromRouter::Usage { functions, reply_to: None }));
        }
        self.after(TICK, Event::RouterTick { router, life: self.routers[router].life });
    }

    pub fn arrive(&mut self, router: usize, function: usize, work: Duration, patience: Option<u64>) {
        let request = self.requests.len();
        let stage = Stage::Over(self.now);
        let waiting_since = self.now;
        let generation = self.routers[router].functions[function].as_ref().map(|ours| ours.route.meta.generation());
        self.requests.push(Request {
            router,
            function,
            generation,
            work,
            stage,
            waiting_since,
            has_run: false,
            setbacks: 0,
        });
        patience.into_iter().for_each(|patience| self.after(millis(patience), Event::Cancel(request)));
        self.seek_slot(request);
    }

    fn seek_slot(&mut self, request: usize) {
        let Request { router, function, setbacks, .. } = self.requests[request];
        let now = self.now;
        let Some(ours) = &mut self.routers[router].functions[function] else { return };
        if let Some(ticket) = ours.slots.take(now, None) {
            assert!(ours.waiters.is_empty(), "fair: a newcomer overtakes those who wait");
            return self.lend(request, ticket);
        }
        if let Ok(waiter) = ours.slots.wait(now, setbacks > 0, None) {
            ours.waiters.insert(waiter, request);
            (self.requests[request].stage, self.requests[request].waiting_since) = (Stage::Waiting(waiter), now);
            self.judge_wait_begins(router, function);
            self.carry_out_effects(router, function);
        }
    }

    fn lend(&mut self, request: usize, ticket: Ticket) {
        self.judge_use(request, ticket);
        self.requests[request].stage = Stage::Dialing(ticket);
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
        let Request { router, function, stage: Stage::Dialing(ticket), .. } = self.requests[request] else { return };
        let (grant, _) = self.function(router, function).leases[&ticket].grant.clone().unwrap();
        if self.call_pod(&grant.pod, request) {
            self.requests[request].stage = Stage::Sent(ticket);
            return self.after(self.pods[&grant.pod].route.limits.function_timeout, Event::Deadline(request));
        }
        self.finish(request, Some(Fault::Unreachable));
        self.requests[request].setbacks += 1;
        if self.requests[request].setbacks < MAX_SETBACKS {
            self.seek_slot(request);
        }
    }

    pub fn finish(&mut self, request: usize, fault: Option<Fault>) {
        let Request { router, function, stage, .. } = self.requests[request];
        let (Stage::Dialing(ticket) | Stage::Sent(ticket)) = stage else { return };
        self.requests[request].stage = Stage::Over(self.now);
        self.function(router, function).leases.get_mut(&ticket).unwrap().is_busy = false;
        self.slots(router, function, |slots, now| slots.finish(now, ticket, fault));
    }
}
