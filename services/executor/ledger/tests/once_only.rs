use super::*;

fn once(concurrency: u32) -> Bench {
    Bench::new(pooled(PoolLimits { once_only: true, retain_pods: 1, ..pool(concurrency, 1) }))
}

#[test]
fn a_pod_serves_once_and_counts_against_the_cap_until_it_is_done() {
    let mut bench = once(1);
    let [first, second] = [(); 2].map(|()| bench.acquire());
    let pod = bench.finish_start();
    assert!(only(bench.grants()).1.once);
    bench.wait(seconds(10));
    assert_eq!(bench.starts(), []);

    bench.release(&first);
    assert_eq!(bench.retired(), [(pod, SHORT_GRACE, RetireReason::OnceOnly)]);
    let (start, reason) = only(bench.starts());
    assert_eq!(reason, StartReason::OnceOnly);
    let next = bench.ready(start);
    assert_eq!(bench.granted(), [(second, next)]);
}

#[test]
fn a_spent_slot_is_not_wanted_and_delays_no_start() {
    let mut bench = once(2);
    let a = bench.hello("a", 1, &[]);
    bench.cold(Some((&a, 1)));
    bench.acquire();
    assert_eq!((bench.starts().len(), bench.wanted(&a)), (1, None));
}

#[test]
fn a_pod_whose_caller_left_serves_the_next() {
    let mut bench = once(1);
    let gone = bench.acquire();
    bench.release(&gone);
    let pod = bench.finish_start();
    let next = bench.acquire();
    assert_eq!(bench.granted(), [(next, pod)]);
}
