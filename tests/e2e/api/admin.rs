//! `tapline.v1.Admin`: who holds each pod, why it exists, and why requests wait.

use futures_util::StreamExt;
use serde_json::{Value, json};
use tapline::contract::{Client, Error, EventKind, Filter, LeaseState, PodState};

use crate::harness::{Fixture, Function, eventually, run_ok, run_to_end, with_timeout};

const TRACES: [&str; 2] = ["11111111111111111111111111111111", "22222222222222222222222222222222"];

fn only(narrow: impl FnOnce(&mut Filter)) -> Filter {
    let mut filter = Filter::default();
    narrow(&mut filter);
    filter
}

async fn reasons(client: &Client, kind: EventKind) -> Vec<String> {
    let events = client.events(&only(|it| it.kinds = vec![kind]), 100).await.unwrap();
    events.into_iter().rev().map(|event| event.reason.code).collect()
}

#[tokio::test]
async fn a_kept_lease_looks_idle_and_a_busy_one_names_its_trace() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::one_slot("f"));
    let tapline = fixture.run(&[]).await;
    let client = tapline.client().await;
    let call = |trace: &str| {
        tapline.get(&format!("{path}?hold=gate")).header("traceparent", &format!("00-{trace}-00f067aa0ba902b7-01"))
    };
    let first = call(TRACES[0]).start();
    fixture.probe.until_request("f", 1).await;
    let second = call(TRACES[1]).start();
    let waiter = eventually("a waiter", async || client.waiters(&Filter::default()).await.unwrap().pop()).await;
    let busy = client.leases().await.unwrap().remove(0);
    let pod = client.pods(&Filter::default()).await.unwrap().remove(0);
    assert_eq!((busy.state, pod.busy_leases, pod.idle_since), (LeaseState::Busy, 1, None));
    assert_eq!((waiter.requests, &*waiter.reason.code, &waiter.holder), (1, "at_limit", &busy.holder));
    let traces = [pod.trace_id, busy.trace_id, waiter.trace_id].map(|id| id.map(|id| id.to_string()));
    assert_eq!(traces, [TRACES[0], TRACES[0], TRACES[1]].map(|id| Some(id.to_owned())));

    fixture.probe.open("gate");
    first.reply().await.ok();
    second.reply().await.ok();
    let idle = client.leases().await.unwrap().remove(0);
    assert_eq!((idle.state, &*idle.trace_id.unwrap().to_string()), (LeaseState::Idle, TRACES[1]));
    assert!(idle.since > busy.since);
    assert!(client.pods(&Filter::default()).await.unwrap()[0].idle_since.is_some());
    assert_eq!(client.waiters(&Filter::default()).await, Ok(vec![]));
}

#[tokio::test]
async fn every_start_and_retirement_has_its_reason_live_and_later() {
    let fixture = Fixture::new();
    let function = Function::new("f");
    let path = fixture.specs.apply(&function);
    let other = fixture.specs.apply(&Function::new("other").code("load_error", "no such luck"));
    let tapline = fixture.run(&[]).await;
    let client = tapline.client().await;
    let own = Filter::function("default", "f");
    let live = client.watch_events(&own).await.unwrap();
    assert_eq!(tapline.get(&other).await.status, 500);

    let held = tapline.get(&format!("{path}?hold=gate")).start();
    fixture.probe.until_request("f", 1).await;
    tapline.call(&path).await;
    let holder = client.leases().await.unwrap().remove(0).holder;
    let second = client.pods(&own).await.unwrap().into_iter().max_by_key(|pod| pod.since).unwrap();
    let numbers = format!("all slots busy (1 by {holder}): 1 waiting for 1 slot");
    assert!(second.reason.text.starts_with(&numbers), "{}", second.reason.text);
    fixture.probe.open("gate");
    held.reply().await.ok();

    fixture.specs.apply(&function.code("version", 2));
    tapline.until_function("f", "no pod", |it| it.pods + it.draining_pods == 0).await;
    tapline.call(&path).await;
    assert_eq!(reasons(&client, EventKind::Started).await, ["first_call", "all_busy", "changed"]);
    assert_eq!(reasons(&client, EventKind::Retired).await, ["changed", "changed"]);
    assert_eq!(reasons(&client, EventKind::RouterConnected).await, ["session"]);
    let failure = client.events(&Filter::function("default", "other"), 1).await.unwrap().remove(0);
    assert!(failure.kind == EventKind::StartFailed && failure.error.unwrap().contains("no such luck"));

    let mut recent = client.events(&own, 100).await.unwrap();
    recent.reverse();
    assert_eq!(with_timeout("the live events", live.take(5).map(Result::unwrap).collect::<Vec<_>>()).await, recent);
}

#[tokio::test]
async fn warming_stops_at_the_limit_and_reports_a_failure() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::new("f").with("concurrency", 3).code("load_gate", "load"));
    fixture.specs.apply(&Function::new("broken").code("load_error", "no such luck"));
    let tapline = fixture.run(&[]).await;
    let client = tapline.client().await;
    let watch_it_start = async {
        let pod = eventually("a start", async || client.pods(&Filter::default()).await.unwrap().pop()).await;
        assert_eq!((pod.state, pod.pod, &*pod.reason.code), (PodState::Starting, None, "warmed"));
        fixture.probe.open("load");
    };
    let (warmed, ()) = tokio::join!(with_timeout("warm pods", client.warm("default", "f", 5)), watch_it_start);
    assert_eq!(warmed.unwrap().pods, 3);
    assert_eq!(with_timeout("no more pods", client.warm("default", "f", 1)).await.unwrap().pods, 3);
    tapline.call(&path).await;
    assert_eq!(fixture.probe.pods("f").len(), 3);

    let failure = with_timeout("a failure", client.warm("default", "broken", 1)).await;
    assert!(matches!(&failure, Err(Error::LoadFailed(cause)) if cause.contains("no such luck")), "{failure:?}");
    assert!(matches!(client.warm("default", "nobody", 1).await, Err(Error::NotFound(_))));
    assert!(matches!(client.warm("default", "", 1).await, Err(Error::Invalid(text)) if text.contains("name")));
}

#[tokio::test]
async fn a_drained_pod_finishes_its_request_and_takes_no_other() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::new("f").with("requestsPerPod", 5));
    let tapline = fixture.run(&[]).await;
    let client = tapline.client().await;
    let held = tapline.get(&format!("{path}?hold=gate")).start();
    let old = fixture.probe.until_request("f", 1).await.pod;
    let name = client.leases().await.unwrap().remove(0).pod;
    for _ in 0..2 {
        assert_eq!(client.drain(&name).await.unwrap().state, PodState::Draining);
    }
    // The listing waits for the router, which has then seen the recall.
    assert!(client.leases().await.unwrap()[0].recalled);
    assert_ne!(tapline.call(&path).await.pod, old);

    fixture.probe.open("gate");
    assert_eq!(held.reply().await.seen().pod, old);
    old.until_ended().await;
    assert_eq!(reasons(&client, EventKind::Retired).await, ["drained"]);
    assert!(matches!(client.drain(&name).await, Err(Error::NotFound(_))));
}

#[tokio::test]
async fn filters_narrow_each_listing() {
    let fixture = Fixture::new();
    let functions = [Function::new("f"), Function::new("g"), Function::new("f").namespace("team")];
    let paths = functions.map(|function| fixture.specs.apply(&function));
    let tapline = fixture.run(&[]).await;
    let client = tapline.client().await;
    let second_router = tapline.add_router(&[]).await;
    for (router, path) in [&tapline, &tapline, &second_router].into_iter().zip(&paths) {
        router.call(path).await;
    }
    let last = client.leases().await.unwrap().pop().unwrap();
    for (filter, expected) in [
        (only(|it| it.name = Some("f".into())), [2, 2, 2]),
        (only(|it| it.namespace = Some("team".into())), [1, 1, 1]),
        (only(|it| it.pod = Some(last.pod.clone())), [1, 1, 1]),
        (Filter::function("team", "g"), [0, 0, 0]),
    ] {
        let leases = client.leases_in(&filter).await.unwrap();
        let pods = client.pods(&filter).await.unwrap();
        let events = client.events(&filter, 100).await.unwrap();
        assert_eq!([leases.len(), pods.len(), events.len()], expected, "{filter:?}");
    }
    let theirs = client.leases_in(&only(|it| it.holder = Some(last.holder.clone()))).await.unwrap();
    assert_eq!(theirs.iter().map(|lease| &lease.pod).collect::<Vec<_>>(), [&last.pod]);
}

#[tokio::test]
#[ignore = "needs grpcurl"]
async fn pages_of_one_row_add_up_to_the_whole_listing() {
    let fixture = Fixture::new();
    let paths = ["f", "g"].map(|name| fixture.specs.apply(&Function::new(name).with("concurrency", 2)));
    let tapline = fixture.run(&[]).await;
    let _held = paths.map(|path| [(); 3].map(|()| tapline.get(&format!("{path}?hold=gate")).start()));
    for name in ["f", "g"] {
        tapline.until_function(name, "two busy leases and a waiter", |it| (it.busy_leases, it.waiters) == (2, 1)).await;
    }
    let grpcurl =
        |method: &str, request: Value| tapline.grpcurl(&format!("tapline.v1.Admin/List{method}"), &request.to_string());
    for (method, identity, count) in [
        ("Functions", "/meta/name", 2),
        ("Leases", "/leaseId", 4),
        ("Pods", "/pod", 4),
        ("Waiters", "/function/name", 2),
        ("Events", "/serial", 5),
    ] {
        let page = async |request| {
            let page: Value = serde_json::from_str(&run_ok(&mut grpcurl(method, request)).await.stdout).unwrap();
            let rows = page[method.to_lowercase()].as_array().unwrap().iter();
            (rows.map(|row| row.pointer(identity).unwrap().clone()).collect::<Vec<_>>(), page["nextPageToken"].clone())
        };
        let (whole, _) = page(json!({})).await;
        let mut token = Value::Null;
        assert_eq!(whole.len(), count, "{method}");
        for row in whole {
            let rows;
            (rows, token) = page(json!({"pageSize": 1, "pageToken": token})).await;
            assert_eq!(rows, [row], "{method}");
        }
        assert_eq!(token, Value::Null, "{method}");
        let refused = run_to_end(&mut grpcurl(method, json!({"pageToken": "?"}))).await;
        assert!(refused.mentions("InvalidArgument") && refused.mentions("page_token"), "{method}: {refused}");
    }
}
