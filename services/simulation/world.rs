//! The simulation's state, its virtual clock and its event loop.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    Bug,
    executor::{Executor, index_of},
    network::{Connection, FromExecutor, ToExecutor},
    plan::{ACTIVE_MILLIS, FUNCTIONS, Fault},
    pods::Pod,
    replicas::Deployment,
    router::{Request, Router, pod_of},
    sticky::Keys,
};
use crate::{
    contract::{FunctionConfig, FunctionMeta, PodName, ResourceVersion, RouterId},
    executor::ledger::{FunctionSettings, StartId},
    testing::config,
};

/// Long enough for every timeout to pass, one after the other.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(600);

pub fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// Routers, executors, connections, functions and requests are named by their index. `incarnation` counts restarts.
#[derive(Debug)]
pub enum Event {
    Fault(Fault),
    Arrive { router: usize, function: usize, work: Duration, cancel_after: Option<u64> },
    // At a router.
    Dial { router: usize, incarnation: usize },
    RouterTick { router: usize, incarnation: usize },
    FromExecutor(usize, FromExecutor),
    Cancel(usize),
    Send(usize),
    Reply(usize),
    Deadline(usize),
    // At one executor.
    ExecutorTick(usize),
    ToExecutor(usize, ToExecutor),
    Renew(usize),
    Began { executor: usize, start: StartId },
    Loaded { executor: usize, start: StartId },
    // At the leader, if there is one.
    CatalogChanged(usize),
    WatchReplicas(usize),
    PodGone(PodName),
    RouterPodEnded(usize),
    // In the cluster.
    Elect,
    Reconcile(usize),
    ReplicaStarted(usize),
    // At a pod.
    Done(usize),
    Kill(PodName),
}

#[derive(Default)]
pub struct CatalogEntry {
    pub config: Option<Arc<FunctionConfig>>,
    pub settings: FunctionSettings,
    pub generation: i64,
    pub broken_generations: Vec<i64>,
}

pub struct World {
    pub rng: fastrand::Rng,
    pub bug: Option<Bug>,
    pub now: Instant,
    pub steps: u64,
    /// A run without faults is held to stricter checks.
    pub is_fault_free: bool,
    pub can_pool_be_empty: bool,
    pub congested_until: Instant,
    pub shortest_start: Duration,
    /// The longest so far.
    pub longest_start: Duration,
    pub catalog: [CatalogEntry; FUNCTIONS.len()],
    pub deployments: [Option<Deployment>; FUNCTIONS.len()],
    pub has_replicas: bool,
    /// `None` in a run without sticky routing.
    pub keys: Option<Keys>,
    /// The most pods of both functions together.
    pub pod_limit: Option<usize>,
    pub api_down_until: Instant,
    pub stored_routers: BTreeSet<RouterId>,
    pub executors: Vec<Executor>,
    pub routers: Vec<Router>,
    pub connections: Vec<Connection>,
    pub pods: BTreeMap<PodName, Pod>,
    pub requests: Vec<Request>,
    began: Instant,
    event_queue: BTreeMap<(Instant, u64), Event>,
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
            is_fault_free: false,
            can_pool_be_empty: false,
            congested_until: now,
            shortest_start: Duration::ZERO,
            longest_start: Duration::ZERO,
            catalog: Default::default(),
            deployments: Default::default(),
            has_replicas: false,
            keys: None,
            pod_limit: None,
            api_down_until: now,
            stored_routers: BTreeSet::new(),
            executors: Vec::new(),
            routers: Vec::new(),
            connections: Vec::new(),
            pods: BTreeMap::new(),
            requests: Vec::new(),
            began: now,
            event_queue: BTreeMap::new(),
            scheduled: 0,
            is_verbose,
        };
        world.has_replicas = world.rng.u8(..3) == 0;
        (0..FUNCTIONS.len()).for_each(|function| world.update_function(function, true));
        world.after(Duration::ZERO, Event::Elect);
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
        self.event_queue.insert((self.now + pause, self.scheduled), event);
    }

    pub fn log(&self, what: impl std::fmt::Debug) {
        if self.is_verbose {
            println!("{:>9.3} {what:?}", self.elapsed().as_secs_f64());
        }
    }

    /// Returns how many requests ran on a pod.
    pub fn run(&mut self) -> u64 {
        let mut next_check = millis(ACTIVE_MILLIS + 100);
        while let Some(((at, order), event)) = self.event_queue.pop_first() {
            self.now = at;
            if let Some(resumes_at) = self.frozen_until(&event).filter(|&resumes_at| resumes_at > at) {
                // Its process is frozen. It keeps its sequence number, so that postponed events stay in order.
                self.event_queue.insert((resumes_at, order), event);
                continue;
            }
            self.steps += 1;
            self.handle(event);
            self.observe_serving_pods();
            if self.elapsed() >= next_check {
                next_check += millis(1000);
                let Some(leftover) = self.leftover() else { break };
                assert!(self.elapsed() < DRAIN_TIMEOUT, "no leak: {leftover}");
            }
        }
        self.requests.iter().filter(|request| request.has_run).count() as u64
    }

    fn frozen_until(&self, event: &Event) -> Option<Instant> {
        let router = match *event {
            Event::Arrive { router, .. } | Event::Dial { router, .. } | Event::RouterTick { router, .. } => router,
            Event::FromExecutor(connection, _) => self.connections[connection].router,
            Event::Cancel(id) | Event::Send(id) | Event::Reply(id) | Event::Deadline(id) => self.requests[id].router,
            Event::ToExecutor(connection, _) => {
                return Some(self.executors[self.connections[connection].executor].frozen_until);
            }
            Event::ExecutorTick(executor)
            | Event::Renew(executor)
            | Event::Began { executor, .. }
            | Event::Loaded { executor, .. } => {
                return Some(self.executors[executor].frozen_until);
            }
            Event::CatalogChanged(_) | Event::WatchReplicas(_) | Event::PodGone(_) | Event::RouterPodEnded(_) => {
                return Some(self.executors[self.leader()?].frozen_until);
            }
            Event::Fault(_)
            | Event::Elect
            | Event::Reconcile(_)
            | Event::ReplicaStarted(_)
            | Event::Done(_)
            | Event::Kill(_) => return None,
        };
        Some(self.routers[router].frozen_until)
    }

    fn handle(&mut self, event: Event) {
        if !matches!(event, Event::RouterTick { .. } | Event::ExecutorTick(_)) {
            self.log(&event);
        }
        match event {
            Event::Fault(fault) => self.inject(fault),
            Event::Arrive { router, function, work, cancel_after } => self.arrive(router, function, work, cancel_after),
            Event::Dial { router, incarnation } if self.routers[router].incarnation == incarnation => self.dial(router),
            Event::RouterTick { router, incarnation } if self.routers[router].incarnation == incarnation => {
                self.tick_router(router)
            }
            Event::Dial { .. } | Event::RouterTick { .. } => {}
            Event::FromExecutor(connection, message) => self.router_receives(connection, message),
            Event::Cancel(request) => self.cancel(request),
            Event::Send(request) => self.send(request),
            Event::Reply(request) => self.finish(request, None),
            Event::Deadline(request) => self.finish(request, Some(crate::contract::Fault::TimedOut)),
            Event::ExecutorTick(executor) => self.tick_executor(executor),
            Event::ToExecutor(connection, message) => self.executor_receives(connection, message),
            Event::Renew(executor) => self.renew(executor),
            Event::Began { executor, start } => self.start_took_pod(executor, start),
            Event::Loaded { executor, start } => self.loaded(executor, start),
            Event::CatalogChanged(function) if let Some(leader) = self.leader() => self.read_catalog(leader, function),
            Event::WatchReplicas(function) if let Some(leader) = self.leader() => self.watch_replicas(leader, function),
            Event::PodGone(pod) if let Some(leader) = self.leader() => self.pod_gone(leader, &pod),
            Event::RouterPodEnded(router) if let Some(leader) = self.leader() => {
                self.ledger(leader, |ledger, _| ledger.router_pod_ended(&pod_of(router)));
            }
            Event::CatalogChanged(_) | Event::WatchReplicas(_) | Event::PodGone(_) | Event::RouterPodEnded(_) => {}
            Event::Elect => self.elect(),
            Event::Reconcile(function) => self.reconcile(function),
            Event::ReplicaStarted(function) => self.replica_started(function),
            Event::Done(request) => self.done(request),
            Event::Kill(pod) => self.kill_pod(&pod),
        }
    }

    pub fn update_function(&mut self, function: usize, loads: bool) {
        let limits = self.random_limits();
        let settings = self.random_settings();
        let entry = &mut self.catalog[function];
        entry.settings = settings;
        entry.generation += 1;
        entry.config = Some(config(FUNCTIONS[function], entry.generation, limits));
        entry.broken_generations.extend((!loads).then_some(entry.generation));
        self.make_sticky(function);
        self.after(Duration::ZERO, Event::CatalogChanged(function));
    }

    pub fn is_broken(&self, config: &FunctionConfig) -> bool {
        self.catalog[index_of(config.meta.key())].broken_generations.contains(&config.meta.generation().get())
    }

    pub fn touch(&mut self, function: usize) {
        let Some(FunctionConfig { meta, .. }) = self.catalog[function].config.as_mut().map(Arc::make_mut) else {
            return;
        };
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
