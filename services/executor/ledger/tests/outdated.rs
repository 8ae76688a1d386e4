use super::*;

/// Two acquires of router `a` have waited through two changes, and the start of generation 2 was kept.
fn after_two_changes(limits: Limits) -> (Bench, Session, [LeaseId; 2], StartId) {
    let mut bench = Bench::new(limits);
    let a = bench.hello("a", 1, &[]);
    let waiters = [1, 2].map(|ticket| bench.acquire_as(&a, ticket));
    let (first, _) = only(bench.starts());
    bench.update(limits);
    let (kept, _) = only(bench.starts());
    bench.update(limits);
    assert_eq!(bench.cancelled(), [first]);
    (bench, a, waiters, kept)
}

#[test]
fn a_kept_start_serves_those_who_came_before_the_change_and_nobody_else() {
    let (mut bench, a, [first, second], kept) = after_two_changes(limits(1, 1));
    bench.acquire_as(&a, 3);
    bench.update(limits(1, 1));
    let pod = bench.ready(kept);
    let (id, grant) = only(bench.grants());
    assert_eq!((&id, grant.revision.as_str(), &grant.function), (&first, "f-2", &meta("f", 2)));

    bench.update(limits(1, 1));
    bench.release(&first);
    assert_eq!((bench.granted(), bench.recalled()), (vec![(second.clone(), pod.clone())], vec![]));
    bench.release(&second);
    assert_eq!((bench.granted(), bench.retired()), (vec![], vec![(pod, SHORT_GRACE, RetireReason::Changed)]));
}

#[test]
fn old_code_that_hangs_does_not_hold_up_the_new() {
    let (mut bench, _, [first, _], kept) = after_two_changes(limits(1, 1));
    let new = bench.finish_start();
    assert_eq!((bench.granted(), bench.cancelled()), (vec![(first, new)], vec![kept]));
}

#[test]
fn a_newer_pod_drains_an_outdated_one() {
    let (mut bench, _, [first, _], kept) = after_two_changes(limits(1, 1));
    bench.ready(kept);
    bench.finish_start();
    assert_eq!(bench.recalled(), [first]);
}

#[test]
fn an_outdated_pod_keeps_the_limits_of_its_own_revision() {
    let (mut bench, _, [first, _], kept) = after_two_changes(pooled(PoolLimits { once_only: true, ..pool(1, 1) }));
    bench.update(limits(1, 5));
    let pod = bench.ready(kept);
    assert!(only(bench.grants()).1.once);
    bench.release(&first);
    assert_eq!((bench.granted(), only(bench.retired()).0), (vec![], pod));
}

#[test]
fn a_kept_start_ends_with_its_waiters_or_its_function() {
    let (mut bench, _, waiters, kept) = after_two_changes(limits(1, 1));
    waiters.iter().for_each(|waiter| bench.release(waiter));
    assert_eq!(bench.cancelled(), [kept]);

    let (mut bench, _, _, kept) = after_two_changes(limits(1, 1));
    bench.ledger.remove_function(bench.now, &key("f"));
    assert!(bench.cancelled().contains(&kept));
}

#[test]
fn the_failure_of_a_kept_start_is_not_the_functions() {
    let (mut bench, _, _, kept) = after_two_changes(limits(1, 1));
    bench.ledger.start_failed(bench.now, &key("f"), kept, StartError::Load("old".into()));
    assert_eq!((bench.refused(), bench.info().last_error), (vec![], None));
}
