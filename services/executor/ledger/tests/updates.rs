//! Functions that are changed or deleted, and pods that are lost.

use super::*;

#[test]
fn an_update_drains_old_pods_and_waiters_keep_their_place() {
    let mut fixture = Fixture::new(limits(1, 1));
    let (held, old) = fixture.cold_start(None);
    let [first, _] = [(); 2].map(|()| fixture.acquire());
    fixture.update(limits(1, 1));
    assert_eq!((fixture.recalled(), fixture.retired()), (vec![held.clone()], vec![]));

    let (start, reason) = only(fixture.starts());
    assert_eq!(reason, StartReason::Changed);
    fixture.release(&held);
    assert_eq!((fixture.retired(), fixture.granted()), (vec![(old, SHORT_GRACE, RetireReason::Changed)], vec![]));
    let new = fixture.ready(start);
    let (id, grant) = only(fixture.grants());
    assert_eq!((id, &grant.pod, grant.revision.as_str()), (first, &new, "f-2"));
}

#[test]
fn a_start_of_old_code_is_cancelled_and_its_late_outcome_ignored() {
    let mut fixture = Fixture::new(limits(2, 1));
    let _waiters = [(); 2].map(|()| fixture.acquire());
    let old = fixture.starts();
    fixture.update(limits(2, 1));
    assert!(old.iter().all(|(start, _)| fixture.took_command(&Command::CancelStart(*start))));
    let late = fixture.ready(old[0].0);
    fixture.ledger.start_failed(fixture.now, &key("f"), old[1].0, StartError::Load("old".into()));
    assert_eq!((only(fixture.retired()).0, fixture.granted()), (late, vec![]));
    assert_eq!((fixture.info().last_error, fixture.info().starting_pods), (None, 2));
}

#[test]
fn a_delete_refuses_waiters_and_lets_requests_finish() {
    let mut fixture = Fixture::new(limits(1, 1));
    let (held, pod) = fixture.cold_start(None);
    let waiter = fixture.acquire();
    fixture.ledger.remove_function(fixture.now, &key("f"));
    let gone = Error::no_function(&key("f"));
    assert_eq!(fixture.refused(), [(waiter, gone.clone())]);
    assert_eq!(fixture.try_acquire(None), Err(gone));
    assert_eq!((fixture.recalled(), fixture.retired()), (vec![held.clone()], vec![]));
    assert_eq!(fixture.ledger.functions(&everything(), clock(&fixture)).rows, []);

    fixture.release(&held);
    assert_eq!(fixture.retired(), [(pod, SHORT_GRACE, RetireReason::Deleted)]);
    assert!(fixture.ledger.functions.is_empty());
}

#[test]
fn a_pod_that_arrives_after_the_delete_is_retired() {
    let mut fixture = Fixture::new(limits(1, 1));
    fixture.acquire();
    fixture.ledger.remove_function(fixture.now, &key("f"));
    let late = fixture.finish_start();
    assert_eq!(only(fixture.retired()).0, late);
}

#[test]
fn a_function_that_returns_while_draining_gets_a_new_pod() {
    let mut fixture = Fixture::new(limits(1, 2));
    let (_, old) = fixture.cold_start(None);
    fixture.ledger.remove_function(fixture.now, &key("f"));
    fixture.ledger.set_function(fixture.now, config("f", 1, limits(1, 2)), FunctionSettings::default());
    assert_ne!(fixture.cold_start(None).1, old);
}

#[test]
fn a_lost_pod_is_recalled_once_and_replaced() {
    let mut fixture = Fixture::new(limits(1, 1));
    let (held, pod) = fixture.cold_start(None);
    fixture.acquire();
    let lost = RetireReason::Lost("it exited".into());
    fixture.ledger.drain(fixture.now, &key("f"), &pod, lost.clone());
    fixture.ledger.drain(fixture.now, &key("f"), &pod, RetireReason::Unreachable);
    assert_eq!((only(fixture.recalled()), only(fixture.starts()).1), (held.clone(), StartReason::PodLost));
    fixture.release(&held);
    assert_eq!(fixture.retired(), [(pod, SHORT_GRACE, lost)]);
}
