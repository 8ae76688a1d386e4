use super::*;
use crate::contract::Fault;

/// Router `a` holds the function's only slot as ticket 1, and a plain holder waits for it.
fn contended() -> (Bench, Session, LeaseId, PodName, LeaseId) {
    let mut bench = Bench::new(limits(1, 1));
    let a = bench.hello("a", 1, &[]);
    let (held, pod) = bench.cold(Some((&a, 1)));
    let waiter = bench.acquire();
    (bench, a, held, pod, waiter)
}

fn recall(session: &Session, ticket: Ticket) -> Command {
    Command::Control(session.router.clone(), ToRouter::Recalled { function: key("f"), ticket })
}

#[test]
fn only_the_open_session_counts() {
    let (mut bench, old, _, pod, _) = contended();
    let new = bench.hello("a", 3, &[(1, &pod)]);
    for number in [2, 3] {
        let hello = Hello { session: session("a", number), holdings: vec![] };
        assert_eq!(bench.ledger.hello(bench.now, hello), Err(Error::StaleSession));
    }
    assert_eq!(bench.try_acquire(Some((old.clone(), 2))), Err(Error::StaleSession));
    assert_eq!(bench.try_acquire(Some((session("stranger", 1), 2))), Err(Error::StaleSession));
    bench.say(&old, FromRouter::Goodbye);
    bench.ledger.control_stream_ended(bench.now, &old);
    assert_eq!(bench.granted(), []);
    assert_eq!(bench.try_acquire(Some((new, 1))), Err(Error::Invalid("ticket 1 is already in use".into())));
}

#[test]
fn a_hello_ends_the_old_session_before_its_welcome() {
    let mut bench = Bench::new(limits(1, 1));
    let a = bench.hello("a", 1, &[]).router;
    bench.hello("a", 2, &[]);
    let welcome = Command::Control(a.clone(), ToRouter::Welcome);
    assert_eq!(bench.ledger.take_commands(), [welcome.clone(), Command::EndSession(a), welcome]);
}

#[test]
fn a_broken_lease_stream_parks_the_slot_and_drops_the_routers_waiters() {
    let (mut bench, a, held, ..) = contended();
    bench.acquire_as(&a, 2);
    bench.ledger.stream_ended(bench.now, &held);
    assert!(bench.commanded(&Command::EndSession(a.router)));
    bench.wait(seconds(9));
    assert_eq!((bench.granted(), bench.retired(), bench.info().waiters), (vec![], vec![], 1));
}

#[test]
fn a_hello_frees_what_it_leaves_out() {
    let (mut bench, a, _, pod, waiter) = contended();
    bench.ledger.control_stream_ended(bench.now, &a);
    bench.hello("a", 2, &[]);
    assert_eq!(bench.granted(), [(waiter, pod)]);
}

#[test]
fn a_listed_lease_outlives_its_stream_and_is_wanted_anew() {
    let (mut bench, a, held, pod, waiter) = contended();
    bench.wanted(&a);
    let a = bench.hello("a", 2, &[(1, &pod)]);
    assert!(bench.commanded(&Command::Lease(held.clone(), LeaseEvent::Ended(Ok(())))));
    assert_eq!(bench.wanted(&a).unwrap().0.slots, 1);
    bench.ledger.stream_ended(bench.now, &held);
    bench.wait(seconds(60));
    assert_eq!((bench.granted(), bench.retired()), (vec![], vec![]));
    bench.say(&a, FromRouter::Released { ticket: 1, idle: Duration::ZERO });
    assert_eq!(bench.granted(), [(waiter, pod)]);
}

#[test]
fn a_listed_lease_is_recalled_on_the_control_stream_and_again_after_each_hello() {
    let (mut bench, _, _, pod, _) = contended();
    let a = bench.hello("a", 2, &[(1, &pod)]);
    bench.update(limits(1, 1));
    assert!(bench.commanded(&recall(&a, 1)));
    bench.hello("a", 3, &[(1, &pod)]);
    assert!(bench.commanded(&recall(&a, 1)));
    assert_eq!(bench.retired(), []);
}

#[test]
fn a_lease_on_an_unknown_pod_or_function_is_recalled() {
    let mut bench = Bench::new(limits(1, 1));
    let a = bench.hello("a", 1, &[(7, &pod_of(99))]);
    assert!(bench.commanded(&recall(&a, 7)));
    assert_eq!(bench.info().leases, 0);
    bench.ledger.remove_function(bench.now, &key("f"));
    bench.hello("a", 2, &[(7, &pod_of(99))]);
    assert!(bench.commanded(&recall(&a, 7)));
}

#[test]
fn a_pod_with_more_claims_than_slots_is_drained() {
    let (mut bench, _, held, pod, _) = contended();
    let b = bench.hello("b", 1, &[(1, &pod)]);
    assert!(bench.commanded(&recall(&b, 1)));
    assert_eq!(only(bench.recalled()), held);
    bench.release(&held);
    assert_eq!(bench.retired(), []);
    bench.say(&b, FromRouter::Released { ticket: 1, idle: Duration::ZERO });
    assert_eq!(only(bench.retired()).2, RetireReason::Overbooked);
}

#[test]
fn ten_silent_seconds_retire_a_routers_pods_with_time_to_finish() {
    let (mut bench, a, _, pod, _) = contended();
    bench.beating.clear();
    bench.wait(millis(9999));
    assert_eq!(bench.retired(), []);
    bench.wait(millis(1));
    assert_eq!(bench.retired(), [(pod, seconds(60), RetireReason::RouterLost(a.router.clone()))]);
    assert_eq!((bench.granted(), only(bench.starts()).1), (vec![], StartReason::PodLost));
    assert!(bench.commanded(&Command::EndSession(a.router)));
    assert_eq!(bench.ledger.next_deadline(), None);
}

#[test]
fn a_pod_shared_with_a_lost_router_waits_for_its_other_holders() {
    let mut bench = Bench::new(limits(1, 2));
    let a = bench.hello("a", 1, &[]);
    bench.cold(Some((&a, 1)));
    let other = bench.acquire();
    bench.beating.clear();
    bench.wait(seconds(11));
    assert!(bench.recalled().contains(&other));
    assert_eq!(bench.retired(), []);
    bench.release(&other);
    assert_eq!(only(bench.retired()).1, seconds(60));
}

#[test]
fn an_executor_that_stood_still_gives_routers_their_ten_seconds_anew() {
    let (mut bench, ..) = contended();
    bench.beating.clear();
    bench.now += seconds(60);
    bench.wait(millis(9999));
    assert_eq!(bench.retired(), []);
    bench.wait(millis(1));
    assert_eq!(bench.retired().len(), 1);
}

#[test]
fn a_goodbye_frees_everything_and_keeps_the_pod() {
    let (mut bench, a, _, pod, waiter) = contended();
    bench.say(&a, FromRouter::Goodbye);
    bench.wait(seconds(60));
    assert_eq!((bench.granted(), bench.retired()), (vec![(waiter, pod)], vec![]));
}

#[test]
fn a_reported_fault_drains_the_pod() {
    for (fault, reason) in [(Fault::Unreachable, RetireReason::Unreachable), (Fault::TimedOut, RetireReason::TimedOut)]
    {
        let (mut bench, a, held, pod, _) = contended();
        bench.say(&a, FromRouter::PodFault { ticket: 1, fault });
        assert_eq!(only(bench.recalled()), held);
        bench.release(&held);
        assert_eq!((bench.granted(), bench.retired()), (vec![], vec![(pod, SHORT_GRACE, reason)]));
    }
}
