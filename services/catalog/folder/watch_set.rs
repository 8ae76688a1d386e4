//! Records the paths that a scan looked at. Only those are watched, and only a change to one of them causes a rescan.

use std::{
    collections::{HashMap, HashSet},
    ffi::OsString,
    fs::Metadata,
    io,
    os::unix::fs::MetadataExt as _,
    path::{Path, PathBuf},
};

use glob::Pattern;

/// With more changed paths than this, checking every file is quicker than sorting them out.
const MAX_CHANGED_PATHS: usize = 256;

/// What may have changed since the last scan.
pub(super) enum ChangedPaths {
    Everything,
    Paths(HashSet<PathBuf>),
}

impl ChangedPaths {
    pub fn nothing() -> Self {
        Self::Paths(HashSet::new())
    }

    pub fn is_nothing(&self) -> bool {
        matches!(self, Self::Paths(paths) if paths.is_empty())
    }

    pub fn add(&mut self, path: PathBuf) {
        if let Self::Paths(paths) = self {
            paths.insert(path);
            if paths.len() > MAX_CHANGED_PATHS {
                *self = Self::Everything;
            }
        }
    }

    /// Whether an event named this very path.
    pub fn contains(&self, path: &Path) -> bool {
        matches!(self, Self::Paths(paths) if paths.contains(path))
    }

    pub fn affects(&self, watch_set: &WatchSet) -> bool {
        match self {
            Self::Everything => true,
            Self::Paths(paths) => paths.iter().any(|path| watch_set.covers(path)),
        }
    }
}

/// Tells whether a file has changed without reading it. Two writes within one tick of the file system's clock can give
/// the same `Stat`, so a file that an event names is read again anyway.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Stat {
    inode: u64,
    pub bytes: u64,
    modified: (i64, i64),
    changed: (i64, i64),
}

impl Stat {
    pub fn of(metadata: &Metadata) -> Self {
        Self {
            inode: metadata.ino(),
            bytes: metadata.len(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
        }
    }
}

/// Whether files may have been missed. A dangling link, a loop of links or a file that was just deleted hides none.
pub(super) fn hides_files(error: &ignore::Error) -> bool {
    error.io_error().is_some_and(|error| error.kind() != io::ErrorKind::NotFound)
}

/// The entries of one folder that matter.
#[derive(Clone, Default)]
struct Entries {
    names: HashSet<OsString>,
    patterns: Vec<Pattern>,
    filters: Vec<fn(&Path) -> bool>,
}

#[derive(Clone, Default)]
pub(super) struct WatchSet {
    folders: HashMap<PathBuf, Entries>,
}

impl WatchSet {
    /// Adds one path. If its folder does not exist yet, the nearest ancestor that exists is watched for its creation.
    pub fn add_path(&mut self, path: &Path) {
        if let Some((folder, name)) = path.parent().zip(path.file_name()) {
            self.entries(folder).names.insert(name.to_owned());
            if !folder.is_dir() {
                self.add_path(folder);
            }
        }
    }

    /// A write through a link is reported only in the folder of its target.
    pub fn add_link_target(&mut self, link: &Path) {
        if let Ok(target) = link.canonicalize() {
            self.add_path(&target);
        }
    }

    pub fn add_pattern(&mut self, folder: &Path, pattern: &Pattern) {
        self.entries(folder).patterns.push(pattern.clone());
    }

    pub fn add_filter(&mut self, folder: &Path, matters: fn(&Path) -> bool) {
        self.entries(folder).filters.push(matters);
    }

    fn entries(&mut self, folder: &Path) -> &mut Entries {
        self.folders.entry(folder.to_owned()).or_default()
    }

    pub fn merge(&mut self, other: &Self) {
        for (folder, theirs) in &other.folders {
            let ours = self.entries(folder);
            ours.names.extend(theirs.names.iter().cloned());
            ours.patterns.extend(theirs.patterns.iter().cloned());
            ours.filters.extend(&theirs.filters);
        }
    }

    pub fn folders(&self) -> impl Iterator<Item = &PathBuf> {
        self.folders.keys()
    }

    pub fn has_folder(&self, path: &Path) -> bool {
        self.folders.contains_key(path)
    }

    pub fn covers(&self, path: &Path) -> bool {
        let entries = path.parent().and_then(|folder| self.folders.get(folder));
        self.has_folder(path)
            || entries.zip(path.file_name()).is_some_and(|(entries, name)| {
                entries.names.contains(name)
                    || entries.patterns.iter().any(|pattern| pattern.matches(&name.to_string_lossy()))
                    || entries.filters.iter().any(|matters| matters(path))
            })
    }
}
