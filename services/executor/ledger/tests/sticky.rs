//! Acquires with a key, and what routers are told about a function with sticky routing.

use std::collections::BTreeMap;

use super::*;
use crate::{
    contract::{Finished, FunctionKind, FunctionUsage, LeaseUsage, MAX_STICKY_WAITERS, STICKY_WAIT, StickyAcquire},
    testing::{key_of, sticky},
};

impl Fixture {
    fn update_to_sticky(&mut self, limits: Limits) {
        self.generation += 1;
        self.ledger.set_function(self.now, sticky(config("f", self.generation, limits)), FunctionSettings::default());
    }

    /// A sticky function with this many free pods.
    fn sticky(limits: Limits, count: usize) -> (Self, Vec<PodName>) {
        let mut fixture = Self::new(limits);
        fixture.update_to_sticky(limits);
        fixture.ledger.warm(fixture.now, &key("f"), count).unwrap();
        let mut pods = Vec::new();
        while pods.len() < count {
            let starts = fixture.starts();
            assert!(!starts.is_empty());
            pods.extend(starts.into_iter().map(|(start, _)| fixture.ready(start)));
        }
        (fixture, pods)
    }

    /// Acquires with a key that belongs to `pods[index]`.
    fn acquire_pod(&mut self, pods: &[PodName], index: usize, holder: Option<(&Session, LeaseNumber)>) -> LeaseId {
        let acquire = Acquire {
            sticky: Some(StickyAcquire { key: key_of(&pods[index], pods), wait: seconds(3600) }),
            router_lease: holder.map(|(session, number)| (session.clone(), number)),
            ..Acquire::direct(meta("f", self.generation))
        };
        self.ledger.acquire(self.now, acquire, None).unwrap()
    }

    fn listed_pods(&mut self, session: &Session) -> Vec<Vec<PodName>> {
        self.read(|command| match command {
            Command::Control(to, ToRouter::ServingPods { pods, .. }) if to == session.router => {
                Some(pods.names().cloned().collect())
            }
            _ => None,
        })
    }

    fn pods_wanted(&mut self, session: &Session) -> Vec<BTreeMap<PodName, u32>> {
        self.read(|command| match command {
            Command::Control(to, ToRouter::PodsWanted { pods, .. }) if to == session.router => Some(pods),
            _ => None,
        })
    }
}

#[test]
fn an_acquire_waits_for_its_keys_pod_while_others_pass_it() {
    let (mut fixture, pods) = Fixture::sticky(limits(5, 1), 2);
    let first = fixture.acquire_pod(&pods, 0, None);
    let second = fixture.acquire_pod(&pods, 0, None);
    fixture.wait(millis(1));
    let without_key = fixture.acquire();
    assert_eq!(fixture.granted(), [(first.clone(), pods[0].clone()), (without_key, pods[1].clone())]);
    assert_eq!(fixture.info().waiters, 1);

    fixture.acquire();
    fixture.release(&first);
    assert_eq!(fixture.granted(), [(second, pods[0].clone())]);
}

#[test]
fn an_older_acquire_without_a_key_is_not_passed() {
    let (mut fixture, pods) = Fixture::sticky(limits(1, 1), 1);
    let busy = fixture.acquire();
    let older = fixture.acquire();
    fixture.wait(millis(1));
    fixture.acquire_pod(&pods, 0, None);
    fixture.granted();
    fixture.release(&busy);
    assert_eq!(fixture.granted(), [(older, pods[0].clone())]);
}

#[test]
fn after_its_wait_an_acquire_takes_a_free_slot_or_starts_a_pod() {
    let (mut fixture, pods) = Fixture::sticky(limits(5, 1), 2);
    let ids = [0; 3].map(|index| fixture.acquire_pod(&pods, index, None));
    fixture.wait(STICKY_WAIT - millis(1));
    assert_eq!((fixture.granted().len(), fixture.has_start()), (1, false));
    fixture.wait(millis(1));
    assert_eq!(fixture.granted(), [(ids[1].clone(), pods[1].clone())]);
    fixture.wait(seconds(1));
    let new = fixture.finish_start();
    assert_eq!(fixture.granted(), [(ids[2].clone(), new)]);
}

#[test]
fn nothing_waits_for_a_pod_that_is_draining_or_for_a_function_without_one() {
    let (mut fixture, pods) = Fixture::sticky(limits(5, 1), 2);
    let ids = [0; 3].map(|index| fixture.acquire_pod(&pods, index, None));
    fixture.granted();
    fixture.ledger.drain(fixture.now, &key("f"), &pods[0], RetireReason::Unreachable);
    assert_eq!(fixture.granted(), [(ids[1].clone(), pods[1].clone())]);
    fixture.update_to_sticky(limits(5, 1));
    assert!(fixture.has_start());
}

#[test]
fn a_deleted_function_refuses_those_that_wait_for_a_pod() {
    let (mut fixture, pods) = Fixture::sticky(limits(5, 1), 1);
    let [_, waiting] = [0; 2].map(|index| fixture.acquire_pod(&pods, index, None));
    fixture.ledger.remove_function(fixture.now, &key("f"));
    assert_eq!((only(fixture.refused()).0, fixture.has_start()), (waiting, false));
}

#[test]
fn only_so_many_wait_for_their_pods() {
    let (mut fixture, pods) = Fixture::sticky(limits(2, 1), 2);
    for _ in 0..=MAX_STICKY_WAITERS {
        fixture.acquire_pod(&pods, 0, None);
    }
    assert_eq!(fixture.granted().len(), 1);
    let last = fixture.acquire_pod(&pods, 0, None);
    assert_eq!(fixture.granted(), [(last, pods[1].clone())]);
}

#[test]
fn a_slot_is_asked_back_from_the_router_that_has_the_keys_pod() {
    let (mut fixture, pods) = Fixture::sticky(limits(2, 1), 2);
    let [a, b, c] = ["a", "b", "c"].map(|router| fixture.hello(router, 1, &[]));
    let kept = fixture.acquire_pod(&pods, 0, Some((&a, 1)));
    fixture.acquire_pod(&pods, 1, Some((&b, 1)));
    fixture.granted();
    let waiting = fixture.acquire_pod(&pods, 0, Some((&c, 1)));
    assert_eq!(fixture.pods_wanted(&a), [BTreeMap::from([(pods[0].clone(), 1)])]);
    assert_eq!((fixture.pods_wanted(&b), fixture.wanted(&b)), (vec![], None));

    fixture.release(&kept);
    assert_eq!(fixture.granted(), [(waiting, pods[0].clone())]);
    assert_eq!(fixture.pods_wanted(&a), [BTreeMap::new()]);
}

#[test]
fn a_router_that_has_used_the_function_hears_of_each_change_of_pods() {
    let (mut fixture, pods) = Fixture::sticky(limits(2, 1), 2);
    let [user, other] = ["a", "b"].map(|router| fixture.hello(router, 1, &[]));
    let id = fixture.acquire_as(&user, 1);
    fixture.release(&id);
    fixture.ledger.drain(fixture.now, &key("f"), &pods[0], RetireReason::Unreachable);
    assert_eq!(fixture.listed_pods(&user), [pods.clone(), pods[1..].to_vec()]);
    assert!(fixture.listed_pods(&other).is_empty());
}

#[test]
fn a_key_is_ignored_and_no_pod_is_listed_without_sticky_routing() {
    let mut fixture = Fixture::new(limits(2, 1));
    let router = fixture.hello("a", 1, &[]);
    let pods = [fixture.cold_start(None).1];
    fixture.acquire_pod(&pods, 0, Some((&router, 1)));
    assert_eq!(fixture.ledger.functions[&key("f")].state.queue.len(), 1);
    assert!(fixture.listed_pods(&router).is_empty());
}

#[test]
fn a_direct_client_gets_its_keys_replica() {
    let limits = Limits { kind: FunctionKind::Replicated { min_scale: 3 }, ..limits(1, 1) };
    let mut fixture = Fixture::new(limits);
    fixture.update_to_sticky(limits);
    let pods = [1, 2, 3].map(pod_of);
    for pod in &pods {
        fixture.ledger.replica_ready(fixture.now, &config("f", 2, limits), pod.clone(), address(1).into());
    }
    for index in [2, 2, 0, 1, 2] {
        let id = fixture.acquire_pod(&pods, index, None);
        assert_eq!(fixture.granted(), [(id, pods[index].clone())]);
    }
}

#[test]
fn a_trickle_of_keys_does_not_keep_every_pod() {
    for (retain_pods, most_busy_slots, left) in [(0, 1, 2), (0, 2, 4), (0, 3, 6), (5, 1, 5)] {
        let (mut fixture, pods) = Fixture::sticky(pooled(PoolLimits { retain_pods, ..pool(6, 1) }), 6);
        let router = fixture.hello("a", 1, &[]);
        for index in 0..6 {
            fixture.acquire_pod(&pods, index, Some((&router, index as u64 + 1)));
        }
        let just_used = |number| LeaseUsage { number, busy: false, lasted: Duration::ZERO, trace: None, requests: 1 };
        let usage = FunctionUsage {
            function: key("f"),
            waiters: 0,
            longest_wait: None,
            requests: 6,
            finished: Finished::default(),
            most_busy_slots,
            leases: (1..=6).map(just_used).collect(),
        };
        for _ in 0..12 {
            assert_eq!(fixture.recalled(), []);
            fixture.send(&router, FromRouter::Usage { functions: vec![usage.clone()], reply_to: None });
            fixture.wait(seconds(10));
        }
        assert_eq!(fixture.recalled().len(), 6 - left, "{retain_pods} retained, {most_busy_slots} busy");
    }
}
