//! Joins the ledger to streams, the clock and the back end.

use std::{
    collections::{BTreeSet, HashMap},
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, mpsc, watch},
    task::AbortHandle,
};
use tracing::{debug, info, warn};

use super::{
    backend::{Backend, InheritedPod, StartError},
    election::{Progress, Term},
    events::Events,
    feed::Feed,
    ledger::{Command, Ledger, RetireReason, StartId},
    metrics::Tally,
    reconcile::Repairs,
    replicas::Follower,
    roster::Roster,
    trace::Acquires,
};
use crate::{
    catalog::{Change, Function},
    contract::{
        Error, Event, EventKind, Key, LeaseEvent, LeaseId, Namespace, RouteChange, RouterId, Session, ToRouter,
    },
    supervisor,
};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

pub(super) struct Driver {
    pub backend: Arc<dyn Backend>,
    /// Never held across an await or a call to the outside.
    pub state: Mutex<State>,
    /// Rung when the ledger's next deadline comes nearer.
    alarm_moved: Notify,
    /// Rung when a router has answered `ReportUsage`, or never will.
    pub usage_came: Notify,
    /// Set once the catalog and the inherited pods are in the ledger.
    pub is_lending: watch::Sender<bool>,
    pub roster: Roster,
    pub repairs: Repairs,
}

pub(super) struct State {
    pub ledger: Ledger,
    pub feed: Feed,
    pub events: Events,
    pub functions: HashMap<Key, Listed>,
    /// A lease has at most a notice, a grant, a recall and an end to send.
    pub streams: HashMap<LeaseId, mpsc::UnboundedSender<LeaseEvent>>,
    pub acquires: Acquires,
    pub routers: HashMap<RouterId, RouterLink>,
    pub usage_serial: u64,
    pub starts: HashMap<StartId, AbortHandle>,
    pub followers: HashMap<Key, Follower>,
    pub unread: BTreeSet<Namespace>,
    /// Inherited pods of those namespaces.
    pub unplaced: Vec<InheritedPod>,
    pub is_closed: bool,
    /// `None` where there is no election.
    pub term: Option<Term>,
    pub progress: Option<Progress>,
    alarm: Instant,
}

pub(super) struct Listed {
    pub function: Arc<Function>,
    pub tally: Option<Box<Tally>>,
    pub last_failure: Option<StartError>,
    /// It is kept until the function changes, since the next pod usually starts well.
    pub last_crash: Option<String>,
    pub changed_at: Instant,
}

pub(super) struct RouterLink {
    pub session: Session,
    pub messages: mpsc::Sender<ToRouter>,
    /// The last `ReportUsage` that it answered.
    pub usage_serial: u64,
}

impl Driver {
    pub fn new(backend: Arc<dyn Backend>) -> Arc<Self> {
        let now = Instant::now();
        let state = State {
            ledger: Ledger::new(now),
            feed: Feed::default(),
            events: Events::default(),
            functions: HashMap::new(),
            streams: HashMap::new(),
            acquires: Acquires::default(),
            routers: HashMap::new(),
            usage_serial: 0,
            starts: HashMap::new(),
            followers: HashMap::new(),
            unread: BTreeSet::new(),
            unplaced: Vec::new(),
            is_closed: false,
            term: None,
            progress: None,
            alarm: now,
        };
        Arc::new(Self {
            backend,
            state: Mutex::new(state),
            alarm_moved: Notify::new(),
            usage_came: Notify::new(),
            is_lending: watch::Sender::default(),
            roster: Roster::default(),
            repairs: Repairs::default(),
        })
    }

    /// The only way to change the ledger, so that no command is left undone.
    pub fn event<T>(self: &Arc<Self>, change: impl FnOnce(&mut State, Instant) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state, Instant::now());
        self.dispatch(&mut state);
        result
    }

    pub fn dispatch(self: &Arc<Self>, state: &mut State) {
        let commands = state.ledger.take_commands();
        if state.must_stop() {
            return state.close();
        }
        for command in commands {
            // Again for each, since the process can be paused anywhere.
            if state.must_stop() {
                return state.close();
            }
            self.carry_out(state, command);
        }
        if let Some(deadline) = state.ledger.next_deadline().filter(|&deadline| deadline < state.alarm) {
            state.alarm = deadline;
            self.alarm_moved.notify_one();
        }
    }

    pub async fn keep_time(self: &Arc<Self>) -> Infallible {
        loop {
            let alarm = self.event(|state, now| {
                state.ledger.tick(now);
                state.alarm = state.ledger.next_deadline().unwrap_or(now + LONGEST_SLEEP);
                state.alarm
            });
            let _ = tokio::time::timeout_at(alarm.into(), self.alarm_moved.notified()).await;
        }
    }

    /// Takes the ledger's lock and the back end's, so that it stops when either is stuck.
    pub async fn report_progress(&self) -> Infallible {
        loop {
            let Some(progress) = self.state.lock().progress.clone() else { return std::future::pending().await };
            match self.backend.waiting_for() {
                Some(what) => progress.wait_for(what),
                None => progress.advance(),
            }
            tokio::time::sleep(PROGRESS_INTERVAL).await;
        }
    }

    pub async fn apply(self: &Arc<Self>, changes: Vec<Change>) {
        // A lock for each change, so that a large batch holds up no lease.
        let mut routes = Vec::new();
        for change in changes {
            routes.extend(self.event(|state, now| self.apply_one(state, now, change)));
            // The ledger's timers run in the same task.
            tokio::task::coop::consume_budget().await;
        }
        self.state.lock().feed.publish(routes);
    }

    fn apply_one(self: &Arc<Self>, state: &mut State, now: Instant, change: Change) -> Option<RouteChange> {
        match change {
            Change::Environment(environment) => self.backend.set_environment(environment),
            Change::EnvironmentRemoved(key) => self.backend.remove_environment(&key),
            Change::Function(function) => {
                let route = function.route.clone();
                let key = function.route.meta.key().clone();
                let tally = state.functions.remove(&key).and_then(|listed| listed.tally);
                state.functions.insert(
                    key.clone(),
                    Listed { function, tally, last_failure: None, last_crash: None, changed_at: now },
                );
                state.ledger.set_function(now, route.clone());
                self.follow_replicas(state, &key);
                return Some(RouteChange::Function(route));
            }
            Change::FunctionRemoved(key) => {
                state.functions.remove(&key);
                state.ledger.remove_function(now, &key);
                self.follow_replicas(state, &key);
                return Some(RouteChange::FunctionRemoved(key));
            }
            Change::Unread(unread) => {
                self.backend.catalog_is_complete(&unread);
                state.unread = unread;
                self.retire_unplaced(state);
            }
            Change::Trigger(trigger) => return Some(RouteChange::Trigger(trigger)),
            Change::TriggerRemoved(key) => return Some(RouteChange::TriggerRemoved(key)),
        }
        None
    }

    fn carry_out(self: &Arc<Self>, state: &mut State, command: Command) {
        match command {
            Command::Lease(id, event) => {
                if let LeaseEvent::Granted(grant) = &event {
                    let function = &grant.function;
                    let resource_version = grant.function.resource_version();
                    debug!(%function, %resource_version, lease = %id, pod = %grant.pod, "granted");
                }
                if state.acquires.answer(&id, &event) {
                    state.say_traced(&id);
                }
                let is_last = matches!(event, LeaseEvent::Ended(_));
                // A stream that has ended reports so by its guard.
                let _ = state.streams.get(&id).map(|stream| stream.send(event));
                if is_last {
                    state.streams.remove(&id);
                }
            }
            Command::Tell(router, message) => {
                if state.routers.get(&router).is_some_and(|link| link.messages.try_send(message).is_err()) {
                    self.hang_up(state, &router);
                }
            }
            Command::EndSession(router) => self.hang_up(state, &router),
            Command::Start { id, function, reason, trace, cause } => {
                let (span, is_news) = state.acquires.start(cause.as_ref(), &function.meta, &reason);
                if let Some(cause) = cause.filter(|_| is_news) {
                    state.say_traced(&cause);
                }
                let trace = span.is_recording().then(|| span.context().trace_id()).or(trace);
                let listed = state.functions.get(function.meta.key());
                let code = listed.map_or_else(|| Err("it was deleted".to_owned()), |it| it.function.code.clone());
                let task =
                    supervisor::spawn("pod start", self.clone().run_pod(id, function, code, reason, trace, span));
                state.starts.insert(id, task.abort_handle());
            }
            Command::Scale { function, is_awake } => self.scale(state, &function, is_awake),
            Command::CancelStart(id) => state.starts.remove(&id).iter().for_each(AbortHandle::abort),
            Command::Retire { function, pod, grace, reason } => {
                state.count_retirement(&function, &pod, &reason);
                match reason {
                    RetireReason::Idle
                    | RetireReason::Changed
                    | RetireReason::Deleted
                    | RetireReason::OnceOnly
                    | RetireReason::Evicted(_)
                    | RetireReason::Drained(_) => {
                        info!(%function, %pod, reason = reason.to_string(), "retiring a pod");
                    }
                    _ => warn!(%function, %pod, reason = reason.to_string(), "retiring a pod"),
                }
                state.events.record(Event::new(EventKind::Retired, (&reason).into()).of(&function, Some(&pod)));
                self.backend.retire(&pod, grace);
            }
        }
    }

    /// The control stream ends with its queue, and its guard then tells the ledger.
    fn hang_up(&self, state: &mut State, router: &RouterId) {
        state.routers.remove(router);
        self.usage_came.notify_waiters();
    }

    /// Lends nothing more and leaves every pod as it is, for the next executor.
    pub fn close(&self) {
        self.state.lock().close();
    }
}

impl State {
    fn must_stop(&self) -> bool {
        self.is_closed || self.term.as_ref().is_some_and(Term::is_over)
    }

    fn close(&mut self) {
        self.is_closed = true;
        self.routers.clear();
        self.followers.clear();
        self.starts.drain().for_each(|(_, start)| start.abort());
        for (_, stream) in self.streams.drain() {
            let _ = stream.send(LeaseEvent::Ended(Err(closed())));
        }
    }

    fn say_traced(&self, lease: &LeaseId) {
        let _ = self.streams.get(lease).map(|stream| stream.send(LeaseEvent::Traced));
    }
}

pub(super) fn closed() -> Error {
    Error::Unreachable("the executor is stopping".to_owned())
}
