//! What the router tells callers and operators about itself.

use serde_json::Value;

use crate::{
    auth::{ACCOUNT, log_in},
    harness::{Function, Service, Stage, Trigger, tapline},
};

#[tokio::test]
async fn the_version_is_in_the_shape_that_the_fission_cli_reads() {
    let stage = Stage::new();
    let function = Function::new("site");
    stage.specs.apply(&function);
    stage.specs.route(&[Trigger::prefix("/", &function)]);
    let own = concat!("tapline-", env!("CARGO_PKG_VERSION"));
    for (flags, expected) in [(&[][..], own), (&["--reported-version=v1.22.0"], "v1.22.0")] {
        let reply = stage.run(flags).await.get("/_version").await;
        assert_eq!(reply.header("content-type"), Some("application/json; charset=utf-8"));
        assert_eq!(reply.json()["Build"]["Version"], expected);
        reply.json()["ServerTime"]["CurrentTime"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    }
}

#[tokio::test]
async fn responses_gain_the_security_headers_unless_they_are_off() {
    let stage = Stage::new();
    let path = stage.specs.apply(&Function::new("site"));
    let tapline = stage.run(&[]).await;
    for (target, vary) in [
        ("/absent".to_owned(), &["Origin"][..]),
        (format!("{path}?header=Vary:Accept"), &["Accept", "Origin"]),
        (format!("{path}?header=Vary:Accept,origin"), &["Accept,origin"]),
    ] {
        let reply = tapline.get(&target).await;
        assert_eq!(reply.header("x-content-type-options"), Some("nosniff"));
        assert_eq!(reply.headers.get_all("vary").iter().collect::<Vec<_>>(), vary);
    }
    let reply = stage.run(&["--security-headers=false"]).await.get(&path).await;
    assert_eq!((reply.header("x-content-type-options"), reply.header("vary")), (None, None));
}

#[tokio::test]
async fn a_cause_is_shown_only_if_operator_and_caller_both_ask() {
    let stage = Stage::new();
    let path = stage.specs.apply(&Function::new("broken").code("load_error", "a traceback"));
    let executor = stage.executor(&[]).await;
    for (is_debugging, is_structured) in [(false, true), (true, true), (true, false)] {
        let mut command = tapline();
        command.args(["router", "--executor", &executor.grpc_url()]);
        command.env("DEBUG_ENV", is_debugging.to_string()).env("ROUTER_STRUCTURED_ERRORS", is_structured.to_string());
        let router = Service::start(&mut command).await;
        let plain = router.get(&path).await;
        let asked = router.get(&path).header("x-fission-debug", "true").await;
        assert_eq!([&plain, &asked].map(|reply| reply.text().contains("a traceback")), [false, is_debugging]);
        if is_structured {
            plain.assert_refusal(500, "specialization_failed");
        } else {
            assert_eq!((plain.status, &*plain.text()), (500, "error sending request to function"));
        }
    }
}

#[tokio::test]
async fn the_access_log_has_each_request_and_no_secret() {
    let stage = Stage::new();
    let path = stage.specs.apply(&Function::new("site"));
    let mut command = stage.run_command();
    command.args(["--auth", "--log-format=json"]).envs(ACCOUNT).env("DISPLAY_ACCESS_LOG", "true");
    let mut tapline = stage.start(&mut command).await;
    let bearer = log_in(&tapline, "/auth/login").await;
    let call = |query| tapline.get(&format!("{path}/a%0Ab?{query}")).header("authorization", &bearer);
    call("key=sesame").header("x-fission-request-id", "\"quoted\"").await.ok();
    let abandoned = call("hold=never").start();
    stage.probe.arrival("site", 2).await;
    abandoned.hang_up().await;
    tapline.process.logged(r#""status":499"#).await;

    let log = tapline.process.log();
    assert!(!log.contains("sesame") && !log.contains(bearer.rsplit('.').next().unwrap()), "{log}");
    let lines = log.lines().map(|line| serde_json::from_str::<Value>(line).expect(line));
    let lines: Vec<_> = lines.filter(|line| line["target"] == "access").collect();
    assert_eq!(lines.iter().map(|line| &line["status"]).collect::<Vec<_>>(), [201, 200, 499]);
    assert_eq!(
        ["peer", "method", "path", "function", "request"].map(|field| lines[1][field].as_str().unwrap()),
        ["127.0.0.1", "GET", "/fission-function/site/a%0Ab", "default/site", "\"quoted\""]
    );
}

#[tokio::test]
async fn a_variable_without_effect_is_named_at_the_start() {
    let stage = Stage::new();
    let changed = [("ROUTER_ROUND_TRIP_MAX_RETRIES", "3"), ("FISSION_INTERNAL_AUTH_SECRET", "sesame")];
    let unchanged = [("ROUTER_UNTAP_SERVICE_TIMEOUT", "1h"), ("PPROF_ENABLED", "False"), ("KUBE_CLIENT_QPS", "200")];
    let tapline = stage.start(stage.run_command().envs(changed).envs(unchanged)).await;
    tapline.get("/unlogged").await;
    let log = tapline.process.log();
    assert!(changed.iter().all(|(name, _)| log.contains(&format!("{name} has no effect"))), "{log}");
    assert!(unchanged.iter().all(|(name, _)| !log.contains(name)), "{log}");
    assert!(!log.contains("sesame") && !log.contains("unlogged"), "{log}");
}
