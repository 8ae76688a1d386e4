//! An executor that cannot renew its Lease, and the routers that it cannot store.

use std::collections::BTreeSet;

use super::*;
use crate::executor::ledger::AdoptedPod;

impl Fixture {
    fn set_term_expired(&mut self, is_expired: bool) {
        self.ledger.set_term_expired(self.now, is_expired);
    }

    fn hello_remembering(&mut self, router: &str, remembered: &[&str]) -> Session {
        let session = session(router, 1);
        let remembered_routers = ids(remembered).into_iter().collect();
        self.ledger.hello(self.now, Hello { remembered_routers, ..hello_of(session.clone(), Vec::new()) }).unwrap();
        self.heartbeating.push(session.clone());
        session
    }

    /// The serial and the ids of the latest `RememberRouters` to the router.
    fn asked_to_remember(&mut self, session: &Session) -> Option<(u64, BTreeSet<RouterId>)> {
        let mut all = self.read(|command| match command {
            Command::Control(to, ToRouter::RememberRouters { serial, routers }) if to == session.router => {
                Some((serial, routers.into_iter().collect()))
            }
            _ => None,
        });
        all.pop()
    }
}

fn ids(names: &[&str]) -> BTreeSet<RouterId> {
    names.iter().map(|name| RouterId::new(name).unwrap()).collect()
}

#[track_caller]
fn assert_names_the_api_server(refused: Vec<(LeaseId, Error)>, waiter: &LeaseId) {
    let (id, error) = only(refused);
    assert!(id == *waiter && matches!(&error, Error::NoPod(why) if why.contains("API server")), "{id}: {error}");
}

#[test]
fn a_pod_is_kept_through_five_minutes_and_lent_up_to_its_slots_to_any_router() {
    let mut fixture = Fixture::new(limits(5, 1));
    let [a, b] = ["a", "b"].map(|router| fixture.hello(router, 1, &[]));
    let (held, pod) = fixture.cold_start(Some((&a, 1)));
    fixture.release(&held);
    fixture.set_term_expired(true);
    assert!(fixture.took_command(&Command::Control(b.router.clone(), ToRouter::TermChanged { is_expired: true })));
    fixture.wait(seconds(300));

    let [first, second] = [1, 2].map(|number| fixture.acquire_as(&b, number));
    fixture.wait(seconds(1));
    assert_eq!((fixture.granted(), fixture.has_start()), (vec![(first.clone(), pod.clone())], false));
    assert_eq!(only(fixture.ledger.waiters(&everything(), clock(&fixture)).rows).reason.code, "term_expired");
    fixture.release(&first);
    assert_eq!((fixture.granted(), fixture.refused()), (vec![(second.clone(), pod)], vec![]));

    fixture.release(&second);
    fixture.wait(seconds(300));
    assert_eq!(fixture.retired(), []);
    fixture.set_term_expired(false);
    assert_eq!(only(fixture.retired()).2, RetireReason::Idle);
}

#[test]
fn a_cold_start_fails_at_once_and_says_why_until_the_term_is_renewed() {
    let mut fixture = Fixture::new(limits(5, 1));
    let a = fixture.hello("a", 1, &[]);
    let caught = fixture.acquire_as(&a, 1);
    let (start, _) = only(fixture.starts());
    fixture.set_term_expired(true);
    assert_eq!(fixture.cancelled(), [start]);
    assert_names_the_api_server(fixture.refused(), &caught);
    let later = fixture.acquire_as(&a, 2);
    assert_names_the_api_server(fixture.refused(), &later);
    assert!(fixture.info().last_error.unwrap().contains("API server"));
    assert!(fixture.ledger.warm(fixture.now, &key("f"), 1).is_ok() && !fixture.ledger.is_warming(&key("f")));

    fixture.set_term_expired(false);
    assert_eq!((fixture.info().last_error, fixture.has_start()), (None, false));
    fixture.cold_start(Some((&a, 3)));
}

#[test]
fn direct_clients_and_older_routers_are_turned_away() {
    let mut fixture = Fixture::new(limits(1, 1));
    let old = session("old", 1);
    fixture.ledger.hello(fixture.now, Hello { term: None, ..hello_of(old.clone(), Vec::new()) }).unwrap();
    let (held, _) = fixture.cold_start(None);
    let waiter = fixture.acquire();
    fixture.set_term_expired(true);
    assert!(fixture.took_command(&Command::EndSession(old.router)));
    assert_eq!((fixture.recalled(), fixture.refused()), (vec![held], vec![(waiter, Error::Standby(None))]));
    assert_eq!(fixture.try_acquire(None), Err(Error::Standby(None)));
}

#[test]
fn a_router_that_is_away_keeps_its_slot_and_costs_the_others_no_pod() {
    let mut fixture = Fixture::new(limits(1, 2));
    let a = fixture.hello("a", 1, &[]);
    let (_, pod) = fixture.cold_start(Some((&a, 1)));
    let b = fixture.hello("b", 1, &[]);
    fixture.set_term_expired(true);
    fixture.ledger.control_stream_ended(fixture.now, &a);
    fixture.wait(seconds(60));
    let [first, _] = [1, 2].map(|number| fixture.acquire_as(&b, number));
    assert_eq!(fixture.granted(), [(first, pod.clone())]);

    // With both gone, no slot is coming back.
    fixture.ledger.control_stream_ended(fixture.now, &b);
    let c = fixture.hello("c", 1, &[]);
    let waiter = fixture.acquire_as(&c, 1);
    fixture.wait(millis(1250));
    assert_names_the_api_server(fixture.refused(), &waiter);

    fixture.set_term_expired(false);
    fixture.wait(millis(500));
    fixture.hello("a", 2, &[(1, &pod)]);
    fixture.hello("b", 2, &[]);
    fixture.wait(seconds(20));
    assert_eq!((fixture.info().pods, fixture.retired()), (1, vec![]));
}

#[test]
fn a_router_that_cannot_be_stored_is_admitted_once_another_remembers_it() {
    let mut fixture = Fixture::new(limits(1, 1));
    let [stored, new] = ["stored", "new"].map(|router| fixture.hello(router, 1, &[]));
    fixture.ledger.storing_routers_failed(&ids(&["stored"]));
    let (serial, remembered) = fixture.asked_to_remember(&stored).unwrap();
    assert_eq!(remembered, ids(&["new"]));
    let admit = Command::Admit(new.router.clone());
    fixture.send(&stored, FromRouter::RoutersRemembered { serial: serial - 1 });
    assert!(!fixture.took_command(&admit));
    fixture.send(&stored, FromRouter::RoutersRemembered { serial });
    assert!(fixture.took_command(&admit));

    // It is stored even after it has gone, and only then forgotten.
    fixture.send(&new, FromRouter::Goodbye);
    let both = fixture.ledger.routers_to_store(&ids(&["stored"]));
    assert_eq!(both, ids(&["new", "stored"]));
    fixture.ledger.routers_stored(&both);
    assert_eq!(fixture.asked_to_remember(&stored).unwrap().1, ids(&[]));
    assert_eq!(fixture.ledger.routers_to_store(&both), ids(&["stored"]));
}

#[test]
fn the_next_executor_waits_for_a_router_that_only_another_remembers() {
    let mut fixture = Fixture::new(limits(1, 1));
    let adopted = |number| AdoptedPod {
        function: key("f"),
        name: pod_of(number),
        endpoint: address(1).into(),
        revision: config("f", 1, limits(1, 1)).revision.clone(),
        function_timeout: seconds(45),
    };
    fixture.ledger.begin_recovery(fixture.now, ids(&["stored"]), vec![adopted(101), adopted(102)]);
    fixture.acquire();
    fixture.hello_remembering("stored", &["new"]);
    fixture.wait(seconds(9));
    assert_eq!(fixture.granted(), []);

    // One of the two pods had been replaced by the other, and `concurrency` allows only one.
    fixture.hello("new", 1, &[(1, &pod_of(101))]);
    assert_eq!(fixture.retired(), [(pod_of(102), SHORT_GRACE, RetireReason::Surplus)]);
    assert_eq!((fixture.granted(), fixture.info().pods), (vec![], 1));
}

#[test]
fn a_lease_whose_request_timed_out_is_recalled_only_once_its_pod_can_be_deleted() {
    let mut fixture = Fixture::new(limits(1, 1));
    let a = fixture.hello("a", 1, &[]);
    let (held, _) = fixture.cold_start(Some((&a, 1)));
    fixture.set_term_expired(true);
    fixture.send(&a, FromRouter::PodFault { number: 1, fault: crate::contract::Fault::TimedOut });
    assert_eq!((fixture.recalled(), fixture.info().draining_pods), (vec![], 1));
    fixture.set_term_expired(false);
    assert_eq!(fixture.recalled(), [held]);
}
