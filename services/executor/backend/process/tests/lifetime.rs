//! How workers end, with their children and their folders.

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, BufReader};

use super::*;

/// It and its child both ignore SIGTERM.
const STUBBORN: &str = "import signal, subprocess
signal.signal(signal.SIGTERM, signal.SIG_IGN)
child = subprocess.Popen(['sleep', '600'])
main = lambda: f\"{os.getpid()} {child.pid} {Path(os.environ['USERFUNCVOL']).parent}\"";

/// What a worker that loaded [`STUBBORN`] could leave behind.
struct Traces {
    pids: [i32; 2],
    home: PathBuf,
}

impl Traces {
    fn parse(answer: &str) -> Self {
        let words: Vec<_> = answer.splitn(3, ' ').collect();
        let traces = Self { pids: [words[0].parse().unwrap(), words[1].parse().unwrap()], home: words[2].into() };
        assert!(traces.pids.into_iter().all(is_alive) && traces.home.exists());
        traces
    }

    async fn until_gone(&self) {
        until("the worker and its child are dead", || !self.pids.into_iter().any(is_alive)).await;
        until("the worker's folder is removed", || !self.home.exists()).await;
    }
}

#[tokio::test]
async fn retiring_kills_after_the_grace_period() {
    let fixture = Fixture::new(RUNTIME, 0);
    let pod = fixture.start(STUBBORN).await.unwrap();
    let traces = Traces::parse(&call(&pod).await);
    let began = Instant::now();
    let grace = Duration::from_millis(400);
    fixture.backend.retire(&pod.name, Duration::MAX);
    fixture.backend.retire(&pod.name, grace);
    fixture.backend.retire(&pod.name, Duration::MAX);
    assert_eq!(timeout_at(began + TIMEOUT, pod.gone).await.unwrap(), "the worker was retired");
    assert!(began.elapsed() >= grace);
    traces.until_gone().await;
    until("the pod is forgotten", || fixture.backend.0.specialized.lock().is_empty()).await;
}

#[tokio::test]
async fn a_runtime_below_a_shell_gets_sigterm_at_once_and_time_to_finish() {
    let fixture = Fixture::new(r#"python3 -c "$RUNTIME_SOURCE"; echo ended"#, 0);
    let python = "import signal, time
def finish(*_):
    time.sleep(0.3)
    Path(os.environ['NOTES'], 'finished').touch()
    os._exit(0)
signal.signal(signal.SIGTERM, finish)";
    let pod = fixture.start(python).await.unwrap();
    fixture.backend.retire(&pod.name, 10 * TIMEOUT);
    tokio::time::timeout(TIMEOUT, pod.gone).await.unwrap();
    assert!(fixture.note("finished").exists());
}

#[tokio::test]
async fn a_worker_that_dies_is_reported_and_takes_its_children_along() {
    let fixture = Fixture::new(RUNTIME, 0);
    let pod = fixture.start(STUBBORN).await.unwrap();
    let traces = Traces::parse(&call(&pod).await);
    kill(traces.pids[0]);
    assert_eq!(pod.gone.await, "the runtime ended (signal: 9 (SIGKILL))");
    traces.until_gone().await;
}

#[tokio::test]
async fn shutdown_leaves_nothing() {
    let fixture = Fixture::new(RUNTIME, 1);
    let traces = Traces::parse(&call(&fixture.start(STUBBORN).await.unwrap()).await);
    let workers = fixture.until_alive(2).await;
    fixture.backend.shutdown().await;
    assert!(!workers.into_iter().any(is_alive));
    assert!(!fixture.backend.0.scratch.path.exists());
    traces.until_gone().await;
    assert!(fixture.start(ANSWERS_PID).await.is_err());
}

/// The test runs itself again as the owner, which reports on its workers and then waits to be killed.
#[tokio::test]
async fn nothing_outlives_an_owner_that_is_killed() {
    const ROLE: &str = "TAPLINE_TEST_OWNER";
    const MARK: &str = "worker: ";
    if std::env::var_os(ROLE).is_some() {
        let fixture = Fixture::new(RUNTIME, 0);
        let inherits = fixture.start(&format!("main = lambda: '{ROLE}' in os.environ")).await.unwrap();
        assert_eq!(call(&inherits).await, "False");
        for python in [STUBBORN.to_owned(), format!("os.setpgid(0, 0)\n{STUBBORN}")] {
            let pod = fixture.start(&python).await.unwrap();
            println!("{MARK}{}", call(&pod).await);
        }
        return tokio::time::sleep(TIMEOUT).await;
    }

    let temp = tempfile::tempdir().unwrap();
    let (_, module) = module_path!().split_once("::").unwrap();
    let mut owner = tokio::process::Command::new(std::env::current_exe().unwrap())
        .args(["--exact", &format!("{module}::nothing_outlives_an_owner_that_is_killed"), "--nocapture"])
        .env(ROLE, "1")
        .env("TMPDIR", temp.path())
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(owner.stdout.take().unwrap()).lines();
    let mut workers = Vec::new();
    while workers.len() < 2 {
        let line = lines.next_line().await.unwrap().expect("the owner failed");
        workers.extend(line.split_once(MARK).map(|(_, answer)| Traces::parse(answer)));
    }

    owner.kill().await.unwrap();
    for traces in workers {
        traces.until_gone().await;
        until("the scratch folder is removed", || !traces.home.parent().unwrap().exists()).await;
    }
}
