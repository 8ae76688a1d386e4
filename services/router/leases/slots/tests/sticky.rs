//! Requests with a key.

use super::*;
use crate::{
    contract::STICKY_WAIT,
    testing::{key_of, sticky},
};

/// The fixture grants lease `n` on `pod-n`.
fn pods() -> [PodName; 3] {
    [1, 2, 3].map(|number| PodName::new(format!("pod-{number}")).unwrap())
}

fn key(pod: usize) -> StickyKey {
    key_of(&pods()[pod - 1], &pods())
}

impl Fixture {
    /// With idle leases on the first two of three pods. The next waiter and the next lease are both number 3.
    fn sticky() -> Self {
        let mut fixture = Self::new(limits(3, 1), None);
        fixture.slots.set_config(fixture.now, sticky(config("f", 1, limits(3, 1))));
        for number in [1, 2] {
            fixture.wait();
            fixture.grant(number, 1);
        }
        fixture.slots.set_serving_pods(fixture.now, pods().into_iter().collect());
        fixture.finish(1);
        fixture.finish(2);
        fixture
    }

    fn take_for(&mut self, pod: usize) -> Option<LeaseNumber> {
        self.slots.take(self.now, Some(key(pod)), None)
    }

    fn wait_for(&mut self, pod: usize) -> WaiterId {
        assert_eq!(self.take_for(pod), None);
        self.slots.wait(self.now, false, Some(key(pod)), None).unwrap()
    }
}

#[test]
fn a_request_waits_for_its_own_pod_and_holds_up_no_other() {
    let mut fixture = Fixture::sticky();
    assert_eq!(fixture.take_for(1), Some(1));
    let waiter = fixture.wait_for(1);
    assert_eq!(fixture.slots.take(fixture.now, None, None), Some(2));
    assert_eq!(fixture.finish(2), []);
    assert_eq!(fixture.finish(1), [Effect::Serve { waiter, number: 1 }]);
    assert_eq!(fixture.slots.passed_over(), 0);
}

#[test]
fn the_acquire_for_another_pod_has_the_key_and_is_withdrawn_when_the_request_takes_an_idle_lease() {
    let mut fixture = Fixture::sticky();
    let waiter = fixture.wait_for(3);
    let sticky = Some(StickyAcquire { key: key(3), wait: STICKY_WAIT });
    assert_eq!(fixture.after(STICKY_WAIT / 2), [Effect::Acquire { number: 3, waiter, sticky }]);
    assert_eq!(fixture.after(STICKY_WAIT / 2), [Effect::Serve { waiter, number: 1 }, release(3)]);
    assert_eq!(fixture.slots.passed_over(), 1);
}

#[test]
fn a_lease_that_is_wanted_for_a_key_serves_our_waiters_for_one_turn_only() {
    let mut fixture = Fixture::sticky();
    fixture.slots.pods_wanted(fixture.now, [(pods()[1].clone(), 1)].into());
    assert_eq!(fixture.effects(), [release(2)]);

    fixture.take_for(1);
    let [first, second] = [1, 1].map(|pod| fixture.wait_for(pod));
    fixture.slots.pods_wanted(fixture.now, [(pods()[0].clone(), 1)].into());
    assert_eq!(fixture.finish(1), [Effect::Serve { waiter: first, number: 1 }]);
    fixture.now += TURN;
    let sticky = Some(StickyAcquire { key: key(1), wait: STICKY_WAIT - TURN });
    assert_eq!(fixture.finish(1), [release(1), Effect::Acquire { number: 3, waiter: second, sticky }]);
}

#[test]
fn an_empty_list_of_pods_does_not_make_a_keyed_acquire_stand_in_for_an_ordinary_one() {
    let mut fixture = Fixture::new(limits(1, 1), None);
    fixture.slots.set_config(fixture.now, sticky(config("f", 1, limits(1, 1))));
    fixture.wait_for(1);
    fixture.slots.set_serving_pods(fixture.now, [].into_iter().collect());
    assert!(matches!(fixture.effects()[..], [Effect::Acquire { number: 1, sticky: Some(_), .. }]));
    let waiter = fixture.slots.wait(fixture.now, false, None, None).unwrap();
    assert_eq!(fixture.effects(), [Effect::Acquire { number: 2, waiter, sticky: None }]);
}

#[test]
fn a_retry_does_not_wait_for_the_pod_that_failed() {
    let mut fixture = Fixture::sticky();
    fixture.slots.set_serving_pods(fixture.now, pods().into_iter().take(2).collect());
    assert_eq!(fixture.take_for(1), Some(1));
    fixture.slots.finish(fixture.now, 1, Some(Fault::Unreachable));
    assert_eq!(fixture.take_for(1), Some(2));
}

#[test]
fn without_an_executor_keys_keep_the_pods_that_are_held_and_wait_for_no_other() {
    let mut fixture = Fixture::sticky();
    fixture.slots.disconnected();
    assert_eq!(fixture.take_for(1), Some(1));
    assert_eq!(fixture.take_for(1), None);
    assert_eq!(fixture.take_for(3), Some(2));
    assert_eq!(fixture.slots.passed_over(), 1);
}

#[test]
fn keys_mean_nothing_once_the_route_is_that_of_an_older_executor() {
    let mut fixture = Fixture::sticky();
    fixture.slots.set_config(fixture.now, config("f", 1, limits(3, 1)));
    assert!(fixture.take_for(3).is_some());
}

#[test]
fn usage_has_the_most_slots_that_were_busy_at_once() {
    let mut fixture = Fixture::sticky();
    assert_eq!(fixture.slots.usage(fixture.now).unwrap().most_busy_slots, 2);
    for pod in [1, 2] {
        let number = fixture.take_for(pod).unwrap();
        fixture.finish(number);
    }
    assert_eq!(fixture.slots.usage(fixture.now).unwrap().most_busy_slots, 1);
}
