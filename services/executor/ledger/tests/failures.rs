//! Starts that fail, and the back-off that follows.

use super::*;

impl Fixture {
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
        let mut fixture = Fixture::new(limits(500, 1));
        let expected: Vec<_> = (0..50).map(|_| (fixture.acquire(), refusal.clone())).collect();
        assert_eq!(fixture.fail_starts(&error), 2);
        assert_eq!((fixture.refused(), fixture.starts()), (expected, vec![]));
        assert_eq!(fixture.info().last_error, Some(error.to_string()));
        assert_eq!(fixture.ledger.next_deadline(), None);
    }
}

#[test]
fn the_back_off_doubles_with_each_attempt_up_to_ten_seconds() {
    let mut fixture = Fixture::new(limits(500, 1));
    let _waiters = [(); 3].map(|()| fixture.acquire());
    assert_eq!(fixture.fail_starts(&broken()), 2);
    for pause in [500, 1000, 2000, 4000, 8000, 10_000, 10_000] {
        fixture.refused();
        fixture.wait(millis(pause - 1));
        let early = fixture.acquire();
        assert_eq!((only(fixture.refused()).0, fixture.starts()), (early, vec![]));
        fixture.wait(millis(1));
        let _waiters = [(); 3].map(|()| fixture.acquire());
        assert_eq!(fixture.fail_starts(&broken()), 1, "after {pause} ms");
    }
}

#[test]
fn a_success_ends_the_back_off() {
    let mut fixture = Fixture::new(limits(500, 1));
    fixture.acquire();
    fixture.fail_starts(&broken());
    fixture.wait(millis(500));
    let _waiters = [(); 5].map(|()| fixture.acquire());
    fixture.finish_start();
    fixture.wait(millis(25));
    assert_eq!((fixture.starts().len(), fixture.info().last_error), (4, None));
}

#[test]
fn a_fix_is_tried_without_a_back_off() {
    let mut fixture = Fixture::new(limits(500, 1));
    fixture.acquire();
    fixture.fail_starts(&broken());
    fixture.update(limits(500, 1));
    assert_eq!(fixture.info().last_error, None);
    fixture.acquire();
    assert_eq!(fixture.starts().len(), 1);
}

#[test]
fn with_a_pod_that_serves_waiters_stay_and_the_start_is_retried() {
    let mut fixture = Fixture::new(limits(500, 1));
    fixture.cold_start(None);
    (0..20).for_each(|_| drop(fixture.acquire()));
    fixture.wait(millis(50));
    assert_eq!(fixture.fail_starts(&StartError::NoPod("quota".into())), 20);
    fixture.wait(millis(249));
    assert_eq!((fixture.refused(), fixture.starts()), (vec![], vec![]));
    fixture.wait(millis(26));
    assert_eq!(fixture.starts().len(), 1);
}
