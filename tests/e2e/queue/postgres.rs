//! A real PostgreSQL server, and the tests that need no more than that.

use std::{
    net::SocketAddr,
    os::unix::{fs::chown, process::CommandExt},
    process::Command,
};

use rustix::process::{Signal, geteuid};
use tempfile::TempDir;
use tokio::net::TcpSocket;

use super::{asynchronous, dead_letters, enqueue, status, timers::time_trigger, until_state};
use crate::harness::{Fixture, Function, Pid, Process, reserved_port, run_ok, run_to_end, tapline};

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65_534;
const PASSWORD: &str = "open-sesame";

pub struct Postgres {
    server: Option<Process>,
    folder: TempDir,
    address: SocketAddr,
    _port: TcpSocket,
}

impl Postgres {
    pub async fn new() -> Self {
        let (_port, address) = reserved_port();
        let mut postgres = Self { server: None, folder: tempfile::tempdir().unwrap(), address, _port };
        if geteuid().is_root() {
            chown(&postgres.folder, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        std::fs::write(postgres.folder.path().join("password"), PASSWORD).unwrap();
        let flags = ["--username=tapline", "--pwfile=password", "--auth=scram-sha-256", "--no-sync"];
        run_ok(postgres.program("initdb").args(flags)).await;
        postgres.start().await;
        postgres
    }

    pub fn url(&self) -> String {
        format!("postgres://tapline:{PASSWORD}@{}/postgres", self.address)
    }

    fn program(&self, name: &str) -> Command {
        let mut command = Command::new(which::which(name).expect(name));
        command.current_dir(&self.folder).env("PGDATA", self.folder.path().join("data"));
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    pub async fn start(&mut self) {
        let port = format!("--port={}", self.address.port());
        let flags = ["--listen_addresses=127.0.0.1", "--unix_socket_directories=", "--lc_messages=C", &port];
        let server = self.server.insert(Process::spawn(self.program("postgres").args(flags)));
        server.until_logged("ready to accept connections").await;
    }

    /// Kills the server and all of its processes, which gives none of them time to write.
    pub async fn kill(&mut self) {
        let mut server = self.server.take().unwrap();
        server.signal(Signal::STOP);
        let Pid(pid) = server.pid();
        let children = std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
        let children = Vec::from_iter(children.split_whitespace().map(|child| Pid(child.parse().unwrap())));
        children.iter().for_each(|child| child.signal(Signal::KILL));
        server.kill().await;
        for child in children {
            child.until_ended().await;
        }
    }
}

impl Drop for Postgres {
    /// A server that is killed leaves its shared memory behind.
    fn drop(&mut self) {
        let _ = self.program("pg_ctl").args(["stop", "--mode=immediate"]).output();
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn it_holds_dead_letters_and_timers_and_may_go_away_for_a_while() {
    let mut postgres = Postgres::new().await;
    let fixture = dead_letters::fixture();
    fixture.specs.apply(&Function::new("tick"));
    let path = fixture.specs.apply(&Function::new("held"));
    fixture.specs.write_objects("timers", &[time_trigger("tick", "* * * * * *", "tick", "")]);
    let service = fixture.start(fixture.run_command().env("TAPLINE_STORE", postgres.url())).await;
    dead_letters::assert_commands_work(&fixture, &service).await;
    let keyed =
        async || asynchronous(service.post(&format!("{path}?hold=gate"))).header("x-fission-dedup-key", "k").await;
    let held = super::location(&keyed().await);
    assert_eq!(super::location(&keyed().await), held);
    fixture.probe.until_request("held", 1).await;

    postgres.kill().await;
    fixture.probe.open("gate");
    assert_eq!(asynchronous(service.post(&path)).await.status, 503);
    assert_eq!(service.gauge("tapline_store_up").await, 0);
    let report = status(&service).await;
    assert!(report["store"]["error"].is_string(), "{report}");
    service.call("/f").await;

    let firings = fixture.probe.calls("tick").len();
    postgres.start().await;
    assert_eq!(until_state(&service, &held, "succeeded").await["attempts"], 1);
    until_state(&service, &enqueue(&service, &path).await, "succeeded").await;
    fixture.probe.until_request("tick", firings + 2).await;
    assert!(!service.process.log().contains(PASSWORD) && !report.to_string().contains(PASSWORD));
}

#[tokio::test]
async fn a_wrong_url_is_refused_without_being_shown() {
    let fixture = Fixture::new();
    let mut run = tapline();
    run.arg("run").arg(fixture.specs.project()).args(["--listen=0", "--grpc=0", "--metrics=0"]);
    let output = run_to_end(run.env("TAPLINE_STORE", format!("mysql://me:{PASSWORD}@db/jobs"))).await;
    assert!(output.code == Some(1) && output.mentions("--store") && !output.mentions(PASSWORD), "{output}");
}
