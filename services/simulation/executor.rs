//! Plays the executor's driver and gRPC server around the real ledger, with a back end whose pods survive a restart.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    Bug,
    network::{FromExecutor, ToExecutor},
    plan::{FUNCTIONS, LONGEST_START},
    pods::Pod,
    world::{Event, World, millis},
};
use crate::{
    contract::{
        Acquire, FromRouter, FunctionConfig, FunctionKind, Key, LeaseEvent, LeaseId, PodName, RouterId, ToRouter,
    },
    executor::{
        backend::{Endpoint, StartError},
        ledger::{AdoptedPod, Command, Ledger, RetireReason, Start, StartId},
    },
    testing::key,
};

pub struct Executor {
    /// `None` while it is down.
    pub ledger: Option<Ledger>,
    pub incarnation: usize,
    pub frozen_until: Instant,
    pub starts: BTreeMap<StartId, Arc<FunctionConfig>>,
    /// The catalog as this executor has read it.
    pub routes: [Option<Arc<FunctionConfig>>; FUNCTIONS.len()],
    /// The open lease streams, each with its connection and function.
    streams: BTreeMap<LeaseId, (usize, usize)>,
    sessions: BTreeMap<RouterId, usize>,
    /// Survives a restart of the executor.
    stored_routers: BTreeSet<RouterId>,
    next_tick: Option<Instant>,
}

impl Executor {
    pub fn new(now: Instant) -> Self {
        Self {
            ledger: None,
            incarnation: 0,
            frozen_until: now,
            starts: BTreeMap::new(),
            routes: Default::default(),
            streams: BTreeMap::new(),
            sessions: BTreeMap::new(),
            stored_routers: BTreeSet::new(),
            next_tick: None,
        }
    }
}

pub fn index_of(function: &Key) -> usize {
    FUNCTIONS.iter().position(|name| *name == function.name.as_str()).unwrap()
}

fn endpoint() -> Endpoint {
    SocketAddr::from(([127, 0, 0, 1], 1)).into()
}

impl World {
    fn ledger<T>(&mut self, event: impl FnOnce(&mut Ledger, Instant) -> T) -> Option<T> {
        let result = event(self.executor.ledger.as_mut()?, self.now);
        self.run_commands();
        Some(result)
    }

    fn run_commands(&mut self) {
        let Some(ledger) = &mut self.executor.ledger else { return };
        let deadline =
            ledger.next_deadline().filter(|at| self.executor.next_tick.is_none_or(|next_tick| *at < next_tick));
        for command in ledger.take_commands() {
            self.log(&command);
            self.run_command(command);
        }
        if let Some(deadline) = deadline {
            self.executor.next_tick = Some(deadline);
            self.after(deadline.saturating_duration_since(self.now), Event::ExecutorTick);
        }
    }

    pub fn tick_executor(&mut self) {
        if self.executor.next_tick.take_if(|next_tick| *next_tick <= self.now).is_some() {
            self.ledger(Ledger::tick);
        }
    }

    fn run_command(&mut self, command: Command) {
        match command {
            Command::Lease(id, event) => {
                self.observe_lease_event(&id, &event);
                let Some(&(connection, function)) = self.executor.streams.get(&id) else { return };
                if matches!(event, LeaseEvent::Ended(_)) {
                    self.executor.streams.remove(&id);
                }
                self.send_to_router(connection, FromExecutor::Lease(function, id.number, event));
            }
            Command::Control(router, message) => {
                if let ToRouter::Recalled { number, .. } = message {
                    self.observe_lease_event(&LeaseId::of(&router, number), &LeaseEvent::Recalled);
                }
                self.send_to_router(self.executor.sessions[&router], FromExecutor::Control(message));
            }
            Command::EndSession(router) => {
                self.mark_pods_of(&router);
                let connection = self.executor.sessions.remove(&router).unwrap();
                self.send_to_router(connection, FromExecutor::Closed);
            }
            Command::Start(Start { id, config: function, .. }) => {
                let real = self.executor.routes[index_of(function.meta.key())].clone().unwrap();
                assert_eq!(real.revision, function.revision, "fresh: old code is started");
                self.check_start(&real);
                self.executor.starts.insert(id, real);
                let longest = self.pick([20, 300, LONGEST_START.as_millis() as u64]);
                let duration = millis(self.rng.u64(1..longest)).max(self.shortest_start);
                let queued_for = self.pick([Duration::ZERO, duration / 2]);
                self.after(queued_for, Event::Began { incarnation: self.executor.incarnation, start: id });
                self.after(duration, Event::Loaded { incarnation: self.executor.incarnation, start: id });
            }
            Command::CancelStart(id) => drop(self.executor.starts.remove(&id)),
            Command::Retire { pod, grace, .. } => self.retire_pod(&pod, grace),
            Command::Scale { .. } => unreachable!("no function here is replicated"),
        }
    }

    pub fn executor_receives(&mut self, connection: usize, message: ToExecutor) {
        let receiving = &self.connections[connection];
        if !receiving.is_open_at_executor || (receiving.is_cut && !matches!(message, ToExecutor::Closed)) {
            return;
        }
        let session = receiving.session.clone();
        match message {
            ToExecutor::Hello(hello) => {
                if self.ledger(|ledger, now| ledger.end_previous_session(now, &session)) != Some(Ok(())) {
                    return self.send_to_router(connection, FromExecutor::Closed);
                }
                self.executor.sessions.insert(session.router.clone(), connection);
                self.executor.stored_routers.insert(session.router);
                self.ledger(|ledger, now| ledger.hello(now, hello).unwrap());
            }
            ToExecutor::Control(FromRouter::Released { .. }) | ToExecutor::Release(..)
                if self.bug == Some(Bug::ReleaseMisses) => {}
            ToExecutor::Control(message) => {
                self.ledger(|ledger, now| ledger.router_message(now, &session, message));
            }
            ToExecutor::WatchRoutes => {
                self.connections[connection].watches_routes = true;
                for (function, config) in self.executor.routes.clone().into_iter().enumerate() {
                    self.send_to_router(connection, FromExecutor::Route(function, config));
                }
            }
            ToExecutor::Acquire(number, function) => {
                let id = LeaseId::of(&session.router, number);
                let index = index_of(function.key());
                if self.bug == Some(Bug::PanicWithoutGuard) && self.rng.u8(..4) == 0 {
                    let unguarded = Acquire { function: function.clone(), router_lease: None, trace: None };
                    self.ledger(|ledger, now| ledger.acquire(now, unguarded, None));
                }
                self.executor.streams.insert(id.clone(), (connection, index));
                let acquire = Acquire { function, router_lease: Some((session, number)), trace: None };
                if let Some(Err(error)) = self.ledger(|ledger, now| ledger.acquire(now, acquire, None)) {
                    self.run_command(Command::Lease(id, LeaseEvent::Ended(Err(error))));
                }
            }
            ToExecutor::Release(number, idle) => {
                let id = LeaseId::of(&session.router, number);
                if self.executor.streams.contains_key(&id) {
                    self.ledger(|ledger, now| ledger.release(now, &id, idle));
                }
            }
            ToExecutor::Closed => {
                self.connections[connection].is_open_at_executor = false;
                let ended = self.executor.streams.extract_if(.., |_, (on, _)| *on == connection);
                let mut guards: Vec<_> = ended.map(|(id, _)| Some(id)).chain([None]).collect();
                self.rng.shuffle(&mut guards);
                for guard in guards {
                    self.ledger(|ledger, now| match guard {
                        Some(lease) => ledger.stream_ended(now, &lease),
                        None => ledger.control_stream_ended(now, &session),
                    });
                }
            }
        }
    }

    pub fn read_catalog(&mut self, function: usize) {
        let config = self.catalog[function].config.clone();
        self.executor.routes[function].clone_from(&config);
        let mut given_to_ledger = config.clone();
        if let Some(FunctionKind::Pooled(limits)) =
            given_to_ledger.as_mut().map(|config| &mut Arc::make_mut(config).limits.kind)
        {
            match self.bug {
                Some(Bug::OneSlotTooMany) => limits.requests_per_pod = limits.requests_per_pod.saturating_add(1),
                Some(Bug::OnePodTooMany) => limits.concurrency = limits.concurrency.saturating_add(1),
                _ => {}
            }
        }
        self.ledger(|ledger, now| match given_to_ledger {
            Some(config) => ledger.set_function(now, config),
            None => ledger.remove_function(now, &key(FUNCTIONS[function])),
        });
        for connection in 0..self.connections.len() {
            if self.connections[connection].watches_routes && self.connections[connection].is_open_at_executor {
                self.send_to_router(connection, FromExecutor::Route(function, config.clone()));
            }
        }
    }

    pub fn start_took_pod(&mut self, start: StartId) {
        if let Some(config) = self.executor.starts.get(&start).cloned() {
            self.ledger(|ledger, _| ledger.start_took_pod(config.meta.key(), start));
        }
    }

    pub fn loaded(&mut self, start: StartId) {
        let Some(config) = self.executor.starts.remove(&start) else { return };
        let function = config.meta.key();
        let failure = if self.catalog[index_of(function)].broken_generations.contains(&config.meta.generation().get()) {
            Some(StartError::Load("it does not load".into()))
        } else {
            (!self.is_fault_free && self.rng.u8(..20) == 0).then(|| StartError::NoPod("the pool is empty".into()))
        };
        if let Some(error) = failure {
            self.ledger(|ledger, now| ledger.start_failed(now, function, start, error));
        } else {
            let name = PodName::new(format!("pod-{}", self.pods.len())).unwrap();
            self.pods.insert(name.clone(), Pod::new(config.clone()));
            self.ledger(|ledger, now| ledger.pod_started(now, function, start, name, endpoint()));
        }
    }

    pub fn pod_gone(&mut self, pod: &PodName) {
        let function = self.pods[pod].config.meta.key().clone();
        self.ledger(|ledger, now| ledger.drain(now, &function, pod, RetireReason::Lost("it died".into())));
    }

    pub fn kill_executor(&mut self, downtime: Duration) {
        let Some(ledger) = &self.executor.ledger else { return };
        let incarnation = self.executor.incarnation + 1;
        let stored_routers = ledger.routers_to_store(&self.executor.stored_routers);
        self.executor = Executor { incarnation, stored_routers, ..Executor::new(self.now) };
        (0..self.routers.len()).for_each(|router| self.cut(router, false));
        self.connections.iter_mut().for_each(|connection| connection.is_open_at_executor = false);
        self.pods.values_mut().for_each(|pod| pod.may_be_draining = true);
        self.after(downtime, Event::Boot);
    }

    pub fn boot(&mut self) {
        self.executor.ledger = Some(Ledger::new(self.now));
        (0..FUNCTIONS.len()).for_each(|function| self.read_catalog(function));
        let adopt = |(name, Pod { config, .. }): (&PodName, &Pod)| AdoptedPod {
            function: config.meta.key().clone(),
            name: name.clone(),
            endpoint: endpoint(),
            revision: config.revision.clone(),
            function_timeout: config.limits.function_timeout,
        };
        let pods = self.pods.iter().filter(|(_, pod)| pod.is_running()).map(adopt).collect();
        let stored_routers = self.executor.stored_routers.clone();
        self.ledger(|ledger, now| ledger.begin_recovery(now, stored_routers, pods));
    }
}
