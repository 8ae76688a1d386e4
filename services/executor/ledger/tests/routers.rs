//! Routers' sessions, reconnects and losses.

use super::*;
use crate::contract::Fault;

/// Router `a` holds the function's only slot as number 1, and a direct client waits for it.
fn contended() -> (Fixture, Session, LeaseId, PodName, LeaseId) {
    let mut fixture = Fixture::new(limits(1, 1));
    let a = fixture.hello("a", 1, &[]);
    let (held, pod) = fixture.cold_start(Some((&a, 1)));
    let waiter = fixture.acquire();
    (fixture, a, held, pod, waiter)
}

fn recall(session: &Session, number: LeaseNumber) -> Command {
    Command::Control(session.router.clone(), ToRouter::Recalled { function: key("f"), number })
}

#[test]
fn only_the_open_session_counts() {
    let (mut fixture, old, _, pod, _) = contended();
    let new = fixture.hello("a", 3, &[(1, &pod)]);
    for number in [2, 3] {
        let hello = hello_of(session("a", number), vec![]);
        assert_eq!(fixture.ledger.hello(fixture.now, hello), Err(Error::StaleSession));
    }
    assert_eq!(fixture.try_acquire(Some((old.clone(), 2))), Err(Error::StaleSession));
    assert_eq!(fixture.try_acquire(Some((session("stranger", 1), 2))), Err(Error::StaleSession));
    fixture.send(&old, FromRouter::Goodbye);
    fixture.ledger.control_stream_ended(fixture.now, &old);
    assert_eq!(fixture.granted(), []);
    assert_eq!(fixture.try_acquire(Some((new, 1))), Err(Error::Invalid("ticket 1 is already in use".into())));
}

#[test]
fn a_hello_ends_the_old_session_before_its_welcome() {
    let mut fixture = Fixture::new(limits(1, 1));
    let a = fixture.hello("a", 1, &[]).router;
    fixture.hello("a", 2, &[]);
    let welcome = Command::Control(a.clone(), ToRouter::Welcome);
    assert_eq!(fixture.ledger.take_commands(), [welcome.clone(), Command::EndSession(a), welcome]);
}

#[test]
fn a_broken_lease_stream_parks_the_slot_and_drops_the_routers_waiters() {
    let (mut fixture, a, held, ..) = contended();
    fixture.acquire_as(&a, 2);
    fixture.ledger.stream_ended(fixture.now, &held);
    assert!(fixture.took_command(&Command::EndSession(a.router)));
    fixture.wait(seconds(9));
    assert_eq!((fixture.granted(), fixture.retired(), fixture.info().waiters), (vec![], vec![], 1));
}

#[test]
fn a_hello_frees_what_it_leaves_out() {
    let (mut fixture, a, _, pod, waiter) = contended();
    fixture.ledger.control_stream_ended(fixture.now, &a);
    fixture.hello("a", 2, &[]);
    assert_eq!(fixture.granted(), [(waiter, pod)]);
}

#[test]
fn a_listed_lease_outlives_its_stream_and_is_wanted_anew() {
    let (mut fixture, a, held, pod, waiter) = contended();
    fixture.wanted(&a);
    let a = fixture.hello("a", 2, &[(1, &pod)]);
    assert!(fixture.took_command(&Command::Lease(held.clone(), LeaseEvent::Ended(Ok(())))));
    assert_eq!(fixture.wanted(&a).unwrap().0.leases_wanted, 1);
    fixture.ledger.stream_ended(fixture.now, &held);
    fixture.wait(seconds(60));
    assert_eq!((fixture.granted(), fixture.retired()), (vec![], vec![]));
    fixture.send(&a, FromRouter::Released { number: 1, idle: Duration::ZERO });
    assert_eq!(fixture.granted(), [(waiter, pod)]);
}

#[test]
fn a_listed_lease_is_recalled_on_the_control_stream_and_again_after_each_hello() {
    let (mut fixture, _, _, pod, _) = contended();
    let a = fixture.hello("a", 2, &[(1, &pod)]);
    fixture.update(limits(1, 1));
    assert!(fixture.took_command(&recall(&a, 1)));
    fixture.hello("a", 3, &[(1, &pod)]);
    assert!(fixture.took_command(&recall(&a, 1)));
    assert_eq!(fixture.retired(), []);
}

#[test]
fn a_lease_on_an_unknown_pod_or_function_is_recalled() {
    let mut fixture = Fixture::new(limits(1, 1));
    let a = fixture.hello("a", 1, &[(7, &pod_of(99))]);
    assert!(fixture.took_command(&recall(&a, 7)));
    assert_eq!(fixture.info().leases, 0);
    fixture.ledger.remove_function(fixture.now, &key("f"));
    fixture.hello("a", 2, &[(7, &pod_of(99))]);
    assert!(fixture.took_command(&recall(&a, 7)));
}

#[test]
fn a_pod_with_more_claims_than_slots_is_drained() {
    let (mut fixture, _, held, pod, _) = contended();
    let b = fixture.hello("b", 1, &[(1, &pod)]);
    assert!(fixture.took_command(&recall(&b, 1)));
    assert_eq!(only(fixture.recalled()), held);
    fixture.release(&held);
    assert_eq!(fixture.retired(), []);
    fixture.send(&b, FromRouter::Released { number: 1, idle: Duration::ZERO });
    assert_eq!(only(fixture.retired()).2, RetireReason::Overbooked);
}

#[test]
fn ten_silent_seconds_retire_a_routers_pods_with_time_to_finish() {
    let (mut fixture, a, _, pod, _) = contended();
    fixture.heartbeating.clear();
    fixture.wait(millis(9999));
    assert_eq!(fixture.retired(), []);
    fixture.wait(millis(1));
    assert_eq!(fixture.retired(), [(pod, seconds(60), RetireReason::RouterLost(a.router.clone()))]);
    assert_eq!((fixture.granted(), only(fixture.starts()).1), (vec![], StartReason::PodLost));
    assert!(fixture.took_command(&Command::EndSession(a.router)));
    assert_eq!(fixture.ledger.next_deadline(), None);
}

#[test]
fn a_pod_shared_with_a_lost_router_waits_for_its_other_holders() {
    let mut fixture = Fixture::new(limits(1, 2));
    let a = fixture.hello("a", 1, &[]);
    fixture.cold_start(Some((&a, 1)));
    let other = fixture.acquire();
    fixture.heartbeating.clear();
    fixture.wait(seconds(11));
    assert!(fixture.recalled().contains(&other));
    assert_eq!(fixture.retired(), []);
    fixture.release(&other);
    assert_eq!(only(fixture.retired()).1, seconds(60));
}

#[test]
fn an_executor_that_was_paused_gives_routers_their_ten_seconds_anew() {
    let (mut fixture, ..) = contended();
    fixture.heartbeating.clear();
    fixture.now += seconds(60);
    fixture.wait(millis(9999));
    assert_eq!(fixture.retired(), []);
    fixture.wait(millis(1));
    assert_eq!(fixture.retired().len(), 1);
}

#[test]
fn a_goodbye_frees_everything_and_keeps_the_pod() {
    let (mut fixture, a, _, pod, waiter) = contended();
    fixture.send(&a, FromRouter::Goodbye);
    fixture.wait(seconds(60));
    assert_eq!((fixture.granted(), fixture.retired()), (vec![(waiter, pod)], vec![]));
}

#[test]
fn a_reported_fault_drains_the_pod() {
    for (fault, reason) in [(Fault::Unreachable, RetireReason::Unreachable), (Fault::TimedOut, RetireReason::TimedOut)]
    {
        let (mut fixture, a, held, pod, _) = contended();
        fixture.send(&a, FromRouter::PodFault { number: 1, fault });
        assert_eq!(only(fixture.recalled()), held);
        fixture.release(&held);
        assert_eq!((fixture.granted(), fixture.retired()), (vec![], vec![(pod, SHORT_GRACE, reason)]));
    }
}

#[test]
fn a_second_after_its_connection_closed_a_routers_pod_is_replaced_but_retired_only_after_ten() {
    let (mut fixture, a, _, old, waiter) = contended();
    fixture.send(&a, heartbeat());
    fixture.ledger.control_stream_ended(fixture.now, &a);
    fixture.wait(millis(999));
    assert!(!fixture.has_start());
    fixture.wait(millis(251));
    let new = fixture.finish_start();
    assert_eq!(fixture.granted(), [(waiter, new)]);
    fixture.wait(millis(8749));
    assert_eq!(fixture.retired(), []);
    fixture.wait(millis(251));
    assert_eq!(fixture.retired(), [(old, seconds(60), RetireReason::RouterLost(a.router))]);
}

#[test]
fn a_router_that_returns_late_finishes_its_request_on_the_replaced_pod() {
    let (mut fixture, a, _, pod, _) = contended();
    fixture.ledger.control_stream_ended(fixture.now, &a);
    fixture.wait(seconds(5));
    let a = fixture.hello("a", 2, &[(1, &pod)]);
    assert!(fixture.took_command(&recall(&a, 1)));
    fixture.wait(seconds(30));
    assert_eq!(fixture.retired(), []);
    fixture.send(&a, FromRouter::Released { number: 1, idle: Duration::ZERO });
    assert_eq!(only(fixture.retired()).1, SHORT_GRACE);
}

#[test]
fn a_short_pause_of_the_executor_gives_a_router_its_second_anew() {
    let (mut fixture, a, ..) = contended();
    fixture.ledger.control_stream_ended(fixture.now, &a);
    fixture.now += millis(1500);
    fixture.wait(millis(999));
    assert!(!fixture.has_start());
}

#[test]
fn a_silent_router_whose_pod_has_ended_is_lost_after_one_missed_heartbeat() {
    let (mut fixture, a, _, pod, _) = contended();
    // This status is about an earlier process, as the heartbeats show.
    let own_pod = PodName::new("a").unwrap();
    fixture.ledger.router_pod_ended(&own_pod);
    fixture.wait(seconds(1));
    fixture.heartbeating.clear();
    fixture.ledger.router_pod_ended(&PodName::new("other").unwrap());
    fixture.wait(seconds(3));
    assert_eq!(fixture.retired(), []);

    fixture.ledger.router_pod_ended(&own_pod);
    fixture.wait(millis(250));
    assert_eq!(fixture.retired(), [(pod, seconds(60), RetireReason::RouterLost(a.router))]);
}

#[test]
fn every_lost_router_that_may_use_a_pod_stays_on_the_list() {
    let mut fixture = Fixture::new(limits(1, 3));
    let [a, b] = ["a", "b"].map(|router| fixture.hello(router, 1, &[]));
    fixture.cold_start(None);
    fixture.acquire_as(&a, 1);
    fixture.acquire_as(&b, 1);
    fixture.heartbeating.clear();
    fixture.wait(seconds(11));
    let both = [a.router, b.router].into();
    assert_eq!(fixture.ledger.routers_to_store(&both), both);
}
