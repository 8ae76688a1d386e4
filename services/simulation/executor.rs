//! What the executor's driver and server do around the ledger, with a back end whose pods outlive it.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    Bug,
    network::{Down, Up},
    plan::{FUNCTIONS, LONGEST_START},
    pods::Pod,
    world::{Event, World, millis},
};
use crate::{
    contract::{
        Acquire, FromRouter, FunctionKind, FunctionRoute, Key, LeaseEvent, LeaseId, PodName, RouterId, ToRouter,
    },
    executor::{
        backend::{Endpoint, StartError},
        ledger::{AdoptedPod, Command, Ledger, RetireReason, StartId},
    },
    testing::key,
};

pub struct Executor {
    /// `None` while it is down.
    pub ledger: Option<Ledger>,
    pub life: usize,
    pub frozen_until: Instant,
    pub starts: BTreeMap<StartId, Arc<FunctionRoute>>,
    /// The catalog as this executor has read it.
    pub routes: [Option<Arc<FunctionRoute>>; FUNCTIONS.len()],
    /// With their connection and function.
    streams: BTreeMap<LeaseId, (usize, usize)>,
    sessions: BTreeMap<RouterId, usize>,
    /// Outlives the executor.
    roster: BTreeSet<RouterId>,
    alarm: Option<Instant>,
}

impl Executor {
    pub fn new(now: Instant) -> Self {
        let (starts, streams, sessions, roster) = Default::default();
        Self {
            ledger: None,
            life: 0,
            frozen_until: now,
            starts,
            routes: Default::default(),
            streams,
            sessions,
            roster,
            alarm: None,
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
        self.dispatch();
        Some(result)
    }

    fn dispatch(&mut self) {
        let Some(ledger) = &mut self.executor.ledger else { return };
        let deadline = ledger.next_deadline().filter(|at| self.executor.alarm.is_none_or(|alarm| *at < alarm));
        for command in ledger.take_commands() {
            self.note(&command);
            self.carry_out(command);
        }
        if let Some(deadline) = deadline {
            self.executor.alarm = Some(deadline);
            self.after(deadline.saturating_duration_since(self.now), Event::Alarm);
        }
    }

    pub fn ring(&mut self) {
        if self.executor.alarm.take_if(|alarm| *alarm <= self.now).is_some() {
            self.ledger(Ledger::tick);
        }
    }

    fn carry_out(&mut self, command: Command) {
        match command {
            Command::Lease(id, event) => {
                self.judge_lease_news(&id, &event);
                let Some(&(connection, function)) = self.executor.streams.get(&id) else { return };
                if matches!(event, LeaseEvent::Ended(_)) {
                    self.executor.streams.remove(&id);
                }
                self.send_down(connection, Down::Lease(function, id.ticket, event));
            }
            Command::Control(router, message) => {
                if let ToRouter::Recalled { ticket, .. } = message {
                    self.judge_lease_news(&LeaseId::of(&router, ticket), &LeaseEvent::Recalled);
                }
                self.send_down(self.executor.sessions[&router], Down::Control(message));
            }
            Command::EndSession(router) => {
                self.doubt_pods_of(&router);
                let connection = self.executor.sessions.remove(&router).unwrap();
                self.send_down(connection, Down::Closed);
            }
            Command::Start { id, function, .. } => {
                let real = self.executor.routes[index_of(function.meta.key())].clone().unwrap();
                assert_eq!(real.revision, function.revision, "fresh: old code is started");
                self.judge_start(&real);
                self.executor.starts.insert(id, real);
                let longest = self.pick([20, 300, LONGEST_START.as_millis() as u64]);
                let lasting = millis(self.rng.u64(1..longest)).max(self.shortest_start);
                let queued_for = self.pick([Duration::ZERO, lasting / 2]);
                self.after(queued_for, Event::Began { life: self.executor.life, start: id });
                self.after(lasting, Event::Loaded { life: self.executor.life, start: id });
            }
            Command::CancelStart(id) => drop(self.executor.starts.remove(&id)),
            Command::Retire { pod, grace, .. } => self.retire_pod(&pod, grace),
            Command::Scale { .. } => unreachable!("no function here is replicated"),
        }
    }

    pub fn executor_hears(&mut self, connection: usize, message: Up) {
        let heard = &self.connections[connection];
        if !heard.is_open_at_executor || (heard.is_cut && !matches!(message, Up::Closed)) {
            return;
        }
        let session = heard.session.clone();
        match message {
            Up::Hello(hello) => {
                if self.ledger(|ledger, now| ledger.end_previous_session(now, &session)) != Some(Ok(())) {
                    return self.send_down(connection, Down::Closed);
                }
                self.executor.sessions.insert(session.router.clone(), connection);
                self.executor.roster.insert(session.router);
                self.ledger(|ledger, now| ledger.hello(now, hello).unwrap());
            }
            Up::Control(FromRouter::Released { .. }) | Up::Release(..) if self.bug == Some(Bug::ReleaseMisses) => {}
            Up::Control(message) => drop(self.ledger(|ledger, now| ledger.router_message(now, &session, message))),
            Up::WatchRoutes => {
                self.connections[connection].watches_routes = true;
                for (function, route) in self.executor.routes.clone().into_iter().enumerate() {
                    self.send_down(connection, Down::Route(function, route));
                }
            }
            Up::Acquire(ticket, function) => {
                let id = LeaseId::of(&session.router, ticket);
                let index = index_of(function.key());
                if self.bug == Some(Bug::PanicWithoutGuard) && self.rng.u8(..4) == 0 {
                    let unguarded = Acquire { function: function.clone(), holder: None, trace: None };
                    self.ledger(|ledger, now| ledger.acquire(now, unguarded, None));
                }
                self.executor.streams.insert(id.clone(), (connection, index));
                let acquire = Acquire { function, holder: Some((session, ticket)), trace: None };
                if let Some(Err(error)) = self.ledger(|ledger, now| ledger.acquire(now, acquire, None)) {
                    self.carry_out(Command::Lease(id, LeaseEvent::Ended(Err(error))));
                }
            }
            Up::Release(ticket, idle) => {
                let id = LeaseId::of(&session.router, ticket);
                if self.executor.streams.contains_key(&id) {
                    self.ledger(|ledger, now| ledger.release(now, &id, idle));
                }
            }
            Up::Closed => {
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
        let route = self.catalog[function].route.clone();
        self.executor.routes[function].clone_from(&route);
        let mut believed = route.clone();
        if let Some(FunctionKind::Pooled(limits)) = believed.as_mut().map(|route| &mut Arc::make_mut(route).limits.kind)
        {
            match self.bug {
                Some(Bug::OneSlotTooMany) => limits.requests_per_pod = limits.requests_per_pod.saturating_add(1),
                Some(Bug::OnePodTooMany) => limits.concurrency = limits.concurrency.saturating_add(1),
                _ => {}
            }
        }
        self.ledger(|ledger, now| match believed {
            Some(route) => ledger.set_function(now, route),
            None => ledger.remove_function(now, &key(FUNCTIONS[function])),
        });
        for connection in 0..self.connections.len() {
            if self.connections[connection].watches_routes && self.connections[connection].is_open_at_executor {
                self.send_down(connection, Down::Route(function, route.clone()));
            }
        }
    }

    pub fn start_began(&mut self, start: StartId) {
        if let Some(route) = self.executor.starts.get(&start).cloned() {
            self.ledger(|ledger, _| ledger.start_began(route.meta.key(), start));
        }
    }

    pub fn loaded(&mut self, start: StartId) {
        let Some(route) = self.executor.starts.remove(&start) else { return };
        let function = route.meta.key();
        let failure = if self.catalog[index_of(function)].broken_generations.contains(&route.meta.generation().get()) {
            Some(StartError::Load("it does not load".into()))
        } else {
            (!self.is_calm && self.rng.u8(..20) == 0).then(|| StartError::NoPod("the pool is empty".into()))
        };
        if let Some(error) = failure {
            self.ledger(|ledger, now| ledger.start_failed(now, function, start, error));
        } else {
            let name = PodName::new(format!("pod-{}", self.pods.len())).unwrap();
            self.pods.insert(name.clone(), Pod::new(route.clone()));
            self.ledger(|ledger, now| ledger.pod_started(now, function, start, name, endpoint()));
        }
    }

    pub fn pod_gone(&mut self, pod: &PodName) {
        let function = self.pods[pod].route.meta.key().clone();
        self.ledger(|ledger, now| ledger.drain(now, &function, pod, RetireReason::Lost("it died".into())));
    }

    pub fn kill_executor(&mut self, for_so_long: Duration) {
        let Some(ledger) = &self.executor.ledger else { return };
        let life = self.executor.life + 1;
        let roster = ledger.routers_to_store(&self.executor.roster);
        self.executor = Executor { life, roster, ..Executor::new(self.now) };
        (0..self.routers.len()).for_each(|router| self.cut(router, false));
        self.connections.iter_mut().for_each(|connection| connection.is_open_at_executor = false);
        self.pods.values_mut().for_each(Pod::outlive_executor);
        self.after(for_so_long, Event::Boot);
    }

    pub fn boot(&mut self) {
        self.executor.ledger = Some(Ledger::new(self.now));
        (0..FUNCTIONS.len()).for_each(|function| self.read_catalog(function));
        let adopt = |(name, Pod { route, .. }): (&PodName, &Pod)| AdoptedPod {
            function: route.meta.key().clone(),
            name: name.clone(),
            endpoint: endpoint(),
            revision: route.revision.clone(),
            function_timeout: route.limits.function_timeout,
        };
        let pods = self.pods.iter().filter(|(_, pod)| pod.stays()).map(adopt).collect();
        let roster = self.executor.roster.clone();
        self.ledger(|ledger, now| ledger.begin_recovery(now, roster, pods));
    }
}
