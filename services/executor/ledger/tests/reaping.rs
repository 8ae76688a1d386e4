use super::*;

#[test]
fn a_pod_goes_after_its_idle_timeout_and_never_while_lent() {
    let mut bench = Bench::new(limits(1, 1));
    let (held, pod) = bench.cold(None);
    bench.wait(seconds(1000));
    bench.release(&held);
    bench.wait(seconds(120) - millis(1));
    assert_eq!(bench.retired(), []);
    bench.wait(millis(1));
    assert_eq!(bench.retired(), [(pod, SHORT_GRACE, RetireReason::Idle)]);
    assert_eq!(bench.ledger.next_deadline(), None);
    bench.acquire();
    assert_eq!(only(bench.starts()).1, StartReason::Reaped);
}

#[test]
fn idleness_counts_from_the_last_request_on_any_slot() {
    let mut bench = Bench::new(limits(1, 2));
    let (first, _) = bench.cold(None);
    let second = bench.acquire();
    bench.wait(seconds(500));
    bench.ledger.release(bench.now, &first, seconds(100));
    bench.ledger.release(bench.now, &second, seconds(400));
    bench.wait(seconds(19));
    assert_eq!(bench.retired(), []);
    bench.wait(seconds(1));
    assert_eq!(bench.retired().len(), 1);
}

#[test]
fn a_slot_that_is_waited_for_is_lent_and_not_reaped() {
    let mut bench = Bench::new(Limits { idle_timeout: Duration::ZERO, ..limits(1, 1) });
    let (held, pod) = bench.cold(None);
    let waiter = bench.acquire();
    bench.ledger.release(bench.now, &held, Duration::MAX);
    assert_eq!((bench.granted(), bench.retired()), (vec![(waiter.clone(), pod)], vec![]));
    bench.release(&waiter);
    assert_eq!(bench.retired().len(), 1);
}

#[test]
fn retain_pods_keeps_those_used_last() {
    let mut bench = Bench::new(pooled(PoolLimits { retain_pods: 2, ..pool(3, 1) }));
    let held = [(); 3].map(|()| bench.cold(None));
    for index in [1, 0, 2] {
        bench.release(&held[index].0);
        bench.wait(seconds(1));
    }
    bench.wait(seconds(10_000));
    assert_eq!(only(bench.retired()).0, held[1].1);
    assert_eq!(bench.ledger.next_deadline(), None);
}

#[test]
fn a_lent_pod_counts_as_retained() {
    let mut bench = Bench::new(pooled(PoolLimits { retain_pods: 1, ..pool(2, 1) }));
    let [(idle, pod), _] = [(); 2].map(|()| bench.cold(None));
    bench.release(&idle);
    bench.wait(seconds(120));
    assert_eq!(only(bench.retired()).0, pod);
}
