//! Reloads a folder when its files change.

use std::{collections::HashSet, path::PathBuf};

use tokio::sync::mpsc;

use super::{loader::Loader, watch_set::ChangedPaths, watcher::Watcher};
use crate::catalog::{Change, Problem, Severity};

/// How many times one reload scans again because it has begun to watch more folders.
const MAX_RESCANS: usize = 8;

pub(super) fn run(mut loader: Loader, batches: &mpsc::Sender<Vec<Change>>) {
    let mut watcher = Watcher::new();
    let mut log = ProblemLog::default();
    let mut changed_paths = ChangedPaths::Everything;
    let mut is_first = true;
    loop {
        // A change between a folder's scan and the start of its watch raises no event, so scan such folders again.
        for _ in 0..MAX_RESCANS {
            loader.reload(&changed_paths);
            changed_paths = watcher.follow(loader.watch_set());
            if changed_paths.is_nothing() {
                break;
            }
        }
        let changes = loader.take_changes();
        // The first time, problems are logged before "Ready" is printed. Later, changes are sent first, for speed.
        if is_first {
            log.report(loader.problems());
        }
        if (is_first || !changes.is_empty()) && batches.blocking_send(changes).is_err() {
            return;
        }
        if !std::mem::take(&mut is_first) {
            log.report(loader.problems());
        }
        while changed_paths.is_nothing() {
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
