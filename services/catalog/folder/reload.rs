//! Reloads a folder when its files change.

use std::{collections::HashSet, path::PathBuf};

use anyhow::Context as _;
use tokio::sync::mpsc;

use super::{loader::SpecFolder, watch_set::ChangedPaths, watcher::Watcher};
use crate::{
    catalog::{Change, Problem, Severity},
    supervisor,
};

/// How many batches may wait for the receiver. While the queue is full, further edits merge into one batch.
const QUEUED_BATCHES: usize = 4;
/// How many times one reload scans again because it has begun to watch more folders.
const MAX_RESCANS: usize = 8;

impl SpecFolder {
    /// Sends all that the folder holds, even if that is nothing, and then each change, until the receiver is dropped.
    /// Each problem is logged when it first appears.
    pub fn watch(self) -> anyhow::Result<mpsc::Receiver<Vec<Change>>> {
        let (batches, receiver) = mpsc::channel(QUEUED_BATCHES);
        supervisor::spawn_thread("spec-folder", move || run(self, &batches))
            .context("cannot start watching the spec folder")?;
        Ok(receiver)
    }
}

fn run(mut folder: SpecFolder, batches: &mpsc::Sender<Vec<Change>>) {
    let mut watcher = Watcher::new();
    let mut log = ProblemLog::default();
    let mut changed_paths = ChangedPaths::Everything;
    let mut is_first = true;
    loop {
        // A change between a folder's scan and the start of its watch raises no event, so scan such folders again.
        for _ in 0..MAX_RESCANS {
            folder.reload(&changed_paths);
            changed_paths = watcher.follow(folder.watch_set());
            if changed_paths.is_nothing() {
                break;
            }
        }
        let mut changes = folder.store.take_changes();
        // What the folder holds at the start is no news.
        changes.splice(..0, folder.store.take_edits().into_iter().filter(|_| !is_first));
        // The first time, problems are logged before "Ready" is printed. Later, changes are sent first, for speed.
        if is_first {
            log.report(folder.problems());
        }
        if (is_first || !changes.is_empty()) && batches.blocking_send(changes).is_err() {
            return;
        }
        if !std::mem::take(&mut is_first) {
            log.report(folder.problems());
        }
        // The state folder is not watched, but looked at whenever a wait has ended.
        while changed_paths.is_nothing() && !folder.has_state_changed() {
            if batches.is_closed() {
                return;
            }
            changed_paths = watcher.wait();
        }
    }
}

/// Logs a problem once for as long as it lasts, even if edits move it to another line.
#[derive(Default)]
struct ProblemLog {
    current: HashSet<(PathBuf, String)>,
}

impl ProblemLog {
    fn report(&mut self, problems: Vec<Problem>) {
        for problem in self.newly_seen(problems) {
            match problem.severity {
                Severity::Error => tracing::error!("{problem}"),
                Severity::Warning => tracing::warn!("{problem}"),
            }
        }
    }

    fn newly_seen(&mut self, mut problems: Vec<Problem>) -> Vec<Problem> {
        let identity = |problem: &Problem| (problem.file.clone(), problem.message.clone());
        let before = std::mem::replace(&mut self.current, problems.iter().map(identity).collect());
        problems.retain(|problem| !before.contains(&identity(problem)));
        problems
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_problem_is_logged_again_only_after_it_was_fixed() {
        let at = |line| vec![Problem::new(Severity::Error, "a.yaml", Some(line), "broken")];
        let mut log = ProblemLog::default();
        assert_eq!(log.newly_seen(at(1)), at(1));
        assert_eq!(log.newly_seen(at(2)), []);
        assert_eq!(log.newly_seen(Vec::new()), []);
        assert_eq!(log.newly_seen(at(2)), at(2));
    }
}
