//! `tapline logs`.

use serde_json::{Value, json};

use crate::harness::{Fixture, Function, Process, Service, eventually, run_to_end};

const TRACE: &str = "11111111111111111111111111111111";

/// Waits for the line. Its request is still running, so the line's time is within the request's.
async fn until_line(tapline: &Service, text: &str) -> Value {
    let find = async || tapline.ask_json(&["logs", "f"]).await.into_iter().find(|line| line["text"] == text);
    eventually(&format!("the line {text:?}"), find).await
}

#[tokio::test]
async fn lines_come_from_all_pods_with_their_request_and_trace() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::new("f"));
    let other = fixture.specs.apply(&Function::new("other"));
    let tapline = fixture.run(&[]).await;
    tapline.call(&format!("{other}?print=foreign")).await;
    let traced = tapline.get(&format!("{path}?print=one&hold=gate"));
    let one = traced.header("traceparent", &format!("00-{TRACE}-00000000000000aa-00")).start();
    let first = until_line(&tapline, "one").await;
    let two = tapline.get(&format!("{path}?print=two&hold=gate")).start();
    let second = until_line(&tapline, "two").await;
    fixture.probe.open("gate");
    let replies = [one.reply().await, two.reply().await];
    let [one, two] = replies.each_ref().map(|reply| reply.header("x-fission-request-id").unwrap());

    assert_eq!([&first["requestId"], &first["traceId"], &second["requestId"]], [one, TRACE, two]);
    assert_ne!(first["pod"], second["pod"]);
    for (id, text) in [(one, "one"), (TRACE, "one"), (two, "two")] {
        let lines = tapline.ask_json(&["logs", "f", "--request", id]).await;
        assert_eq!(Value::from_iter(lines.iter().map(|line| line["text"].clone())), json!([text]));
    }
    let text = tapline.ask(&["logs", "default/f"]).await;
    assert!(text.contains(&format!("  one  [request={one} trace={TRACE}]\n")) && !text.contains("foreign"), "{text}");
    assert_eq!(tapline.ask_json(&["logs", "f", "--tail", "1"]).await, [second]);

    let unknown = run_to_end(&mut tapline.command(&["logs", "f", "--request", "nonsense"])).await;
    assert!(unknown.stdout.is_empty() && unknown.mentions("No recent request has this id"), "{unknown}");
    let refused = run_to_end(&mut tapline.command(&["logs", "nobody"])).await;
    assert!(refused.code == Some(1) && refused.mentions("there is no function nobody"), "{refused}");
}

#[tokio::test]
async fn a_line_of_a_shared_pod_is_given_to_no_request() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::new("f").with("requestsPerPod", 2));
    let tapline = fixture.run(&[]).await;
    let _held = tapline.get(&format!("{path}?print=shared&hold=gate")).start();
    assert_eq!(until_line(&tapline, "shared").await["requestId"], Value::Null);
}

#[tokio::test]
async fn a_follower_gets_the_lines_of_later_pods_without_control_characters() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::new("f"));
    let tapline = fixture.run(&[]).await;
    assert_eq!(tapline.post(&format!("{path}?print=last-words&crash")).await.status, 502);
    let mut follower = Process::spawn(&mut tapline.command(&["logs", "f", "--follow"]));
    follower.until_logged("last-words").await;
    tapline.call(&format!("{path}?print=%1B%5B2J%E2%80%AElater")).await;
    follower.until_logged("later").await;
    let log = follower.log();
    assert!(log.matches("last-words").count() == 1 && !log.contains(['\x1b', '\u{202e}']), "{log:?}");
}
