//! When a pod is started, and how routers are asked for idle leases first.

use super::*;

/// Router `a` keeps the one slot of a function that may have more pods.
fn kept() -> (Fixture, Session, LeaseId, PodName) {
    let mut fixture = Fixture::new(limits(10, 1));
    let a = fixture.hello("a", 1, &[]);
    let (id, pod) = fixture.cold_start(Some((&a, 1)));
    (fixture, a, id, pod)
}

#[test]
fn slots_of_a_starting_pod_count_as_supply() {
    let mut fixture = Fixture::new(limits(10, 3));
    let a = fixture.hello("a", 1, &[]);
    (1..=3).for_each(|number| drop(fixture.acquire_as(&a, number)));
    assert_eq!(only(fixture.starts()).1, StartReason::FirstCall);
    assert_eq!(fixture.wanted(&a), Some((Demand { leases_wanted: 0, starting_slots: 3 }, None)));
    fixture.acquire();
    assert_eq!(only(fixture.starts()).1, StartReason::AllBusy(vec![]));
}

#[test]
fn a_start_outlives_its_caller() {
    let mut fixture = Fixture::new(limits(10, 1));
    let gone = fixture.acquire();
    fixture.release(&gone);
    let pod = fixture.finish_start();
    let next = fixture.acquire();
    assert_eq!((fixture.granted(), fixture.starts()), (vec![(next, pod)], vec![]));
}

#[test]
fn starts_that_have_not_begun_are_cancelled_as_the_queue_shrinks() {
    let mut fixture = Fixture::new(limits(10, 1));
    let (held, _) = fixture.cold_start(None);
    let waiters = [(); 4].map(|()| fixture.acquire());
    fixture.wait(seconds(1));
    let starts: Vec<_> = fixture.starts().into_iter().map(|(id, _)| id).collect();
    fixture.ledger.start_took_pod(&key("f"), starts[3]);

    fixture.release(&held);
    assert_eq!(fixture.cancelled(), [starts[2]]);
    waiters.iter().for_each(|waiter| fixture.release(waiter));
    assert_eq!(fixture.cancelled(), [starts[1], starts[0]]);
    assert_eq!(fixture.info().starting_pods, 1);
}

#[test]
fn starts_for_warming_need_no_waiter() {
    let mut fixture = Fixture::new(limits(10, 1));
    fixture.cold_start(None);
    fixture.ledger.warm(fixture.now, &key("f"), 4).unwrap();
    fixture.wait(seconds(1));
    assert_eq!((fixture.starts().len(), fixture.cancelled()), (3, vec![]));
}

#[test]
fn a_burst_starts_two_pods_until_one_has_loaded_and_then_up_to_the_cap() {
    let mut fixture = Fixture::new(limits(5, 1));
    (0..20).for_each(|_| drop(fixture.acquire()));
    let starts = fixture.starts();
    assert_eq!(starts.len(), 2);
    fixture.ready(starts[0].0);
    fixture.wait(seconds(1));
    assert_eq!(fixture.starts().len(), 3);
}

#[test]
fn a_direct_acquire_that_overtakes_its_release_starts_nothing() {
    let mut fixture = Fixture::new(limits(10, 1));
    let (held, pod) = fixture.cold_start(None);
    let next = fixture.acquire();
    fixture.wait(millis(24));
    fixture.release(&held);
    fixture.wait(seconds(1));
    assert_eq!((fixture.granted(), fixture.starts()), (vec![(next, pod)], vec![]));
    fixture.acquire();
    fixture.wait(millis(25));
    assert_eq!(only(fixture.starts()).1, StartReason::AllBusy(vec![("127.0.0.1:9".into(), 1)]));
}

#[test]
fn a_kept_lease_is_wanted_back_instead_of_a_new_pod() {
    let (mut fixture, a, held, pod) = kept();
    let waiter = fixture.acquire();
    assert_eq!(fixture.wanted(&a).unwrap().0.leases_wanted, 1);
    fixture.release(&held);
    assert_eq!(fixture.granted(), [(waiter, pod)]);
    assert_eq!(fixture.wanted(&a), Some((Demand::default(), None)));
    fixture.wait(seconds(1));
    assert_eq!(fixture.starts(), []);
}

#[test]
fn an_answer_frees_what_it_leaves_out_ahead_of_the_release() {
    let (mut fixture, a, held, pod) = kept();
    let next = fixture.acquire_as(&a, 2);
    let round = fixture.round(&a);
    fixture.answer(&a, round, 2, &[2]);
    assert_eq!((fixture.granted(), fixture.starts()), (vec![(next, pod)], vec![]));
    fixture.release(&held);
    assert_eq!(fixture.info().leases, 1);
}

#[test]
fn an_answer_withdraws_acquires_but_says_nothing_of_later_leases() {
    let (mut fixture, a, ..) = kept();
    fixture.acquire_as(&a, 2);
    let round = fixture.round(&a);
    fixture.acquire_as(&a, 3);
    fixture.answer(&a, round, 2, &[1]);
    assert_eq!((fixture.info().waiters, fixture.starts()), (1, vec![]));
    let round = fixture.round(&a);
    fixture.answer(&a, round, 3, &[1, 3]);
    assert_eq!(fixture.starts().len(), 1);
}

#[test]
fn a_pod_starts_once_every_holder_is_known_to_be_busy() {
    let (mut fixture, a, ..) = kept();
    let b = fixture.hello("b", 1, &[]);
    fixture.cold_start(Some((&b, 1)));
    fixture.acquire();
    let round = fixture.round(&a);
    fixture.answer(&a, round, 1, &[1]);
    fixture.answer(&b, round + 100, 1, &[1]);
    assert_eq!(fixture.starts(), []);
    fixture.answer(&b, round, 1, &[1]);
    let reason = only(fixture.starts()).1;
    assert_eq!(reason.to_string(), "all slots busy (1 by a, 1 by b)");
}

#[test]
fn a_silent_holder_delays_a_start_by_250_ms() {
    let (mut fixture, ..) = kept();
    fixture.acquire();
    fixture.wait(millis(249));
    assert_eq!(fixture.starts(), []);
    fixture.wait(millis(1));
    assert_eq!(fixture.starts().len(), 1);
}

#[test]
fn a_holder_with_an_idle_lease_is_asked_again_under_the_same_deadline() {
    let (mut fixture, a, ..) = kept();
    fixture.acquire();
    let round = fixture.round(&a);
    fixture.wait(millis(200));
    let answer = Answer { function: key("f"), round, last_number: 1, numbers: vec![1], has_idle: true };
    fixture.send(&a, FromRouter::Answer(answer));
    assert_ne!(fixture.round(&a), round);
    assert_eq!(fixture.starts(), []);
    fixture.wait(millis(50));
    assert_eq!(fixture.starts().len(), 1);
}

#[test]
fn an_executor_that_was_paused_asks_again_before_it_starts_a_pod() {
    let (mut fixture, a, ..) = kept();
    fixture.acquire();
    let round = fixture.round(&a);
    fixture.now += seconds(30);
    fixture.ledger.tick(fixture.now);
    assert_eq!(fixture.starts(), []);
    assert_ne!(fixture.round(&a), round);
}

#[test]
fn at_the_cap_the_demand_stands_and_is_repeated_as_leases_come_back() {
    let mut fixture = Fixture::new(limits(1, 3));
    let a = fixture.hello("a", 1, &[]);
    let (first, _) = fixture.cold_start(Some((&a, 1)));
    fixture.acquire_as(&a, 2);
    fixture.acquire_as(&a, 3);
    let [_, second] = [(); 2].map(|()| fixture.acquire());
    let wanted = |slots| Some((Demand { leases_wanted: slots, starting_slots: 0 }, None));
    assert_eq!(fixture.wanted(&a), wanted(2));
    fixture.wait(seconds(5));
    assert_eq!(fixture.wanted(&a), None);
    fixture.release(&first);
    assert_eq!(fixture.wanted(&a), wanted(1));
    fixture.release(&second);
    assert_eq!(fixture.wanted(&a), wanted(0));
}
