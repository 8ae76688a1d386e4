//! TimeTriggers on a real clock. The queue's own tests cover the calendar.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::status;
use crate::harness::{Fixture, Function, SeenRequest, until};

pub fn time_trigger(name: &str, cron: &str, function: &str, subpath: &str) -> Value {
    let spec = json!({"cron": cron, "functionref": {"type": "name", "name": function}, "subpath": subpath});
    json!({"apiVersion": "fission.io/v1", "kind": "TimeTrigger", "metadata": {"name": name}, "spec": spec})
}

pub fn scheduled_second(seen: &SeenRequest) -> i64 {
    seen.header("x-tapline-scheduled-time")[0].parse::<Timestamp>().unwrap().as_second()
}

#[tokio::test]
async fn a_timer_fires_without_overlap_and_status_shows_it() {
    let fixture = Fixture::new();
    fixture.specs.apply(&Function::new("slow"));
    fixture.specs.apply(&Function::new("quick"));
    let timers = [
        time_trigger("a-slow", "* * * * * *", "slow", "report?hold=gate"),
        time_trigger("b-quick", "@every 1s", "quick", ""),
        time_trigger("c-invalid", "61 * * * *", "quick", ""),
    ];
    fixture.specs.write_objects("timers", &timers);
    let tapline = fixture.run(&[]).await;

    let first = fixture.probe.until_request("slow", 1).await;
    assert_eq!((&*first.method, &*first.target), ("POST", "/report?hold=gate"));
    assert_eq!(first.header("x-fission-timer-name"), ["a-slow"]);
    assert!(first.header("forwarded").is_empty());
    let has_passed = |seen: &SeenRequest| scheduled_second(seen) >= scheduled_second(&first) + 3;
    until("three seconds of firings", async || fixture.probe.calls("quick").iter().any(has_passed)).await;
    let report = status(&tapline).await;
    assert_eq!((&report["queues"][1]["waiting"], &report["queues"][1]["running"]), (&json!(0), &json!(1)));
    let [slow, quick, invalid] = &report["timers"].as_array().unwrap()[..] else { panic!("{report}") };
    assert!(slow["running"].is_string() && slow["lastResult"].is_null(), "{slow}");
    assert!(quick["nextFiring"].is_string() && quick["lastResult"]["statusCode"] == 200, "{quick}");
    assert!(invalid["problem"].as_str().unwrap().contains("cron"), "{invalid}");
    assert!(tapline.ask(&["status"]).await.contains("default/b-quick"));

    fixture.probe.open("gate");
    assert!(has_passed(&fixture.probe.until_request("slow", 2).await));
    assert_eq!(fixture.probe.pods("slow").len(), 1);
    let seconds = Vec::from_iter(fixture.probe.calls("quick").iter().map(scheduled_second));
    assert_eq!(BTreeSet::from_iter(&seconds).len(), seconds.len());
}
