//! The log and the metrics port, when what is on their other side misbehaves.

use std::{
    io::{BufRead, BufReader, PipeReader},
    net::SocketAddr,
    process::Child,
};

use regex::Regex;
use rustix::process::{Signal, kill_process};
use tempfile::TempDir;

use crate::harness::{Call, Function, Process, Stage, Wire, eventually, in_time, tapline, until};

/// `tapline run`, with both its outputs on a pipe that is read only when the test says so.
struct Piped {
    child: Child,
    log: BufReader<PipeReader>,
    _scratch: TempDir,
}

impl Piped {
    fn start(stage: &Stage) -> Self {
        let (reader, writer) = std::io::pipe().unwrap();
        let scratch = tempfile::tempdir().unwrap();
        let mut command = stage.run_command();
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
    let stage = Stage::new();
    // More than the pipe and the queue hold together.
    let source = "def main():\n    for _ in range(600):\n        print('x' * 8000)\n    return 'done'\n";
    let path = stage.specs.apply(&Function::new("f").environment("python").source(source));
    let mut tapline = Piped::start(&stage);
    let router = tapline.address_of("router");
    let metrics = tapline.address_of("metrics");
    tapline.read_until("(Ready)");
    let call = async || in_time("an answer", Call::new(router, "GET", &path).into_future()).await.ok();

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
async fn the_metrics_port_takes_a_head_of_32_kib_and_no_more() {
    let stage = Stage::new();
    let executor = stage.executor(&[]).await;
    for (size, status) in [(32 << 10, "200"), ((32 << 10) + 1, "431"), (40 << 10, "431")] {
        let head = |padding: &str| format!("GET /healthz HTTP/1.1\r\nhost: a\r\nx: {padding}\r\n\r\n");
        let request = head(&"x".repeat(size - head("").len()));
        let answer = Wire::open(executor.metrics_address(), &request).await.head().await;
        assert!(answer.contains(&format!(" {status} ")), "{size}: {answer}");
    }
}

#[tokio::test]
async fn an_api_server_that_is_down_is_named_with_what_was_asked_of_it() {
    // Bound, so that nothing else takes the port, but not listening.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let config = serde_json::json!({
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test"}}],
        "clusters": [{"name": "test", "cluster": {"server": format!("http://{}", socket.local_addr().unwrap())}}],
    });
    let stage = Stage::new();
    stage.specs.write("kubeconfig", &config.to_string());
    let mut command = tapline();
    command.args(["check", "--cluster"]).env("KUBECONFIG", stage.specs.project().join("kubeconfig"));
    let mut check = Process::spawn(&mut command);
    assert_eq!(check.exit().await.code(), Some(1));
    let log = check.log();
    let expected =
        "error: cannot read Environments in all namespaces: the connection to the Kubernetes API server failed";
    assert!(log.starts_with(expected) && log.lines().count() == 1, "{log}");
}
