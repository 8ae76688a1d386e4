//! Which waiter is granted which slot.

use super::*;
use crate::contract::{FunctionConfig, FunctionMeta, MAX_WAITERS, ResourceVersion, Uid};

#[test]
fn ten_calls_two_seconds_apart_start_one_pod() {
    let mut fixture = Fixture::new(limits(500, 1));
    let (first, pod) = fixture.cold_start(None);
    fixture.release(&first);
    for _ in 1..10 {
        fixture.wait(seconds(2));
        let id = fixture.acquire();
        assert_eq!(fixture.granted(), [(id.clone(), pod.clone())]);
        fixture.release(&id);
    }
    assert_eq!(fixture.starts(), []);
    let info = fixture.info();
    assert_eq!((info.requests, info.cold_starts, info.leases), (10, 1, 0));
}

#[test]
fn a_pod_has_exactly_its_slots_and_only_its_first_lease_is_cold() {
    let mut fixture = Fixture::new(limits(1, 3));
    let ids = [(); 4].map(|()| fixture.acquire());
    fixture.finish_start();
    let grants: Vec<_> = fixture.grants().into_iter().map(|(id, grant)| (id, grant.cold_start)).collect();
    assert_eq!(grants, [(ids[0].clone(), true), (ids[1].clone(), false), (ids[2].clone(), false)]);
    fixture.wait(seconds(60));
    assert_eq!((fixture.starts(), fixture.granted()), (vec![], vec![]));
}

#[test]
fn waiters_are_served_in_order_and_any_may_leave() {
    let mut fixture = Fixture::new(limits(1, 1));
    let (held, pod) = fixture.cold_start(None);
    let [first, leaver, last] = [(); 3].map(|()| fixture.acquire());
    fixture.release(&leaver);
    assert_eq!(fixture.granted(), []);
    fixture.release(&held);
    assert_eq!(fixture.granted(), [(first.clone(), pod.clone())]);
    fixture.release(&first);
    assert_eq!(fixture.granted(), [(last, pod)]);
}

#[test]
fn a_broken_stream_frees_a_direct_clients_slot_and_a_repeat_frees_no_other() {
    let mut fixture = Fixture::new(limits(1, 1));
    let (held, pod) = fixture.cold_start(None);
    let [next, _] = [(); 2].map(|()| fixture.acquire());
    fixture.ledger.stream_ended(fixture.now, &held);
    assert_eq!(fixture.granted(), [(next, pod)]);
    fixture.release(&held);
    fixture.ledger.stream_ended(fixture.now, &held);
    assert_eq!(fixture.ledger.take_commands(), []);
}

#[test]
fn the_fullest_pod_is_granted_first() {
    let mut fixture = Fixture::new(limits(2, 2));
    let (first, fuller) = fixture.cold_start(None);
    fixture.acquire();
    fixture.granted();
    let (third, _) = fixture.cold_start(None);
    fixture.release(&first);
    fixture.wait(seconds(1));
    fixture.release(&third);
    fixture.acquire();
    assert_eq!(only(fixture.granted()).1, fuller);
}

#[test]
fn of_two_empty_pods_the_one_used_last_is_granted() {
    for last in [0, 1] {
        let mut fixture = Fixture::new(limits(2, 1));
        let held = [fixture.cold_start(None), fixture.cold_start(None)];
        fixture.release(&held[1 - last].0);
        fixture.wait(seconds(1));
        fixture.release(&held[last].0);
        fixture.acquire();
        assert_eq!(only(fixture.granted()).1, held[last].1);
    }
}

#[test]
fn a_full_queue_refuses_until_a_waiter_leaves() {
    let mut fixture = Fixture::new(limits(1, 1));
    let waiters: Vec<_> = (0..MAX_WAITERS).map(|_| fixture.acquire()).collect();
    assert_eq!(fixture.try_acquire(None), Err(Error::QueueFull));
    fixture.release(&waiters[7]);
    assert!(fixture.try_acquire(None).is_ok());
}

fn meta_with(uid: &str, version: &str) -> FunctionMeta {
    let base = meta("f", 1);
    let uid = Uid::new(uid).unwrap();
    let version = ResourceVersion::new(version).unwrap();
    FunctionMeta::new(base.namespace().clone(), base.name().clone(), uid, version, base.generation())
}

#[test]
fn an_unknown_or_stale_function_is_refused() {
    let mut fixture = Fixture::new(limits(1, 1));
    let mut acquire = |function| fixture.ledger.acquire(fixture.now, Acquire::direct(function), None);
    assert_eq!(acquire(meta("g", 1)), Err(Error::no_function(&key("g"))));
    let stale = Err(Error::Stale(Box::new(meta("f", 1))));
    assert_eq!(acquire(meta("f", 2)), stale);
    assert_eq!(acquire(meta_with("another", "1")), stale);
    assert_eq!(fixture.ledger.take_commands(), []);
}

#[test]
fn a_new_resource_version_alone_keeps_the_pod_and_the_lease() {
    let mut fixture = Fixture::new(limits(1, 2));
    let (_, pod) = fixture.cold_start(None);
    let relabelled = FunctionConfig { meta: meta_with("uid-f", "99"), ..(*config("f", 1, limits(1, 2))).clone() };
    fixture.ledger.set_function(fixture.now, Arc::new(relabelled), FunctionSettings::default());
    assert_eq!(fixture.ledger.take_commands(), []);
    fixture.acquire();
    let (_, grant) = only(fixture.grants());
    assert_eq!((&grant.pod, &grant.function), (&pod, &meta_with("uid-f", "99")));
}
