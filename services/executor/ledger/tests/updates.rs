use super::*;

#[test]
fn an_update_drains_old_pods_and_waiters_keep_their_place() {
    let mut bench = Bench::new(limits(1, 1));
    let (held, old) = bench.cold(None);
    let [first, _] = [(); 2].map(|()| bench.acquire());
    bench.update(limits(1, 1));
    assert_eq!((bench.recalled(), bench.retired()), (vec![held.clone()], vec![]));

    let (start, reason) = only(bench.starts());
    assert_eq!(reason, StartReason::Changed);
    bench.release(&held);
    assert_eq!((bench.retired(), bench.granted()), (vec![(old, SHORT_GRACE, RetireReason::Changed)], vec![]));
    let new = bench.ready(start);
    let (id, grant) = only(bench.grants());
    assert_eq!((id, &grant.pod, grant.revision.as_str()), (first, &new, "f-2"));
}

#[test]
fn a_start_of_old_code_is_cancelled_and_its_late_outcome_ignored() {
    let mut bench = Bench::new(limits(2, 1));
    let _waiters = [(); 2].map(|()| bench.acquire());
    let old = bench.starts();
    bench.update(limits(2, 1));
    assert!(old.iter().all(|(start, _)| bench.commanded(&Command::CancelStart(*start))));
    let late = bench.ready(old[0].0);
    bench.ledger.start_failed(bench.now, &key("f"), old[1].0, StartError::Load("old".into()));
    assert_eq!((only(bench.retired()).0, bench.granted()), (late, vec![]));
    assert_eq!((bench.info().last_error, bench.info().starting_pods), (None, 2));
}

#[test]
fn a_delete_refuses_waiters_and_lets_requests_finish() {
    let mut bench = Bench::new(limits(1, 1));
    let (held, pod) = bench.cold(None);
    let waiter = bench.acquire();
    bench.ledger.remove_function(bench.now, &key("f"));
    let gone = Error::no_function(&key("f"));
    assert_eq!(bench.refused(), [(waiter, gone.clone())]);
    assert_eq!(bench.try_acquire(None), Err(gone));
    assert_eq!((bench.recalled(), bench.retired()), (vec![held.clone()], vec![]));
    assert_eq!(bench.ledger.functions(&everything()).rows, []);

    bench.release(&held);
    assert_eq!(bench.retired(), [(pod, SHORT_GRACE, RetireReason::Deleted)]);
    assert!(bench.ledger.functions.is_empty());
}

#[test]
fn a_pod_that_arrives_after_the_delete_is_retired() {
    let mut bench = Bench::new(limits(1, 1));
    bench.acquire();
    bench.ledger.remove_function(bench.now, &key("f"));
    let late = bench.finish_start();
    assert_eq!(only(bench.retired()).0, late);
}

#[test]
fn a_function_that_returns_while_draining_gets_a_new_pod() {
    let mut bench = Bench::new(limits(1, 2));
    let (_, old) = bench.cold(None);
    bench.ledger.remove_function(bench.now, &key("f"));
    bench.ledger.set_function(bench.now, route("f", 1, limits(1, 2)));
    assert_ne!(bench.cold(None).1, old);
}

#[test]
fn a_lost_pod_is_recalled_once_and_replaced() {
    let mut bench = Bench::new(limits(1, 1));
    let (held, pod) = bench.cold(None);
    bench.acquire();
    let lost = RetireReason::Lost("it exited".into());
    bench.ledger.drain(bench.now, &key("f"), &pod, lost.clone());
    bench.ledger.drain(bench.now, &key("f"), &pod, RetireReason::Unreachable);
    assert_eq!((only(bench.recalled()), only(bench.starts()).1), (held.clone(), StartReason::PodLost));
    bench.release(&held);
    assert_eq!(bench.retired(), [(pod, SHORT_GRACE, lost)]);
}
