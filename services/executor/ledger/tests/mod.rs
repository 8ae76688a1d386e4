//! Tests of the ledger. Most use a [`Fixture`]: a ledger with one function, `f`, and a clock that the test advances.

mod expired_term;
mod failures;
mod grants;
mod idle_pods;
mod listings;
mod model;
mod once_only;
mod outdated;
mod pod_limits;
mod policies;
mod recovery;
mod replicated;
mod routers;
mod starts;
mod sticky;
mod updates;
mod warming;

use std::{
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use super::{Clock, Command, FunctionSettings, Ledger, RetireReason, Start, StartId, StartReason, pod::SHORT_GRACE};
use crate::{
    contract::{
        Acquire, Answer, Demand, Error, Filter, FromRouter, FunctionInfo, Grant, Hello, Holding, LeaseEvent, LeaseId,
        LeaseNumber, Limits, PodName, PoolLimits, Query, RouterId, Session, ToRouter,
    },
    executor::backend::StartError,
    testing::{config, key, limits, meta, pool, pooled},
};

fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn session(router: &str, number: u64) -> Session {
    Session { router: RouterId::new(router).unwrap(), number }
}

fn address(port: u16) -> SocketAddr {
    SocketAddr::from(([127, 0, 0, 1], port))
}

fn pod_of(start: StartId) -> PodName {
    PodName::new(format!("pod-{start}")).unwrap()
}

fn hello_of(session: Session, holdings: Vec<Holding>) -> Hello {
    let pod = PodName::new(session.router.as_str()).ok();
    Hello { session, holdings, term: Some(1), remembered_routers: Vec::new(), pod }
}

fn heartbeat() -> FromRouter {
    FromRouter::Usage { functions: Vec::new(), reply_to: None }
}

fn clock(fixture: &Fixture) -> Clock {
    Clock { instant: fixture.now, date: SystemTime::UNIX_EPOCH }
}

fn everything() -> Query {
    Query { filter: Filter::default(), size: 1000, after: None }
}

#[track_caller]
fn only<T: std::fmt::Debug>(items: Vec<T>) -> T {
    let [item] = <[T; 1]>::try_from(items).unwrap();
    item
}

struct Fixture {
    ledger: Ledger,
    now: Instant,
    /// The generation of `f` that acquires name.
    generation: i64,
    /// The sessions that send heartbeats while time passes.
    heartbeating: Vec<Session>,
    unread: Vec<Command>,
}

/// Sends events to the ledger.
impl Fixture {
    fn new(limits: Limits) -> Self {
        let now = Instant::now();
        let mut fixture =
            Self { ledger: Ledger::new(now), now, generation: 0, heartbeating: Vec::new(), unread: Vec::new() };
        fixture.update(limits);
        fixture
    }

    fn update(&mut self, limits: Limits) {
        self.generation += 1;
        self.ledger.set_function(self.now, config("f", self.generation, limits), FunctionSettings::default());
    }

    /// Ticks only when the ledger asks, so that a missing deadline fails a test.
    fn wait(&mut self, time: Duration) {
        let end = self.now + time;
        while let Some(at) = self.ledger.next_deadline().filter(|at| *at <= end) {
            self.now = self.now.max(at);
            self.heartbeating.iter().for_each(|session| self.ledger.router_message(self.now, session, heartbeat()));
            self.ledger.tick(self.now);
            assert!(self.ledger.next_deadline().is_none_or(|next| next > self.now), "the driver would spin");
        }
        self.now = end;
    }

    fn try_acquire(&mut self, holder: Option<(Session, LeaseNumber)>) -> Result<LeaseId, Error> {
        self.ledger.acquire(
            self.now,
            Acquire { trace: None, sticky: None, function: meta("f", self.generation), router_lease: holder },
            Some(address(9)),
        )
    }

    fn acquire(&mut self) -> LeaseId {
        self.try_acquire(None).unwrap()
    }

    fn acquire_as(&mut self, session: &Session, number: LeaseNumber) -> LeaseId {
        self.try_acquire(Some((session.clone(), number))).unwrap()
    }

    fn release(&mut self, id: &LeaseId) {
        self.ledger.release(self.now, id, Duration::ZERO);
    }

    fn ready(&mut self, start: StartId) -> PodName {
        self.ledger.pod_started(self.now, &key("f"), start, pod_of(start), address(8888).into());
        pod_of(start)
    }

    /// Completes the one start that is expected.
    #[track_caller]
    fn finish_start(&mut self) -> PodName {
        let (start, _) = only(self.starts());
        self.ready(start)
    }

    /// Takes a slot that needs a new pod, and forgets the commands so far.
    #[track_caller]
    fn cold_start(&mut self, holder: Option<(&Session, LeaseNumber)>) -> (LeaseId, PodName) {
        let id = self.try_acquire(holder.map(|(session, number)| (session.clone(), number))).unwrap();
        if !self.has_start() {
            self.wait(millis(250));
        }
        let pod = self.finish_start();
        assert_eq!(self.granted(), [(id.clone(), pod.clone())]);
        self.unread.clear();
        (id, pod)
    }

    fn hello(&mut self, router: &str, number: u64, leases: &[(LeaseNumber, &PodName)]) -> Session {
        let session = session(router, number);
        let leases = leases.iter().map(|(number, pod)| (*number, (*pod).clone())).collect();
        let holdings = vec![Holding { function: key("f"), leases }];
        self.ledger.hello(self.now, hello_of(session.clone(), holdings)).unwrap();
        self.heartbeating.push(session.clone());
        session
    }

    fn send(&mut self, session: &Session, message: FromRouter) {
        self.ledger.router_message(self.now, session, message);
    }

    fn answer(&mut self, session: &Session, round: u64, last_number: LeaseNumber, numbers: &[LeaseNumber]) {
        let answer = Answer { function: key("f"), round, last_number, numbers: numbers.to_vec(), has_idle: false };
        self.send(session, FromRouter::Answer(answer));
    }
}

/// Reads the ledger's commands. Each method consumes those of its kind.
impl Fixture {
    fn read<T>(&mut self, pick: impl Fn(Command) -> Option<T>) -> Vec<T> {
        self.unread.extend(self.ledger.take_commands());
        let mut picked = Vec::new();
        self.unread.retain(|command| pick(command.clone()).map(|item| picked.push(item)).is_none());
        picked
    }

    fn has_start(&mut self) -> bool {
        self.unread.extend(self.ledger.take_commands());
        self.unread.iter().any(|command| matches!(command, Command::Start(_)))
    }

    /// Consumes this command, and returns whether the ledger had issued it.
    fn took_command(&mut self, expected: &Command) -> bool {
        !self.read(|command| (command == *expected).then_some(())).is_empty()
    }

    fn starts(&mut self) -> Vec<(StartId, StartReason)> {
        self.read(
            |command| if let Command::Start(Start { id, reason, .. }) = command { Some((id, reason)) } else { None },
        )
    }

    fn cancelled(&mut self) -> Vec<StartId> {
        self.read(|command| if let Command::CancelStart(id) = command { Some(id) } else { None })
    }

    fn grants(&mut self) -> Vec<(LeaseId, Arc<Grant>)> {
        self.read(|command| match command {
            Command::Lease(id, LeaseEvent::Granted(grant)) => Some((id, grant)),
            _ => None,
        })
    }

    fn granted(&mut self) -> Vec<(LeaseId, PodName)> {
        self.grants().into_iter().map(|(id, grant)| (id, grant.pod.clone())).collect()
    }

    fn recalled(&mut self) -> Vec<LeaseId> {
        self.read(|command| if let Command::Lease(id, LeaseEvent::Recalled) = command { Some(id) } else { None })
    }

    fn refused(&mut self) -> Vec<(LeaseId, Error)> {
        self.read(|command| match command {
            Command::Lease(id, LeaseEvent::Ended(Err(error))) => Some((id, error)),
            _ => None,
        })
    }

    fn retired(&mut self) -> Vec<(PodName, Duration, RetireReason)> {
        self.read(|command| match command {
            Command::Retire { pod, grace, reason, .. } => Some((pod, grace, reason)),
            _ => None,
        })
    }

    /// The latest `Wanted` to the router, if there was one.
    fn wanted(&mut self, session: &Session) -> Option<(Demand, Option<u64>)> {
        let mut all = self.read(|command| match command {
            Command::Control(to, ToRouter::Wanted { demand, round, .. }) if to == session.router => {
                Some((demand, round))
            }
            _ => None,
        });
        all.pop()
    }

    #[track_caller]
    fn round(&mut self, session: &Session) -> u64 {
        self.wanted(session).and_then(|(_, round)| round).unwrap()
    }

    fn info(&self) -> FunctionInfo {
        only(self.ledger.functions(&everything(), clock(self)).rows)
    }
}
