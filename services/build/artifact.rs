//! What a build made.

use std::{
    fs, io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    sync::Arc,
};

use tempfile::TempDir;

use super::{BuildError, files::Files, store::Entry};
use crate::catalog::Archive;

/// Its files stay on disk, unchanged, for as long as it lives.
pub(crate) struct Artifact {
    code: Files,
    /// A folder whose entries belong beside the code.
    dependencies: Option<PathBuf>,
    _source: Option<TempDir>,
    entry: Option<Entry>,
}

impl Artifact {
    /// A source that needs no build. `copy` is the folder that holds its files, unless they are the author's own.
    pub(super) fn unbuilt(source: Files, copy: Option<TempDir>) -> Self {
        Self { code: source, dependencies: None, _source: copy, entry: None }
    }

    pub(super) fn with_dependencies(source: Files, copy: TempDir, entry: Entry) -> Self {
        Self { code: source, dependencies: Some(entry.output()), _source: Some(copy), entry: Some(entry) }
    }

    pub(super) fn whole(entry: Entry) -> io::Result<Self> {
        Ok(Self { code: Files::list(&entry.output())?, dependencies: None, _source: None, entry: Some(entry) })
    }

    /// All of its files.
    pub fn archive(&self) -> Result<Archive, BuildError> {
        let Some(dependencies) = &self.dependencies else { return Ok(self.code()) };
        let mut files = Arc::unwrap_or_clone(Files::list(dependencies)?.0);
        files.extend(self.code.0.iter().map(|(name, path)| (name.clone(), path.clone())));
        Ok(Archive::Tree(Arc::new(files)))
    }

    /// Its files without those that `link_dependencies` adds.
    pub fn code(&self) -> Archive {
        self.code.archive()
    }

    /// Whether its code is the source as it was written.
    pub fn has_source_unchanged(&self) -> bool {
        self.dependencies.is_some() || self.entry.is_none()
    }

    pub fn dependencies(&self) -> Option<&Path> {
        self.dependencies.as_deref()
    }

    /// Links the dependencies into a folder that holds the code. They can be thousands of files, too many to copy for
    /// each worker.
    pub fn link_dependencies(&self, package: &Path) -> io::Result<()> {
        let Some(dependencies) = self.dependencies() else { return Ok(()) };
        for entry in fs::read_dir(dependencies)? {
            let entry = entry?;
            let link = package.join(entry.file_name());
            if !link.exists() {
                symlink(entry.path(), link)?;
            }
        }
        Ok(())
    }
}
