//! Replicated functions, and functions that change from one kind to the other.

use super::*;
use crate::{
    contract::{Fault, FunctionKind},
    executor::ledger::AdoptedPod,
};

fn replicated(min_scale: u32) -> Limits {
    Limits { kind: FunctionKind::Replicated { min_scale }, ..limits(1, 1) }
}

impl Fixture {
    fn add_replica(&mut self, number: StartId) -> PodName {
        let config = config("f", self.generation, replicated(0));
        assert!(self.ledger.replica_ready(self.now, &config, pod_of(number), address(8888).into()));
        pod_of(number)
    }

    fn scaled(&mut self) -> Vec<bool> {
        self.read(|command| if let Command::Scale { is_awake, .. } = command { Some(is_awake) } else { None })
    }
}

#[test]
fn a_waiter_wakes_the_function_and_it_sleeps_after_its_idle_timeout() {
    for (min_scale, retired) in [(0, 1), (1, 0)] {
        let mut fixture = Fixture::new(replicated(min_scale));
        let waiters = [(); 2].map(|()| fixture.acquire());
        assert_eq!((fixture.scaled(), fixture.starts()), (vec![true], vec![]));
        fixture.add_replica(1);
        let grants: Vec<_> = fixture.grants().iter().map(|(_, grant)| (grant.shared, grant.cold_start)).collect();
        assert_eq!(grants, [(true, true), (true, false)]);

        waiters.iter().for_each(|id| fixture.release(id));
        fixture.wait(seconds(119));
        assert!(fixture.scaled().is_empty());
        fixture.wait(seconds(1));
        assert_eq!((fixture.scaled(), fixture.retired().len()), (vec![false], retired));
    }
}

#[test]
fn a_router_gets_one_lease_on_each_replica_and_loses_a_faulty_one_for_a_second() {
    let mut fixture = Fixture::new(replicated(1));
    let a = fixture.hello("a", 1, &[]);
    let replica = fixture.add_replica(1);
    let [first, second] = [1, 2].map(|number| fixture.acquire_as(&a, number));
    assert_eq!((fixture.granted(), fixture.info().waiters), (vec![(first.clone(), replica.clone())], 0));

    fixture.send(&a, FromRouter::PodFault { number: 1, fault: Fault::Unreachable });
    assert_eq!(only(fixture.recalled()), first);
    fixture.release(&first);
    fixture.wait(millis(999));
    assert_eq!(fixture.granted(), []);
    fixture.wait(millis(1));
    assert_eq!((fixture.granted(), fixture.retired()), (vec![(second, replica)], vec![]));
}

#[test]
fn waiters_are_refused_if_no_replica_is_ready_in_time() {
    let mut fixture = Fixture::new(replicated(0));
    let waiter = fixture.acquire();
    fixture.wait(seconds(120));
    assert_eq!(fixture.refused(), [(waiter, Error::NoPod("no replica was ready within 2m".into()))]);
}

#[test]
fn a_waiter_keeps_its_position_when_the_function_changes_kind() {
    let mut fixture = Fixture::new(limits(1, 1));
    let waiter = fixture.acquire();
    let (start, _) = only(fixture.starts());
    fixture.update(replicated(0));
    assert_eq!((fixture.cancelled(), fixture.scaled()), (vec![start], vec![true]));

    fixture.update(limits(1, 1));
    let pod = fixture.finish_start();
    assert_eq!(fixture.granted(), [(waiter, pod)]);
}

#[test]
fn a_lost_router_leaves_the_stored_list_although_the_replica_that_it_used_stays() {
    let mut fixture = Fixture::new(replicated(1));
    let lost = fixture.hello("a", 1, &[]);
    fixture.add_replica(1);
    fixture.acquire_as(&lost, 1);
    assert_eq!(fixture.granted().len(), 1);
    fixture.heartbeating.clear();
    fixture.wait(seconds(11));
    assert!(fixture.retired().is_empty());
    assert!(fixture.ledger.routers_to_store(&[lost.router].into()).is_empty());
}

#[test]
fn an_inherited_replica_gets_time_for_requests_that_only_the_previous_executor_knew_of() {
    let mut fixture = Fixture::new(replicated(0));
    fixture.ledger.begin_recovery(fixture.now, [RouterId::new("gone").unwrap()].into(), Vec::new());
    for (number, grace) in [(1, seconds(60)), (2, SHORT_GRACE)] {
        let waiter = fixture.acquire();
        let replica = fixture.add_replica(number);
        fixture.release(&waiter);
        fixture.wait(seconds(120));
        assert_eq!(fixture.retired(), [(replica, grace, RetireReason::Idle)]);
    }
}

#[test]
fn a_replica_that_comes_back_still_gets_time_for_a_lost_routers_requests() {
    let mut fixture = Fixture::new(Limits { idle_timeout: seconds(5), ..replicated(0) });
    let lost = fixture.hello("a", 1, &[]);
    let replica = fixture.add_replica(1);
    fixture.acquire_as(&lost, 1);
    fixture.heartbeating.clear();
    fixture.wait(seconds(16));
    assert_eq!(fixture.retired(), [(replica.clone(), seconds(60), RetireReason::Idle)]);

    let waiter = fixture.acquire();
    fixture.add_replica(1);
    fixture.release(&waiter);
    fixture.wait(seconds(5));
    assert_eq!(fixture.retired(), [(replica, seconds(60), RetireReason::Idle)]);
}

#[test]
fn a_replica_stays_when_a_recovery_ends_without_one_of_the_routers() {
    let mut fixture = Fixture::new(replicated(1));
    let pooled = AdoptedPod {
        function: key("f"),
        name: pod_of(9),
        endpoint: address(8888).into(),
        revision: config("f", 99, limits(1, 1)).revision.clone(),
        function_timeout: seconds(60),
    };
    fixture.ledger.begin_recovery(fixture.now, [RouterId::new("gone").unwrap()].into(), vec![pooled]);
    fixture.add_replica(1);
    fixture.wait(seconds(11));
    assert_eq!(fixture.retired(), [(pod_of(9), seconds(60), RetireReason::Changed)]);
    fixture.acquire();
    assert_eq!(fixture.granted().len(), 1);
}

#[test]
fn a_deleted_function_leaves_no_deadline_behind() {
    let mut fixture = Fixture::new(replicated(1));
    let a = fixture.hello("a", 1, &[]);
    fixture.add_replica(1);
    let held = fixture.acquire_as(&a, 1);
    fixture.ledger.remove_function(fixture.now, &key("f"));
    fixture.send(&a, FromRouter::PodFault { number: 1, fault: Fault::Unreachable });
    fixture.release(&held);
    fixture.send(&a, FromRouter::Goodbye);
    assert_eq!(fixture.ledger.next_deadline(), None);
}
