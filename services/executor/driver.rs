//! Runs the ledger: holds it under a lock, passes it events and the time, and carries out its commands.

use std::{
    collections::{BTreeSet, HashMap},
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use futures_util::future::BoxFuture;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, watch};
use tokio_util::task::AbortOnDropHandle;
use tracing::{debug, info, warn};

use super::{
    backend::{Backend, InheritedPod, StartError},
    counters::{FunctionCounters, LabelledCounter},
    election::Term,
    events::EventLog,
    history::History,
    ledger::{Command, Ledger, StartId},
    policy::PolicyDefaults,
    route_watch::RouteWatchers,
    stopping,
    trace::AcquireTraces,
    traffic::Traffic,
    versions::Versions,
};
use crate::{
    catalog::{Change, Function, Provisioned},
    contract::{
        Error, Event, EventKind, FunctionConfig, Key, LeaseEvent, LeaseId, Namespace, RouteChange, RouterId, Session,
        TermId, ToRouter,
    },
};

/// How long the timer loop sleeps when the ledger has no deadline.
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);
/// How long to wait for the routers to answer [`State::request_usage`].
pub(super) const USAGE_TIMEOUT: Duration = Duration::from_millis(250);

pub(super) struct Driver {
    pub backend: Arc<dyn Backend>,
    /// Never held across an await, or a call that can block.
    pub state: Mutex<State>,
    /// It has a lock of its own, so that reports and listings do not hold up leases. Take `state` first, if both.
    pub traffic: Mutex<Traffic>,
    /// This executor's term as leader, or `None` where there is no election.
    pub term: Option<Term>,
    pub term_id: TermId,
    /// Set once the catalog and the adopted pods are in the ledger.
    pub is_ready: watch::Sender<bool>,
    /// The routers that the next executor is sure to wait for, and that may therefore get leases. See `failover`.
    pub admitted_routers: watch::Sender<BTreeSet<RouterId>>,
    pub router_connected: Notify,
    /// Notified when a router has answered `ReportUsage`, or has disconnected and never will.
    pub usage_reported: Notify,
    pub repairs: LabelledCounter,
    pub windows_changed: Notify,
    /// Notified when `Versions` has something for the code that records aliases and publishes versions.
    pub versions_changed: Notify,
    deadline_moved: Notify,
}

pub(super) struct State {
    pub ledger: Ledger,
    pub route_watchers: RouteWatchers,
    pub events: EventLog,
    pub history: History,
    pub functions: HashMap<Key, FunctionEntry>,
    pub versions: Versions,
    pub policy_defaults: PolicyDefaults,
    pub provisioning: HashMap<Key, Provisioning>,
    /// These channels need no bound: a lease has at most one of each kind of `LeaseEvent` to send.
    pub lease_streams: HashMap<LeaseId, mpsc::UnboundedSender<LeaseEvent>>,
    pub control_streams: HashMap<RouterId, ControlStream>,
    /// The spans of the acquires that have not been answered yet.
    pub traces: AcquireTraces,
    /// Numbers the `ReportUsage` messages.
    pub usage_serial: u64,
    pub starts: HashMap<StartId, tokio::task::AbortHandle>,
    pub replica_watches: HashMap<Key, ReplicaWatch>,
    /// The namespaces that the catalog has not been able to list yet.
    pub unlisted_namespaces: BTreeSet<Namespace>,
    /// The previous executor's pods in those namespaces. They cannot be adopted without their functions.
    pub unadopted_pods: Vec<InheritedPod>,
    pub is_stopped: bool,
    /// When the timer loop next wakes.
    next_tick: Instant,
}

/// What the executor knows about a function, beyond what the ledger needs.
pub(super) struct FunctionEntry {
    pub function: Arc<Function>,
    /// `None` until the function is first used.
    pub counters: Option<Box<FunctionCounters>>,
    pub last_failure: Option<StartError>,
    /// Kept until the next revision, because the next pod usually starts well and would hide the crash.
    pub last_crash: Option<String>,
    pub changed_at: Instant,
}

/// A function that has provisioned concurrency.
pub(super) struct Provisioning {
    pub spec: Arc<Provisioned>,
    /// What the spec asks for now, before any cap.
    pub target: u32,
    pub next_change: Option<Timestamp>,
}

pub(super) struct ControlStream {
    pub session: Session,
    pub messages: mpsc::Sender<ToRouter>,
    /// The last `ReportUsage` that the router answered.
    pub usage_serial: u64,
}

/// The task that follows a replicated function's replicas. See `replicas`.
pub(super) struct ReplicaWatch {
    pub _task: AbortOnDropHandle<()>,
    pub is_awake: Option<bool>,
    /// When the function was woken, until its first replica is ready.
    pub woken_at: Option<Instant>,
}

impl Driver {
    pub fn new(backend: Arc<dyn Backend>, term: Option<Term>) -> Arc<Self> {
        let now = Instant::now();
        let state = State {
            ledger: Ledger::new(now),
            route_watchers: RouteWatchers::default(),
            events: EventLog::default(),
            history: History::new(SystemTime::now()),
            functions: HashMap::new(),
            versions: Versions::default(),
            policy_defaults: PolicyDefaults::default(),
            provisioning: HashMap::new(),
            lease_streams: HashMap::new(),
            control_streams: HashMap::new(),
            traces: AcquireTraces::default(),
            usage_serial: 0,
            starts: HashMap::new(),
            replica_watches: HashMap::new(),
            unlisted_namespaces: BTreeSet::new(),
            unadopted_pods: Vec::new(),
            is_stopped: false,
            next_tick: now,
        };
        Arc::new(Self {
            backend,
            state: Mutex::new(state),
            traffic: Mutex::new(Traffic::new(SystemTime::now())),
            term,
            term_id: fastrand::u64(..),
            is_ready: watch::Sender::default(),
            admitted_routers: watch::Sender::default(),
            router_connected: Notify::new(),
            usage_reported: Notify::new(),
            repairs: LabelledCounter::new("kind", &["missing", "untracked"]),
            windows_changed: Notify::new(),
            versions_changed: Notify::new(),
            deadline_moved: Notify::new(),
        })
    }

    /// Changes the state, and then carries out the commands that result. Every change to the ledger goes through here.
    pub fn update<T>(self: &Arc<Self>, change: impl FnOnce(&mut State, Instant) -> T) -> T {
        let mut state = self.state.lock();
        let now = Instant::now();
        state.ledger.set_term_expired(now, self.term.as_ref().is_some_and(Term::is_expired));
        let result = change(&mut state, now);
        self.run_commands(&mut state);
        result
    }

    pub fn run_commands(self: &Arc<Self>, state: &mut State) {
        let commands = state.ledger.take_commands();
        if state.is_stopped || self.term.as_ref().is_some_and(Term::is_over) {
            return state.stop();
        }
        for command in commands {
            self.run_command(state, command);
        }
        if let Some(deadline) = state.ledger.next_deadline().filter(|&deadline| deadline < state.next_tick) {
            state.next_tick = deadline;
            self.deadline_moved.notify_one();
        }
    }

    fn run_command(self: &Arc<Self>, state: &mut State, command: Command) {
        match command {
            Command::Lease(id, event) => {
                if let LeaseEvent::Granted(grant) = &event {
                    let function = &grant.function;
                    let resource_version = grant.function.resource_version();
                    debug!(%function, %resource_version, lease = %id, pod = %grant.pod, "granted");
                }
                if state.traces.answer(&id, &event) {
                    state.send_on_lease(&id, LeaseEvent::Traced);
                }
                state.send_on_lease(&id, event);
            }
            Command::Control(router, message) => {
                if state.control_streams.get(&router).is_some_and(|stream| stream.messages.try_send(message).is_err()) {
                    self.end_control_stream(state, &router);
                }
            }
            Command::EndSession(router) => self.end_control_stream(state, &router),
            Command::Admit(router) => self.admitted_routers.send_modify(|admitted| admitted.extend([router])),
            Command::Start(start) => self.spawn_start(state, start),
            Command::CancelStart(id) => state.starts.remove(&id).iter().for_each(|task| task.abort()),
            Command::Scale { function, is_awake } => self.scale(state, &function, is_awake),
            Command::Retire { function, pod, grace, reason } => {
                if let Some(counters) = state.counters(&function) {
                    counters.pod_retired(&pod, &reason);
                }
                let event = Event::new(EventKind::Retired, (&reason).into()).of(&function, Some(&pod));
                if reason.is_failure() {
                    warn!(%function, %pod, reason = event.reason.text, "retiring a pod");
                } else {
                    info!(%function, %pod, reason = event.reason.text, "retiring a pod");
                }
                self.record(state, event);
                self.backend.retire(&pod, grace);
            }
        }
    }

    pub fn record(&self, state: &mut State, event: Event) {
        let event = state.events.record(event);
        self.traffic.lock().count_pod(event);
        state.history.record_event(event);
    }

    /// Dropping the sender ends the stream, and the stream's guard in `api` then tells the ledger.
    fn end_control_stream(&self, state: &mut State, router: &RouterId) {
        state.control_streams.remove(router);
        self.usage_reported.notify_waiters();
    }

    /// Resolves when this executor stops leading. Where there is no election, that is never.
    pub fn term_over(&self) -> BoxFuture<'static, ()> {
        let Some(term) = self.term.clone() else { return Box::pin(std::future::pending()) };
        Box::pin(async move { term.over().await })
    }

    pub fn config(&self, key: &Key) -> Result<Arc<FunctionConfig>, Error> {
        let state = self.state.lock();
        state.functions.get(key).map(|entry| entry.function.config.clone()).ok_or_else(|| Error::no_function(key))
    }

    /// Calls the ledger's `tick` at each of its deadlines.
    pub async fn run_timers(self: &Arc<Self>) -> Infallible {
        loop {
            let next_tick = self.update(|state, now| {
                state.ledger.tick(now);
                state.next_tick = state.ledger.next_deadline().unwrap_or(now + LONGEST_SLEEP);
                state.next_tick
            });
            let _ = tokio::time::timeout_at(next_tick.into(), self.deadline_moved.notified()).await;
        }
    }

    /// Applies a batch of catalog changes, and then sends the new routes to the routers.
    pub async fn apply(self: &Arc<Self>, changes: Vec<Change>) {
        self.state.lock().history.begin_batch();
        for change in changes {
            // The back end then deletes the replicas of every function that it does not know, so versions come first.
            if matches!(change, Change::UnlistedNamespaces(_)) {
                self.settle_versions().await;
            }
            // The lock is taken for each change, so that a large batch does not hold up leases.
            self.update(|state, now| self.apply_one(state, now, change));
            // Yield now and then, because `run_timers` is polled by the same task.
            tokio::task::coop::consume_budget().await;
        }
        self.settle_versions().await;
        self.state.lock().route_watchers.flush();
    }

    fn apply_one(self: &Arc<Self>, state: &mut State, now: Instant, change: Change) {
        match change {
            Change::Edit(edit) => state.history.record_edit(SystemTime::now(), &edit),
            Change::Environment(environment) => self.backend.set_environment(environment),
            Change::EnvironmentRemoved(key) => self.backend.remove_environment(&key),
            Change::Function(version) if version.config.meta.version().is_some() => state.versions.set_version(version),
            Change::Function(function) => {
                state.versions.function_changed(&function);
                self.set_function(state, now, function);
            }
            Change::FunctionRemoved(key) => {
                state.history.record_replaced(&key, || state.ledger.active_pods(&key));
                state.versions.remove_function(&key);
                state.functions.remove(&key);
                state.provisioning.remove(&key);
                state.ledger.remove_function(now, &key);
                self.restart_replica_watch(state, &key);
                state.route_watchers.queued.push(RouteChange::FunctionRemoved(key));
            }
            Change::Alias(alias) => state.versions.set_alias(alias),
            Change::AliasRemoved(key) => {
                state.versions.remove_alias(&key);
                state.route_watchers.queued.push(RouteChange::AliasRemoved(key));
            }
            Change::UnlistedNamespaces(namespaces) => {
                self.backend.set_unlisted_namespaces(&namespaces);
                state.unlisted_namespaces = namespaces;
                self.retire_unadopted_pods(state);
            }
            Change::Trigger(trigger) => state.route_watchers.queued.push(RouteChange::Trigger(trigger)),
            Change::TriggerRemoved(key) => state.route_watchers.queued.push(RouteChange::TriggerRemoved(key)),
            // The queue follows these.
            Change::TimeTrigger(_) | Change::TimeTriggerRemoved(_) => {}
        }
    }

    /// Gives the ledger a new or changed function or version, and queues its route.
    pub fn set_function(self: &Arc<Self>, state: &mut State, now: Instant, function: Arc<Function>) {
        let config = function.config.clone();
        let key = config.meta.key();
        let mut old = state.functions.remove(key);
        if old.as_ref().is_none_or(|old| old.function.config.revision != config.revision) {
            state.history.record_replaced(key, || state.ledger.active_pods(key));
        }
        let counters = old.as_mut().and_then(|old| old.counters.take());
        // A write to the function's status or labels arrives here too, and says nothing about the crash.
        let last_crash =
            old.filter(|old| old.function.config.revision == config.revision).and_then(|old| old.last_crash);
        let settings = self.settings_of(state, &function);
        let entry = FunctionEntry { function, counters, last_failure: None, last_crash, changed_at: now };
        state.functions.insert(key.clone(), entry);
        state.ledger.set_function(now, config.clone(), settings);
        self.restart_replica_watch(state, key);
        state.route_watchers.queued.push(RouteChange::Function(config));
    }
}

impl State {
    /// Ends every stream and start. The pods are left as they are, for the next executor to adopt.
    pub fn stop(&mut self) {
        self.is_stopped = true;
        self.control_streams.clear();
        self.replica_watches.clear();
        self.versions.stop_moves();
        self.starts.drain().for_each(|(_, task)| task.abort());
        for (_, stream) in self.lease_streams.drain() {
            let _ = stream.send(LeaseEvent::Ended(Err(stopping())));
        }
    }

    pub fn send_on_lease(&mut self, id: &LeaseId, event: LeaseEvent) {
        let is_last = matches!(event, LeaseEvent::Ended(_));
        // A failed send means that the stream has ended, and its guard in `api` tells the ledger that.
        let _ = self.lease_streams.get(id).map(|stream| stream.send(event));
        if is_last {
            self.lease_streams.remove(id);
        }
    }

    pub fn counters(&mut self, function: &Key) -> Option<&mut FunctionCounters> {
        Some(self.functions.get_mut(function)?.counters.get_or_insert_default())
    }

    /// Records how the last start went, and returns whether that differs from the one before. At a full quota the same
    /// failure comes again and again, and is only worth reporting once.
    pub fn set_last_failure(&mut self, function: &Key, failure: Option<StartError>) -> bool {
        let Some(entry) = self.functions.get_mut(function) else { return true };
        std::mem::replace(&mut entry.last_failure, failure) != entry.last_failure
    }

    pub fn why_no_pod(&self, function: &Key) -> Option<Error> {
        self.ledger.last_refusal(function).or_else(|| Some(self.functions.get(function)?.last_failure.clone()?.into()))
    }

    /// Asks every router which of its leases are busy. Returns the number to pass to [`Self::has_usage`].
    pub fn request_usage(&mut self) -> u64 {
        self.usage_serial += 1;
        for stream in self.control_streams.values() {
            let _ = stream.messages.try_send(ToRouter::ReportUsage { serial: self.usage_serial });
        }
        self.usage_serial
    }

    pub fn has_usage(&self, serial: u64) -> bool {
        self.control_streams.values().all(|stream| stream.usage_serial >= serial)
    }
}
