//! A request runs at most once, and has its slot for as long as it runs.

use crate::harness::{Function, Stage};

#[tokio::test]
async fn an_abandoned_request_keeps_its_slot_until_the_function_answers() {
    let stage = Stage::new();
    let path = stage.specs.apply(&Function::new("f").with("concurrency", 1));
    let tapline = stage.run(&["--queue-timeout", "1s"]).await;
    let abandoned = tapline.get(&format!("{path}?hold=work")).start();
    let pod = stage.probe.arrival("f", 1).await.pod;
    abandoned.hang_up().await;

    assert_eq!(tapline.get(&path).await.status, 429);
    stage.probe.open("work");
    tapline.until_function("f", "no busy lease", |listed| listed.busy_leases == 0).await;
    assert_eq!(tapline.call(&path).await.pod, pod);
    assert_eq!(stage.probe.most_at_once("f"), 1);
}

#[tokio::test]
async fn an_abandoned_request_that_never_ends_costs_its_pod() {
    let stage = Stage::new();
    let path = stage.specs.apply(&Function::new("f").with("concurrency", 1).with("functionTimeout", 2));
    let tapline = stage.run(&[]).await;
    let abandoned = tapline.get(&format!("{path}?hold=never")).start();
    let stuck = stage.probe.arrival("f", 1).await.pod;
    abandoned.hang_up().await;

    assert_ne!(tapline.call(&path).await.pod, stuck);
    stuck.ended().await;
}

#[tokio::test]
async fn only_a_bodiless_get_or_head_is_sent_again_and_only_once() {
    let stage = Stage::new();
    let path = stage.specs.apply(&Function::new("f"));
    let tapline = stage.run(&[]).await;
    let cases = [("POST", "pay", 1), ("POST", "", 1), ("PUT", "", 1), ("DELETE", "", 1), ("GET", "query", 1)];
    for (method, body, deliveries) in cases.into_iter().chain([("GET", "", 2), ("HEAD", "", 2)]) {
        // This leaves a kept-alive connection for the next request.
        tapline.call(&path).await;
        let before = stage.probe.calls("f").len();
        let reply = tapline.request(method, &format!("{path}?hang_up")).body(body).await;
        assert_eq!((reply.status, stage.probe.calls("f").len() - before), (502, deliveries), "{method} {body:?}");
    }
}

#[tokio::test]
async fn a_get_that_breaks_a_new_connection_is_not_sent_again() {
    let stage = Stage::new();
    let path = stage.specs.apply(&Function::new("f"));
    assert_eq!(stage.run(&[]).await.get(&format!("{path}?hang_up")).await.status, 502);
    assert_eq!(stage.probe.calls("f").len(), 1);
}

#[tokio::test]
async fn the_functions_own_errors_pass_through_and_are_not_retried() {
    let stage = Stage::new();
    let path = stage.specs.apply(&Function::new("f"));
    let tapline = stage.run(&[]).await;
    let statuses = [503, 400, 429, 500, 502];
    for status in statuses {
        let reply = tapline.post(&format!("{path}?status={status}")).body("pay").await;
        assert_eq!((reply.status, reply.json()["function"].as_str()), (status, Some("f")));
    }
    assert_eq!((stage.probe.calls("f").len(), stage.probe.pods("f").len()), (statuses.len(), 1));
}

#[tokio::test]
async fn a_pod_that_closes_its_connections_is_dialled_again() {
    let stage = Stage::new();
    let path = stage.specs.apply(&Function::new("f"));
    let tapline = stage.run(&[]).await;
    for _ in 0..20 {
        tapline.call(&format!("{path}?close")).await;
    }
    assert_eq!((stage.probe.calls("f").len(), stage.probe.connections("f")), (20, 20));
    assert_eq!(stage.probe.pods("f").len(), 1);
}
