//! What `tapline status` says of requests, errors and cost.

use serde_json::{Value, json};

use crate::harness::{Fixture, Function, eventually, until};

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

#[tokio::test]
async fn requests_and_errors_are_counted_over_all_routers() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::new("f").with("requestsPerPod", 2));
    fixture.specs.apply(&Function::new("unused"));
    let executor = fixture.executor(&[]).await;
    let routers = [executor.add_router(&[]).await, executor.add_router(&[]).await];
    for router in &routers {
        for _ in 0..3 {
            router.call(&path).await;
        }
        assert_eq!(router.get(&format!("{path}?status=404")).await.status, 404);
    }
    let failed = routers[0].get(&format!("{path}?status=503")).await;
    let broken = routers[1].post(&format!("{path}?hang_up")).await;

    let function = eventually("all ten requests", async || {
        let function = executor.ask_json(&["status", "f"]).await[0]["functions"][0].take();
        (function["traffic"]["requests"] == 10).then_some(function)
    })
    .await;
    assert_eq!([&function["traffic"]["errors"], &function["traffic"]["errorShare"]], [&json!(2), &json!(0.2)]);
    let errors = function["errors"].as_array().unwrap();
    let listed = Vec::from_iter(errors.iter().map(|it| (it["status"].as_u64(), it["requestId"].as_str())));
    let id = "x-fission-request-id";
    assert_eq!(listed, [(Some(502), broken.header(id)), (Some(503), failed.header(id))]);
    assert_eq!(errors[1]["cause"], "the function answered 503");
    // Without a collector no trace was exported.
    assert!(errors.iter().all(|error| error["trace"].is_null()), "{function:#}");

    let overview = executor.ask(&["status"]).await;
    let table = overview.split("\n\n").find(|table| table.starts_with("LAST MINUTE")).expect(&overview);
    assert!(table.contains("default/f") && table.contains("20.0%") && !table.contains("unused"), "{overview}");
    assert!(executor.ask(&["status", "f"]).await.contains(failed.header(id).unwrap()));
}

#[tokio::test]
async fn latency_is_split_into_queue_cold_start_and_run() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::one_slot("f").code("load_seconds", 0.3));
    let tapline = fixture.run(&[]).await;
    let first = tapline.get(&format!("{path}?hold=gate")).start();
    fixture.probe.until_request("f", 1).await;
    let second = tapline.get(&path).start();
    tapline.until_function("f", "a waiter", |it| it.waiters == 1).await;
    let report = async || tapline.ask_json(&["status"]).await.remove(0);
    let busy_seconds = async || number(&report().await["namespaces"][0]["podSeconds"]["busy"]);
    // The pod's busy time measures how long the second request has been in the queue.
    let before = busy_seconds().await;
    until("the pod to be busy for a while", async || busy_seconds().await > before + 0.5).await;
    fixture.probe.open("gate");
    first.reply().await.ok();
    second.reply().await.ok();

    let traffic = eventually("both requests, and idle time", async || {
        let traffic = report().await["functions"][0]["traffic"].take();
        (traffic["requests"] == 2 && number(&traffic["podSeconds"]["idle"]) > 0.0).then_some(traffic)
    })
    .await;
    // Each phase took long for one of the two requests, and the second had no cold start.
    let p99 = |phase: &str| number(&traffic["millis"][phase]["p99"]);
    assert!(["queue", "coldStart", "run"].iter().all(|it| (250.0..=p99("total")).contains(&p99(it))), "{traffic:#}");
    assert_eq!(traffic["millis"]["coldStart"]["p50"], 0.0);
}

#[tokio::test]
async fn a_namespaces_cost_is_the_sum_of_its_functions_and_outlasts_them() {
    let fixture = Fixture::new();
    let functions = [Function::new("a").namespace("team"), Function::new("b").namespace("team"), Function::new("c")];
    let paths = functions.each_ref().map(|function| fixture.specs.apply(function));
    let tapline = fixture.run(&[]).await;
    for path in &paths {
        tapline.call(path).await;
    }
    let busy = |owner: &Value| owner["podSeconds"]["busy"].as_f64().unwrap_or_default();
    let cost = eventually("the three requests' time", async || {
        let report = tapline.ask_json(&["status"]).await.remove(0);
        let [c, a, b] = [0, 1, 2].map(|index| busy(&report["functions"][index]["traffic"]));
        let [default, team] = [0, 1].map(|index| busy(&report["namespaces"][index]));
        (a * b * c > 0.0 && default == c && (team - a - b).abs() < 1e-5).then_some(team)
    })
    .await;

    fixture.specs.delete(&functions[0]);
    tapline.until_status(&paths[0], 404).await;
    assert!(busy(&tapline.ask_json(&["status"]).await[0]["namespaces"][1]) >= cost);
    until("a whole pod-second", async || tapline.counter("tapline_pod_seconds_total", "b").await > 0).await;
}
