//! Plays an executor's driver and gRPC server around the real ledger, with a back end whose pods survive a fail-over.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    Bug,
    network::{FromExecutor, ToExecutor},
    plan::{FUNCTIONS, LONGEST_START},
    pods::endpoint,
    world::{Event, World, millis},
};
use crate::{
    contract::{
        Acquire, Fault, FromRouter, FunctionConfig, FunctionKind, Key, LeaseEvent, LeaseId, PodName, RouterId, ToRouter,
    },
    executor::{
        backend::StartError,
        ledger::{Command, Ledger, RetireReason, Start, StartId},
    },
    testing::key,
};

/// An executor during one term. Its index is the term's id.
pub struct Executor {
    /// `None` once the term is over.
    pub ledger: Option<Ledger>,
    pub frozen_until: Instant,
    /// Set while its term is expired, to the time when it reaches the API server again.
    pub expired_until: Option<Instant>,
    pub starts: BTreeMap<StartId, Arc<FunctionConfig>>,
    /// The catalog as this executor has read it.
    pub routes: [Option<Arc<FunctionConfig>>; FUNCTIONS.len()],
    /// What it last asked of each replicated function.
    pub is_awake: [Option<bool>; FUNCTIONS.len()],
    /// The routers that may get leases.
    pub admitted: BTreeSet<RouterId>,
    /// The deletions that wait for the term to be renewed.
    pub retired: Vec<(PodName, Duration)>,
    /// The open lease streams, each with its connection and function.
    streams: BTreeMap<LeaseId, (usize, usize)>,
    /// Each router's connection, and the messages that are held back until it is admitted.
    sessions: BTreeMap<RouterId, (usize, Vec<ToRouter>)>,
    next_tick: Option<Instant>,
}

impl Executor {
    pub fn new(now: Instant, ledger: Ledger, admitted: BTreeSet<RouterId>) -> Self {
        Self {
            ledger: Some(ledger),
            frozen_until: now,
            expired_until: None,
            starts: BTreeMap::new(),
            routes: Default::default(),
            is_awake: Default::default(),
            admitted,
            retired: Vec::new(),
            streams: BTreeMap::new(),
            sessions: BTreeMap::new(),
            next_tick: None,
        }
    }

    pub fn is_leading(&self) -> bool {
        self.ledger.is_some() && self.expired_until.is_none()
    }
}

pub fn index_of(function: &Key) -> usize {
    FUNCTIONS.iter().position(|name| *name == function.name.as_str()).unwrap()
}

impl World {
    pub fn ledger<T>(&mut self, executor: usize, event: impl FnOnce(&mut Ledger, Instant) -> T) -> Option<T> {
        let result = event(self.executors[executor].ledger.as_mut()?, self.now);
        self.run_commands(executor);
        Some(result)
    }

    fn run_commands(&mut self, executor: usize) {
        let Executor { ledger: Some(ledger), next_tick, .. } = &mut self.executors[executor] else { return };
        let deadline = ledger.next_deadline().filter(|at| next_tick.is_none_or(|next_tick| *at < next_tick));
        for command in ledger.take_commands() {
            self.log((executor, &command));
            self.run_command(executor, command);
        }
        if let Some(deadline) = deadline {
            self.executors[executor].next_tick = Some(deadline);
            self.after(deadline.saturating_duration_since(self.now), Event::ExecutorTick(executor));
        }
    }

    pub fn tick_executor(&mut self, executor: usize) {
        if self.executors[executor].next_tick.take_if(|next_tick| *next_tick <= self.now).is_some() {
            self.ledger(executor, Ledger::tick);
            let next_tick = self.executors[executor].ledger.as_ref().and_then(Ledger::next_deadline);
            assert!(next_tick.is_none_or(|at| at > self.now), "bounded: the driver would spin");
            self.store_routers(executor);
        }
    }

    fn run_command(&mut self, executor: usize, command: Command) {
        match command {
            Command::Lease(id, event) => {
                self.observe_lease_event(executor, &id, &event);
                let streams = &mut self.executors[executor].streams;
                let Some(&(connection, function)) = streams.get(&id) else { return };
                if matches!(event, LeaseEvent::Ended(_)) {
                    streams.remove(&id);
                }
                self.send_to_router(connection, FromExecutor::Lease(function, id.number, event));
            }
            Command::Control(router, message) => {
                if let ToRouter::Recalled { number, .. } = message {
                    self.observe_lease_event(executor, &LeaseId::of(&router, number), &LeaseEvent::Recalled);
                }
                self.executors[executor].sessions.get_mut(&router).unwrap().1.push(message);
                self.send_if_admitted(executor, &router);
            }
            Command::EndSession(router) => {
                self.mark_pods_of(&router);
                let (connection, _) = self.executors[executor].sessions.remove(&router).unwrap();
                self.send_to_router(connection, FromExecutor::Closed);
            }
            Command::Admit(router) => self.admit(executor, router),
            Command::Start(Start { id, config: function, cause, .. }) => {
                let real = self.executors[executor].routes[index_of(function.meta.key())].clone().unwrap();
                assert_eq!(real.revision, function.revision, "fresh: old code is started");
                self.check_start(executor, &real, cause.is_some());
                self.executors[executor].starts.insert(id, real);
                let duration = self.start_time();
                let queued_for = self.pick([Duration::ZERO, duration / 2]);
                self.after(queued_for, Event::Began { executor, start: id });
                self.after(duration, Event::Loaded { executor, start: id });
            }
            Command::CancelStart(id) => drop(self.executors[executor].starts.remove(&id)),
            Command::Retire { pod, grace, .. } if self.executors[executor].is_leading() => self.retire_pod(&pod, grace),
            Command::Retire { pod, grace, .. } => self.executors[executor].retired.push((pod, grace)),
            Command::Scale { function, is_awake } => self.scale(executor, index_of(&function), is_awake),
        }
    }

    pub fn start_time(&mut self) -> Duration {
        let longest = self.pick([20, 300, LONGEST_START.as_millis() as u64]);
        let time = millis(self.rng.u64(1..longest)).max(self.shortest_start);
        self.longest_start = self.longest_start.max(time);
        time
    }

    pub fn admit(&mut self, executor: usize, router: RouterId) {
        self.executors[executor].admitted.insert(router.clone());
        self.send_if_admitted(executor, &router);
    }

    fn send_if_admitted(&mut self, executor: usize, router: &RouterId) {
        let Executor { admitted, sessions, .. } = &mut self.executors[executor];
        let Some((connection, held)) = sessions.get_mut(router).filter(|_| admitted.contains(router)) else { return };
        let connection = *connection;
        for message in std::mem::take(held) {
            self.send_to_router(connection, FromExecutor::Control(message));
        }
    }

    pub fn executor_receives(&mut self, connection: usize, message: ToExecutor) {
        let receiving = &self.connections[connection];
        if !receiving.is_open_at_executor || (receiving.is_cut && !matches!(message, ToExecutor::Closed)) {
            return;
        }
        let executor = receiving.executor;
        let session = receiving.session.clone();
        match message {
            ToExecutor::Hello(hello) => {
                if self.ledger(executor, |ledger, now| ledger.end_previous_session(now, &session)) != Some(Ok(())) {
                    return self.send_to_router(connection, FromExecutor::Closed);
                }
                self.executors[executor].sessions.insert(session.router, (connection, Vec::new()));
                self.ledger(executor, |ledger, now| ledger.hello(now, hello).unwrap());
                self.store_routers(executor);
            }
            ToExecutor::Control(FromRouter::Released { .. }) | ToExecutor::Release(..)
                if self.bug == Some(Bug::ReleaseMisses) => {}
            ToExecutor::Control(message) => {
                if let FromRouter::PodFault { number, fault: Fault::TimedOut } = message {
                    // In an expired term, no recall shows that this pod is draining.
                    self.mark_pods_that_may_drain(|lease| *lease == LeaseId::of(&session.router, number));
                }
                self.ledger(executor, |ledger, now| ledger.router_message(now, &session, message));
            }
            ToExecutor::WatchRoutes => {
                self.connections[connection].watches_routes = true;
                for (function, config) in self.executors[executor].routes.clone().into_iter().enumerate() {
                    self.send_to_router(connection, FromExecutor::Route(function, config));
                }
            }
            ToExecutor::Acquire(number, function, sticky) => {
                let id = LeaseId::of(&session.router, number);
                let index = index_of(function.key());
                if self.bug == Some(Bug::PanicWithoutGuard) && self.rng.u8(..4) == 0 {
                    let unguarded = Acquire::direct(function.clone());
                    self.ledger(executor, |ledger, now| ledger.acquire(now, unguarded, None));
                }
                self.executors[executor].streams.insert(id.clone(), (connection, index));
                let acquire = Acquire { function, router_lease: Some((session, number)), trace: None, sticky };
                if let Some(Err(error)) = self.ledger(executor, |ledger, now| ledger.acquire(now, acquire, None)) {
                    self.run_command(executor, Command::Lease(id, LeaseEvent::Ended(Err(error))));
                }
            }
            ToExecutor::Release(number, idle) => {
                let id = LeaseId::of(&session.router, number);
                if self.executors[executor].streams.contains_key(&id) {
                    self.ledger(executor, |ledger, now| ledger.release(now, &id, idle));
                }
            }
            ToExecutor::Closed => {
                self.connections[connection].is_open_at_executor = false;
                let ended = self.executors[executor].streams.extract_if(.., |_, (on, _)| *on == connection);
                let mut guards: Vec<_> = ended.map(|(id, _)| Some(id)).chain([None]).collect();
                self.rng.shuffle(&mut guards);
                for guard in guards {
                    self.ledger(executor, |ledger, now| match guard {
                        Some(lease) => ledger.stream_ended(now, &lease),
                        None => ledger.control_stream_ended(now, &session),
                    });
                }
            }
        }
    }

    pub fn read_catalog(&mut self, executor: usize, function: usize) {
        let config = self.catalog[function].config.clone();
        self.executors[executor].routes[function].clone_from(&config);
        let settings = self.catalog[function].settings.clone();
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
        self.ledger(executor, |ledger, now| match given_to_ledger {
            Some(config) => ledger.set_function(now, config, settings),
            None => ledger.remove_function(now, &key(FUNCTIONS[function])),
        });
        self.apply_deployment(executor, function);
        for connection in 0..self.connections.len() {
            let watching = &self.connections[connection];
            if watching.executor == executor && watching.watches_routes && watching.is_open_at_executor {
                self.send_to_router(connection, FromExecutor::Route(function, config.clone()));
            }
        }
    }

    pub fn start_took_pod(&mut self, executor: usize, start: StartId) {
        if let Some(config) = self.executors[executor].starts.get(&start).cloned() {
            self.ledger(executor, |ledger, _| ledger.start_took_pod(config.meta.key(), start));
        }
    }

    pub fn loaded(&mut self, executor: usize, start: StartId) {
        let Some(config) = self.executors[executor].starts.remove(&start) else { return };
        let function = config.meta.key();
        let failure = if self.is_broken(&config) {
            Some(StartError::Load("it does not load".into()))
        } else {
            (self.can_pool_be_empty && self.rng.u8(..20) == 0).then(|| StartError::NoPod("the pool is empty".into()))
        };
        if let Some(error) = failure {
            self.ledger(executor, |ledger, now| ledger.start_failed(now, function, start, error));
        } else {
            let name = self.add_pod(config.clone());
            self.ledger(executor, |ledger, now| ledger.pod_started(now, function, start, name, endpoint()));
        }
    }

    pub fn pod_gone(&mut self, executor: usize, pod: &PodName) {
        let function = self.pods[pod].config.meta.key().clone();
        self.ledger(executor, |ledger, now| ledger.drain(now, &function, pod, RetireReason::Lost("it died".into())));
    }
}
