use super::*;
use crate::{
    contract::{Error, LeaseEvent, Limits, PodName},
    testing::{limits, meta, route},
};

struct Bench {
    slots: Slots,
    now: Instant,
}

impl Bench {
    fn new(limits: Limits, lease_keep: Option<Duration>) -> Self {
        let policy = Policy { lease_keep, queue_timeout: Duration::from_secs(60), last_ticket: AtomicU64::new(0) };
        let mut bench = Self { slots: Slots::new(Arc::new(policy), route("f", 1, limits)), now: Instant::now() };
        bench.slots.welcomed(bench.now);
        bench
    }

    /// With lease 1 serving waiter 1.
    fn busy(limits: Limits) -> Self {
        let mut bench = Self::new(limits, None);
        bench.wait();
        bench.grant(1, 1);
        assert_eq!(bench.effects(), [acquire(1, 1), Effect::Serve { waiter: 1, ticket: 1 }]);
        bench
    }

    fn wait(&mut self) -> WaiterId {
        self.slots.wait(self.now, false, None).unwrap()
    }

    fn grant(&mut self, ticket: Ticket, generation: i64) {
        let grant = Grant {
            lease_id: ticket.to_string(),
            address: ([127, 0, 0, 1], 1).into(),
            pod: PodName::new(format!("pod-{ticket}")).unwrap(),
            revision: route("f", generation, limits(1, 1)).revision.clone(),
            function: meta("f", generation),
            witness: None,
            once: false,
            shared: false,
            cold_start: false,
        };
        self.slots.lease_event(self.now, ticket, LeaseEvent::Granted(Arc::new(grant)));
    }

    fn after(&mut self, pause: Duration) -> Vec<Effect> {
        self.now += pause;
        self.slots.tick(self.now);
        self.effects()
    }

    fn finish(&mut self, ticket: Ticket) -> Vec<Effect> {
        self.slots.finish(self.now, ticket, None);
        self.effects()
    }

    fn effects(&mut self) -> Vec<Effect> {
        std::iter::from_fn(|| self.slots.next_effect()).collect()
    }
}

fn acquire(ticket: Ticket, waiter: WaiterId) -> Effect {
    Effect::Acquire { ticket, waiter }
}

fn release(ticket: Ticket) -> Effect {
    Effect::Release { ticket, idle: Duration::ZERO }
}

#[test]
fn a_lease_is_kept_until_its_idle_timeout_which_the_release_reports() {
    let mut bench = Bench::busy(limits(1, 1));
    assert_eq!(bench.finish(1), []);
    assert_eq!(bench.after(Duration::from_secs(119)), []);
    assert_eq!(bench.slots.take(bench.now, None), Some(1));
    assert_eq!(bench.slots.take(bench.now, None), None);
    bench.finish(1);
    let idle = Duration::from_secs(120);
    assert_eq!(bench.after(idle), [Effect::Release { ticket: 1, idle }]);
}

#[test]
fn without_keeping_each_request_has_a_lease_of_its_own() {
    let mut bench = Bench::new(limits(1, 1), Some(Duration::ZERO));
    bench.wait();
    bench.wait();
    bench.grant(1, 1);
    assert_eq!(bench.effects(), [acquire(1, 1), Effect::Serve { waiter: 1, ticket: 1 }, acquire(2, 2)]);
    assert_eq!(bench.finish(1), [release(1)]);
}

#[test]
fn a_wanted_lease_serves_our_waiters_for_one_turn_only() {
    let mut bench = Bench::busy(limits(1, 1));
    bench.wait();
    bench.wait();
    bench.slots.wanted(bench.now, Demand { slots: 1, starting_slots: 0 }, None);
    assert_eq!(bench.finish(1), [Effect::Serve { waiter: 2, ticket: 1 }]);
    bench.now += TURN;
    assert_eq!(bench.finish(1), [release(1), acquire(2, 3)]);
}

#[test]
fn an_answer_lists_no_acquire_that_nobody_waits_on() {
    let mut bench = Bench::busy(limits(5, 1));
    bench.wait();
    bench.wait();
    bench.finish(1);
    bench.slots.wanted(bench.now, Demand::default(), Some(7));
    let [withdrawn, Effect::Tell(FromRouter::Answer(answer))] = &bench.effects()[..] else { panic!("no answer") };
    assert_eq!((withdrawn, &answer.tickets[..], answer.last_ticket), (&release(3), &[1, 2][..], 3));
}

#[test]
fn a_grant_that_overtakes_its_route_waits_for_it() {
    let mut bench = Bench::new(limits(5, 1), None);
    bench.wait();
    bench.grant(1, 2);
    assert_eq!(bench.effects(), [acquire(1, 1)]);
    bench.slots.set_route(bench.now, route("f", 2, limits(5, 1)));
    assert_eq!(bench.effects(), [Effect::Serve { waiter: 1, ticket: 1 }]);
}

#[test]
fn old_code_gets_no_request_once_the_route_has_changed() {
    let mut bench = Bench::busy(limits(1, 1));
    bench.wait();
    bench.slots.set_route(bench.now, route("f", 2, limits(1, 1)));
    assert_eq!(bench.finish(1), [acquire(2, 2), release(1)]);
}

#[test]
fn a_bad_pods_lease_is_held_and_reported_in_each_session_until_it_is_recalled() {
    let mut bench = Bench::busy(limits(1, 1));
    let report = || Effect::Tell(FromRouter::PodFault { ticket: 1, fault: Fault::TimedOut });
    bench.slots.finish(bench.now, 1, Some(Fault::TimedOut));
    assert_eq!((bench.effects(), bench.slots.take(bench.now, None)), (vec![report()], None));
    bench.slots.disconnected();
    bench.slots.welcomed(bench.now);
    bench.slots.lease_event(bench.now, 1, LeaseEvent::Recalled);
    assert_eq!(bench.effects(), [report(), release(1)]);
}

#[test]
fn a_failed_load_refuses_every_waiter_with_its_cause() {
    let mut bench = Bench::new(limits(1, 1), None);
    bench.wait();
    bench.wait();
    bench.effects();
    bench.slots.lease_event(bench.now, 1, LeaseEvent::Ended(Err(Error::LoadFailed("no main".into()))));
    let refuse = |waiter| Effect::Refuse { waiter, refusal: Refusal::LoadFailed("no main".into()) };
    assert_eq!(bench.effects(), [release(1), refuse(1), refuse(2)]);
}

#[test]
fn only_a_wait_beyond_the_starting_pods_times_out() {
    let mut bench = Bench::new(limits(1, 1), None);
    bench.wait();
    bench.wait();
    bench.effects();
    bench.slots.wanted(bench.now, Demand { slots: 0, starting_slots: 1 }, None);
    assert_eq!(bench.after(Duration::from_secs(61)), [Effect::Refuse { waiter: 2, refusal: Refusal::QueueTimeout }]);
    bench.slots.disconnected();
    assert_eq!(bench.after(CATCH_UP), [Effect::Refuse { waiter: 1, refusal: Refusal::NoExecutor }]);
}

#[test]
fn the_queue_has_a_limit() {
    let mut bench = Bench::busy(limits(1, 1));
    for _ in 0..MAX_WAITERS {
        bench.wait();
    }
    assert_eq!(bench.slots.wait(bench.now, false, None), Err(Refusal::QueueFull));
}

#[test]
fn a_lease_for_replaced_code_serves_only_those_who_arrived_before_the_change() {
    let mut bench = Bench::new(limits(1, 1), None);
    bench.wait();
    bench.wait();
    bench.slots.set_route(bench.now, route("f", 2, limits(1, 1)));
    bench.wait();
    bench.slots.wait(bench.now, true, None).unwrap();
    bench.effects();

    bench.grant(1, 1);
    assert_eq!(bench.effects()[0], Effect::Serve { waiter: 1, ticket: 1 });
    bench.slots.set_route(bench.now, route("f", 3, limits(1, 1)));
    assert_eq!(bench.finish(1), [Effect::Serve { waiter: 2, ticket: 1 }]);
    assert_eq!(bench.finish(1), [release(1)]);
}
