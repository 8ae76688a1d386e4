//! What the listings of functions and leases show.

use super::*;
use crate::contract::{FunctionUsage, LeaseInfo, LeaseState, LeaseUsage, Page};

impl Fixture {
    fn leases(&self, query: &Query) -> Page<LeaseInfo> {
        self.ledger.leases(query, Clock { instant: self.now, date: SystemTime::UNIX_EPOCH + seconds(1000) })
    }
}

#[test]
fn listings_show_what_a_router_reports_until_it_is_out_of_touch() {
    let mut fixture = Fixture::new(limits(1, 1));
    let a = fixture.hello("a", 1, &[]);
    fixture.cold_start(Some((&a, 1)));
    fixture.acquire_as(&a, 2);
    let leases = vec![LeaseUsage { trace: None, number: 1, busy: false, lasted: seconds(3), requests: 40 }];
    let functions = vec![FunctionUsage {
        finished: Default::default(),
        longest_wait: None,
        function: key("f"),
        waiters: 5,
        requests: 40,
        most_busy_slots: 0,
        leases,
    }];
    fixture.send(&a, FromRouter::Usage { functions, reply_to: None });

    let info = fixture.info();
    let lease = only(fixture.leases(&everything()).rows);
    assert_eq!((info.pods, info.leases, info.busy_leases, info.waiters, info.requests), (1, 1, 0, 5, 40));
    assert_eq!((&*lease.lease_id, &*lease.holder, lease.state, lease.requests), ("a/1", "a", LeaseState::Idle, 40));
    assert_eq!(lease.since, SystemTime::UNIX_EPOCH + seconds(997));

    fixture.ledger.control_stream_ended(fixture.now, &a);
    assert_eq!((only(fixture.leases(&everything()).rows).state, fixture.info().waiters), (LeaseState::Parked, 0));
}

#[test]
fn a_draining_pod_is_counted_apart_and_its_lease_shown_as_recalled() {
    let mut fixture = Fixture::new(limits(1, 1));
    fixture.cold_start(None);
    fixture.acquire();
    fixture.update(limits(1, 1));
    let info = fixture.info();
    let lease = only(fixture.leases(&everything()).rows);
    assert_eq!((info.pods, info.starting_pods, info.draining_pods, info.meta), (0, 1, 1, meta("f", 2)));
    assert_eq!((lease.recalled, lease.state, lease.function), (true, LeaseState::Busy, meta("f", 1)));
}

#[test]
fn a_page_of_functions_follows_the_last_row_even_if_that_is_gone() {
    let mut fixture = Fixture::new(limits(1, 1));
    for name in ["h", "e", "g"] {
        fixture.ledger.set_function(fixture.now, config(name, 1, limits(1, 1)), FunctionSettings::default());
    }
    let names = |page: &Page<FunctionInfo>| page.rows.iter().map(|row| row.meta.name().as_str()).collect::<String>();
    let first = fixture.ledger.functions(&Query { size: 2, ..everything() }, clock(&fixture));
    assert_eq!(names(&first), "ef");
    fixture.ledger.remove_function(fixture.now, &key("f"));
    let second = fixture.ledger.functions(&Query { size: 2, after: first.next, ..everything() }, clock(&fixture));
    assert_eq!((names(&second), second.next), ("gh".into(), None));

    let filtered = |namespace: &str| {
        let filter = Filter { namespace: Some(namespace.into()), name: Some("g".into()), ..Filter::default() };
        names(&fixture.ledger.functions(&Query { filter, ..everything() }, clock(&fixture)))
    };
    assert_eq!([filtered("default"), filtered("other")], ["g", ""]);
}

#[test]
fn pages_of_any_size_list_each_lease_once() {
    let mut fixture = Fixture::new(limits(1, 9));
    let a = fixture.hello("zone/a", 1, &[]);
    fixture.cold_start(None);
    (9..=11).for_each(|number| drop(fixture.acquire_as(&a, number)));
    fixture.ledger.set_function(fixture.now, config("g", 1, limits(1, 1)), FunctionSettings::default());
    fixture
        .ledger
        .acquire(
            fixture.now,
            Acquire { trace: None, sticky: None, function: meta("g", 1), router_lease: Some((a, 1)) },
            None,
        )
        .unwrap();
    let (start, _) = only(fixture.starts());
    fixture.ledger.pod_started(fixture.now, &key("g"), start, pod_of(start), address(1).into());

    for size in 1..=6 {
        let mut page = fixture.leases(&Query { size, ..everything() });
        let mut rows = page.rows;
        while page.next.is_some() {
            page = fixture.leases(&Query { size, after: page.next, ..everything() });
            rows.extend(page.rows);
        }
        let ids: Vec<_> = rows.iter().map(|row| &row.lease_id).collect();
        assert_eq!(ids, ["1", "zone/a/9", "zone/a/10", "zone/a/11", "zone/a/1"]);
    }
}
