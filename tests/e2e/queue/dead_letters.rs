//! `tapline dlq`, and Fission's routes for dead letters.

use serde_json::{Value, json};

use super::{enqueue, status, until_state};
use crate::harness::{Call, Fixture, Function, Service, Trigger, run_to_end, tapline};

/// Calls `f` twice and `shop/g` once, and returns the ids of the three dead letters.
async fn make_dead_letters(fixture: &Fixture, router: &Service) -> Vec<String> {
    let mut ids = Vec::new();
    for path in ["/f", "/f", "/g"] {
        let dead = until_state(router, &enqueue(router, &format!("{path}?status=410")).await, "dead").await;
        ids.push(dead["invocationId"].as_str().unwrap().to_owned());
    }
    assert_eq!(fixture.probe.calls("f").len(), 2);
    ids
}

pub(super) fn fixture() -> Fixture {
    let fixture = Fixture::new();
    let functions = [Function::new("f"), Function::new("g").namespace("shop")];
    functions.iter().for_each(|function| drop(fixture.specs.apply(function)));
    fixture.specs.route(&functions.map(|function| Trigger::url(&format!("/{}", function.name), &function)));
    fixture
}

pub(super) async fn assert_commands_work(fixture: &Fixture, service: &Service) {
    let ids = make_dead_letters(fixture, service).await;
    let listed = service.ask(&["dlq", "list", "f"]).await;
    assert_eq!(Vec::from_iter(ids.iter().map(|id| listed.contains(id))), [true, true, false], "{listed}");
    assert!(service.ask(&["dlq", "list", "--limit=2"]).await.ends_with("raise --limit.\n"));
    let shown: Value = serde_json::from_str(&service.ask(&["dlq", "show", &ids[2]]).await).unwrap();
    assert_eq!((&shown["envelope"]["body"], &shown["result"]["statusCode"]), (&json!("am9i"), &json!(410)));
    assert_eq!(status(service).await["queues"][0]["deadLetters"], 2);

    let unsure = run_to_end(tapline().args(["dlq", "purge", "--all"]).env("TAPLINE_CONTEXT", "production")).await;
    assert!(unsure.code == Some(1) && unsure.mentions("give --cluster too"), "{unsure}");
    assert_eq!(service.ask(&["dlq", "purge", "--function", "shop/g"]).await, "Purged 1 dead letter.\n");
    assert_eq!(service.ask(&["dlq", "redrive", &ids[0]]).await, "Redrove 1 dead letter.\n");
    let again = fixture.probe.until_request("f", 3).await;
    assert_eq!(again.header("x-fission-invocation-id"), [&ids[0]]);
    assert_eq!(again.header("x-fission-invocation-attempt"), ["1"]);
    let gone = run_to_end(tapline().args(["dlq", "redrive", &ids[2], "--executor", &service.grpc_url()])).await;
    assert!(gone.code == Some(1) && gone.mentions("1 of the ids named no dead letter"), "{gone}");
}

#[tokio::test]
async fn the_commands_list_show_redrive_and_purge() {
    let fixture = fixture();
    assert_commands_work(&fixture, &fixture.run(&[]).await).await;
}

#[tokio::test]
async fn fissions_routes_do_the_same_on_the_internal_port() {
    let fixture = fixture();
    let mut service = fixture.run(&["--internal-listen=0"]).await;
    let internal = service.process.listener("internal").await;
    let call = |method, rest: &str| Call::new(internal, method, &format!("/v1/async/dlq/{rest}"));
    assert_eq!(call("GET", "list").await.text(), "{\"messages\":null}\n");
    let ids = make_dead_letters(&fixture, &service).await;

    let first = call("GET", "list?limit=2").await.json();
    assert_eq!((first["messages"].as_array().unwrap().len(), &first["nextToken"]), (2, &json!(ids[1])));
    let rest = call("GET", &format!("list?limit=2&token={}", ids[1])).await.json();
    assert_eq!(rest, call("GET", "list?limit=2&namespace=shop").await.json());
    assert_eq!((&rest["messages"][0]["function"], &rest["nextToken"]), (&json!("g"), &Value::Null));
    assert_eq!(call("GET", &format!("show?id={}", ids[0])).await.json()["envelope"]["query"], "status=410");

    for (refused, status) in [
        (call("GET", "show"), 400),
        (call("GET", "show?id=unknown"), 404),
        (call("GET", "purge"), 405),
        (call("POST", "redrive").body(r#"{"ids":[]}"#), 400),
        (call("POST", "purge?queue=topic"), 400),
        (call("POST", "purge").header("origin", "https://other.test"), 403),
    ] {
        assert_eq!(refused.await.status, status);
    }
    assert_eq!(call("POST", "redrive").body(r#"{"ids":["unknown"]}"#).await.json(), json!({"count": 0}));
    assert_eq!(call("POST", "purge").await.json(), json!({"count": 3}));
}
