//! Joins one function's [`Slots`] to lease streams and waiting requests.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use super::{
    budget::Budget,
    headers::Identity,
    link::Link,
    metrics::Calls,
    pod::Pod,
    refusal::Refusal,
    slots::{Effect, Policy, Slots, WaiterId},
    trace::{self, RequestTrace, Tenure},
};
use crate::{
    contract::{
        Acquire, Fault, FromRouter, FunctionMeta, FunctionRoute, Holding, Key, LeaseEvent, LeaseStream, PodName, Ticket,
    },
    telemetry::traces::{Context, Span},
};

/// The functions that have a lease or a waiter, deleted ones too. Only they need the clock and the heartbeat.
pub(super) type Active = Mutex<HashMap<Key, Arc<Function>>>;

pub(super) struct Function {
    pub key: Key,
    pub calls: Calls,
    /// This function's share of the router's memory for requests that wait.
    pub budget: Arc<Budget>,
    active: Arc<Active>,
    /// One for each request that waits for a slot or has one: this function's share of the router's connections.
    places: Arc<Semaphore>,
    state: Mutex<State>,
}

struct State {
    slots: Slots,
    identity: Arc<Identity>,
    link: Option<Arc<Link>>,
    leases: BTreeMap<Ticket, Lease>,
    pods: BTreeMap<PodName, Arc<Pod>>,
    waiters: BTreeMap<WaiterId, (oneshot::Sender<Result<Lent, Refusal>>, Span)>,
    is_active: bool,
}

struct Lease {
    /// `None` once it has outlived its session.
    stream: Option<LeaseStream>,
    /// `None` until the grant.
    pod: Option<Arc<Pod>>,
    /// Lasts until the grant, and leaves its context for later requests to link to.
    acquiring: Option<Span>,
    acquire: Option<Context>,
}

struct Lent {
    ticket: Ticket,
    pod: Arc<Pod>,
    identity: Arc<Identity>,
}

/// The right to have one request on one pod. It travels with the response's body or the upgraded socket.
#[must_use = "dropping this frees the pod's slot"]
pub(super) struct Slot {
    function: Arc<Function>,
    lent: Lent,
    fault: Option<Fault>,
    _place: OwnedSemaphorePermit,
}

impl Slot {
    pub fn pod(&self) -> &Pod {
        &self.lent.pod
    }

    pub fn identity(&self) -> &Identity {
        &self.lent.identity
    }

    pub fn route(&self) -> &FunctionRoute {
        &self.lent.identity.route
    }

    pub fn is_recalled(&self) -> bool {
        self.function.state.lock().slots.is_recalled(self.lent.ticket)
    }

    /// Whether the function has been updated or deleted since this slot was lent.
    pub fn is_outdated(&self) -> bool {
        let state = self.function.state.lock();
        state.identity.route.revision != self.route().revision || state.slots.is_removed()
    }

    pub fn is_function_deleted(&self) -> bool {
        self.function.state.lock().slots.is_removed()
    }

    /// For a request that `functionTimeout` does not cover, so that it is not taken for a stuck one.
    pub fn lift_time_limit(&self) {
        self.function.state.lock().slots.lift_time_limit(self.lent.ticket);
    }

    pub fn tenure(&self, look: impl FnOnce(Tenure<'_>)) {
        let state = self.function.state.lock();
        let ticket = self.lent.ticket;
        if let Some((grant, requests)) = state.slots.grant(ticket) {
            look(Tenure {
                grant,
                is_kept: requests > 1,
                acquire: state.leases.get(&ticket).and_then(|lease| lease.acquire),
            });
        }
    }

    /// Ends the request, and has the pod drained.
    pub fn report(mut self, fault: Fault) {
        tracing::warn!(function = %self.function.key, pod = %self.pod().name, ?fault, "reporting a bad pod");
        self.fault = Some(fault);
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.function.event(|slots, now| slots.finish(now, self.lent.ticket, self.fault));
    }
}

/// A place in the queue. Dropping it leaves the queue, or frees a slot that came too late.
struct Waiting<'a> {
    function: &'a Arc<Function>,
    id: WaiterId,
    since: Instant,
    outcome: oneshot::Receiver<Result<Lent, Refusal>>,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.function.calls.waited(self.since.elapsed());
        if self.outcome.is_terminated() {
            return;
        }
        // Outcomes are sent under this lock, so none can fall between the two cases.
        self.function.change(|state, now| {
            if state.slots.cancel(now, self.id) {
                state.waiters.remove(&self.id);
            } else if let Ok(Ok(lent)) = self.outcome.try_recv() {
                state.slots.finish(now, lent.ticket, None);
            }
        });
    }
}

impl Function {
    pub fn new(
        route: Arc<FunctionRoute>,
        policy: Arc<Policy>,
        active: Arc<Active>,
        places: usize,
        budget: Arc<Budget>,
    ) -> Arc<Self> {
        let key = route.meta.key().clone();
        let state = State {
            identity: Identity::of(route.clone()),
            slots: Slots::new(policy, route),
            link: None,
            leases: BTreeMap::new(),
            pods: BTreeMap::new(),
            waiters: BTreeMap::new(),
            is_active: false,
        };
        let places = Arc::new(Semaphore::new(places));
        Arc::new(Self { key, calls: Calls::default(), budget, active, places, state: Mutex::new(state) })
    }

    pub fn meta(&self) -> FunctionMeta {
        self.state.lock().identity.route.meta.clone()
    }

    pub async fn slot(self: &Arc<Self>, is_retry: bool, trace: &mut RequestTrace) -> Result<Slot, Refusal> {
        let place = self.places.clone().try_acquire_owned().map_err(|_| Refusal::QueueFull)?;
        let slot = |lent| Slot { function: self.clone(), lent, fault: None, _place: place };
        let mut waiting = {
            let mut state = self.state.lock();
            let now = Instant::now();
            if let Some(ticket) = state.slots.take(now, Some(trace.id())) {
                return state.lend(ticket).map(slot);
            }
            let id = state.slots.wait(now, is_retry, Some(trace.id()))?;
            let (sender, outcome) = oneshot::channel();
            state.waiters.insert(id, (sender, trace.wait()));
            if !std::mem::replace(&mut state.is_active, true) {
                self.active.lock().insert(self.key.clone(), self.clone());
            }
            self.carry_out_effects(&mut state);
            Waiting { function: self, id, since: now, outcome }
        };
        (&mut waiting.outcome).await.unwrap_or(Err(Refusal::NotFound)).map(slot)
    }

    pub fn event<T>(self: &Arc<Self>, event: impl FnOnce(&mut Slots, Instant) -> T) -> T {
        self.change(|state, now| event(&mut state.slots, now))
    }

    pub fn longest_request(&self) -> Duration {
        self.state.lock().slots.oldest_limited_request().map_or(Duration::ZERO, |since| since.elapsed())
    }

    pub fn set_route(self: &Arc<Self>, route: Arc<FunctionRoute>) {
        self.change(|state, now| {
            state.identity = Identity::of(route.clone());
            state.slots.set_route(now, route);
        });
    }

    /// Says what to list in the hello. Releases from here on are queued behind it.
    pub fn join(&self, link: &Arc<Link>) -> Option<Holding> {
        let mut state = self.state.lock();
        state.link = Some(link.clone());
        state.slots.holding()
    }

    pub fn leave(&self) {
        let state = &mut *self.state.lock();
        state.link = None;
        state.slots.disconnected();
        state.leases.retain(|_, lease| {
            if let Some(stream) = lease.stream.take() {
                stream.detach();
            }
            lease.pod.is_some()
        });
    }

    pub fn tick(self: &Arc<Self>) {
        self.change(|state, now| {
            state.slots.tick(now);
            state.pods.retain(|_, pod| pod.close_old_connections(now) > 0 || Arc::strong_count(pod) > 1);
            if state.slots.is_at_rest() && state.pods.is_empty() {
                state.is_active = false;
                self.active.lock().remove(&self.key);
            }
        });
    }

    fn change<T>(self: &Arc<Self>, change: impl FnOnce(&mut State, Instant) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state, Instant::now());
        self.carry_out_effects(&mut state);
        result
    }

    fn carry_out_effects(self: &Arc<Self>, state: &mut State) {
        while let Some(effect) = state.slots.next_effect() {
            match effect {
                Effect::Acquire { ticket, waiter } => self.open_lease(state, ticket, waiter),
                Effect::Release { ticket, idle } => match state.leases.remove(&ticket).and_then(|lease| lease.stream) {
                    Some(mut stream) => stream.release_after(idle),
                    None => state.tell(FromRouter::Released { ticket, idle }),
                },
                Effect::Serve { waiter, ticket } => state.answer(waiter, state.lend(ticket)),
                Effect::Refuse { waiter, refusal } => state.answer(waiter, Err(refusal)),
                Effect::Tell(message) => state.tell(message),
                Effect::Reconnect => state.link.iter().for_each(|link| link.end()),
            }
        }
    }

    fn open_lease(self: &Arc<Self>, state: &mut State, ticket: Ticket, waiter: WaiterId) {
        let Some(link) = &state.link else { return };
        let function = self.clone();
        let session = link.session.number;
        let acquire = Acquire {
            trace: None,
            function: state.identity.route.meta.clone(),
            holder: Some((link.session.clone(), ticket)),
        };
        let acquiring = state.waiters.get(&waiter).map(|(_, wait)| trace::acquire(wait, &acquire.function));
        let context = acquiring.as_ref().map(Span::context);
        let stream =
            link.client.open_lease(acquire, context, move |event| function.lease_event(session, ticket, event));
        state.leases.insert(ticket, Lease { stream: Some(stream), pod: None, acquiring, acquire: None });
    }

    fn lease_event(self: &Arc<Self>, session: u64, ticket: Ticket, event: LeaseEvent) {
        self.change(|state, now| {
            if state.link.as_ref().is_none_or(|link| link.session.number != session) {
                return;
            }
            if let Some(lease) = state.leases.get_mut(&ticket) {
                lease.acquire = trace::acquire_heard(&mut lease.acquiring, &event).or(lease.acquire);
            }
            if let (LeaseEvent::Granted(grant), Some(lease)) = (&event, state.leases.get_mut(&ticket)) {
                lease.pod = Some(state.pods.entry(grant.pod.clone()).or_insert_with(|| Pod::new(grant)).clone());
            }
            state.slots.lease_event(now, ticket, event);
        });
    }
}

impl State {
    fn lend(&self, ticket: Ticket) -> Result<Lent, Refusal> {
        let pod = self.leases.get(&ticket).and_then(|lease| lease.pod.clone()).ok_or(Refusal::NoExecutor)?;
        Ok(Lent { ticket, pod, identity: self.identity.clone() })
    }

    fn answer(&mut self, waiter: WaiterId, outcome: Result<Lent, Refusal>) {
        // `Waiting` leaves the queue before it lets go of the receiver.
        if let Some((sender, mut wait)) = self.waiters.remove(&waiter) {
            wait.conclude(&outcome);
            drop(wait);
            let _ = sender.send(outcome);
        }
    }

    /// Without a session there is nothing to say: the next hello says it all.
    fn tell(&self, message: FromRouter) {
        if let Some(link) = &self.link {
            link.tell(message);
        }
    }
}

#[cfg(test)]
impl Slot {
    /// A slot of a new function, with no executor behind it.
    pub fn detached(route: Arc<FunctionRoute>, pod: Arc<Pod>) -> (Arc<Function>, Self) {
        let policy = Policy { lease_keep: None, queue_timeout: Duration::MAX, last_ticket: 0.into() };
        let function = Function::new(route.clone(), Arc::new(policy), Arc::default(), 1, Budget::new(0));
        let place = function.places.clone().try_acquire_owned().unwrap();
        let lent = Lent { ticket: 1, pod, identity: Identity::of(route) };
        (function.clone(), Self { function, lent, fault: None, _place: place })
    }
}
