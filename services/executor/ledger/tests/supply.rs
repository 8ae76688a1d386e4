use super::*;

/// Router `a` keeps the one slot of a function that may have more pods.
fn kept() -> (Bench, Session, LeaseId, PodName) {
    let mut bench = Bench::new(limits(10, 1));
    let a = bench.hello("a", 1, &[]);
    let (id, pod) = bench.cold(Some((&a, 1)));
    (bench, a, id, pod)
}

#[test]
fn slots_of_a_starting_pod_count_as_supply() {
    let mut bench = Bench::new(limits(10, 3));
    let a = bench.hello("a", 1, &[]);
    (1..=3).for_each(|ticket| drop(bench.acquire_as(&a, ticket)));
    assert_eq!(only(bench.starts()).1, StartReason::FirstCall);
    assert_eq!(bench.wanted(&a), Some((Demand { slots: 0, starting_slots: 3 }, None)));
    bench.acquire();
    assert_eq!(only(bench.starts()).1, StartReason::AllBusy(vec![]));
}

#[test]
fn a_start_outlives_its_caller() {
    let mut bench = Bench::new(limits(10, 1));
    let gone = bench.acquire();
    bench.release(&gone);
    let pod = bench.finish_start();
    let next = bench.acquire();
    assert_eq!((bench.granted(), bench.starts()), (vec![(next, pod)], vec![]));
}

#[test]
fn starts_that_have_not_begun_are_cancelled_as_the_queue_shrinks() {
    let mut bench = Bench::new(limits(10, 1));
    let (held, _) = bench.cold(None);
    let waiters = [(); 4].map(|()| bench.acquire());
    bench.wait(seconds(1));
    let starts: Vec<_> = bench.starts().into_iter().map(|(id, _)| id).collect();
    bench.ledger.start_began(&key("f"), starts[3]);

    bench.release(&held);
    assert_eq!(bench.cancelled(), [starts[2]]);
    waiters.iter().for_each(|waiter| bench.release(waiter));
    assert_eq!(bench.cancelled(), [starts[1], starts[0]]);
    assert_eq!(bench.info().starting_pods, 1);
}

#[test]
fn starts_for_warming_need_no_waiter() {
    let mut bench = Bench::new(limits(10, 1));
    bench.cold(None);
    bench.ledger.warm(bench.now, &key("f"), 4).unwrap();
    bench.wait(seconds(1));
    assert_eq!((bench.starts().len(), bench.cancelled()), (3, vec![]));
}

#[test]
fn a_burst_starts_two_pods_until_one_has_loaded_and_then_up_to_the_cap() {
    let mut bench = Bench::new(limits(5, 1));
    (0..20).for_each(|_| drop(bench.acquire()));
    let starts = bench.starts();
    assert_eq!(starts.len(), 2);
    bench.ready(starts[0].0);
    bench.wait(seconds(1));
    assert_eq!(bench.starts().len(), 3);
}

#[test]
fn a_plain_acquire_that_overtakes_its_release_starts_nothing() {
    let mut bench = Bench::new(limits(10, 1));
    let (held, pod) = bench.cold(None);
    let next = bench.acquire();
    bench.wait(millis(24));
    bench.release(&held);
    bench.wait(seconds(1));
    assert_eq!((bench.granted(), bench.starts()), (vec![(next, pod)], vec![]));
    bench.acquire();
    bench.wait(millis(25));
    assert_eq!(only(bench.starts()).1, StartReason::AllBusy(vec![("127.0.0.1:9".into(), 1)]));
}

#[test]
fn a_kept_lease_is_wanted_back_instead_of_a_new_pod() {
    let (mut bench, a, held, pod) = kept();
    let waiter = bench.acquire();
    assert_eq!(bench.wanted(&a).unwrap().0.slots, 1);
    bench.release(&held);
    assert_eq!(bench.granted(), [(waiter, pod)]);
    assert_eq!(bench.wanted(&a), Some((Demand::default(), None)));
    bench.wait(seconds(1));
    assert_eq!(bench.starts(), []);
}

#[test]
fn an_answer_frees_what_it_leaves_out_ahead_of_the_release() {
    let (mut bench, a, held, pod) = kept();
    let next = bench.acquire_as(&a, 2);
    let round = bench.round(&a);
    bench.answer(&a, round, 2, &[2]);
    assert_eq!((bench.granted(), bench.starts()), (vec![(next, pod)], vec![]));
    bench.release(&held);
    assert_eq!(bench.info().leases, 1);
}

#[test]
fn an_answer_withdraws_acquires_but_says_nothing_of_later_tickets() {
    let (mut bench, a, ..) = kept();
    bench.acquire_as(&a, 2);
    let round = bench.round(&a);
    bench.acquire_as(&a, 3);
    bench.answer(&a, round, 2, &[1]);
    assert_eq!((bench.info().waiters, bench.starts()), (1, vec![]));
    let round = bench.round(&a);
    bench.answer(&a, round, 3, &[1, 3]);
    assert_eq!(bench.starts().len(), 1);
}

#[test]
fn a_pod_starts_once_every_holder_is_known_to_be_busy() {
    let (mut bench, a, ..) = kept();
    let b = bench.hello("b", 1, &[]);
    bench.cold(Some((&b, 1)));
    bench.acquire();
    let round = bench.round(&a);
    bench.answer(&a, round, 1, &[1]);
    bench.answer(&b, round + 100, 1, &[1]);
    assert_eq!(bench.starts(), []);
    bench.answer(&b, round, 1, &[1]);
    let reason = only(bench.starts()).1;
    assert_eq!(reason.to_string(), "all slots busy (1 by a, 1 by b)");
}

#[test]
fn a_silent_holder_delays_a_start_by_250_ms() {
    let (mut bench, ..) = kept();
    bench.acquire();
    bench.wait(millis(249));
    assert_eq!(bench.starts(), []);
    bench.wait(millis(1));
    assert_eq!(bench.starts().len(), 1);
}

#[test]
fn a_holder_with_an_idle_lease_is_asked_again_under_the_same_deadline() {
    let (mut bench, a, ..) = kept();
    bench.acquire();
    let round = bench.round(&a);
    bench.wait(millis(200));
    let answer = Answer { function: key("f"), round, last_ticket: 1, tickets: vec![1], has_idle: true };
    bench.say(&a, FromRouter::Answer(answer));
    assert_ne!(bench.round(&a), round);
    assert_eq!(bench.starts(), []);
    bench.wait(millis(50));
    assert_eq!(bench.starts().len(), 1);
}

#[test]
fn an_executor_that_stood_still_asks_again_before_it_starts_a_pod() {
    let (mut bench, a, ..) = kept();
    bench.acquire();
    let round = bench.round(&a);
    bench.now += seconds(30);
    bench.ledger.tick(bench.now);
    assert_eq!(bench.starts(), []);
    assert_ne!(bench.round(&a), round);
}

#[test]
fn at_the_cap_the_demand_stands_and_is_repeated_as_leases_come_back() {
    let mut bench = Bench::new(limits(1, 3));
    let a = bench.hello("a", 1, &[]);
    let (first, _) = bench.cold(Some((&a, 1)));
    bench.acquire_as(&a, 2);
    bench.acquire_as(&a, 3);
    let [_, second] = [(); 2].map(|()| bench.acquire());
    let wanted = |slots| Some((Demand { slots, starting_slots: 0 }, None));
    assert_eq!(bench.wanted(&a), wanted(2));
    bench.wait(seconds(5));
    assert_eq!(bench.wanted(&a), None);
    bench.release(&first);
    assert_eq!(bench.wanted(&a), wanted(1));
    bench.release(&second);
    assert_eq!(bench.wanted(&a), wanted(0));
}
