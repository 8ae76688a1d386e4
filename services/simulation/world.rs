//! The clock, and the events that wait for it.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    Bug,
    executor::Executor,
    network::{Connection, Down, Up},
    plan::{ACTION, FUNCTIONS, Fault},
    pods::Pod,
    router::{Request, Router},
};
use crate::{
    contract::{FunctionMeta, FunctionRoute, PodName, ResourceVersion},
    executor::ledger::StartId,
    testing::route,
};

/// Long enough for every timeout to pass, one after the other.
const AFTERMATH: Duration = Duration::from_secs(300);

pub fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// Routers, connections, functions and requests are named by their index. `life` tells a process from its successors.
#[derive(Debug)]
pub enum Event {
    Fault(Fault),
    Arrive { router: usize, function: usize, work: Duration, patience: Option<u64> },
    // At a router.
    Dial { router: usize, life: usize },
    RouterTick { router: usize, life: usize },
    Down(usize, Down),
    Cancel(usize),
    Send(usize),
    Reply(usize),
    Deadline(usize),
    // At the executor.
    Boot,
    Alarm,
    Up(usize, Up),
    CatalogChanged(usize),
    Began { life: usize, start: StartId },
    Loaded { life: usize, start: StartId },
    PodGone(PodName),
    // At a pod.
    Done(usize),
    Kill(PodName),
}

#[derive(Default)]
pub struct Entry {
    pub route: Option<Arc<FunctionRoute>>,
    pub generation: i64,
    pub broken_generations: Vec<i64>,
}

pub struct World {
    pub rng: fastrand::Rng,
    pub bug: Option<Bug>,
    pub now: Instant,
    pub steps: u64,
    /// No fault strikes, so more can be asked.
    pub is_calm: bool,
    pub congested_until: Instant,
    pub shortest_start: Duration,
    pub catalog: [Entry; FUNCTIONS.len()],
    pub executor: Executor,
    pub routers: Vec<Router>,
    pub connections: Vec<Connection>,
    pub pods: BTreeMap<PodName, Pod>,
    pub requests: Vec<Request>,
    began: Instant,
    agenda: BTreeMap<(Instant, u64), Event>,
    scheduled: u64,
    is_verbose: bool,
}

impl World {
    pub fn new(seed: u64, bug: Option<Bug>, is_verbose: bool) -> Self {
        let mut world = Self::without_plan(seed, bug, is_verbose);
        world.plan();
        world
    }

    pub fn without_plan(seed: u64, bug: Option<Bug>, is_verbose: bool) -> Self {
        let now = Instant::now();
        let mut world = Self {
            rng: fastrand::Rng::with_seed(seed),
            bug,
            now,
            steps: 0,
            is_calm: false,
            congested_until: now,
            shortest_start: Duration::ZERO,
            catalog: Default::default(),
            executor: Executor::new(now),
            routers: Vec::new(),
            connections: Vec::new(),
            pods: BTreeMap::new(),
            requests: Vec::new(),
            began: now,
            agenda: BTreeMap::new(),
            scheduled: 0,
            is_verbose,
        };
        (0..FUNCTIONS.len()).for_each(|function| world.revise(function, true));
        world.after(Duration::ZERO, Event::Boot);
        for router in 0..world.rng.usize(1..4) {
            let new = world.new_router(router, 0);
            world.routers.push(new);
        }
        world
    }

    pub fn elapsed(&self) -> Duration {
        self.now - self.began
    }

    pub fn after(&mut self, pause: Duration, event: Event) {
        self.scheduled += 1;
        self.agenda.insert((self.now + pause, self.scheduled), event);
    }

    pub fn note(&self, what: impl std::fmt::Debug) {
        if self.is_verbose {
            println!("{:>9.3} {what:?}", self.elapsed().as_secs_f64());
        }
    }

    /// Says how many requests ran on a pod.
    pub fn run(&mut self) -> u64 {
        let mut next_look = millis(ACTION + 100);
        while let Some(((at, order), event)) = self.agenda.pop_first() {
            self.now = at;
            if let Some(thaw) = self.thaw_of(&event).filter(|&thaw| thaw > at) {
                // Its first number keeps it in order with the others that waited.
                self.agenda.insert((thaw, order), event);
                continue;
            }
            self.steps += 1;
            self.handle(event);
            if self.elapsed() >= next_look {
                next_look += millis(1000);
                let Some(leftover) = self.leftover() else { break };
                assert!(self.elapsed() < AFTERMATH, "no leak: {leftover}");
            }
        }
        self.requests.iter().filter(|request| request.has_run).count() as u64
    }

    fn thaw_of(&self, event: &Event) -> Option<Instant> {
        let router = match *event {
            Event::Arrive { router, .. } | Event::Dial { router, .. } | Event::RouterTick { router, .. } => router,
            Event::Down(connection, _) => self.connections[connection].router,
            Event::Cancel(id) | Event::Send(id) | Event::Reply(id) | Event::Deadline(id) => self.requests[id].router,
            Event::Alarm
            | Event::Up(..)
            | Event::CatalogChanged(_)
            | Event::Began { .. }
            | Event::Loaded { .. }
            | Event::PodGone(_) => {
                return Some(self.executor.frozen_until);
            }
            Event::Fault(_) | Event::Boot | Event::Done(_) | Event::Kill(_) => return None,
        };
        Some(self.routers[router].frozen_until)
    }

    fn handle(&mut self, event: Event) {
        if !matches!(event, Event::RouterTick { .. } | Event::Alarm) {
            self.note(&event);
        }
        match event {
            Event::Fault(fault) => self.strike(fault),
            Event::Arrive { router, function, work, patience } => self.arrive(router, function, work, patience),
            Event::Dial { router, life } if self.routers[router].life == life => self.dial(router),
            Event::RouterTick { router, life } if self.routers[router].life == life => self.tick_router(router),
            Event::Dial { .. } | Event::RouterTick { .. } => {}
            Event::Down(connection, message) => self.router_hears(connection, message),
            Event::Cancel(request) => self.cancel(request),
            Event::Send(request) => self.send(request),
            Event::Reply(request) => self.finish(request, None),
            Event::Deadline(request) => self.finish(request, Some(crate::contract::Fault::TimedOut)),
            Event::Boot => self.boot(),
            Event::Alarm => self.ring(),
            Event::Up(connection, message) => self.executor_hears(connection, message),
            Event::CatalogChanged(function) => self.read_catalog(function),
            Event::Loaded { life, start } if self.executor.life == life => self.loaded(start),
            Event::Began { life, start } if self.executor.life == life => self.start_began(start),
            Event::Began { .. } | Event::Loaded { .. } => {}
            Event::PodGone(pod) => self.pod_gone(&pod),
            Event::Done(request) => self.done(request),
            Event::Kill(pod) => self.kill_pod(&pod),
        }
    }

    pub fn revise(&mut self, function: usize, loads: bool) {
        let limits = self.any_limits();
        let entry = &mut self.catalog[function];
        entry.generation += 1;
        entry.route = Some(route(FUNCTIONS[function], entry.generation, limits));
        entry.broken_generations.extend((!loads).then_some(entry.generation));
        self.after(Duration::ZERO, Event::CatalogChanged(function));
    }

    pub fn touch(&mut self, function: usize) {
        let Some(FunctionRoute { meta, .. }) = self.catalog[function].route.as_mut().map(Arc::make_mut) else { return };
        let version = ResourceVersion::new(format!("touched-{}", self.steps)).unwrap();
        *meta = FunctionMeta::new(
            meta.namespace().clone(),
            meta.name().clone(),
            meta.uid().clone(),
            version,
            meta.generation(),
        );
        self.after(Duration::ZERO, Event::CatalogChanged(function));
    }
}
