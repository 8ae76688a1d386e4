//! Functions whose pods serve one request each.

use super::*;

fn once(concurrency: u32) -> Fixture {
    Fixture::new(pooled(PoolLimits { once_only: true, retain_pods: 1, ..pool(concurrency, 1) }))
}

#[test]
fn a_pod_serves_once_and_counts_against_the_cap_until_it_is_done() {
    let mut fixture = once(1);
    let [first, second] = [(); 2].map(|()| fixture.acquire());
    let pod = fixture.finish_start();
    assert!(only(fixture.grants()).1.once);
    fixture.wait(seconds(10));
    assert_eq!(fixture.starts(), []);

    fixture.release(&first);
    assert_eq!(fixture.retired(), [(pod, SHORT_GRACE, RetireReason::OnceOnly)]);
    let (start, reason) = only(fixture.starts());
    assert_eq!(reason, StartReason::OnceOnly);
    let next = fixture.ready(start);
    assert_eq!(fixture.granted(), [(second, next)]);
}

#[test]
fn a_spent_slot_is_not_wanted_and_delays_no_start() {
    let mut fixture = once(2);
    let a = fixture.hello("a", 1, &[]);
    fixture.cold_start(Some((&a, 1)));
    fixture.acquire();
    assert_eq!((fixture.starts().len(), fixture.wanted(&a)), (1, None));
}

#[test]
fn a_pod_whose_caller_left_serves_the_next() {
    let mut fixture = once(1);
    let gone = fixture.acquire();
    fixture.release(&gone);
    let pod = fixture.finish_start();
    let next = fixture.acquire();
    assert_eq!(fixture.granted(), [(next, pod)]);
}
