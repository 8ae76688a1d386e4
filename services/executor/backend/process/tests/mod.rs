//! The back end against real processes. This file holds what the tests share.

mod contract;
mod lifetime;
mod pools;
mod starting;

use std::{fs, net::SocketAddr, num::NonZeroU32, path::PathBuf};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::*;
use crate::{
    contract::{Limits, Revision},
    fetcher::testing::{environment, literal, meta},
};

const TIMEOUT: Duration = Duration::from_secs(30);
/// Runs `runtime.py`.
const RUNTIME: &str = r#"exec python3 -c "$RUNTIME_SOURCE""#;
const ANSWERS_PID: &str = "main = os.getpid";

/// A back end whose environment `test` runs a command.
struct Fixture {
    backend: ProcessBackend,
    environment: Environment,
    /// The workers know it as `NOTES`.
    notes: TempDir,
}

impl Fixture {
    fn new(command: &str, pool_size: u32) -> Self {
        let notes = tempfile::tempdir().unwrap();
        let mut environment = Environment { pool_size, ..environment("test") };
        let variables = [("NOTES", notes.path().to_str().unwrap()), ("RUNTIME_SOURCE", include_str!("runtime.py"))];
        environment.variables.0.extend(variables.map(|(name, value)| (name.into(), value.into())));
        let backend =
            ProcessBackend::new(Settings { runtimes: [("test".into(), command.into())].into(), ..Settings::default() })
                .unwrap();
        backend.set_environment(Arc::new(environment.clone()));
        Self { backend, environment, notes }
    }

    fn change(&mut self, change: impl FnOnce(&mut Environment)) {
        change(&mut self.environment);
        self.backend.set_environment(Arc::new(self.environment.clone()));
    }

    fn code(&self, python: &str) -> Code {
        literal(self.environment.clone(), python.to_owned())
    }

    fn start(&self, python: &str) -> BoxFuture<'static, Result<StartedPod, StartError>> {
        self.backend.start(config(TIMEOUT), self.code(python), Default::default())
    }

    fn note(&self, name: &str) -> PathBuf {
        self.notes.path().join(name)
    }

    /// Every runtime that ever listened.
    fn spawned(&self) -> Vec<i32> {
        let notes = fs::read_dir(self.notes.path()).unwrap();
        notes.filter_map(|note| note.unwrap().file_name().to_str()?.parse().ok()).collect()
    }

    async fn until_alive(&self, count: usize) -> Vec<i32> {
        let alive = || self.spawned().into_iter().filter(|pid| is_alive(*pid)).collect::<Vec<_>>();
        until(&format!("{count} runtimes are alive"), || alive().len() == count).await;
        alive()
    }
}

fn config(specialization_timeout: Duration) -> Arc<FunctionConfig> {
    let limits = Limits {
        kind: crate::testing::limits(NonZeroU32::MAX.get(), 1).kind,
        idle_timeout: TIMEOUT,
        function_timeout: TIMEOUT,
        streaming: None,
        specialization_timeout,
    };
    Arc::new(FunctionConfig { meta: meta("hello"), revision: Revision::new("1").unwrap(), limits, sticky: None })
}

pub(super) async fn until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + TIMEOUT;
    while !condition() {
        assert!(Instant::now() < deadline, "waited in vain until {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// Sends the bytes of one request, and returns the head and the body of the answer.
pub(super) async fn exchange(address: SocketAddr, request: &[u8]) -> (String, String) {
    let mut stream = TcpStream::connect(address).await.unwrap();
    let mut answer = String::new();
    stream.write_all(request).await.unwrap();
    stream.read_to_string(&mut answer).await.unwrap();
    let (head, body) = answer.split_once("\r\n\r\n").unwrap();
    (head.into(), body.into())
}

async fn call(pod: &StartedPod) -> String {
    exchange(pod.endpoint.address, b"GET / HTTP/1.0\r\n\r\n").await.1
}

/// A zombie counts as dead: an orphan's may never be collected.
fn is_alive(pid: i32) -> bool {
    if cfg!(target_os = "linux") {
        return fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "));
    }
    rustix::process::test_kill_process(Pid::from_raw(pid).unwrap()).is_ok()
}

fn kill(pid: i32) {
    kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL).unwrap();
}

fn load_error(started: Result<StartedPod, StartError>) -> String {
    match started.map(|pod| pod.name) {
        Err(StartError::Load(reason)) => reason,
        other => panic!("expected a failure to load, got {other:?}"),
    }
}
