//! Programs that run in the background of a test, and are killed when it ends.

use std::{
    fs,
    io::Write,
    net::SocketAddr,
    process::{Child, Command, ExitStatus, Stdio},
    thread,
};

use regex::Regex;
use rustix::process::{Signal, kill_process, test_kill_process};
use serde::Deserialize;
use tempfile::NamedTempFile;

use super::{eventually, until};

const LINES_SHOWN_ON_FAILURE: usize = 80;

/// The id of any process, which need not be a child of the test.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct Pid(pub i32);

impl Pid {
    pub fn is_alive(self) -> bool {
        // An orphan stays a zombie where nothing reaps it, as in many containers.
        let is_zombie = fs::read_to_string(format!("/proc/{}/stat", self.0)).is_ok_and(|stat| stat.contains(") Z "));
        // A zombie's other threads may still hold its sockets open.
        let has_threads = || fs::read_dir(format!("/proc/{}/task", self.0)).is_ok_and(|threads| threads.count() > 1);
        (!is_zombie || has_threads()) && test_kill_process(rustix::process::Pid::from_raw(self.0).unwrap()).is_ok()
    }

    pub fn signal(self, signal: Signal) {
        kill_process(rustix::process::Pid::from_raw(self.0).unwrap(), signal).unwrap();
    }

    pub async fn until_ended(self) {
        until(&format!("process {} to end", self.0), async || !self.is_alive()).await;
    }
}

/// Dropping it kills it, and prints the end of its output if the test is failing.
pub struct Process {
    command_line: String,
    child: Child,
    /// Both stdout and stderr. A file, unlike a pipe, never makes the writer wait.
    log: NamedTempFile,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let log = tempfile::Builder::new().append(true).tempfile().unwrap();
        let writer = || log.as_file().try_clone().unwrap();
        let child = command.stdin(Stdio::piped()).stdout(writer()).stderr(writer()).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot run {}: {error}", command.get_program().display()));
        Self { command_line: format!("{command:?}"), child, log }
    }

    pub fn pid(&self) -> Pid {
        Pid(self.child.id() as i32)
    }

    /// The output so far, without a last line that is still unfinished.
    pub fn log(&self) -> String {
        let mut log = String::from_utf8_lossy(&fs::read(self.log.path()).unwrap()).into_owned();
        log.truncate(log.rfind('\n').map_or(0, |end| end + 1));
        log
    }

    /// Waits for the pattern in the output. Returns its first group, or without one the whole match.
    pub async fn until_logged(&mut self, pattern: &str) -> String {
        let regex = Regex::new(pattern).unwrap();
        eventually(&format!("{pattern:?} in the log"), async || {
            let exit = self.child.try_wait().unwrap();
            let log = self.log();
            let found = regex.captures(&log).and_then(|groups| groups.get(1).or(groups.get(0)));
            assert!(found.is_some() || exit.is_none(), "the process ended ({exit:?}) without logging {pattern:?}");
            found.map(|found| found.as_str().to_owned())
        })
        .await
    }

    /// Waits for the log line that gives the address of Tapline's listener of this name.
    pub async fn listener(&mut self, name: &str) -> SocketAddr {
        self.until_logged(&format!(r#"listening.*\bon\W+{name}\W+address(?:=|":")([^\s"]+)"#)).await.parse().unwrap()
    }

    /// Reads a memory figure, such as `VmHWM`, from `/proc/PID/status`.
    pub fn memory_kib(&self, field: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).expect(field);
        value.trim_end_matches("kB").trim().parse().unwrap()
    }

    /// Writes a line to the process's stdin.
    pub fn write_line(&mut self, line: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    pub fn signal(&mut self, signal: Signal) {
        // After the process has been reaped, its id may belong to another process.
        assert_eq!(self.child.try_wait().unwrap(), None, "the process has already ended");
        self.pid().signal(signal);
    }

    pub async fn exit(&mut self) -> ExitStatus {
        eventually("the process to end", async || self.child.try_wait().unwrap()).await
    }

    pub async fn kill(&mut self) {
        self.signal(Signal::KILL);
        self.exit().await;
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let last = &lines[lines.len().saturating_sub(LINES_SHOWN_ON_FAILURE)..];
            eprintln!("--- {}\n{}", self.command_line, last.join("\n"));
        }
    }
}
