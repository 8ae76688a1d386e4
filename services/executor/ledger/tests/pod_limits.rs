//! Limits on the pods of a namespace and of an Environment.

use super::*;
use crate::{
    contract::{FunctionKind, FunctionUsage, LeaseUsage},
    executor::ledger::{PodLimit, PodLimits},
};

/// `f` and `g` use the Environment `python`, and `h` uses `node`.
fn limited(namespace: Option<usize>, python: Option<usize>) -> Fixture {
    let mut fixture = Fixture::new(limits(9, 1));
    fixture.ledger.set_pod_limits(PodLimits {
        namespaces: PodLimit { default: namespace, ..PodLimit::default() },
        environments: PodLimit { default: None, named: python.map(|pods| (key("python"), pods)).into_iter().collect() },
    });
    for (function, environment) in [("f", "python"), ("g", "python"), ("h", "node")] {
        fixture.ledger.set_function(
            fixture.now,
            config(function, 1, limits(9, 1)),
            FunctionSettings { environment: Some(key(environment)), ..Default::default() },
        );
    }
    fixture
}

impl Fixture {
    fn acquire_of(&mut self, function: &str) -> LeaseId {
        let acquire = Acquire::direct(meta(function, 1));
        self.ledger.acquire(self.now, acquire, None).unwrap()
    }
}

#[test]
fn a_function_with_pods_queues_at_the_limit_and_grows_when_there_is_room() {
    let mut fixture = limited(Some(2), None);
    fixture.cold_start(None);
    fixture.acquire_of("h");
    let (other, _) = only(fixture.starts());
    fixture.acquire();
    fixture.wait(seconds(30));
    assert_eq!((fixture.starts(), fixture.refused()), (vec![], vec![]));
    let reason = fixture.ledger.waiters(&everything(), clock(&fixture)).rows.remove(0).reason;
    assert!(reason.code == "pod_limit" && reason.text.contains("namespace default"), "{reason:?}");

    fixture.ledger.remove_function(fixture.now, &key("h"));
    fixture.wait(millis(500));
    assert_eq!((fixture.cancelled(), fixture.starts().len()), (vec![other], 1));
}

#[test]
fn a_function_without_pods_is_refused_if_all_others_are_busy() {
    let mut fixture = limited(None, Some(1));
    fixture.cold_start(None);
    let waiter = fixture.acquire_of("g");
    fixture.wait(millis(1250));
    let error =
        Error::LimitReached("environment default/python is at its limit of 1 pods (--max-environment-pods)".into());
    assert_eq!(fixture.refused(), [(waiter, error.clone())]);
    assert_eq!(fixture.ledger.function(&key("g")).unwrap().last_error, Some(error.to_string()));
    assert_eq!(fixture.ledger.stats(None).map(|(_, it)| it.pod_limit_refusals).collect::<Vec<_>>(), [0, 1, 0]);
    assert_eq!((fixture.retired(), fixture.has_start()), (vec![], false));

    fixture.acquire_of("h");
    assert!(fixture.has_start(), "another Environment has no limit");
}

#[test]
fn a_function_without_pods_takes_the_place_of_one_that_its_router_reports_idle() {
    let mut fixture = limited(Some(1), None);
    let a = fixture.hello("a", 1, &[]);
    let (held, _) = fixture.cold_start(Some((&a, 1)));
    fixture.acquire_of("h");
    fixture.wait(millis(900));
    assert!(!fixture.has_start());
    let leases = vec![LeaseUsage { trace: None, number: 1, busy: false, lasted: millis(900), requests: 1 }];
    let usage = FunctionUsage {
        finished: Default::default(),
        longest_wait: None,
        function: key("f"),
        waiters: 0,
        requests: 1,
        most_busy_slots: 0,
        leases,
    };
    fixture.send(&a, FromRouter::Usage { functions: vec![usage], reply_to: None });
    fixture.wait(millis(250));
    assert_eq!((fixture.recalled(), fixture.starts().len(), fixture.refused()), (vec![held.clone()], 1, vec![]));
    fixture.release(&held);
    assert!(matches!(only(fixture.retired()).2, RetireReason::EvictedAtLimit(it) if it.for_function == key("h")));
}

#[test]
fn warming_stops_at_the_limit_and_says_so() {
    let mut fixture = limited(Some(2), None);
    fixture.ledger.warm(fixture.now, &key("f"), 5).unwrap();
    let starts = fixture.starts();
    assert_eq!(starts.len(), 2);
    starts.into_iter().for_each(|(start, _)| drop(fixture.ready(start)));
    assert!(!fixture.ledger.is_warming(&key("f")) && !fixture.has_start());
    assert!(matches!(fixture.ledger.last_refusal(&key("f")), Some(Error::LimitReached(_))));
}

#[test]
fn a_replicated_function_is_not_woken_at_the_limit_and_counts_once_it_is() {
    let mut fixture = limited(Some(1), None);
    let replicated = Limits { kind: FunctionKind::Replicated { min_scale: 0 }, ..limits(1, 1) };
    fixture.ledger.set_function(fixture.now, config("g", 1, replicated), FunctionSettings::default());
    let wake = Command::Scale { function: key("g"), is_awake: true };
    let (held, _) = fixture.cold_start(None);
    fixture.acquire_of("g");
    fixture.wait(seconds(2));
    assert_eq!((fixture.took_command(&wake), fixture.refused().len()), (false, 1));

    fixture.release(&held);
    fixture.acquire_of("g");
    assert!(fixture.took_command(&wake));
    fixture.acquire();
    assert!(!fixture.has_start());
}

#[test]
fn no_pod_is_evicted_if_that_would_make_no_room() {
    let mut fixture = limited(Some(2), None);
    let (held, _) = fixture.cold_start(None);
    fixture.release(&held);
    let replicated = Limits { kind: FunctionKind::Replicated { min_scale: 2 }, ..limits(1, 1) };
    fixture.ledger.set_function(fixture.now, config("g", 1, replicated), FunctionSettings::default());
    fixture.acquire_of("h");
    fixture.wait(seconds(2));
    assert_eq!((fixture.refused().len(), fixture.retired()), (1, vec![]));
}
