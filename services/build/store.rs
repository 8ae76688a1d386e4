//! The cache of finished builds: a folder for each, named by a hash of what went into it.
//!
//! Several Taplines may share it. A folder gets its name only when it is complete, and whoever uses one holds a shared
//! lock on it, which keeps others from removing it.

use std::{
    cmp::Reverse,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    time::SystemTime,
};

use tempfile::TempDir;

/// How many of the most recently used builds stay, besides those in use.
const MAX_ENTRIES: usize = 100;
const OUTPUT: &str = "output";

#[derive(Clone)]
pub(super) struct Store(pub PathBuf);

/// A folder of the cache that is in use.
pub(super) struct Entry {
    folder: PathBuf,
    /// Set until the folder is stored under a key.
    temporary: Option<TempDir>,
    _lock: File,
}

impl Entry {
    fn lock(folder: PathBuf, temporary: Option<TempDir>) -> io::Result<Self> {
        let lock = File::open(&folder)?;
        lock.lock_shared()?;
        lock.set_modified(SystemTime::now())?;
        Ok(Self { folder, temporary, _lock: lock })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn output(&self) -> PathBuf {
        self.folder.join(OUTPUT)
    }
}

impl Store {
    pub fn get(&self, key: &str) -> Option<Entry> {
        // The folder may have been removed while this waited for its lock.
        Entry::lock(self.0.join(key), None).ok().filter(|entry| entry.output().exists())
    }

    /// A folder to build in. It is removed on drop, unless it is given to `insert`.
    pub fn temporary(&self) -> io::Result<Entry> {
        let folder = tempfile::Builder::new().prefix("building-").tempdir_in(&self.0)?;
        Entry::lock(folder.path().to_owned(), Some(folder))
    }

    /// If another build has taken the key meanwhile, the entry stays temporary.
    pub fn insert(&self, key: &str, mut entry: Entry) -> Entry {
        let folder = self.0.join(key);
        if fs::rename(&entry.folder, &folder).is_ok() {
            entry.folder = folder;
            drop(entry.temporary.take().map(TempDir::keep));
        }
        if let Err(error) = self.prune(MAX_ENTRIES) {
            tracing::warn!("cannot remove old builds from {}: {error}", self.0.display());
        }
        entry
    }

    fn prune(&self, kept: usize) -> io::Result<()> {
        let mut entries: Vec<_> = fs::read_dir(&self.0)?.flatten().collect();
        entries.sort_by_cached_key(|entry| Reverse(entry.metadata().and_then(|it| it.modified()).ok()));
        for entry in entries.iter().skip(kept) {
            let Ok(lock) = File::open(entry.path()) else { continue };
            if lock.try_lock().is_ok() {
                // Take the name away first, so that a removal which is interrupted leaves no half entry under it.
                let trash = tempfile::Builder::new().prefix("removing-").tempdir_in(&self.0)?;
                fs::rename(entry.path(), trash.path())?;
                trash.close()?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn insert(store: &Store, key: &str, content: &str) -> Entry {
        let entry = store.temporary().unwrap();
        fs::write(entry.output(), content).unwrap();
        store.insert(key, entry)
    }

    #[test]
    fn pruning_spares_the_latest_and_those_in_use() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store(folder.path().to_owned());
        let _in_use = insert(&store, "in-use", "");
        for key in ["old", "used-again"] {
            drop(insert(&store, key, ""));
            File::open(folder.path().join(key)).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        }
        File::open(folder.path().join("in-use")).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        drop(store.get("used-again"));
        // A process that another test is starting shares the locks until it executes its program.
        while folder.path().join("old").exists() {
            store.prune(1).unwrap();
        }
        assert_eq!(["in-use", "old", "used-again"].map(|key| store.get(key).is_some()), [true, false, true]);
    }

    #[test]
    fn of_two_builds_with_one_key_both_stay_usable() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store(folder.path().to_owned());
        let first = insert(&store, "key", "first");
        let second = insert(&store, "key", "second");
        assert_eq!(fs::read_to_string(first.output()).unwrap(), "first");
        assert_eq!(fs::read_to_string(second.output()).unwrap(), "second");
        drop(second);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
