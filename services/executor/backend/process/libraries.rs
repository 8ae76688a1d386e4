//! Installs the libraries that a built-in host needs before it starts, such as Express.
//!
//! The work is done by a script beside each host, since only the interpreter knows what it already has. The hosts use
//! the same code themselves, to install Flask when a function first imports it.

use std::{
    collections::HashMap,
    io,
    path::{Path, PathBuf},
    process::Stdio,
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
    time::{Instant, timeout},
};

use crate::subprocess::Group;

const INSTALL_TIMEOUT: Duration = Duration::from_secs(15 * 60);
/// How long a failure is reported without another try, so that the workers of a pool do not each repeat it.
const FAILURE_KEPT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(super) enum InstallError {
    /// The installer's own line, which says what to install by hand.
    #[error("{0}")]
    Failed(String),
    #[error("cannot run the installer of the host's libraries: {0}")]
    NotRun(String),
    #[error("the host's libraries were not installed within {} minutes", INSTALL_TIMEOUT.as_secs() / 60)]
    TimedOut,
}

/// The folder of each library, in the order asked for.
type Outcome = Result<Vec<PathBuf>, InstallError>;
type LastRun = tokio::sync::Mutex<Option<(Outcome, Instant)>>;

#[derive(Default)]
pub(crate) struct Libraries {
    /// Without it, the hosts have only what the project or the interpreter has.
    cache: Option<PathBuf>,
    /// By the installer's command line.
    runs: Mutex<HashMap<Vec<PathBuf>, Arc<LastRun>>>,
}

impl Libraries {
    /// Functions that need no library must run even if there is no cache, so that is only a warning.
    pub fn in_cache() -> Self {
        let cache = crate::cache::folder("libraries");
        let cache = cache.inspect_err(|error| tracing::warn!("no library can be installed: {error}")).ok();
        Self { cache, ..Self::default() }
    }

    pub(super) fn cache(&self) -> Option<&Path> {
        self.cache.as_deref()
    }

    /// Runs the installer unless it has already succeeded. Callers that come meanwhile share its outcome.
    pub(super) async fn provide(&self, installer: Command) -> Outcome {
        let command = installer.as_std();
        let words = [command.get_program()].into_iter().chain(command.get_args()).map(PathBuf::from).collect();
        let last_run = self.runs.lock().entry(words).or_default().clone();
        let mut last_run = last_run.lock().await;
        let is_current = |(outcome, ended): &&(Outcome, Instant)| match outcome {
            Ok(folders) => folders.iter().all(|folder| folder.is_dir()),
            Err(_) => ended.elapsed() < FAILURE_KEPT,
        };
        if let Some((outcome, _)) = last_run.as_ref().filter(is_current) {
            return outcome.clone();
        }
        let outcome = timeout(INSTALL_TIMEOUT, run(installer)).await.unwrap_or(Err(InstallError::TimedOut));
        *last_run = Some((outcome.clone(), Instant::now()));
        outcome
    }
}

/// An installer reports progress on stderr. On stdout it prints the folders, or why it failed.
async fn run(mut installer: Command) -> Outcome {
    let not_run = |error: io::Error| InstallError::NotRun(error.to_string());
    let group = Group::new().await.map_err(not_run)?;
    installer.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = group.spawn(&mut installer).map_err(not_run)?;
    let mut last_line = String::new();
    if let Some(progress) = child.stderr.take() {
        let mut lines = BufReader::new(progress).lines();
        while let Ok(Some(line)) = lines.next_line().await {
            tracing::info!("{line}");
            last_line = line;
        }
    }
    let output = child.wait_with_output().await.map_err(not_run)?;
    let printed = String::from_utf8_lossy(&output.stdout);
    match printed.trim_end() {
        folders if output.status.success() => Ok(folders.lines().map(PathBuf::from).collect()),
        "" => Err(InstallError::NotRun(format!("{last_line} ({})", output.status))),
        advice => Err(InstallError::Failed(advice.into())),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use futures_util::future::join_all;

    use super::*;

    /// An installer that notes each of its runs in `folder`.
    fn installer(folder: &Path, script: &str) -> Command {
        let mut command = Command::new("/bin/sh");
        command.arg("-c").arg(format!("printf x >> runs; {script}")).current_dir(folder);
        command
    }

    #[tokio::test]
    async fn workers_share_one_installation_for_as_long_as_its_folder_exists() {
        let folder = tempfile::tempdir().unwrap();
        let library = folder.path().join("library");
        let script = format!("mkdir library; echo '{}'", library.display());
        let libraries = Libraries::default();
        let provide = || libraries.provide(installer(folder.path(), &script));
        assert_eq!(join_all([provide(), provide(), provide()]).await, vec![Ok(vec![library.clone()]); 3]);
        fs::remove_dir(&library).unwrap();
        assert_eq!(provide().await, Ok(vec![library]));
        assert_eq!(fs::read_to_string(folder.path().join("runs")).unwrap(), "xx");
    }

    #[tokio::test]
    async fn a_failure_is_shared_and_later_tried_again() {
        let folder = tempfile::tempdir().unwrap();
        let libraries = Libraries::default();
        let provide = || libraries.provide(installer(folder.path(), "echo install it; exit 1"));
        assert_eq!(join_all([provide(), provide()]).await, vec![Err(InstallError::Failed("install it".into())); 2]);
        for last_run in libraries.runs.lock().values() {
            last_run.try_lock().unwrap().as_mut().unwrap().1 -= FAILURE_KEPT;
        }
        provide().await.unwrap_err();
        assert_eq!(fs::read_to_string(folder.path().join("runs")).unwrap(), "xx");
    }
}
