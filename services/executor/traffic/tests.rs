use std::time::{Duration, SystemTime};

use super::*;
use crate::{
    contract::{BusyTime, LatencyHistogram, PodName, Reason, RequestCounts, Wait},
    testing::{ended_request, key},
};

fn at(seconds: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(1000 + seconds)
}

fn router(name: &str) -> RouterId {
    RouterId::new(name).unwrap()
}

fn report(function: &str, ended: Vec<RequestInfo>) -> FunctionTraffic {
    let mut counts = RequestCounts { peak_concurrency: 2, ..RequestCounts::default() };
    for request in &ended {
        counts.requests += 1;
        counts.errors += u64::from(request.error.is_some());
        counts.times.update(&request.wait.phases(request.total), LatencyHistogram::observe);
    }
    FunctionTraffic { function: key(function), counts, ended, running: Vec::new(), busy: Vec::new() }
}

fn pod_event(kind: EventKind, seconds: u64) -> Event {
    Event { time: at(seconds), ..Event::new(kind, Reason::new("", "")) }.of(&key("f"), Some("pod"))
}

#[test]
fn a_summary_adds_up_the_routers_for_a_minute_and_the_points_last_for_ten() {
    let mut traffic = Traffic::new(at(0));
    let quick = ended_request("quick", at(1), Duration::from_micros(20));
    let wait = Wait { time: Duration::from_micros(25), cold_start: Duration::from_micros(22), ..Wait::default() };
    let failed =
        RequestInfo { error: Some("no".into()), wait, ..ended_request("slow", at(1), Duration::from_micros(30)) };
    traffic.add(at(2), &router("a"), report("f", vec![quick; 19]));
    traffic.add(at(3), &router("b"), report("f", vec![failed]));

    let summary = traffic.summary(at(10), &key("f")).unwrap();
    assert_eq!((summary.rate(), summary.error_share(), summary.peak_concurrency), (2.0, Some(0.05), 4));
    let times = summary.times.map(|it| (it.p50.as_micros(), it.p99.as_micros()));
    assert_eq!((times.total, times.queue, times.cold_start, times.run), ((20, 30), (0, 3), (0, 22), (20, 20)));
    assert_eq!(summary.last_error.as_deref(), Some("no"));

    traffic.expire(at(70), |_| true);
    let summary = traffic.summary(at(70), &key("f")).unwrap();
    assert_eq!((summary.requests, summary.last_error, summary.peak_concurrency), (0, None, 4));
    assert_eq!(Vec::from_iter(traffic.recent(&key("f")).points.iter().map(|it| (it.time, it.requests))), [(at(0), 20)]);
    traffic.expire(at(601), |_| true);
    assert_eq!(traffic.recent(&key("f")).points, []);
}

#[test]
fn a_second_that_two_routers_report_counts_once_and_a_deleted_function_stays_in_its_namespaces_cost() {
    let mut traffic = Traffic::new(at(0));
    traffic.count_pod(&pod_event(EventKind::Started, 0));
    for second in 1..=10 {
        for name in ["a", "b"] {
            let pod = PodName::new("pod").unwrap();
            let busy = vec![BusyTime { pod, from: at(second - 1), to: at(second), busy: Duration::from_secs(1) }];
            traffic.add(at(second), &router(name), FunctionTraffic { busy, ..report("f", Vec::new()) });
        }
    }
    assert_eq!(Vec::from_iter(traffic.recent(&key("f")).busy.iter().map(|it| (it.from, it.to))), [(at(0), at(10))]);
    traffic.count_pod(&pod_event(EventKind::Retired, 40));
    traffic.expire(at(50), |_| false);
    assert_eq!(traffic.summary(at(50), &key("f")), None);
    let cost = PodTime { busy: Duration::from_secs(10), idle: Duration::from_secs(30) };
    assert_eq!(traffic.costs(at(50)), [(key("f").namespace, cost)]);
}

#[test]
fn functions_share_the_room_for_requests_and_an_error_or_a_slow_one_outlasts_the_rest() {
    let mut traffic = Traffic::new(at(0));
    let quick = |number| ended_request(&format!("{number}"), at(2), Duration::ZERO);
    let slow = ended_request("slow", at(0), Duration::from_secs(1));
    let failed = RequestInfo { error: Some("no".into()), ..ended_request("failed", at(0), Duration::ZERO) };
    traffic.add(at(1), &router("a"), report("f0", vec![slow, failed]));
    for function in 0..20 {
        traffic.add(at(2), &router("a"), report(&format!("f{function}"), (0..6000).map(quick).collect()));
    }
    traffic.expire(at(3), |_| true);
    let kept: usize = traffic.functions.values().map(|function| function.requests.all().count()).sum();
    assert!((MAX_REQUESTS..MAX_REQUESTS + 20 * 20).contains(&kept), "{kept}");
    let found = |id| traffic.find(&key("f0"), id).len();
    assert_eq!([found("slow"), found("5999"), found("1000")], [1, 1, 0]);
    // The requests that followed those two are gone, and so it is unknown whose the next log lines were.
    assert_eq!(traffic.requests(&key("f0")).unwrap().1, at(2));
    assert!(traffic.recent(&key("f0")).requests.iter().any(|request| request.id == "failed"));
}
