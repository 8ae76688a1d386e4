//! Adoption after a restart, and eviction at a full quota.

use std::collections::BTreeSet;

use super::*;
use crate::{
    contract::{FunctionUsage, LeaseUsage},
    executor::ledger::AdoptedPod,
};

fn adopted(function: &str, number: StartId, generation: i64) -> AdoptedPod {
    AdoptedPod {
        function: key(function),
        name: pod_of(number),
        endpoint: address(1).into(),
        revision: config(function, generation, limits(1, 1)).revision.clone(),
        function_timeout: seconds(45),
    }
}

fn routers(names: &[&str]) -> BTreeSet<RouterId> {
    names.iter().map(|name| RouterId::new(name).unwrap()).collect()
}

fn after_failover(pods: Vec<AdoptedPod>) -> Fixture {
    let mut fixture = Fixture::new(limits(5, 1));
    fixture.ledger.begin_recovery(fixture.now, routers(&["a", "b"]), pods);
    fixture
}

fn retirements(fixture: &mut Fixture) -> Vec<(PodName, Duration)> {
    fixture.read(|command| if let Command::Retire { pod, grace, .. } = command { Some((pod, grace)) } else { None })
}

#[test]
fn an_adopted_pod_is_granted_only_once_every_router_has_resumed() {
    let mut fixture = after_failover(vec![adopted("f", 101, 1), adopted("f", 102, 1)]);
    let waiter = fixture.acquire();
    fixture.hello("a", 7, &[]);
    fixture.wait(seconds(9));
    assert!(fixture.granted().is_empty() && !fixture.has_start());

    fixture.hello("b", 7, &[(1, &pod_of(102))]);
    assert_eq!(fixture.granted(), [(waiter, pod_of(101))]);
    assert_eq!(retirements(&mut fixture), []);
}

#[test]
fn without_a_router_only_the_pods_that_others_fill_are_kept() {
    let mut fixture = after_failover(vec![adopted("f", 101, 1), adopted("f", 102, 1)]);
    fixture.hello("a", 7, &[(1, &pod_of(102))]);
    assert_eq!(fixture.ledger.routers_to_store(&routers(&["a", "b"])), routers(&["a", "b"]));
    fixture.wait(seconds(10));
    assert_eq!(retirements(&mut fixture), [(pod_of(101), seconds(45))]);
    assert_eq!(fixture.ledger.routers_to_store(&routers(&["a", "b"])), routers(&["a"]));
}

#[test]
fn a_pod_of_old_code_outlasts_the_requests_that_may_be_on_it() {
    let mut fixture = after_failover(vec![adopted("f", 101, 9), adopted("deleted", 102, 1)]);
    assert_eq!(retirements(&mut fixture), [(pod_of(102), seconds(45))]);
    fixture.hello("a", 7, &[]);
    let holder = fixture.hello("b", 7, &[(1, &pod_of(101))]);
    assert!(
        fixture.took_command(&Command::Control(
            holder.router.clone(),
            ToRouter::Recalled { function: key("f"), number: 1 }
        ))
    );
    assert_eq!(retirements(&mut fixture), []);
    fixture.send(&holder, FromRouter::Released { number: 1, idle: Duration::ZERO });
    assert_eq!(retirements(&mut fixture), [(pod_of(101), SHORT_GRACE)]);
}

#[test]
fn an_executor_that_was_paused_gives_routers_their_time_again() {
    let mut fixture = after_failover(vec![adopted("f", 101, 1)]);
    fixture.now += seconds(30);
    fixture.wait(seconds(9));
    assert_eq!(retirements(&mut fixture), []);
}

#[test]
fn the_longest_idle_pod_is_evicted_and_never_a_busy_one() {
    let mut fixture = Fixture::new(limits(5, 1));
    let router = fixture.hello("a", 1, &[]);
    let pods: Vec<_> = (1..=3).map(|number| (key("f"), fixture.cold_start(Some((&router, number))).1)).collect();
    assert!(!fixture.ledger.evict_one(fixture.now, &key("g"), &pods));

    fixture.wait(seconds(9));
    let idle = |number, lasted| LeaseUsage { trace: None, number, busy: false, lasted: seconds(lasted), requests: 1 };
    let usage = FunctionUsage {
        finished: Default::default(),
        longest_wait: None,
        function: key("f"),
        waiters: 0,
        requests: 0,
        most_busy_slots: 0,
        leases: vec![idle(2, 5), idle(3, 1)],
    };
    fixture.send(&router, FromRouter::Usage { functions: vec![usage], reply_to: None });
    for _ in 0..2 {
        assert!(fixture.ledger.evict_one(fixture.now, &key("g"), &pods));
    }
    fixture.release(&LeaseId::of(&router.router, 2));
    assert!(fixture.ledger.evict_one(fixture.now, &key("g"), &pods));
    assert_eq!(fixture.recalled(), [LeaseId::of(&router.router, 2)]);
}

#[test]
fn only_the_first_start_of_a_function_without_a_pod_may_evict() {
    let mut fixture = Fixture::new(limits(5, 1));
    fixture.acquire();
    fixture.acquire();
    let [(first, _), (second, _)] = fixture.starts()[..] else { panic!("expected two starts") };
    assert!(fixture.ledger.may_evict(&key("f"), first) && !fixture.ledger.may_evict(&key("f"), second));
    fixture.ready(first);
    assert!(!fixture.ledger.may_evict(&key("f"), second));
}

#[test]
fn a_lost_router_stays_on_the_list_while_a_pod_that_drains_for_any_reason_may_serve_it() {
    let mut fixture = Fixture::new(limits(1, 2));
    let lost = fixture.hello("a", 1, &[]);
    fixture.cold_start(Some((&lost, 1)));
    let other = fixture.acquire();
    fixture.update(limits(1, 2));
    fixture.heartbeating.clear();
    fixture.wait(seconds(11));
    assert_eq!(fixture.ledger.routers_to_store(&routers(&["a"])), routers(&["a"]));
    fixture.release(&other);
    assert_eq!(fixture.ledger.routers_to_store(&routers(&["a"])), routers(&[]));
}
