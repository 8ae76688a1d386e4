//! What the log says, and what happens when nobody reads it.

use std::{
    io::{BufRead, BufReader, PipeReader},
    net::SocketAddr,
    process::Child,
};

use regex::Regex;
use rustix::process::{Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use crate::harness::{ACCOUNT, Call, Fixture, Function, eventually, log_in, until, with_timeout};

/// `tapline run`, with both its outputs on a pipe that is read only when the test says so.
struct Piped {
    child: Child,
    log: BufReader<PipeReader>,
    _scratch: TempDir,
}

impl Piped {
    fn start(fixture: &Fixture) -> Self {
        let (reader, writer) = std::io::pipe().unwrap();
        let scratch = tempfile::tempdir().unwrap();
        let mut command = fixture.run_command();
        command.args(["--listen=0", "--grpc=0", "--metrics=0", "--access-log"]).env("TMPDIR", scratch.path());
        let child = command.stdout(writer.try_clone().unwrap()).stderr(writer).spawn().unwrap();
        Self { child, log: BufReader::new(reader), _scratch: scratch }
    }

    /// Reads up to the first line that matches, and returns the pattern's group.
    fn read_until(&mut self, pattern: &str) -> String {
        let regex = Regex::new(pattern).unwrap();
        let mut lines = (&mut self.log).lines().map(Result::unwrap);
        lines.find_map(|line| Some(regex.captures(&line)?[1].to_owned())).expect(pattern)
    }

    fn address_of(&mut self, listener: &str) -> SocketAddr {
        self.read_until(&format!(r"listening.*{listener}\W+address=(\S+)")).parse().unwrap()
    }
}

impl Drop for Piped {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[tokio::test]
async fn a_log_that_nobody_reads_stops_no_request_and_no_shutdown() {
    let fixture = Fixture::new();
    // More than the pipe and the queue hold together.
    let source = "def main():\n    for _ in range(600):\n        print('x' * 8000)\n    return 'done'\n";
    let path = fixture.specs.apply(&Function::new("f").environment("python").source(source));
    let mut tapline = Piped::start(&fixture);
    let router = tapline.address_of("router");
    let metrics = tapline.address_of("metrics");
    tapline.read_until("(Ready)");
    let call = async || with_timeout("an answer", Call::new(router, "GET", &path).into_future()).await.ok();

    assert_eq!(call().await, "done");
    let counted = Regex::new(r"\ntapline_log_lines_dropped_total [1-9]").unwrap();
    until("dropped lines", async || counted.is_match(&Call::new(metrics, "GET", "/metrics").await.ok())).await;
    tapline.read_until(r"([1-9]\d*) log lines were dropped");

    assert_eq!(call().await, "done");
    kill_process(rustix::process::Pid::from_child(&tapline.child), Signal::TERM).unwrap();
    let exit = eventually("the process to end", async || tapline.child.try_wait().unwrap()).await;
    assert_eq!(exit.code(), Some(0));
}

#[tokio::test]
async fn the_access_log_has_each_request_and_no_secret() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::new("site"));
    let mut command = fixture.run_command();
    command.args(["--auth", "--log-format=json"]).envs(ACCOUNT).env("DISPLAY_ACCESS_LOG", "true");
    let mut tapline = fixture.start(&mut command).await;
    let bearer = log_in(&tapline, "/auth/login").await;
    let call = |query| tapline.get(&format!("{path}/a%0Ab?{query}")).header("authorization", &bearer);
    call("key=sesame").header("x-fission-request-id", "\"quoted\"").await.ok();
    let abandoned = call("hold=never").start();
    fixture.probe.until_request("site", 2).await;
    abandoned.hang_up().await;
    tapline.process.until_logged(r#""status":499"#).await;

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
    let fixture = Fixture::new();
    let changed = [("ROUTER_ROUND_TRIP_MAX_RETRIES", "3"), ("FISSION_INTERNAL_AUTH_SECRET", "sesame")];
    let unchanged = [("ROUTER_UNTAP_SERVICE_TIMEOUT", "1h"), ("PPROF_ENABLED", "False"), ("KUBE_CLIENT_QPS", "200")];
    let tapline = fixture.start(fixture.run_command().envs(changed).envs(unchanged)).await;
    tapline.get("/unlogged").await;
    let log = tapline.process.log();
    assert!(changed.iter().all(|(name, _)| log.contains(&format!("{name} has no effect"))), "{log}");
    assert!(unchanged.iter().all(|(name, _)| !log.contains(name)), "{log}");
    assert!(!log.contains("sesame") && !log.contains("unlogged"), "{log}");
}
