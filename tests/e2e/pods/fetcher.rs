//! `tapline fetcher` as a process. The unit tests cover loading a function through it.

use std::{fs, net::SocketAddr, path::Path, process::Command};

use rustix::process::Signal;
use tokio::net::TcpListener;

use crate::harness::{Call, Process, run_to_end, tapline, with_timeout};

fn fetcher(state: &Path, key: &str) -> Command {
    let mut command = tapline();
    command.args(["fetcher", "--listen=0", "--loader-key", key, "--state"]).arg(state).env("TAPLINE_POD_UID", "uid-1");
    command
}

async fn start(state: &Path, runtime: &TcpListener) -> (Process, SocketAddr) {
    let runtime = format!("--runtime-address={}", runtime.local_addr().unwrap());
    let mut process = Process::spawn(fetcher(state, &"ab".repeat(32)).arg(runtime));
    let address = process.until_logged(r"on=fetcher address=(\S+)").await.parse().unwrap();
    (process, address)
}

#[tokio::test]
async fn a_generic_pods_fetcher_answers_probes_and_leaves_on_sigterm() {
    let state = tempfile::tempdir().unwrap();
    let runtime = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (mut process, address) = start(state.path(), &runtime).await;
    for path in ["/healthz", "/wsevent/start", "/wsevent/end", "/v1/hold"] {
        Call::new(address, "GET", path).start().reply().await.ok();
    }
    assert_eq!(Call::new(address, "POST", "/v1/order").body("{}").start().reply().await.status, 404);
    process.signal(Signal::TERM);
    assert!(process.exit().await.success());
    assert!(!process.log().contains("uid-1"));
}

#[tokio::test]
async fn a_specialized_pods_fetcher_stays_as_long_as_its_runtime() {
    let state = tempfile::tempdir().unwrap();
    let runtime = TcpListener::bind("127.0.0.1:0").await.unwrap();
    fs::write(state.path().join("ordered"), "").unwrap();
    let (mut process, address) = start(state.path(), &runtime).await;
    process.signal(Signal::TERM);
    for _ in 0..2 {
        with_timeout("the fetcher to look for its runtime", runtime.accept()).await.unwrap();
    }
    Call::new(address, "GET", "/wsevent/end").start().reply().await.ok();
    drop(runtime);
    assert!(process.exit().await.success());
}

#[tokio::test]
async fn a_bad_setting_is_named() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for (key, flag) in [("ab".to_owned(), "--loader-key"), ("ab".repeat(32), "--state")] {
        let output = run_to_end(&mut fetcher(file.path(), &key)).await;
        assert!(output.code != Some(0) && output.mentions(flag), "{}", output.stderr);
    }
}
