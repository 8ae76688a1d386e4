//! The usual setup of a test: a spec folder, the probe runtime, and ways to start Tapline on them.

use std::process::Command;

use super::{Service, SpecFolder, probe::Probe, tapline};

pub struct Fixture {
    pub specs: SpecFolder,
    pub probe: Probe,
}

impl Fixture {
    pub fn new() -> Self {
        Self { specs: SpecFolder::new(), probe: Probe::new() }
    }

    /// `tapline run`: a router and an executor in one process.
    pub async fn run(&self, flags: &[&str]) -> Service {
        self.start(self.run_command().args(flags)).await
    }

    pub fn run_command(&self) -> Command {
        let mut command = tapline();
        command.arg("run").arg(self.specs.project());
        command
    }

    pub async fn executor(&self, flags: &[&str]) -> Service {
        self.start(tapline().args(["executor", "--specs"]).arg(self.specs.specs()).args(flags)).await
    }

    pub async fn start(&self, command: &mut Command) -> Service {
        Service::start(command.arg("--runtime").arg(format!("probe={}", self.probe.command()))).await
    }
}
