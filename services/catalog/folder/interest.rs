//! Which paths a scan looked at, so that only those are watched and only their events repeat it.

use std::{
    collections::{HashMap, HashSet},
    ffi::OsString,
    path::{Path, PathBuf},
};

use glob::Pattern;

/// With more changed paths than this, checking every file is quicker than sorting them out.
const MAX_TOUCHED_PATHS: usize = 256;

/// What may have changed since the last scan.
pub(super) enum Touched {
    Everything,
    Paths(HashSet<PathBuf>),
}

impl Touched {
    pub fn nothing() -> Self {
        Self::Paths(HashSet::new())
    }

    pub fn is_nothing(&self) -> bool {
        matches!(self, Self::Paths(paths) if paths.is_empty())
    }

    pub fn add(&mut self, path: PathBuf) {
        if let Self::Paths(paths) = self {
            paths.insert(path);
            if paths.len() > MAX_TOUCHED_PATHS {
                *self = Self::Everything;
            }
        }
    }

    /// Whether an event named this very path.
    pub fn names(&self, path: &Path) -> bool {
        matches!(self, Self::Paths(paths) if paths.contains(path))
    }

    pub fn concerns(&self, interest: &Interest) -> bool {
        match self {
            Self::Everything => true,
            Self::Paths(paths) => paths.iter().any(|path| interest.covers(path)),
        }
    }
}

/// The entries of one folder that matter.
#[derive(Clone, Default)]
struct Entries {
    names: HashSet<OsString>,
    patterns: Vec<Pattern>,
    tests: Vec<fn(&Path) -> bool>,
}

#[derive(Clone, Default)]
pub(super) struct Interest {
    folders: HashMap<PathBuf, Entries>,
}

impl Interest {
    /// One path, which need not exist. Its coming is seen from the nearest folder above it that does.
    pub fn add_path(&mut self, path: &Path) {
        if let (Some(folder), Some(name)) = (path.parent(), path.file_name()) {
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

    pub fn add_test(&mut self, folder: &Path, matters: fn(&Path) -> bool) {
        self.entries(folder).tests.push(matters);
    }

    fn entries(&mut self, folder: &Path) -> &mut Entries {
        self.folders.entry(folder.to_owned()).or_default()
    }

    pub fn merge(&mut self, other: &Self) {
        for (folder, theirs) in &other.folders {
            let ours = self.entries(folder);
            ours.names.extend(theirs.names.iter().cloned());
            ours.patterns.extend(theirs.patterns.iter().cloned());
            ours.tests.extend(&theirs.tests);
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
                    || entries.tests.iter().any(|matters| matters(path))
            })
    }
}
