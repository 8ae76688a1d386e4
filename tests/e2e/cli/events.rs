//! `tapline events`.

use base64::{Engine, prelude::BASE64_STANDARD};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Fixture, Function, Process, Service, Trigger, eventually, run_to_end};

fn write_secret(fixture: &Fixture, password: &str) {
    let data = json!({"user": BASE64_STANDARD.encode("app"), "password": BASE64_STANDARD.encode(password)});
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"}, "data": data});
    fixture.specs.write_objects("secret", &[secret]);
}

async fn until_change(tapline: &Service, kind: &str, holds: impl Fn(&Value) -> bool) -> Value {
    eventually(&format!("a change to a {kind}"), async || {
        let entries = tapline.ask_json(&["events", "f", "--changes"]).await.into_iter();
        entries.map(|mut entry| entry["change"].take()).find(|change| change["kind"] == kind && holds(change))
    })
    .await
}

async fn serving_pod(tapline: &Service, path: &str) -> Value {
    tapline.call(path).await;
    let mut pods = tapline.ask_json(&["status", "f"]).await[0]["functions"][0]["pods"].take();
    pods.as_array_mut().unwrap().iter_mut().find(|pod| pod["state"] == "serving").unwrap()["pod"].take()
}

#[tokio::test]
async fn a_change_has_its_fields_and_the_pods_that_it_replaced_but_no_value() {
    let fixture = Fixture::new();
    let function = Function::new("f").with("secrets", json!([{"namespace": "default", "name": "db"}]));
    write_secret(&fixture, "hunter2");
    let path = fixture.specs.apply(&function);
    fixture.specs.apply(&Function::new("other"));
    fixture.specs.route(&[Trigger::url("/old", &function)]);
    let tapline = fixture.run(&[]).await;
    let has_replaced = |change: &Value| change["replacedPodCount"] == 1;

    let pod = serving_pod(&tapline, &path).await;
    write_secret(&fixture, "hunter3");
    let change = until_change(&tapline, "Secret", has_replaced).await;
    assert_eq!([&change["fields"], &change["replacedPods"]], [&json!(["data.password"]), &json!([pod])]);
    assert_eq!(change["functions"], json!(["default/f"]));

    let pod = serving_pod(&tapline, &path).await;
    fixture.specs.apply(&function.clone().code("version", 2));
    let change = until_change(&tapline, "Package", has_replaced).await;
    assert_eq!([&change["fields"], &change["replacedPods"]], [&json!(["spec.deployment.literal"]), &json!([pod])]);

    serving_pod(&tapline, &path).await;
    fixture.specs.route(&[Trigger::url("/new", &function)]);
    let change = until_change(&tapline, "HTTPTrigger", |change| change["action"] == "updated").await;
    assert_eq!([&change["fields"], &change["replacedPods"]], [&json!(["spec.relativeurl"]), &json!([])]);
    fixture.specs.route(&[]);
    until_change(&tapline, "HTTPTrigger", |change| change["action"] == "deleted").await;

    let text = tapline.ask(&["events"]).await;
    assert!(text.contains("specs/secret.yaml: data.password; concerns default/f; replaced "), "{text}");
    assert!(text.contains(&format!("Pod {} of default/f started: ", pod.as_str().unwrap())), "{text}");
    let all = text + &tapline.ask(&["events", "--json"]).await;
    assert!(!all.contains("hunter") && !all.contains(&BASE64_STANDARD.encode("hunter")), "{all}");
    assert!(!tapline.ask(&["events", "other"]).await.contains("default/f"));
    assert_eq!(tapline.ask(&["events", "--since", "2999-01-01T00:00:00Z"]).await, "");
    let refused = run_to_end(&mut tapline.command(&["events", "--since", "yesterday"])).await;
    assert!(refused.code == Some(2) && refused.mentions("--since"), "{refused}");
}

#[tokio::test]
async fn the_history_and_a_follower_outlive_the_executor() {
    let fixture = Fixture::new();
    let function = Function::new("f");
    fixture.specs.apply(&function);
    // An address of its own, so that no other test takes the port meanwhile.
    let host = if cfg!(target_os = "linux") { "127.0.83.2:0" } else { "127.0.0.1:0" };
    let mut first = fixture.run(&["--grpc", host]).await;
    let mut follower = Process::spawn(&mut first.command(&["events", "--follow"]));
    fixture.specs.apply(&function.clone().with("concurrency", 7));
    follower.until_logged("Function default/f updated by .*: spec.concurrency").await;
    first.process.signal(Signal::TERM);
    first.process.exit().await;

    let second = fixture.run(&["--grpc", &first.grpc_address().to_string()]).await;
    until_change(&second, "Function", |change| change["fields"] == json!(["spec.concurrency"])).await;
    fixture.specs.delete(&function);
    follower.until_logged("Function default/f deleted").await;
    assert_eq!(follower.log().matches("spec.concurrency").count(), 1);
}
