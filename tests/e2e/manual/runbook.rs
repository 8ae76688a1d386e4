//! Takes the grpcurl commands from docs/operations.md, and runs them with bash.

use std::{collections::BTreeMap, fs, net::SocketAddr, process::Command};

use serde_json::Value;
use tempfile::TempDir;

use crate::harness::{Call, Fixture, Function, Probe, Process, eventually, repository, run_ok};

const SECTION: &str = "Ask the executor with grpcurl";
const LAPTOP: &str = "On a laptop";
pub const CHART: &str = "Through the chart's TLS";

/// The function that the page's commands ask about.
pub fn function() -> Function {
    Function::new("hello-python").with("concurrency", 2)
}

/// Runs the page's commands in bash, each after one of the page's two ways to connect.
pub struct RunbookShell {
    /// The commands, by their headings.
    not_yet_run: BTreeMap<String, String>,
    connect: String,
    variables: Vec<(&'static str, String)>,
    folder: TempDir,
}

impl RunbookShell {
    pub fn new(connect_heading: &str, variables: Vec<(&'static str, String)>) -> Self {
        let page = fs::read_to_string(repository().join("docs/operations.md")).unwrap();
        let mut not_yet_run = BTreeMap::new();
        let commands = page.split("\n## ").find(|part| part.starts_with(SECTION)).expect(SECTION);
        for section in commands.split("\n#") {
            let heading = section.lines().next().unwrap().trim_start_matches(['#', ' ']);
            for block in section.split("```sh\n").skip(1) {
                let earlier = not_yet_run.insert(heading.to_owned(), block.split_once("```").unwrap().0.to_owned());
                assert_eq!(earlier, None, "{heading} has two blocks");
            }
        }
        let connect = not_yet_run[connect_heading].clone();
        not_yet_run.retain(|heading, _| heading != LAPTOP && heading != CHART);
        Self { not_yet_run, connect, variables, folder: tempfile::tempdir().unwrap() }
    }

    fn command(&self, heading: &str) -> Command {
        let mut bash = Command::new("bash");
        // With `exec`, killing the process kills grpcurl and not only bash.
        bash.args(["-euc", &format!("{}exec {}", self.connect, self.not_yet_run[heading])]);
        bash.current_dir(&self.folder).envs(self.variables.iter().cloned());
        bash
    }

    /// Repeats the line until its answer has this value at this place.
    async fn ask(&mut self, heading: &str, pointer: &str, expected: impl Into<Value>) -> Value {
        let expected = expected.into();
        let what = format!("{expected} at {pointer} under {heading:?}");
        let answer = eventually(&what, async || {
            let answer: Value = serde_json::from_str(&run_ok(&mut self.command(heading)).await.stdout).unwrap();
            (answer.pointer(pointer) == Some(&expected)).then_some(answer)
        });
        let answer = answer.await;
        self.not_yet_run.remove(heading);
        answer
    }

    pub async fn run_every_command(mut self, router: SocketAddr, probe: &Probe) {
        // The other commands rewrite the certificate files, so the watcher gets a folder of its own.
        let elsewhere = tempfile::tempdir().unwrap();
        let mut watcher = Process::spawn(self.command("What is happening now?").current_dir(&elsewhere));
        self.not_yet_run.remove("What is happening now?");

        self.ask("Warm a function", "/function/pods", 2).await;
        let pods = self.ask("Why so many pods?", "/pods/1/reason/code", "warmed").await;
        let pod = pods["pods"][0]["pod"].as_str().unwrap();
        self.variables.push(("pod", pod.to_owned()));
        self.ask("Why were pods started earlier?", "/events/1/reason/code", "warmed").await;

        let held = [(); 3].map(|()| Call::new(router, "GET", &format!("{}?hold=gate", function().path())).start());
        probe.until_request("hello-python", 2).await;
        self.ask("Why does this request wait?", "/waiters/0/reason/code", "at_limit").await;
        let leases = self.ask("Who holds this pod?", "/leases/0/state", "LEASE_STATE_BUSY").await;
        assert_eq!((leases["leases"][0]["pod"].as_str(), leases["leases"].get(1)), (Some(pod), None));

        self.ask("Drain a pod", "/pod/state", "POD_STATE_DRAINING").await;
        probe.open("gate");
        for request in held {
            request.reply().await.ok();
        }
        watcher.until_logged(r#""code": "drained""#).await;
        assert_eq!(self.not_yet_run, BTreeMap::new(), "no test runs these lines");
    }
}

#[tokio::test]
#[ignore = "needs grpcurl"]
async fn every_line_works_on_a_laptop() {
    let fixture = Fixture::new();
    fixture.specs.apply(&function());
    let tapline = fixture.run(&[]).await;
    let shell = RunbookShell::new(LAPTOP, vec![("ADDRESS", tapline.grpc_address().to_string())]);
    shell.run_every_command(tapline.router_address(), &fixture.probe).await;
}
