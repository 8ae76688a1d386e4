//! The responses that the router makes itself. `pods::loading` tests the 500 for a function that does not load.

use crate::harness::{Fixture, Function, RawConnection, Service, Trigger, tapline};

#[tokio::test]
async fn a_wait_at_the_cap_ends_in_429_with_retry_after() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::one_slot("f"));
    let tapline = fixture.run(&["--queue-timeout", "300ms"]).await;
    let holder = tapline.get(&format!("{path}?hold=slot")).start();
    fixture.probe.until_request("f", 1).await;

    let refused = tapline.get(&path).await;
    refused.assert_router_error(429, "capacity_exceeded");
    assert!(refused.header("retry-after").is_some_and(|seconds| seconds.parse::<u32>().is_ok()), "{refused:?}");
    tapline.until_function("f", "no waiter", |listed| listed.waiters == 0).await;

    fixture.probe.open("slot");
    holder.reply().await.ok();
    tapline.call(&path).await;
    assert_eq!(fixture.probe.calls("f").len(), 2, "the refused request must never run");
}

#[tokio::test]
async fn an_empty_pool_past_specialization_timeout_is_503() {
    let function = Function::new("f").environment("deaf");
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&function.with("InvokeStrategy.ExecutionStrategy.SpecializationTimeout", 1));
    let reply = fixture.run(&["--runtime", "deaf=exec sleep 600"]).await.get(&path).await;
    assert_eq!(reply.status, 503, "{reply:?}");
    assert!(reply.json()["message"].as_str().unwrap().contains("default/deaf"), "{reply:?}");
}

#[tokio::test]
async fn no_executor_within_the_queue_timeout_is_503() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::new("f"));
    let mut executor = fixture.executor(&[]).await;
    let router = executor.add_router(&["--queue-timeout", "500ms"]).await;
    executor.process.kill().await;
    router.get(&path).await.assert_router_error(503, "executor_unavailable");
    assert_eq!(router.get("/router-healthz").await.status, 200);
}

#[tokio::test]
async fn function_timeout_is_504_and_the_pod_is_not_lent_again() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::new("f").with("functionTimeout", 1).with("concurrency", 1));
    let tapline = fixture.run(&[]).await;
    tapline.get(&format!("{path}?hold=never")).await.assert_router_error(504, "function_timeout");
    let stuck = fixture.probe.pods("f")[0];
    assert_ne!(tapline.call(&path).await.pod, stuck);
    stuck.until_ended().await;
}

#[tokio::test]
async fn a_cold_start_counts_toward_neither_function_timeout_nor_queue_timeout() {
    let fixture = Fixture::new();
    let slow = fixture.specs.apply(&Function::new("slow").with("functionTimeout", 1).code("load_gate", "load"));
    let timer = fixture.specs.apply(&Function::new("timer").with("functionTimeout", 2));
    let tapline = fixture.run(&["--queue-timeout", "500ms"]).await;
    let cold = tapline.get(&slow).start();
    tapline.until_function("slow", "a starting pod", |listed| listed.starting_pods == 1).await;

    assert_eq!(tapline.get(&format!("{timer}?hold=never")).await.status, 504);
    fixture.probe.open("load");
    cold.reply().await.ok();
}

#[tokio::test]
async fn an_unread_body_is_read_off_or_else_the_answer_says_that_the_connection_ends() {
    let fixture = Fixture::new();
    let broken = fixture.specs.apply(&Function::new("broken").code("load_error", "no"));
    let tapline = fixture.run(&[]).await;
    for (path, status) in [(&*broken, " 500 "), ("/none", " 404 ")] {
        let head = |headers: &str| format!("POST {path} HTTP/1.1\r\nHost: a\r\n{headers}\r\n\r\n");
        let mut connection = RawConnection::open(tapline.router_address(), "").await;
        for _ in 0..2 {
            connection.send(head("Content-Length: 200000")).await;
            let (answer, _) = connection.response().await;
            assert!(answer.contains(status) && !answer.contains("connection: close"), "{answer}");
            connection.send("x".repeat(200_000)).await;
        }
        for headers in
            ["Content-Length: 300000", "Transfer-Encoding: chunked", "Content-Length: 1\r\nExpect: 100-continue"]
        {
            let answer = RawConnection::open(tapline.router_address(), &head(headers)).await.head().await;
            assert!(answer.contains(status) && answer.contains("connection: close"), "{answer}");
        }
        // A client that reads only after it has sent everything still gets its answer.
        connection.send(head("Content-Length: 20000000") + &"x".repeat(20_000_000)).await;
        assert!(connection.head().await.contains(status));
    }
}

#[tokio::test]
async fn an_asynchronous_call_is_stored_unless_fissions_dispatcher_delivers_it() {
    let fixture = Fixture::new();
    let function = Function::new("f");
    let internal = fixture.specs.apply(&function);
    fixture.specs.route(&[Trigger::url("/f", &function)]);
    let tapline = fixture.run(&[]).await;
    let call = |path| tapline.get(path).header("x-fission-invoke-mode", "Async");
    for call in [call(&internal), call("/f"), call("/f").header("x-fission-invocation-id", "1")] {
        assert_eq!(call.await.status, 202);
    }
    call(&internal).header("x-fission-invocation-id", "1").await.ok();
}

#[tokio::test]
async fn a_cause_is_shown_only_if_operator_and_caller_both_ask() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::new("broken").code("load_error", "a traceback"));
    let mut executor = fixture.executor(&[]).await;
    let by_default = executor.add_router(&[]).await.get(&path).await;
    by_default.assert_router_error(500, "specialization_failed");
    assert!(!by_default.text().contains("a traceback"), "{by_default:?}");
    executor.process.until_logged("a traceback").await;

    for (is_debugging, is_structured) in [(false, true), (true, true), (true, false)] {
        let mut command = tapline();
        command.args(["router", "--executor", &executor.grpc_url()]);
        command.env("DEBUG_ENV", is_debugging.to_string()).env("ROUTER_STRUCTURED_ERRORS", is_structured.to_string());
        let router = Service::start(&mut command).await;
        let plain = router.get(&path).await;
        let asked = router.get(&path).header("x-fission-debug", "true").await;
        assert_eq!([&plain, &asked].map(|reply| reply.text().contains("a traceback")), [false, is_debugging]);
        if is_structured {
            plain.assert_router_error(500, "specialization_failed");
        } else {
            assert_eq!((plain.status, &*plain.text()), (500, "error sending request to function"));
        }
    }
}

#[tokio::test]
async fn the_version_is_in_the_shape_that_the_fission_cli_reads() {
    let fixture = Fixture::new();
    let function = Function::new("site");
    fixture.specs.apply(&function);
    fixture.specs.route(&[Trigger::prefix("/", &function)]);
    let own = concat!("tapline-", env!("CARGO_PKG_VERSION"));
    for (flags, expected) in [(&[][..], own), (&["--reported-version=v1.22.0"], "v1.22.0")] {
        let reply = fixture.run(flags).await.get("/_version").await;
        assert_eq!(reply.header("content-type"), Some("application/json; charset=utf-8"));
        assert_eq!(reply.json()["Build"]["Version"], expected);
        reply.json()["ServerTime"]["CurrentTime"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    }
}

#[tokio::test]
async fn probes_wrong_methods_and_unclean_paths_are_answered_by_the_router() {
    let fixture = Fixture::new();
    let function = Function::new("f");
    fixture.specs.apply(&function);
    fixture.specs.route(&[Trigger::url("/f", &function)]);
    let tapline = fixture.run(&[]).await;
    for (method, path, status) in [
        ("HEAD", "/router-healthz", 200),
        ("HEAD", "/readyz", 200),
        ("OPTIONS", "*", 200),
        ("PUT", "/f", 405),
        ("get", "/f", 405),
    ] {
        let reply = tapline.request(method, path).header("x-fission-request-id", "mine").await;
        assert_eq!((reply.status, &*reply.text(), reply.header("x-fission-request-id")), (status, "", Some("mine")));
    }
    for (path, marker) in [("/fission-function/f:alias", Some("1")), ("/fission-function/other", None)] {
        let missing = tapline.get(path).await;
        assert_eq!((missing.status, missing.header("x-fission-route-miss")), (404, marker));
    }
    let moved = RawConnection::open(tapline.router_address(), "GET //f?\"a\" HTTP/1.0\r\n\r\n").await.head().await;
    assert!(moved.contains(" 301 ") && moved.contains("location: /f?\"a\"\r\n"), "{moved}");
}
