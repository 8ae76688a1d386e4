//! Simulated connections. Each stream on a connection keeps its own order, but may overtake the others.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    plan::USUAL_DELAY_MILLIS,
    world::{Event, World, millis},
};
use crate::contract::{
    FromRouter, FunctionConfig, FunctionMeta, Hello, LeaseEvent, LeaseNumber, Session, StickyAcquire, ToRouter,
};

/// How long the pings of each end take to find that the other is silent.
const ROUTER_PING_TIMEOUT: Duration = Duration::from_secs(5);
const EXECUTOR_PING_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub enum ToExecutor {
    Hello(Hello),
    Control(FromRouter),
    WatchRoutes,
    Acquire(LeaseNumber, FunctionMeta, Option<StickyAcquire>),
    Release(LeaseNumber, Duration),
    Closed,
}

#[derive(Debug)]
pub enum FromExecutor {
    Control(ToRouter),
    Route(usize, Option<Arc<FunctionConfig>>),
    Lease(usize, LeaseNumber, LeaseEvent),
    Closed,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stream {
    Control,
    Routes,
    Lease(LeaseNumber),
}

pub struct Connection {
    pub router: usize,
    pub executor: usize,
    pub session: Session,
    pub is_cut: bool,
    pub is_open_at_executor: bool,
    pub watches_routes: bool,
    /// When the last message arrives, by direction and stream.
    arrivals: BTreeMap<(bool, Stream), Instant>,
}

impl Connection {
    pub fn new(router: usize, executor: usize, session: Session) -> Self {
        Self {
            router,
            executor,
            session,
            is_cut: false,
            is_open_at_executor: true,
            watches_routes: false,
            arrivals: BTreeMap::new(),
        }
    }
}

impl World {
    pub fn delay(&mut self) -> Duration {
        let longest = if self.now < self.congested_until { 600 } else { USUAL_DELAY_MILLIS };
        Duration::from_micros(self.rng.u64(50..longest * 1000))
    }

    fn transmit(&mut self, connection: usize, stream: Stream, event: Event) {
        let at = self.now + self.delay();
        let is_to_executor = matches!(event, Event::ToExecutor(..));
        let last = self.connections[connection].arrivals.entry((is_to_executor, stream)).or_insert(at);
        *last = at.max(*last);
        let pause = *last - self.now;
        self.after(pause, event);
    }

    pub fn send_to_executor(&mut self, connection: usize, message: ToExecutor) {
        let stream = match message {
            ToExecutor::Hello(_) | ToExecutor::Control(_) | ToExecutor::Closed => Stream::Control,
            ToExecutor::WatchRoutes => Stream::Routes,
            ToExecutor::Acquire(number, ..) | ToExecutor::Release(number, _) => Stream::Lease(number),
        };
        if !self.connections[connection].is_cut {
            self.transmit(connection, stream, Event::ToExecutor(connection, message));
        }
    }

    pub fn send_to_router(&mut self, connection: usize, message: FromExecutor) {
        let stream = match message {
            FromExecutor::Control(_) | FromExecutor::Closed => Stream::Control,
            FromExecutor::Route(..) => Stream::Routes,
            FromExecutor::Lease(_, number, _) => Stream::Lease(number),
        };
        if !self.connections[connection].is_cut {
            self.transmit(connection, stream, Event::FromExecutor(connection, message));
        }
    }

    pub fn cut(&mut self, router: usize, is_silent: bool) {
        if let Some(connection) = self.routers[router].connection {
            self.cut_connection(connection, is_silent);
        }
    }

    /// Breaks the connection, losing the messages in flight. If it is silent, only the pings find that out.
    pub fn cut_connection(&mut self, connection: usize, is_silent: bool) {
        self.connections[connection].is_cut = true;
        let (down, up) =
            if is_silent { (ROUTER_PING_TIMEOUT, EXECUTOR_PING_TIMEOUT) } else { (self.delay(), self.delay()) };
        self.after(down, Event::FromExecutor(connection, FromExecutor::Closed));
        self.after(up, Event::ToExecutor(connection, ToExecutor::Closed));
    }

    pub fn freeze_router(&mut self, router: usize, duration: Duration) {
        let frozen = &mut self.routers[router];
        frozen.frozen_until = frozen.frozen_until.max(self.now + duration);
        if let Some(connection) = frozen.connection.filter(|_| duration > EXECUTOR_PING_TIMEOUT) {
            self.after(EXECUTOR_PING_TIMEOUT, Event::ToExecutor(connection, ToExecutor::Closed));
            self.after(duration + millis(1), Event::FromExecutor(connection, FromExecutor::Closed));
        }
    }

    pub fn freeze_executor(&mut self, duration: Duration) {
        let Some(executor) = self.newest_executor() else { return };
        let frozen = &mut self.executors[executor];
        frozen.frozen_until = frozen.frozen_until.max(self.now + duration);
        for connection in self.routers.iter().filter_map(|router| router.connection).collect::<Vec<_>>() {
            if duration > ROUTER_PING_TIMEOUT && self.connections[connection].executor == executor {
                self.after(ROUTER_PING_TIMEOUT, Event::FromExecutor(connection, FromExecutor::Closed));
            }
        }
    }
}
