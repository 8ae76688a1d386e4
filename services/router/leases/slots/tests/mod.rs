mod sticky;

use super::*;
use crate::{
    contract::{Error, LeaseEvent, Limits, PodName},
    testing::{config, limits, meta},
};

struct Fixture {
    slots: Slots,
    now: Instant,
}

impl Fixture {
    fn new(limits: Limits, lease_keep: Option<Duration>) -> Self {
        let policy = Policy::new(lease_keep, Duration::from_secs(60));
        let mut fixture = Self { slots: Slots::new(Arc::new(policy), config("f", 1, limits)), now: Instant::now() };
        fixture.slots.welcomed(fixture.now);
        fixture
    }

    /// With lease 1 serving waiter 1.
    fn busy(limits: Limits) -> Self {
        let mut fixture = Self::new(limits, None);
        fixture.wait();
        fixture.grant(1, 1);
        assert_eq!(fixture.effects(), [acquire(1, 1), Effect::Serve { waiter: 1, number: 1 }]);
        fixture
    }

    fn wait(&mut self) -> WaiterId {
        self.slots.wait(self.now, false, None, None).unwrap()
    }

    fn grant(&mut self, number: LeaseNumber, generation: i64) {
        let grant = Grant {
            lease_id: number.to_string(),
            address: ([127, 0, 0, 1], 1).into(),
            pod: PodName::new(format!("pod-{number}")).unwrap(),
            revision: config("f", generation, limits(1, 1)).revision.clone(),
            function: meta("f", generation),
            fetcher: None,
            once: false,
            shared: false,
            cold_start: false,
            start: None,
        };
        self.slots.lease_event(self.now, number, LeaseEvent::Granted(Arc::new(grant)));
    }

    fn after(&mut self, pause: Duration) -> Vec<Effect> {
        self.now += pause;
        self.slots.tick(self.now);
        self.effects()
    }

    fn finish(&mut self, number: LeaseNumber) -> Vec<Effect> {
        self.slots.finish(self.now, number, None);
        self.effects()
    }

    fn effects(&mut self) -> Vec<Effect> {
        std::iter::from_fn(|| self.slots.next_effect()).collect()
    }
}

fn acquire(number: LeaseNumber, waiter: WaiterId) -> Effect {
    Effect::Acquire { number, waiter, sticky: None }
}

fn release(number: LeaseNumber) -> Effect {
    Effect::Release { number, idle: Duration::ZERO }
}

#[test]
fn a_lease_is_kept_until_its_idle_timeout_which_the_release_reports() {
    let mut fixture = Fixture::busy(limits(1, 1));
    assert_eq!(fixture.finish(1), []);
    assert_eq!(fixture.after(Duration::from_secs(119)), []);
    assert_eq!(fixture.slots.take(fixture.now, None, None), Some(1));
    assert_eq!(fixture.slots.take(fixture.now, None, None), None);
    fixture.finish(1);
    let idle = Duration::from_secs(120);
    assert_eq!(fixture.after(idle), [Effect::Release { number: 1, idle }]);
}

#[test]
fn without_keeping_each_request_has_a_lease_of_its_own() {
    let mut fixture = Fixture::new(limits(1, 1), Some(Duration::ZERO));
    fixture.wait();
    fixture.wait();
    fixture.grant(1, 1);
    assert_eq!(fixture.effects(), [acquire(1, 1), Effect::Serve { waiter: 1, number: 1 }, acquire(2, 2)]);
    assert_eq!(fixture.finish(1), [release(1)]);
}

#[test]
fn a_wanted_lease_serves_our_waiters_for_one_turn_only() {
    let mut fixture = Fixture::busy(limits(1, 1));
    fixture.wait();
    fixture.wait();
    fixture.slots.wanted(fixture.now, Demand { leases_wanted: 1, starting_slots: 0 }, None);
    assert_eq!(fixture.finish(1), [Effect::Serve { waiter: 2, number: 1 }]);
    fixture.now += TURN;
    assert_eq!(fixture.finish(1), [release(1), acquire(2, 3)]);
}

#[test]
fn an_answer_lists_no_acquire_that_nobody_waits_on() {
    let mut fixture = Fixture::busy(limits(5, 1));
    fixture.wait();
    fixture.wait();
    fixture.finish(1);
    fixture.slots.wanted(fixture.now, Demand::default(), Some(7));
    let [withdrawn, Effect::Send(FromRouter::Usage { functions, .. }), Effect::Send(FromRouter::Answer(answer))] =
        &fixture.effects()[..]
    else {
        panic!("no answer")
    };
    assert_eq!((functions[0].finished.requests, functions[0].waiters), (1, 1));
    assert_eq!((withdrawn, &answer.numbers[..], answer.last_number), (&release(3), &[1, 2][..], 3));
}

#[test]
fn a_grant_that_overtakes_its_route_waits_for_it() {
    let mut fixture = Fixture::new(limits(5, 1), None);
    fixture.wait();
    fixture.grant(1, 2);
    assert_eq!(fixture.effects(), [acquire(1, 1)]);
    fixture.slots.set_config(fixture.now, config("f", 2, limits(5, 1)));
    assert_eq!(fixture.effects(), [Effect::Serve { waiter: 1, number: 1 }]);
}

#[test]
fn old_code_gets_no_request_once_the_route_has_changed() {
    let mut fixture = Fixture::busy(limits(1, 1));
    fixture.wait();
    fixture.slots.set_config(fixture.now, config("f", 2, limits(1, 1)));
    assert_eq!(fixture.finish(1), [acquire(2, 2), release(1)]);
}

#[test]
fn a_bad_pods_lease_is_held_and_reported_in_each_session_until_it_is_recalled() {
    let mut fixture = Fixture::busy(limits(1, 1));
    let report = || Effect::Send(FromRouter::PodFault { number: 1, fault: Fault::TimedOut });
    fixture.slots.finish(fixture.now, 1, Some(Fault::TimedOut));
    assert_eq!((fixture.effects(), fixture.slots.take(fixture.now, None, None)), (vec![report()], None));
    fixture.slots.disconnected();
    fixture.slots.welcomed(fixture.now);
    fixture.slots.lease_event(fixture.now, 1, LeaseEvent::Recalled);
    assert_eq!(fixture.effects(), [report(), release(1)]);
}

#[test]
fn a_failed_load_refuses_every_waiter_with_its_cause() {
    let mut fixture = Fixture::new(limits(1, 1), None);
    fixture.wait();
    fixture.wait();
    fixture.effects();
    fixture.slots.lease_event(fixture.now, 1, LeaseEvent::Ended(Err(Error::LoadFailed("no main".into()))));
    let refuse = |waiter| Effect::Refuse { waiter, error: InvocationError::LoadFailed("no main".into()) };
    assert_eq!(fixture.effects(), [release(1), refuse(1), refuse(2)]);
}

#[test]
fn only_a_wait_beyond_the_starting_pods_times_out() {
    let mut fixture = Fixture::new(limits(1, 1), None);
    fixture.wait();
    fixture.wait();
    fixture.effects();
    fixture.slots.wanted(fixture.now, Demand { leases_wanted: 0, starting_slots: 1 }, None);
    assert_eq!(
        fixture.after(Duration::from_secs(61)),
        [Effect::Refuse { waiter: 2, error: InvocationError::QueueTimeout }]
    );
    fixture.slots.disconnected();
    assert_eq!(fixture.after(MAX_STREAM_LAG), [Effect::Refuse { waiter: 1, error: InvocationError::NoExecutor }]);
}

#[test]
fn the_queue_has_a_limit() {
    let mut fixture = Fixture::busy(limits(1, 1));
    for _ in 0..MAX_WAITERS {
        fixture.wait();
    }
    assert_eq!(fixture.slots.wait(fixture.now, false, None, None), Err(InvocationError::QueueFull));
}

#[test]
fn a_lease_for_replaced_code_serves_only_those_who_arrived_before_the_change() {
    let mut fixture = Fixture::new(limits(1, 1), None);
    fixture.wait();
    fixture.wait();
    fixture.slots.set_config(fixture.now, config("f", 2, limits(1, 1)));
    fixture.wait();
    fixture.slots.wait(fixture.now, true, None, None).unwrap();
    fixture.effects();

    fixture.grant(1, 1);
    assert_eq!(fixture.effects()[0], Effect::Serve { waiter: 1, number: 1 });
    fixture.slots.set_config(fixture.now, config("f", 3, limits(1, 1)));
    assert_eq!(fixture.finish(1), [Effect::Serve { waiter: 2, number: 1 }]);
    assert_eq!(fixture.finish(1), [release(1)]);
}
