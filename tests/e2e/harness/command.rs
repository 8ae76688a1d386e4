//! Runs a program to its end, and collects its output.

use std::{
    fmt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::LazyLock,
    time::Duration,
};

use serde_json::{Deserializer, Value};
use tokio::time::timeout;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(180);

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// The path of the real interpreter. `python3` is often a version manager's script, which is slow to start.
pub fn python() -> &'static Path {
    static PYTHON: LazyLock<PathBuf> = LazyLock::new(|| {
        let output = Command::new("python3").args(["-c", "import sys; print(sys.executable)"]).output();
        String::from_utf8(output.expect("the tests need python3").stdout).unwrap().trim_end().into()
    });
    &PYTHON
}

pub struct CommandOutput {
    /// `None` if a signal ended the program.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl CommandOutput {
    pub fn mentions(&self, text: &str) -> bool {
        self.stdout.contains(text) || self.stderr.contains(text)
    }

    /// The JSON documents in stdout.
    pub fn documents(&self) -> Vec<Value> {
        let documents = Deserializer::from_str(&self.stdout).into_iter().collect::<Result<_, _>>();
        documents.unwrap_or_else(|error| panic!("{error}: {self}"))
    }
}

impl fmt::Display for CommandOutput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "exit code {:?}\n{}{}", self.code, self.stdout, self.stderr)
    }
}

pub async fn run_to_end(command: &mut Command) -> CommandOutput {
    run_to_end_within(DEFAULT_TIMEOUT, command).await
}

/// Leaves an empty command in place of the given one, which therefore cannot be run again.
pub async fn run_to_end_within(limit: Duration, command: &mut Command) -> CommandOutput {
    let program = command.get_program().display().to_string();
    let mut command = tokio::process::Command::from(std::mem::replace(command, Command::new("")));
    let output = timeout(limit, command.stdin(Stdio::null()).kill_on_drop(true).output()).await;
    let output = output.unwrap_or_else(|_| panic!("{program} did not end"));
    let output = output.unwrap_or_else(|error| panic!("cannot run {program}: {error}"));
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    CommandOutput { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
}

pub async fn run_ok(command: &mut Command) -> CommandOutput {
    let line = format!("{command:?}");
    let output = run_to_end(command).await;
    assert_eq!(output.code, Some(0), "{line}: {output}");
    output
}
