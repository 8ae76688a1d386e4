//! Watches the paths of a [`WatchSet`], and debounces their file events.
//!
//! Each folder is watched by itself, never recursively, so folders that no scan looked into cost nothing.

use std::{
    collections::BTreeSet,
    io,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc::{self, Receiver, SyncSender},
    },
    time::{Duration, Instant},
};

use notify::{Config, ErrorKind, Event, EventKindMask, PathOp, RecommendedWatcher, Watcher as _};

use super::watch_set::{ChangedPaths, WatchSet};

/// A save is often several steps, such as truncate and write. It is over after this long without an event.
const QUIET: Duration = Duration::from_millis(30);
/// The wait is longer for a file that is empty or missing, which is how the first step of a slow save leaves it.
const QUIET_WHILE_EMPTY: Duration = Duration::from_millis(250);
/// The longest that continuous events can delay a reload.
const MAX_DELAY: Duration = Duration::from_millis(500);
/// The longest `wait`, which is also the polling interval on a system that gives no events.
const POLL: Duration = Duration::from_millis(500);
const QUEUED_EVENTS: usize = 4_096;

pub(super) struct Watcher {
    notifier: Option<RecommendedWatcher>,
    /// Keeps the channel open, so that `wait` still blocks when there is no notifier.
    _sender: SyncSender<PathBuf>,
    paths: Receiver<PathBuf>,
    lost_events: Arc<AtomicBool>,
    watch_set: WatchSet,
    /// Includes the folders that refused a watch.
    watched: BTreeSet<PathBuf>,
    is_polling: bool,
}

impl Watcher {
    pub fn new() -> Self {
        let (sender, paths) = mpsc::sync_channel(QUEUED_EVENTS);
        let lost_events = Arc::new(AtomicBool::new(false));
        let queue = sender.clone();
        let lost = lost_events.clone();
        let handler = move |event: notify::Result<Event>| {
            let is_queued = event.is_ok_and(|event| {
                !event.need_rescan() && event.paths.into_iter().all(|path| queue.try_send(path).is_ok())
            });
            lost.fetch_or(!is_queued, Ordering::Relaxed);
        };
        // `CORE` leaves out opening and reading, or each reload would cause the next.
        let notifier = RecommendedWatcher::new(handler, Config::default().with_event_kinds(EventKindMask::CORE));
        Self {
            is_polling: notifier.as_ref().inspect_err(|error| warn_of_polling(error)).is_err(),
            notifier: notifier.ok(),
            _sender: sender,
            paths,
            lost_events,
            watch_set: WatchSet::default(),
            watched: BTreeSet::new(),
        }
    }

    /// Watches the folders of `watch_set` and no others. Returns those that were not watched before.
    pub fn follow(&mut self, watch_set: WatchSet) -> ChangedPaths {
        let unwanted = self.watched.extract_if(.., |folder| !watch_set.has_folder(folder));
        let mut operations: Vec<_> = unwanted.map(PathOp::unwatch).collect();
        let mut added = ChangedPaths::nothing();
        for folder in watch_set.folders() {
            if !self.watched.contains(folder) && folder.is_dir() {
                self.watched.insert(folder.clone());
                operations.push(PathOp::watch_non_recursive(folder));
                added.add(folder.clone());
            }
        }
        self.watch_set = watch_set;
        self.apply(operations);
        added
    }

    fn apply(&mut self, mut operations: Vec<PathOp>) {
        while let Some(notifier) = self.notifier.as_mut().filter(|_| !operations.is_empty()) {
            let Err(failure) = notifier.update_paths(operations) else { return };
            match failure.origin {
                Some(PathOp::Unwatch(_)) => {}
                Some(PathOp::Watch(folder, _)) if is_gone(&failure.source) => {
                    self.watched.remove(&folder);
                }
                _ if self.is_polling => {}
                _ => {
                    warn_of_polling(&failure.source);
                    self.is_polling = true;
                }
            }
            operations = failure.remaining;
        }
    }

    /// Waits for a burst of events to end and returns what changed. That is nothing if no event came within [`POLL`].
    pub fn wait(&mut self) -> ChangedPaths {
        let mut changed_paths = ChangedPaths::nothing();
        let mut deadline = Instant::now() + POLL;
        let mut latest = None;
        while let Some(path) =
            deadline.checked_duration_since(Instant::now()).and_then(|left| self.paths.recv_timeout(left).ok())
        {
            if self.watch_set.covers(&path) {
                let now = Instant::now();
                let is_empty = !path.metadata().is_ok_and(|file| file.len() > 0);
                let quiet = if is_empty { QUIET_WHILE_EMPTY } else { QUIET };
                deadline = (now + quiet).min(*latest.get_or_insert(now + MAX_DELAY));
                self.forget(&path);
                changed_paths.add(path);
            }
        }
        if self.lost_events.swap(false, Ordering::Relaxed) {
            self.forget(Path::new("/"));
            return ChangedPaths::Everything;
        }
        if self.is_polling { ChangedPaths::Everything } else { changed_paths }
    }

    /// Drops the watches at and below a changed path. A watch follows a folder and not its name, so it may be stale.
    fn forget(&mut self, path: &Path) {
        let below = self.watched.range(path.to_owned()..).take_while(|folder| folder.starts_with(path));
        let below: Vec<_> = below.cloned().collect();
        for folder in &below {
            self.watched.remove(folder);
        }
        self.apply(below.into_iter().map(PathOp::unwatch).collect());
    }
}

fn is_gone(error: &notify::Error) -> bool {
    match &error.kind {
        ErrorKind::Io(error) => error.kind() == io::ErrorKind::NotFound,
        kind => matches!(kind, ErrorKind::PathNotFound),
    }
}

fn warn_of_polling(error: &notify::Error) {
    tracing::warn!("cannot watch for changes, so files are checked every {POLL:?} instead: {error}");
}
