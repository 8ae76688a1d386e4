//! Implements the `tapline.v1.Executor` service.
//!
//! Each stream owns a guard that tells the ledger when it is dropped, so a slot is accounted for however a call ends.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use futures_util::{FutureExt, StreamExt, stream, stream::BoxStream};
use tokio::sync::mpsc;
use tokio_stream::wrappers::{ReceiverStream, UnboundedReceiverStream};
use tracing::{debug, info};

use super::{
    Executor,
    driver::{ControlStream, Driver},
    election::Term,
    stopping,
    trace::AcquireTrace,
};
use crate::contract::{
    Acquire, Error, Event, EventKind, FromRouter, Hello, LeaseEvent, LeaseId, MAX_CONTROL_BACKLOG, Reason, RouteUpdate,
    Session, TermStatus, ToRouter,
    server::{Call, ExecutorApi, SessionGuard, SlotGuard},
};

impl ExecutorApi for Executor {
    fn acquire(&self, acquire: Acquire, peer: Option<SocketAddr>) -> Result<Call<dyn SlotGuard, LeaseEvent>, Error> {
        let (sender, events) = mpsc::unbounded_channel();
        // The guard exists before the slot is taken, so that a panic in between cannot leak the slot.
        let mut guard = Box::new(LeaseStreamGuard { driver: self.driver.clone(), id: None });
        let mut trace = Some(AcquireTrace::begin(&acquire));
        let queued = self.driver.update(|state, now| {
            if state.is_stopped {
                return Err(stopping());
            }
            if let Some(counters) = state.counters(acquire.function.key()) {
                counters.totals.lease_streams += 1;
            }
            let id = guard.id.insert(state.ledger.acquire(now, acquire, peer)?);
            state.lease_streams.insert(id.clone(), sender);
            if let Some(trace) = trace.take() {
                trace.queued(|| state.ledger.queue_place(id));
                state.traces.insert(id, trace);
            }
            Ok::<_, Error>(())
        });
        if let Err(error) = queued {
            // A refusal whose trace is exported goes on the stream, so that `Traced` can precede it.
            if !trace.is_some_and(|trace| trace.refused(&error)) {
                return Err(error);
            }
            let messages = stream::iter([LeaseEvent::Traced, LeaseEvent::Ended(Err(error))]).boxed();
            return Ok(Call { guard, messages });
        }
        Ok(Call { guard, messages: UnboundedReceiverStream::new(events).boxed() })
    }

    fn hello(&self, hello: Hello) -> Result<Call<dyn SessionGuard, ToRouter>, Error> {
        let (sender, messages) = mpsc::channel(MAX_CONTROL_BACKLOG);
        let session = hello.session.clone();
        let leases: usize = hello.holdings.iter().map(|holding| holding.leases.len()).sum();
        self.driver.update(|state, now| {
            if state.is_stopped {
                return Err(stopping());
            }
            // A router of an older release names no term, and might come back here from a newer leader.
            if hello.term.map_or(state.ledger.is_term_expired(), |id| id != self.driver.term_id) {
                return Err(Error::Standby(None));
            }
            // End the old session first, or the command that closes its stream would close the new one.
            state.ledger.end_previous_session(now, &session)?;
            self.driver.run_commands(state);
            let stream = ControlStream { session: session.clone(), messages: sender, usage_serial: state.usage_serial };
            state.control_streams.insert(session.router.clone(), stream);
            self.driver.record(state, session_event(EventKind::RouterConnected, &session));
            state.ledger.hello(now, hello)
        })?;
        let guard = Box::new(ControlStreamGuard { driver: self.driver.clone(), session: session.clone() });
        info!(router = %session.router, leases, "a router connected");
        // A router acquires nothing before its `Welcome`, which is held back until the next executor would wait for it.
        let messages = self.driver.until_admitted(session.router).map(|()| ReceiverStream::new(messages));
        Ok(Call { guard, messages: messages.flatten_stream().boxed() })
    }

    fn watch_routes(&self) -> BoxStream<'static, RouteUpdate> {
        self.driver.state.lock().route_watchers.subscribe().take_until(self.driver.term_over()).boxed()
    }

    fn term(&self) -> TermStatus {
        TermStatus { id: self.driver.term_id, is_expired: self.driver.term.as_ref().is_some_and(Term::is_expired) }
    }
}

struct LeaseStreamGuard {
    driver: Arc<Driver>,
    id: Option<LeaseId>,
}

impl SlotGuard for LeaseStreamGuard {
    fn release(mut self: Box<Self>, idle: Duration) {
        if let Some(id) = self.id.take() {
            debug!(lease = %id, "released");
            self.driver.update(|state, now| {
                state.traces.withdraw(&id);
                state.ledger.release(now, &id, idle);
            });
        }
    }
}

impl Drop for LeaseStreamGuard {
    fn drop(&mut self) {
        if let Some(id) = self.id.take() {
            self.driver.update(|state, now| {
                state.lease_streams.remove(&id);
                state.traces.withdraw(&id);
                state.ledger.stream_ended(now, &id);
            });
        }
    }
}

struct ControlStreamGuard {
    driver: Arc<Driver>,
    session: Session,
}

impl SessionGuard for ControlStreamGuard {
    fn on_message(&mut self, message: FromRouter) {
        if let FromRouter::Traffic(reports) = message {
            return self.driver.add_traffic(&self.session.router, reports);
        }
        self.driver.update(|state, now| {
            if let FromRouter::Usage { reply_to: Some(serial), .. } = message
                && let Some(stream) = state.control_streams.get_mut(&self.session.router)
                && stream.session == self.session
            {
                stream.usage_serial = serial;
                self.driver.usage_reported.notify_waiters();
            }
            state.ledger.router_message(now, &self.session, message);
        });
    }
}

impl Drop for ControlStreamGuard {
    fn drop(&mut self) {
        info!(router = %self.session.router, "a router disconnected");
        self.driver.update(|state, now| {
            self.driver.record(state, session_event(EventKind::RouterDisconnected, &self.session));
            state.ledger.control_stream_ended(now, &self.session);
        });
    }
}

fn session_event(kind: EventKind, Session { router, number }: &Session) -> Event {
    Event::new(kind, Reason::new("session", format!("session {number} of router {router}")))
}
