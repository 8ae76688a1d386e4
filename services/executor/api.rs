//! `tapline.v1.Executor`: each stream holds a guard, whose drop is an event for the ledger.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use futures_util::{FutureExt, StreamExt, stream, stream::BoxStream};
use tokio::sync::mpsc;
use tokio_stream::wrappers::{ReceiverStream, UnboundedReceiverStream};
use tracing::{debug, info};

use super::{
    Executor,
    driver::{Driver, RouterLink, closed},
    trace::AcquireTrace,
};
use crate::{
    contract::{
        Acquire, Error, Event, EventKind, FromRouter, Hello, LeaseEvent, LeaseId, MAX_CONTROL_BACKLOG, Reason,
        RouteUpdate, Session, ToRouter,
        server::{Call, ExecutorApi, SessionGuard, SlotGuard},
    },
    telemetry::traces::Context,
};

impl ExecutorApi for Executor {
    fn acquire(
        &self,
        acquire: Acquire,
        peer: Option<SocketAddr>,
        caller: Option<Context>,
    ) -> Result<Call<dyn SlotGuard, LeaseEvent>, Error> {
        let (sender, events) = mpsc::unbounded_channel();
        // Made before the slot is taken, so that no panic can come between the two.
        let mut slot = Box::new(Slot { driver: self.0.clone(), id: None });
        let mut trace = Some(AcquireTrace::begin(&acquire, caller));
        let queued = self.0.event(|state, now| {
            if state.is_closed {
                return Err(closed());
            }
            state.count_lease_stream(acquire.function.key());
            let id = slot.id.insert(state.ledger.acquire(now, acquire, peer)?);
            state.streams.insert(id.clone(), sender);
            if let Some(trace) = trace.take() {
                state.acquires.insert(id, trace);
            }
            Ok::<_, Error>(())
        });
        if let Err(error) = queued {
            if !trace.is_some_and(|mut trace| trace.refused(&error)) {
                return Err(error);
            }
            return Ok(Call {
                guard: slot,
                messages: stream::iter([LeaseEvent::Traced, LeaseEvent::Ended(Err(error))]).boxed(),
            });
        }
        Ok(Call { guard: slot, messages: UnboundedReceiverStream::new(events).boxed() })
    }

    fn hello(&self, hello: Hello) -> Result<Call<dyn SessionGuard, ToRouter>, Error> {
        let (sender, messages) = mpsc::channel(MAX_CONTROL_BACKLOG);
        let session = hello.session.clone();
        let leases: usize = hello.holdings.iter().map(|holding| holding.leases.len()).sum();
        self.0.event(|state, now| {
            if state.is_closed {
                return Err(closed());
            }
            // First, so that the command which ends the old stream cannot hit the new one.
            state.ledger.supersede(now, &session)?;
            self.0.dispatch(state);
            let link = RouterLink { session: session.clone(), messages: sender, usage_serial: state.usage_serial };
            state.routers.insert(session.router.clone(), link);
            state.events.record(session_event(EventKind::RouterConnected, &session));
            state.ledger.hello(now, hello)
        })?;
        let guard = Box::new(OpenSession { driver: self.0.clone(), session: session.clone() });
        info!(router = %session.router, leases, "a router connected");
        // A router acquires nothing before its welcome.
        let admitted = self.0.roster.admission(session.router).map(|()| ReceiverStream::new(messages));
        Ok(Call { guard, messages: admitted.flatten_stream().boxed() })
    }

    fn watch_routes(&self) -> Result<BoxStream<'static, RouteUpdate>, Error> {
        Ok(self.0.state.lock().feed.subscribe())
    }
}

struct Slot {
    driver: Arc<Driver>,
    id: Option<LeaseId>,
}

impl SlotGuard for Slot {
    fn release(mut self: Box<Self>, idle: Duration) {
        if let Some(id) = self.id.take() {
            debug!(lease = %id, "released");
            self.driver.event(|state, now| {
                state.acquires.withdraw(&id);
                state.ledger.release(now, &id, idle);
            });
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if let Some(id) = self.id.take() {
            self.driver.event(|state, now| {
                state.streams.remove(&id);
                state.acquires.withdraw(&id);
                state.ledger.stream_ended(now, &id);
            });
        }
    }
}

struct OpenSession {
    driver: Arc<Driver>,
    session: Session,
}

impl SessionGuard for OpenSession {
    fn heard(&mut self, message: FromRouter) {
        self.driver.event(|state, now| {
            if let FromRouter::Usage { reply_to: Some(serial), .. } = message
                && let Some(link) = state.routers.get_mut(&self.session.router)
                && link.session == self.session
            {
                link.usage_serial = serial;
                self.driver.usage_came.notify_waiters();
            }
            state.ledger.heard(now, &self.session, message);
        });
    }
}

impl Drop for OpenSession {
    fn drop(&mut self) {
        info!(router = %self.session.router, "a router disconnected");
        self.driver.event(|state, now| {
            state.events.record(session_event(EventKind::RouterDisconnected, &self.session));
            state.ledger.session_ended(now, &self.session);
        });
    }
}

fn session_event(kind: EventKind, Session { router, number }: &Session) -> Event {
    Event::new(kind, Reason::new("session", format!("session {number} of router {router}")))
}
