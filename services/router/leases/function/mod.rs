//! One function in this router. It feeds events to the function's [`Slots`], and carries out the effects: it opens and
//! ends lease streams, and wakes waiting requests.

mod busy;
mod slot;
mod spans;

use std::{
    collections::{BTreeMap, HashMap},
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant, SystemTime},
};

use http::{HeaderMap, Uri};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Semaphore, oneshot};
use tracing::Span;

pub(crate) use self::slot::{PendingSlot, Slot};
use self::{busy::BusyPods, slot::PlaceInQueue};
use super::{
    connection::ExecutorConnection,
    slots::{Effect, Policy, Slots, WaiterId},
};
use crate::{
    contract::{
        Acquire, Fault, FromRouter, FunctionConfig, FunctionMeta, FunctionTraffic, Grant, Holding, Key, LeaseEvent,
        LeaseNumber, LeaseStream, StickyAcquire, StickyKey, TraceParent,
    },
    router::{budget::Budget, error::InvocationError, stats::FunctionStats},
    supervisor,
    telemetry::traces,
};

/// The functions that have a lease or a waiting request, deleted ones too. Only these need timers and usage reports.
pub(super) type ActiveFunctions = Mutex<HashMap<Key, Arc<Function>>>;

pub(crate) struct Function {
    pub key: Key,
    pub stats: FunctionStats,
    /// This function's share of the router's memory for requests that wait.
    pub budget: Arc<Budget>,
    active: Arc<ActiveFunctions>,
    /// Has a permit for each request that may wait or run: this function's share of the router's connections.
    requests: Arc<Semaphore>,
    /// Spares requests to other functions the lock in `sticky_key`.
    is_sticky: AtomicBool,
    state: Mutex<State>,
}

struct State {
    slots: Slots,
    connection: Option<Arc<ExecutorConnection>>,
    /// Both those that are granted and those that are asked for.
    leases: BTreeMap<LeaseNumber, LeaseCall>,
    waiters: BTreeMap<WaiterId, QueuedRequest>,
    busy_pods: BusyPods,
    is_active: bool,
}

/// The gRPC call that asks for a lease and then holds it.
struct LeaseCall {
    /// `None` once the session that granted it has ended. It is then released on the control stream.
    stream: Option<LeaseStream>,
    /// The client span of the `Lease` call. It ends at the grant.
    span: Span,
    /// Names that span, so that the spans of later requests can link to it.
    trace: Option<TraceParent>,
    granted_at: Option<Instant>,
}

struct QueuedRequest {
    outcome: oneshot::Sender<Result<Assignment, InvocationError>>,
    span: Span,
    trace: TraceParent,
    since: Instant,
}

/// The lease that a request was given.
struct Assignment {
    number: LeaseNumber,
    grant: Arc<Grant>,
    config: Arc<FunctionConfig>,
    /// It is boxed, because a warm request has none and moves its slot often.
    waited: Option<Box<Waited>>,
}

struct Waited {
    until: Instant,
    /// When the pod was starting. It is empty if the request did not wait for that.
    cold_start: Range<Instant>,
}

pub(crate) enum Acquired {
    Ready(Slot),
    Queued(PendingSlot),
}

impl Function {
    pub(super) fn new(
        config: Arc<FunctionConfig>,
        policy: Arc<Policy>,
        active: Arc<ActiveFunctions>,
        max_requests: usize,
        budget: Arc<Budget>,
    ) -> Arc<Self> {
        let key = config.meta.key().clone();
        let is_sticky = config.sticky.is_some().into();
        let slots = Slots::new(policy, config);
        let state = State {
            slots,
            connection: None,
            leases: BTreeMap::new(),
            waiters: BTreeMap::new(),
            busy_pods: BusyPods::default(),
            is_active: false,
        };
        let requests = Arc::new(Semaphore::new(max_requests));
        Arc::new(Self {
            key,
            stats: FunctionStats::default(),
            budget,
            active,
            requests,
            is_sticky,
            state: Mutex::new(state),
        })
    }

    pub(super) fn set_config(self: &Arc<Self>, config: &Arc<FunctionConfig>) {
        self.is_sticky.store(config.sticky.is_some(), Relaxed);
        self.update(|slots, now| slots.set_config(now, config.clone()));
    }

    /// `None` unless the function has sticky routing, and the request a key.
    pub fn sticky_key(&self, headers: &HeaderMap, uri: &Uri) -> Option<StickyKey> {
        let config = self.is_sticky.load(Relaxed).then(|| self.state.lock().slots.config().clone())?;
        config.sticky.as_ref()?.key(headers, uri).map(StickyKey::of)
    }

    /// How many requests were sent to another pod than their key's. `None` without sticky routing.
    pub fn passed_over(&self) -> Option<u64> {
        self.is_sticky.load(Relaxed).then(|| self.state.lock().slots.passed_over())
    }

    /// Takes a slot on an idle lease if there is one, and otherwise queues the request.
    ///
    /// A retry goes to the front of the queue. `wait_span` is called only if the request has to wait.
    pub fn acquire(
        self: Arc<Self>,
        is_retry: bool,
        key: Option<StickyKey>,
        trace: TraceParent,
        wait_span: impl FnOnce() -> Span,
    ) -> Result<Acquired, InvocationError> {
        let permit = self.requests.clone().try_acquire_owned().map_err(|_| InvocationError::QueueFull)?;
        let mut state = self.state.lock();
        let mut span = Span::none();
        if state.slots.would_queue(key) {
            // Building a span takes this lock too. A lease may become idle meanwhile, so `take` comes after.
            span = MutexGuard::unlocked(&mut state, wait_span);
        }
        let now = Instant::now();
        if let Some(number) = state.slots.take(now, key, Some(trace.trace_id)) {
            let assignment = state.assignment(number)?;
            state.busy_pods.begin_request(now, &assignment.grant.pod);
            drop(state);
            return Ok(Acquired::Ready(Slot::new(self, assignment, permit)));
        }
        let id = state.slots.wait(now, is_retry, key, Some(trace.trace_id))?;
        let position = if is_retry { 1 } else { state.waiters.len() as u32 + 1 };
        spans::record_queue(&span, &state.slots, position);
        let (sender, outcome) = oneshot::channel();
        state.waiters.insert(id, QueuedRequest { outcome: sender, span, trace, since: now });
        if !std::mem::replace(&mut state.is_active, true) {
            self.active.lock().insert(self.key.clone(), self.clone());
        }
        self.apply_effects(&mut state);
        drop(state);
        let place = PlaceInQueue { function: self, id, since: now, outcome };
        Ok(Acquired::Queued(PendingSlot { place, permit, position }))
    }

    /// What its requests have done since the last call. `None` if there was none.
    pub(super) fn take_traffic(&self, next_listed: usize) -> Option<FunctionTraffic> {
        let mut traffic = self.stats.take_traffic(&self.key, next_listed)?;
        traffic.busy = self.state.lock().busy_pods.take_report(Instant::now(), SystemTime::now());
        (traffic.counts.requests > 0 || !traffic.running.is_empty() || !traffic.busy.is_empty()).then_some(traffic)
    }

    pub fn meta(&self) -> FunctionMeta {
        self.state.lock().slots.config().meta.clone()
    }

    /// The age of the oldest request in flight that `functionTimeout` covers.
    pub fn longest_request(&self) -> Duration {
        self.state.lock().slots.oldest_limited_request().map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// Gives the state machine an event, and carries out its effects.
    pub fn update<T>(self: &Arc<Self>, event: impl FnOnce(&mut Slots, Instant) -> T) -> T {
        self.update_state(|state, now| event(&mut state.slots, now))
    }

    /// Returns the leases to list in the connection's hello. Later releases are queued behind that hello.
    pub(super) fn connect(&self, connection: &Arc<ExecutorConnection>) -> Option<Holding> {
        let mut state = self.state.lock();
        state.connection = Some(connection.clone());
        state.slots.holding()
    }

    /// Keeps the granted leases, so that requests are served while there is no executor.
    pub(super) fn disconnect(&self) {
        let State { slots, connection, leases, .. } = &mut *self.state.lock();
        *connection = None;
        slots.disconnected();
        leases.retain(|&number, lease| {
            if let Some(stream) = lease.stream.take() {
                stream.detach();
            }
            slots.grant(number).is_some()
        });
    }

    pub(super) fn tick(self: &Arc<Self>) {
        self.update_state(|state, now| {
            state.slots.tick(now);
            if state.slots.is_at_rest() {
                state.is_active = false;
                self.active.lock().remove(&self.key);
            }
        });
    }

    fn update_state<T>(self: &Arc<Self>, update: impl FnOnce(&mut State, Instant) -> T) -> T {
        let mut state = self.state.lock();
        let result = update(&mut state, Instant::now());
        self.apply_effects(&mut state);
        result
    }

    fn apply_effects(self: &Arc<Self>, state: &mut State) {
        while let Some(effect) = state.slots.next_effect() {
            match effect {
                Effect::Acquire { number, waiter, sticky } => self.open_lease(state, number, waiter, sticky),
                Effect::Release { number, idle } => match state.leases.remove(&number).and_then(|lease| lease.stream) {
                    Some(mut stream) => stream.release_after(idle),
                    None => state.send(FromRouter::Released { number, idle }),
                },
                Effect::Serve { waiter, number } => state.wake(waiter, state.assignment(number)),
                Effect::Refuse { waiter, error } => state.wake(waiter, Err(error)),
                Effect::Send(message) => state.send(message),
                Effect::Reconnect => state.connection.iter().for_each(|connection| connection.closed.cancel()),
            }
        }
    }

    /// Asks the executor for a lease. The call becomes part of the trace of the request `waiter`.
    fn open_lease(
        self: &Arc<Self>,
        state: &mut State,
        number: LeaseNumber,
        waiter: WaiterId,
        sticky: Option<StickyAcquire>,
    ) {
        let Some(connection) = &state.connection else { return };
        let meta = state.slots.config().meta.clone();
        let request = state.waiters.get(&waiter);
        let span = request.map_or_else(Span::none, |request| traces::lease_client_span(&request.span, &meta));
        let trace = traces::trace_parent(&span);
        let acquire = Acquire {
            function: meta,
            router_lease: Some((connection.session.clone(), number)),
            trace: trace.or(request.map(|request| request.trace)),
            sticky,
        };
        let function = self.clone();
        let session = connection.session.number;
        let on_event = move |event| function.on_lease_event(session, number, event);
        let (stream, read_events) = connection.client.open_lease(acquire, on_event);
        supervisor::spawn("lease stream", read_events);
        state.leases.insert(number, LeaseCall { stream: Some(stream), span, trace, granted_at: None });
    }

    fn on_lease_event(self: &Arc<Self>, session: u64, number: LeaseNumber, event: LeaseEvent) {
        self.update_state(|state, now| {
            if state.connection.as_ref().is_none_or(|connection| connection.session.number != session) {
                return;
            }
            if let Some(lease) = state.leases.get_mut(&number) {
                lease.record_in_span(&event);
                if let LeaseEvent::Granted(_) = event {
                    lease.granted_at = Some(now);
                }
            }
            state.slots.lease_event(now, number, event);
        });
    }
}

impl State {
    fn assignment(&self, number: LeaseNumber) -> Result<Assignment, InvocationError> {
        let (grant, _) = self.slots.grant(number).ok_or(InvocationError::NoExecutor)?;
        Ok(Assignment { number, grant: grant.clone(), config: self.slots.config().clone(), waited: None })
    }

    fn waited(&self, request: &QueuedRequest, assignment: &Assignment, now: Instant) -> Waited {
        let granted_at = self.leases.get(&assignment.number).and_then(|lease| lease.granted_at);
        let start = assignment.grant.start.as_ref().zip(granted_at.filter(|at| *at > request.since));
        let cold_start = start.map_or(now..now, |(start, ready)| ready - start.time.min(ready - request.since)..ready);
        Waited { until: now, cold_start }
    }

    fn finish(&mut self, now: Instant, assignment: &Assignment, fault: Option<Fault>) {
        self.busy_pods.end_request(now, &assignment.grant.pod);
        self.slots.finish(now, assignment.number, fault);
    }

    fn wake(&mut self, waiter: WaiterId, mut outcome: Result<Assignment, InvocationError>) {
        let Some(request) = self.waiters.remove(&waiter) else { return };
        match &mut outcome {
            Ok(assignment) => {
                let now = Instant::now();
                assignment.waited = Some(Box::new(self.waited(&request, assignment, now)));
                self.busy_pods.begin_request(now, &assignment.grant.pod);
                spans::record_slot(&request.span, assignment);
            }
            Err(error) => traces::fail(&request.span, error),
        }
        drop(request.span);
        // This cannot fail, because `PlaceInQueue` leaves the queue before it drops the receiver.
        let _ = request.outcome.send(outcome);
    }

    /// Without a connection the message is dropped, since the next hello lists everything that is held.
    fn send(&self, message: FromRouter) {
        if let Some(connection) = &self.connection {
            connection.send(message);
        }
    }
}
