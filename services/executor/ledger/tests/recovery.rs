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
        revision: route(function, generation, limits(1, 1)).revision.clone(),
        function_timeout: seconds(45),
    }
}

fn routers(names: &[&str]) -> BTreeSet<RouterId> {
    names.iter().map(|name| RouterId::new(name).unwrap()).collect()
}

fn after_failover(pods: Vec<AdoptedPod>) -> Bench {
    let mut bench = Bench::new(limits(5, 1));
    bench.ledger.begin_recovery(bench.now, routers(&["a", "b"]), pods);
    bench
}

fn retirements(bench: &mut Bench) -> Vec<(PodName, Duration)> {
    bench.read(|command| if let Command::Retire { pod, grace, .. } = command { Some((pod, grace)) } else { None })
}

#[test]
fn an_adopted_pod_is_lent_only_once_every_router_has_resumed() {
    let mut bench = after_failover(vec![adopted("f", 101, 1), adopted("f", 102, 1)]);
    let waiter = bench.acquire();
    bench.hello("a", 7, &[]);
    bench.wait(seconds(9));
    assert!(bench.granted().is_empty() && !bench.has_start());

    bench.hello("b", 7, &[(1, &pod_of(102))]);
    assert_eq!(bench.granted(), [(waiter, pod_of(101))]);
    assert_eq!(retirements(&mut bench), []);
}

#[test]
fn without_a_router_only_the_pods_that_others_fill_are_kept() {
    let mut bench = after_failover(vec![adopted("f", 101, 1), adopted("f", 102, 1)]);
    bench.hello("a", 7, &[(1, &pod_of(102))]);
    assert_eq!(bench.ledger.routers_to_store(&routers(&["a", "b"])), routers(&["a", "b"]));
    bench.wait(seconds(10));
    assert_eq!(retirements(&mut bench), [(pod_of(101), seconds(45))]);
    assert_eq!(bench.ledger.routers_to_store(&routers(&["a", "b"])), routers(&["a"]));
}

#[test]
fn a_pod_of_old_code_outlasts_the_requests_that_may_be_on_it() {
    let mut bench = after_failover(vec![adopted("f", 101, 9), adopted("deleted", 102, 1)]);
    assert_eq!(retirements(&mut bench), [(pod_of(102), seconds(45))]);
    bench.hello("a", 7, &[]);
    let holder = bench.hello("b", 7, &[(1, &pod_of(101))]);
    assert!(
        bench.commanded(&Command::Control(holder.router.clone(), ToRouter::Recalled { function: key("f"), ticket: 1 }))
    );
    assert_eq!(retirements(&mut bench), []);
    bench.say(&holder, FromRouter::Released { ticket: 1, idle: Duration::ZERO });
    assert_eq!(retirements(&mut bench), [(pod_of(101), SHORT_GRACE)]);
}

#[test]
fn an_executor_that_stood_still_gives_routers_their_time_again() {
    let mut bench = after_failover(vec![adopted("f", 101, 1)]);
    bench.now += seconds(30);
    bench.wait(seconds(9));
    assert_eq!(retirements(&mut bench), []);
}

#[test]
fn room_is_made_by_the_longest_idle_pod_and_never_by_a_busy_one() {
    let mut bench = Bench::new(limits(5, 1));
    let router = bench.hello("a", 1, &[]);
    let pods: Vec<_> = (1..=3).map(|ticket| (key("f"), bench.cold(Some((&router, ticket))).1)).collect();
    assert!(!bench.ledger.evict_one(bench.now, &key("g"), &pods));

    bench.wait(seconds(9));
    let idle = |ticket, lasted| LeaseUsage { trace: None, ticket, busy: false, lasted: seconds(lasted), requests: 1 };
    let usage = FunctionUsage {
        longest_wait: None,
        function: key("f"),
        waiters: 0,
        requests: 0,
        leases: vec![idle(2, 5), idle(3, 1)],
    };
    bench.say(&router, FromRouter::Usage { functions: vec![usage], reply_to: None });
    for _ in 0..2 {
        assert!(bench.ledger.evict_one(bench.now, &key("g"), &pods));
    }
    bench.release(&LeaseId::of(&router.router, 2));
    assert!(bench.ledger.evict_one(bench.now, &key("g"), &pods));
    assert_eq!(bench.recalled(), [LeaseId::of(&router.router, 2)]);
}

#[test]
fn only_the_first_start_of_a_function_without_a_pod_may_evict() {
    let mut bench = Bench::new(limits(5, 1));
    bench.acquire();
    bench.acquire();
    let [(first, _), (second, _)] = bench.starts()[..] else { panic!("expected two starts") };
    assert!(bench.ledger.may_evict(&key("f"), first) && !bench.ledger.may_evict(&key("f"), second));
    bench.ready(first);
    assert!(!bench.ledger.may_evict(&key("f"), second));
}

#[test]
fn a_lost_router_stays_on_the_list_while_a_pod_that_drains_for_any_reason_may_serve_it() {
    let mut bench = Bench::new(limits(1, 2));
    let lost = bench.hello("a", 1, &[]);
    bench.cold(Some((&lost, 1)));
    let other = bench.acquire();
    bench.update(limits(1, 2));
    bench.beating.clear();
    bench.wait(seconds(11));
    assert_eq!(bench.ledger.routers_to_store(&routers(&["a"])), routers(&["a"]));
    bench.release(&other);
    assert_eq!(bench.ledger.routers_to_store(&routers(&["a"])), routers(&[]));
}
