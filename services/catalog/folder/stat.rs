//! Tells whether a file has changed without reading it.

use std::{fs::Metadata, os::unix::fs::MetadataExt as _};

/// Two writes within one tick of the file system's clock can leave it equal, so a file event overrules it.
#[derive(Clone, Copy, PartialEq, Eq)]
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
