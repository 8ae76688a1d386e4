use super::*;

impl Bench {
    pub(super) fn fail_starts(&mut self, error: &StartError) -> usize {
        let starts = self.starts();
        starts.iter().for_each(|(start, _)| self.ledger.start_failed(self.now, &key("f"), *start, error.clone()));
        starts.len()
    }
}

fn broken() -> StartError {
    StartError::Load("SyntaxError".into())
}

#[test]
fn every_waiter_learns_why_at_once_for_the_price_of_two_pods() {
    let no_pod = (StartError::NoPod("quota".into()), Error::NoPod("quota".into()));
    for (error, refusal) in [(broken(), Error::LoadFailed("SyntaxError".into())), no_pod] {
        let mut bench = Bench::new(limits(500, 1));
        let expected: Vec<_> = (0..50).map(|_| (bench.acquire(), refusal.clone())).collect();
        assert_eq!(bench.fail_starts(&error), 2);
        assert_eq!((bench.refused(), bench.starts()), (expected, vec![]));
        assert_eq!(bench.info().last_error, Some(error.to_string()));
        assert_eq!(bench.ledger.next_deadline(), None);
    }
}

#[test]
fn the_pause_doubles_with_each_attempt_up_to_ten_seconds() {
    let mut bench = Bench::new(limits(500, 1));
    let _waiters = [(); 3].map(|()| bench.acquire());
    assert_eq!(bench.fail_starts(&broken()), 2);
    for pause in [500, 1000, 2000, 4000, 8000, 10_000, 10_000] {
        bench.refused();
        bench.wait(millis(pause - 1));
        let early = bench.acquire();
        assert_eq!((only(bench.refused()).0, bench.starts()), (early, vec![]));
        bench.wait(millis(1));
        let _waiters = [(); 3].map(|()| bench.acquire());
        assert_eq!(bench.fail_starts(&broken()), 1, "after {pause} ms");
    }
}

#[test]
fn a_success_ends_the_back_off() {
    let mut bench = Bench::new(limits(500, 1));
    bench.acquire();
    bench.fail_starts(&broken());
    bench.wait(millis(500));
    let _waiters = [(); 5].map(|()| bench.acquire());
    bench.finish_start();
    bench.wait(millis(25));
    assert_eq!((bench.starts().len(), bench.info().last_error), (4, None));
}

#[test]
fn a_fix_is_tried_without_a_pause() {
    let mut bench = Bench::new(limits(500, 1));
    bench.acquire();
    bench.fail_starts(&broken());
    bench.update(limits(500, 1));
    assert_eq!(bench.info().last_error, None);
    bench.acquire();
    assert_eq!(bench.starts().len(), 1);
}

#[test]
fn with_a_pod_that_serves_waiters_stay_and_the_start_is_retried() {
    let mut bench = Bench::new(limits(500, 1));
    bench.cold(None);
    (0..20).for_each(|_| drop(bench.acquire()));
    bench.wait(millis(50));
    assert_eq!(bench.fail_starts(&StartError::NoPod("quota".into())), 20);
    bench.wait(millis(249));
    assert_eq!((bench.refused(), bench.starts()), (vec![], vec![]));
    bench.wait(millis(26));
    assert_eq!(bench.starts().len(), 1);
}
