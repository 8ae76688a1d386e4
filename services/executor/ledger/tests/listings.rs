use std::time::SystemTime;

use super::{super::Clock, *};
use crate::contract::{FunctionUsage, LeaseInfo, LeaseState, LeaseUsage, Page};

impl Bench {
    fn leases(&self, query: &Query) -> Page<LeaseInfo> {
        self.ledger.leases(query, Clock { instant: self.now, date: SystemTime::UNIX_EPOCH + seconds(1000) })
    }
}

#[test]
fn listings_show_what_a_router_reports_until_it_is_out_of_touch() {
    let mut bench = Bench::new(limits(1, 1));
    let a = bench.hello("a", 1, &[]);
    bench.cold(Some((&a, 1)));
    bench.acquire_as(&a, 2);
    let leases = vec![LeaseUsage { trace: None, ticket: 1, busy: false, lasted: seconds(3), requests: 40 }];
    let functions = vec![FunctionUsage { longest_wait: None, function: key("f"), waiters: 5, requests: 40, leases }];
    bench.say(&a, FromRouter::Usage { functions, reply_to: None });

    let info = bench.info();
    let lease = only(bench.leases(&everything()).rows);
    assert_eq!((info.pods, info.leases, info.busy_leases, info.waiters, info.requests), (1, 1, 0, 5, 40));
    assert_eq!((&*lease.lease_id, &*lease.holder, lease.state, lease.requests), ("a/1", "a", LeaseState::Idle, 40));
    assert_eq!(lease.since, SystemTime::UNIX_EPOCH + seconds(997));

    bench.ledger.control_stream_ended(bench.now, &a);
    assert_eq!((only(bench.leases(&everything()).rows).state, bench.info().waiters), (LeaseState::Parked, 0));
}

#[test]
fn a_draining_pod_is_counted_apart_and_its_lease_shown_as_recalled() {
    let mut bench = Bench::new(limits(1, 1));
    bench.cold(None);
    bench.acquire();
    bench.update(limits(1, 1));
    let info = bench.info();
    let lease = only(bench.leases(&everything()).rows);
    assert_eq!((info.pods, info.starting_pods, info.draining_pods, info.meta), (0, 1, 1, meta("f", 2)));
    assert_eq!((lease.recalled, lease.state, lease.function), (true, LeaseState::Busy, meta("f", 1)));
}

#[test]
fn a_page_of_functions_follows_the_last_row_even_if_that_is_gone() {
    let mut bench = Bench::new(limits(1, 1));
    for name in ["h", "e", "g"] {
        bench.ledger.set_function(bench.now, route(name, 1, limits(1, 1)));
    }
    let names = |page: &Page<FunctionInfo>| page.rows.iter().map(|row| row.meta.name().as_str()).collect::<String>();
    let first = bench.ledger.functions(&Query { size: 2, ..everything() });
    assert_eq!(names(&first), "ef");
    bench.ledger.remove_function(bench.now, &key("f"));
    let second = bench.ledger.functions(&Query { size: 2, after: first.next, ..everything() });
    assert_eq!((names(&second), second.next), ("gh".into(), None));

    let filtered = |namespace: &str| {
        let filter = Filter { namespace: Some(namespace.into()), name: Some("g".into()), ..Filter::default() };
        names(&bench.ledger.functions(&Query { filter, ..everything() }))
    };
    assert_eq!([filtered("default"), filtered("other")], ["g", ""]);
}

#[test]
fn pages_of_any_size_list_each_lease_once() {
    let mut bench = Bench::new(limits(1, 9));
    let a = bench.hello("zone/a", 1, &[]);
    bench.cold(None);
    (9..=11).for_each(|ticket| drop(bench.acquire_as(&a, ticket)));
    bench.ledger.set_function(bench.now, route("g", 1, limits(1, 1)));
    bench
        .ledger
        .acquire(bench.now, Acquire { trace: None, function: meta("g", 1), holder: Some((a, 1)) }, None)
        .unwrap();
    let (start, _) = only(bench.starts());
    bench.ledger.pod_started(bench.now, &key("g"), start, pod_of(start), address(1).into());

    for size in 1..=6 {
        let mut page = bench.leases(&Query { size, ..everything() });
        let mut rows = page.rows;
        while page.next.is_some() {
            page = bench.leases(&Query { size, after: page.next, ..everything() });
            rows.extend(page.rows);
        }
        let ids: Vec<_> = rows.iter().map(|row| &row.lease_id).collect();
        assert_eq!(ids, ["1", "zone/a/9", "zone/a/10", "zone/a/11", "zone/a/1"]);
    }
}
