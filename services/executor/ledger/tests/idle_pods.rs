//! When idle pods are retired.

use super::*;

#[test]
fn a_pod_goes_after_its_idle_timeout_and_never_while_leased() {
    let mut fixture = Fixture::new(limits(1, 1));
    let (held, pod) = fixture.cold_start(None);
    fixture.wait(seconds(1000));
    fixture.release(&held);
    fixture.wait(seconds(120) - millis(1));
    assert_eq!(fixture.retired(), []);
    fixture.wait(millis(1));
    assert_eq!(fixture.retired(), [(pod, SHORT_GRACE, RetireReason::Idle)]);
    assert_eq!(fixture.ledger.next_deadline(), None);
    fixture.acquire();
    assert_eq!(only(fixture.starts()).1, StartReason::Reaped);
}

#[test]
fn idleness_counts_from_the_last_request_on_any_slot() {
    let mut fixture = Fixture::new(limits(1, 2));
    let (first, _) = fixture.cold_start(None);
    let second = fixture.acquire();
    fixture.wait(seconds(500));
    fixture.ledger.release(fixture.now, &first, seconds(100));
    fixture.ledger.release(fixture.now, &second, seconds(400));
    fixture.wait(seconds(19));
    assert_eq!(fixture.retired(), []);
    fixture.wait(seconds(1));
    assert_eq!(fixture.retired().len(), 1);
}

#[test]
fn a_slot_that_is_waited_for_is_granted_and_not_reaped() {
    let mut fixture = Fixture::new(Limits { idle_timeout: Duration::ZERO, ..limits(1, 1) });
    let (held, pod) = fixture.cold_start(None);
    let waiter = fixture.acquire();
    fixture.ledger.release(fixture.now, &held, Duration::MAX);
    assert_eq!((fixture.granted(), fixture.retired()), (vec![(waiter.clone(), pod)], vec![]));
    fixture.release(&waiter);
    assert_eq!(fixture.retired().len(), 1);
}

#[test]
fn retain_pods_keeps_those_used_last() {
    let mut fixture = Fixture::new(pooled(PoolLimits { retain_pods: 2, ..pool(3, 1) }));
    let held = [(); 3].map(|()| fixture.cold_start(None));
    for index in [1, 0, 2] {
        fixture.release(&held[index].0);
        fixture.wait(seconds(1));
    }
    fixture.wait(seconds(10_000));
    assert_eq!(only(fixture.retired()).0, held[1].1);
    assert_eq!(fixture.ledger.next_deadline(), None);
}

#[test]
fn a_leased_pod_counts_as_retained() {
    let mut fixture = Fixture::new(pooled(PoolLimits { retain_pods: 1, ..pool(2, 1) }));
    let [(idle, pod), _] = [(); 2].map(|()| fixture.cold_start(None));
    fixture.release(&idle);
    fixture.wait(seconds(120));
    assert_eq!(only(fixture.retired()).0, pod);
}
