//! When pods start and stop: the start policy, provisioned concurrency, the learned keep-alive and its replay.

use std::fs;

use futures_util::future::join_all;
use rustix::process::Signal;
use serde_json::{Value, json};
use tapline::contract::KeepAliveMode;

use crate::harness::{Fixture, Function, Pid, eventually, run_to_end, tapline};

async fn until_living(fixture: &Fixture, count: usize, none_of: &[Pid]) -> Vec<Pid> {
    eventually("the provisioned pods", async || {
        let living: Vec<_> = fixture.probe.pods("f").into_iter().filter(|pod| pod.is_alive()).collect();
        (living.len() == count && living.iter().all(|pod| !none_of.contains(pod))).then_some(living)
    })
    .await
}

#[tokio::test]
async fn short_calls_wait_for_a_function_that_loads_slowly_and_stuck_ones_get_pods() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::new("f").code("load_seconds", 2));
    let service = fixture.run(&["--queue-timeout", "1500ms"]).await;
    join_all((0..40).map(|_| service.call(&path))).await;
    let info = service.function("f").await;
    assert!(info.pods + info.starting_pods <= 8, "{info:?}");
    assert!(info.policy.is_some_and(|policy| policy.run_time < policy.start_time && policy.run_time.is_some()));

    let held: Vec<_> = (0..10).map(|_| service.get(&format!("{path}?hold=end")).start()).collect();
    fixture.probe.until_request("f", 50).await;
    let report = run_to_end(tapline().args(["status", "f", "--executor", &service.grpc_url()])).await;
    assert!(report.mentions("no request has ended in") && report.mentions("; a start takes"), "{report}");
    fixture.probe.open("end");
    for call in held {
        call.reply().await.ok();
    }
}

#[tokio::test]
async fn annotations_and_idletimeout_override_the_flags_without_replacing_pods() {
    let fixture = Fixture::new();
    let function = Function::new("f");
    let path = fixture.specs.apply(&function);
    fixture.specs.apply(&Function::new("specified").with("idletimeout", 120));
    let service = fixture.run(&["--keep-alive", "learned", "--start-policy", "eager"]).await;
    let pod = service.call(&path).await.pod;
    let chosen = async |name| service.function(name).await.policy.map(|it| (it.waits_for_slots, it.keep_alive));
    assert_eq!(chosen("f").await, Some((false, KeepAliveMode::Learned)));
    assert_eq!(chosen("specified").await, Some((false, KeepAliveMode::Specified)));

    fixture
        .specs
        .apply(&function.annotation("tapline.io/start-policy", "wait").annotation("tapline.io/keep-alive", "fixed"));
    eventually("the annotations", async || chosen("f").await.filter(|it| *it == (true, KeepAliveMode::Fixed))).await;
    assert_eq!(service.call(&path).await.pod, pod);
}

#[tokio::test]
async fn provisioned_pods_are_there_before_a_call_and_after_a_kill_and_an_update() {
    let fixture = Fixture::new();
    let function = Function::new("f").with("idletimeout", 0).with("provisionedConcurrency", json!({"target": 5}));
    let path = fixture.specs.apply(&function);
    let service = fixture.run(&["--max-provisioned-pods", "2"]).await;
    service.until_function("f", "two pods", |it| it.pods == 2).await;
    let first = until_living(&fixture, 2, &[]).await;
    assert!(first.contains(&service.call(&path).await.pod));

    first[0].signal(Signal::KILL);
    let second = until_living(&fixture, 2, &first[..1]).await;
    fixture.specs.apply(&function.code("version", 2));
    until_living(&fixture, 2, &second).await;
    assert_eq!(fixture.probe.pods("f").len(), 5);
}

#[tokio::test]
async fn a_window_opens_and_closes_by_itself() {
    let fixture = Fixture::new();
    let window = json!({"name": "often", "start": "*/4 * * * * *", "duration": "2s", "target": 1});
    let provisioned = json!({"target": 0, "windows": [window]});
    fixture.specs.apply(&Function::new("f").with("idletimeout", 0).with("provisionedConcurrency", provisioned));
    let service = fixture.run(&[]).await;
    for pods in [1, 0, 1] {
        service.until_function("f", &format!("{pods} pods"), |it| it.pods == pods).await;
    }
}

#[tokio::test]
async fn a_trace_is_replayed_as_people_save_it_and_a_bad_cell_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("calls.csv");
    let row = |cell: fn(u32) -> String| (1..=600).map(cell).collect::<Vec<_>>().join(",");
    let every_half_hour = row(|minute| u32::from(minute % 30 == 1).to_string());
    fs::write(&file, format!("\u{feff}Hash,{}\r\nf,{every_half_hour}\r\n\r\n", row(|minute| minute.to_string())))
        .unwrap();
    let cold_starts = async |policy| {
        let output = run_to_end(tapline().arg("replay").arg(&file).args(["--keep-alive", policy])).await;
        serde_json::from_str::<Value>(&output.stdout).unwrap()["coldStarts"].as_u64().unwrap()
    };
    assert_eq!(cold_starts("fixed").await, 20);
    assert!(cold_starts("learned").await <= 3);

    fs::write(&file, "Hash,minute_1\nf,many\n").unwrap();
    let refused = run_to_end(tapline().arg("replay").arg(&file)).await;
    assert!(
        refused.code == Some(1) && refused.mentions("calls.csv: line 2") && refused.mentions("minute_1"),
        "{refused}"
    );
}
