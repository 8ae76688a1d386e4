//! Starts every long-lived task, and ends the process if one of them fails, so that a service is never half alive.
//!
//! A task that serves one connection or request is spawned directly, since its panic affects nothing else.

use std::{
    io,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    thread,
    time::Duration,
};

use futures_util::FutureExt;
use tokio::{sync::SetOnce, task::JoinHandle, time::timeout};
use tokio_util::sync::CancellationToken;

/// How long a service that has failed may take to finish its requests and release its leader Lease.
const STOP_TIMEOUT: Duration = Duration::from_secs(30);

/// This process's supervisor. After a failure `/healthz` answers 503, and the process exits with the cause.
pub(crate) static PROCESS: Supervisor = Supervisor::new();

/// Spawns a task whose panic ends the process. The task may return, or be aborted, without that effect.
pub(crate) fn spawn<F: Future<Output: Send> + Send + 'static>(name: &'static str, task: F) -> JoinHandle<F::Output> {
    tokio::spawn(critical(name, task))
}

/// Supervises a task as [`spawn`] does, for a caller that spawns it into a `JoinSet` or another runtime.
pub(crate) fn critical<F: Future>(name: &'static str, task: F) -> impl Future<Output = F::Output> {
    PROCESS.critical(name, task)
}

/// Like [`spawn`], for work that blocks.
pub(crate) fn spawn_thread(name: &'static str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let supervised = move || PROCESS.fail_on_panic(name, catch_unwind(AssertUnwindSafe(work)));
    thread::Builder::new().name(name.to_owned()).spawn(supervised).map(drop)
}

pub(crate) struct Supervisor {
    failure: SetOnce<String>,
}

impl Supervisor {
    pub const fn new() -> Self {
        Self { failure: SetOnce::const_new() }
    }

    /// Records a failure that the process cannot recover from. Only the first cause is kept.
    pub fn fail(&self, cause: String) {
        let _ = self.failure.set(cause);
    }

    pub fn failure(&self) -> Option<&str> {
        self.failure.get().map(String::as_str)
    }

    /// Runs a service to its end. If a task fails first, cancels `stop`, waits for the service and returns the failure.
    pub async fn run(
        &self,
        service: impl Future<Output = anyhow::Result<()>> + Send + 'static,
        stop: &CancellationToken,
    ) -> anyhow::Result<()> {
        // The service is spawned so that it runs on a worker thread, where waking another task costs no system call.
        let mut service = tokio::spawn(service);
        let cause = tokio::select! {
            biased;
            cause = self.failure.wait() => cause,
            result = &mut service => return result?,
        };
        tracing::error!("stopping, since {cause}");
        stop.cancel();
        let _ = timeout(STOP_TIMEOUT, service).await;
        anyhow::bail!("{cause}")
    }

    fn critical<F: Future>(&self, name: &'static str, task: F) -> impl Future<Output = F::Output> {
        AssertUnwindSafe(task).catch_unwind().map(move |outcome| self.fail_on_panic(name, outcome))
    }

    fn fail_on_panic<T>(&self, name: &str, outcome: thread::Result<T>) -> T {
        outcome.unwrap_or_else(|panic| {
            self.fail(format!("the task {name:?} panicked"));
            resume_unwind(panic)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_panic_in_a_critical_task_stops_the_service_with_an_error() {
        static SUPERVISOR: Supervisor = Supervisor::new();
        tokio::spawn(SUPERVISOR.critical("returns", async {})).await.unwrap();
        let aborted = tokio::spawn(SUPERVISOR.critical("aborted", std::future::pending::<()>()));
        aborted.abort();
        aborted.await.unwrap_err();
        assert_eq!(SUPERVISOR.failure(), None);

        let stop = CancellationToken::new();
        let stopped = stop.clone().cancelled_owned();
        let service = async {
            tokio::spawn(SUPERVISOR.critical("pool", async { panic!("an injected panic") }));
            stopped.await;
            Ok(())
        };
        let error = SUPERVISOR.run(service, &stop).await.unwrap_err();
        assert_eq!(error.to_string(), r#"the task "pool" panicked"#);
        assert!(stop.is_cancelled());
    }
}
