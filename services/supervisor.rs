//! Ends the process when a part of it has failed for good, so that a service is never left half alive.
//!
//! Start every task that the service cannot do without with [`spawn`] or [`critical`]. A task that serves one
//! connection or request needs neither, since its panic ends only that.

use std::{
    panic::{AssertUnwindSafe, resume_unwind},
    sync::OnceLock,
};

use futures_util::FutureExt;
use tokio::{sync::Notify, task::JoinHandle};

/// `/healthz` answers 503 once it has failed, and the command stops its service and exits with the cause.
pub(crate) static PROCESS: Supervisor = Supervisor::new();

pub(crate) struct Supervisor {
    failure: OnceLock<String>,
    has_failed: Notify,
}

impl Supervisor {
    pub const fn new() -> Self {
        Self { failure: OnceLock::new(), has_failed: Notify::const_new() }
    }

    /// The first cause is the one that is kept.
    pub fn fail(&self, cause: String) {
        self.failure.get_or_init(|| cause);
        self.has_failed.notify_waiters();
    }

    pub fn failure(&self) -> Option<&str> {
        self.failure.get().map(String::as_str)
    }

    pub async fn failed(&self) -> &str {
        loop {
            let notified = self.has_failed.notified();
            if let Some(cause) = self.failure() {
                return cause;
            }
            notified.await;
        }
    }

    pub fn critical<F: Future>(&self, name: &'static str, task: F) -> impl Future<Output = F::Output> {
        AssertUnwindSafe(task).catch_unwind().map(move |outcome| {
            outcome.unwrap_or_else(|panic| {
                self.fail(format!("the task {name:?} panicked"));
                resume_unwind(panic)
            })
        })
    }
}

/// Wraps a task so that its panic ends the process. It may still return or be aborted.
pub(crate) fn critical<F: Future>(name: &'static str, task: F) -> impl Future<Output = F::Output> {
    PROCESS.critical(name, task)
}

/// `tokio::spawn` for a [`critical`] task.
pub(crate) fn spawn<F>(name: &'static str, task: F) -> JoinHandle<F::Output>
where
    F: Future<Output: Send> + Send + 'static,
{
    tokio::spawn(critical(name, task))
}
