//! Functions that change faster than they load.

use super::*;

/// Two acquires of router `a` have waited through two changes, and the start of generation 2 was kept.
fn after_two_changes(limits: Limits) -> (Fixture, Session, [LeaseId; 2], StartId) {
    let mut fixture = Fixture::new(limits);
    let a = fixture.hello("a", 1, &[]);
    let waiters = [1, 2].map(|number| fixture.acquire_as(&a, number));
    let (first, _) = only(fixture.starts());
    fixture.update(limits);
    let (kept, _) = only(fixture.starts());
    fixture.update(limits);
    assert_eq!(fixture.cancelled(), [first]);
    (fixture, a, waiters, kept)
}

#[test]
fn a_kept_start_serves_those_who_came_before_the_change_and_nobody_else() {
    let (mut fixture, a, [first, second], kept) = after_two_changes(limits(1, 1));
    fixture.acquire_as(&a, 3);
    fixture.update(limits(1, 1));
    let pod = fixture.ready(kept);
    let (id, grant) = only(fixture.grants());
    assert_eq!((&id, grant.revision.as_str(), &grant.function), (&first, "f-2", &meta("f", 2)));

    fixture.update(limits(1, 1));
    fixture.release(&first);
    assert_eq!((fixture.granted(), fixture.recalled()), (vec![(second.clone(), pod.clone())], vec![]));
    fixture.release(&second);
    assert_eq!((fixture.granted(), fixture.retired()), (vec![], vec![(pod, SHORT_GRACE, RetireReason::Changed)]));
}

#[test]
fn old_code_that_hangs_does_not_hold_up_the_new() {
    let (mut fixture, _, [first, _], kept) = after_two_changes(limits(1, 1));
    let new = fixture.finish_start();
    assert_eq!((fixture.granted(), fixture.cancelled()), (vec![(first, new)], vec![kept]));
}

#[test]
fn a_newer_pod_drains_an_outdated_one() {
    let (mut fixture, _, [first, _], kept) = after_two_changes(limits(1, 1));
    fixture.ready(kept);
    fixture.finish_start();
    assert_eq!(fixture.recalled(), [first]);
}

#[test]
fn an_outdated_pod_keeps_the_limits_of_its_own_revision() {
    let (mut fixture, _, [first, _], kept) = after_two_changes(pooled(PoolLimits { once_only: true, ..pool(1, 1) }));
    fixture.update(limits(1, 5));
    let pod = fixture.ready(kept);
    assert!(only(fixture.grants()).1.once);
    fixture.release(&first);
    assert_eq!((fixture.granted(), only(fixture.retired()).0), (vec![], pod));
}

#[test]
fn a_kept_start_ends_with_its_waiters_or_its_function() {
    let (mut fixture, _, waiters, kept) = after_two_changes(limits(1, 1));
    waiters.iter().for_each(|waiter| fixture.release(waiter));
    assert_eq!(fixture.cancelled(), [kept]);

    let (mut fixture, _, _, kept) = after_two_changes(limits(1, 1));
    fixture.ledger.remove_function(fixture.now, &key("f"));
    assert!(fixture.cancelled().contains(&kept));
}

#[test]
fn the_failure_of_a_kept_start_is_not_the_functions() {
    let (mut fixture, _, _, kept) = after_two_changes(limits(1, 1));
    fixture.ledger.start_failed(fixture.now, &key("f"), kept, StartError::Load("old".into()));
    assert_eq!((fixture.refused(), fixture.info().last_error), (vec![], None));
}
