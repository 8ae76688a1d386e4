//! Connections. Each stream on one keeps its own order, and any may overtake another.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    plan::USUAL_DELAY,
    world::{Event, World, millis},
};
use crate::contract::{FromRouter, FunctionMeta, FunctionRoute, Hello, LeaseEvent, Session, Ticket, ToRouter};

/// How long the pings of each end take to find that the other is silent.
const ROUTER_PATIENCE: Duration = Duration::from_secs(5);
const EXECUTOR_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub enum Up {
    Hello(Hello),
    Control(FromRouter),
    WatchRoutes,
    Acquire(Ticket, FunctionMeta),
    Release(Ticket, Duration),
    Closed,
}

#[derive(Debug)]
pub enum Down {
    Control(ToRouter),
    Route(usize, Option<Arc<FunctionRoute>>),
    Lease(usize, Ticket, LeaseEvent),
    Closed,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Lane {
    Control,
    Routes,
    Lease(Ticket),
}

pub struct Connection {
    pub router: usize,
    pub session: Session,
    pub is_cut: bool,
    pub is_open_at_executor: bool,
    pub watches_routes: bool,
    /// When the last message arrives, by direction and stream.
    arrivals: BTreeMap<(bool, Lane), Instant>,
}

impl Connection {
    pub fn new(router: usize, session: Session) -> Self {
        Self {
            router,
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
        let longest = if self.now < self.congested_until { 600 } else { USUAL_DELAY };
        Duration::from_micros(self.rng.u64(50..longest * 1000))
    }

    fn transmit(&mut self, connection: usize, lane: Lane, event: Event) {
        let at = self.now + self.delay();
        let is_up = matches!(event, Event::Up(..));
        let last = self.connections[connection].arrivals.entry((is_up, lane)).or_insert(at);
        *last = at.max(*last);
        let pause = *last - self.now;
        self.after(pause, event);
    }

    pub fn send_up(&mut self, connection: usize, message: Up) {
        let lane = match message {
            Up::Hello(_) | Up::Control(_) | Up::Closed => Lane::Control,
            Up::WatchRoutes => Lane::Routes,
            Up::Acquire(ticket, _) | Up::Release(ticket, _) => Lane::Lease(ticket),
        };
        if !self.connections[connection].is_cut {
            self.transmit(connection, lane, Event::Up(connection, message));
        }
    }

    pub fn send_down(&mut self, connection: usize, message: Down) {
        let lane = match message {
            Down::Control(_) | Down::Closed => Lane::Control,
            Down::Route(..) => Lane::Routes,
            Down::Lease(_, ticket, _) => Lane::Lease(ticket),
        };
        if !self.connections[connection].is_cut {
            self.transmit(connection, lane, Event::Down(connection, message));
        }
    }

    /// What is on its way is lost.
    pub fn cut(&mut self, router: usize, is_silent: bool) {
        let Some(connection) = self.routers[router].connection else { return };
        self.connections[connection].is_cut = true;
        let (down, up) = if is_silent { (ROUTER_PATIENCE, EXECUTOR_PATIENCE) } else { (self.delay(), self.delay()) };
        self.after(down, Event::Down(connection, Down::Closed));
        self.after(up, Event::Up(connection, Up::Closed));
    }

    pub fn freeze_router(&mut self, router: usize, lasting: Duration) {
        let frozen = &mut self.routers[router];
        frozen.frozen_until = frozen.frozen_until.max(self.now + lasting);
        if let Some(connection) = frozen.connection.filter(|_| lasting > EXECUTOR_PATIENCE) {
            self.after(EXECUTOR_PATIENCE, Event::Up(connection, Up::Closed));
            self.after(lasting + millis(1), Event::Down(connection, Down::Closed));
        }
    }

    pub fn freeze_executor(&mut self, lasting: Duration) {
        self.executor.frozen_until = self.executor.frozen_until.max(self.now + lasting);
        for connection in self.routers.iter().filter_map(|router| router.connection).collect::<Vec<_>>() {
            if lasting > ROUTER_PATIENCE {
                self.after(ROUTER_PATIENCE, Event::Down(connection, Down::Closed));
            }
        }
    }
}
