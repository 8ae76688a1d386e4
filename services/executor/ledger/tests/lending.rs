use super::*;
use crate::contract::{FunctionMeta, FunctionRoute, MAX_WAITERS, ResourceVersion, Uid};

#[test]
fn ten_calls_two_seconds_apart_start_one_pod() {
    let mut bench = Bench::new(limits(500, 1));
    let (first, pod) = bench.cold(None);
    bench.release(&first);
    for _ in 1..10 {
        bench.wait(seconds(2));
        let id = bench.acquire();
        assert_eq!(bench.granted(), [(id.clone(), pod.clone())]);
        bench.release(&id);
    }
    assert_eq!(bench.starts(), []);
    let info = bench.info();
    assert_eq!((info.requests, info.cold_starts, info.leases), (10, 1, 0));
}

#[test]
fn a_pod_has_exactly_its_slots_and_only_its_first_lease_is_cold() {
    let mut bench = Bench::new(limits(1, 3));
    let ids = [(); 4].map(|()| bench.acquire());
    bench.finish_start();
    let grants: Vec<_> = bench.grants().into_iter().map(|(id, grant)| (id, grant.cold_start)).collect();
    assert_eq!(grants, [(ids[0].clone(), true), (ids[1].clone(), false), (ids[2].clone(), false)]);
    bench.wait(seconds(60));
    assert_eq!((bench.starts(), bench.granted()), (vec![], vec![]));
}

#[test]
fn waiters_are_served_in_order_and_any_may_leave() {
    let mut bench = Bench::new(limits(1, 1));
    let (held, pod) = bench.cold(None);
    let [first, leaver, last] = [(); 3].map(|()| bench.acquire());
    bench.release(&leaver);
    assert_eq!(bench.granted(), []);
    bench.release(&held);
    assert_eq!(bench.granted(), [(first.clone(), pod.clone())]);
    bench.release(&first);
    assert_eq!(bench.granted(), [(last, pod)]);
}

#[test]
fn a_broken_stream_frees_a_plain_slot_and_a_repeat_frees_no_other() {
    let mut bench = Bench::new(limits(1, 1));
    let (held, pod) = bench.cold(None);
    let [next, _] = [(); 2].map(|()| bench.acquire());
    bench.ledger.stream_ended(bench.now, &held);
    assert_eq!(bench.granted(), [(next, pod)]);
    bench.release(&held);
    bench.ledger.stream_ended(bench.now, &held);
    assert_eq!(bench.ledger.take_commands(), []);
}

#[test]
fn the_fullest_pod_is_lent_first() {
    let mut bench = Bench::new(limits(2, 2));
    let (first, fuller) = bench.cold(None);
    bench.acquire();
    bench.granted();
    let (third, _) = bench.cold(None);
    bench.release(&first);
    bench.wait(seconds(1));
    bench.release(&third);
    bench.acquire();
    assert_eq!(only(bench.granted()).1, fuller);
}

#[test]
fn of_two_empty_pods_the_one_used_last_is_lent() {
    for last in [0, 1] {
        let mut bench = Bench::new(limits(2, 1));
        let held = [bench.cold(None), bench.cold(None)];
        bench.release(&held[1 - last].0);
        bench.wait(seconds(1));
        bench.release(&held[last].0);
        bench.acquire();
        assert_eq!(only(bench.granted()).1, held[last].1);
    }
}

#[test]
fn a_full_queue_refuses_until_a_waiter_leaves() {
    let mut bench = Bench::new(limits(1, 1));
    let waiters: Vec<_> = (0..MAX_WAITERS).map(|_| bench.acquire()).collect();
    assert_eq!(bench.try_acquire(None), Err(Error::QueueFull));
    bench.release(&waiters[7]);
    assert!(bench.try_acquire(None).is_ok());
}

fn meta_with(uid: &str, version: &str) -> FunctionMeta {
    let base = meta("f", 1);
    let uid = Uid::new(uid).unwrap();
    let version = ResourceVersion::new(version).unwrap();
    FunctionMeta::new(base.namespace().clone(), base.name().clone(), uid, version, base.generation())
}

#[test]
fn an_unknown_or_stale_function_is_refused() {
    let mut bench = Bench::new(limits(1, 1));
    let mut acquire = |function| bench.ledger.acquire(bench.now, Acquire { trace: None, function, holder: None }, None);
    assert_eq!(acquire(meta("g", 1)), Err(Error::no_function(&key("g"))));
    let stale = Err(Error::Stale(Box::new(meta("f", 1))));
    assert_eq!(acquire(meta("f", 2)), stale);
    assert_eq!(acquire(meta_with("another", "1")), stale);
    assert_eq!(bench.ledger.take_commands(), []);
}

#[test]
fn a_new_resource_version_alone_keeps_the_pod_and_the_lease() {
    let mut bench = Bench::new(limits(1, 2));
    let (_, pod) = bench.cold(None);
    let relabelled = FunctionRoute { meta: meta_with("uid-f", "99"), ..(*route("f", 1, limits(1, 2))).clone() };
    bench.ledger.set_function(bench.now, Arc::new(relabelled));
    assert_eq!(bench.ledger.take_commands(), []);
    bench.acquire();
    let (_, grant) = only(bench.grants());
    assert_eq!((&grant.pod, &grant.function), (&pod, &meta_with("uid-f", "99")));
}
