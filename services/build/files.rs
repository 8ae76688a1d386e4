//! The files of a source or of a build's output.

use std::{
    collections::BTreeMap,
    fs, io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use ignore::WalkBuilder;
use sha2::{Digest, Sha256};

use crate::catalog::Archive;

/// As many as a fetcher writes for one package.
const MAX_FILES: usize = 200_000;

/// Each file's place on disk, by its name in the package. A package that is one file has one entry with an empty name.
#[derive(Clone, Debug, Default)]
pub(super) struct Files(pub Arc<BTreeMap<PathBuf, PathBuf>>);

impl Files {
    /// Follows symbolic links, and leaves out those that lead nowhere or in a circle.
    pub fn list(root: &Path) -> io::Result<Self> {
        let mut files = BTreeMap::new();
        for entry in WalkBuilder::new(root).standard_filters(false).follow_links(true).build() {
            let entry = match entry {
                Ok(entry) => entry,
                Err(error) if error.io_error().is_some_and(|cause| cause.kind() != io::ErrorKind::NotFound) => {
                    return Err(io::Error::other(error));
                }
                Err(_) => continue,
            };
            if entry.file_type().is_some_and(|kind| kind.is_file())
                && let Ok(name) = entry.path().strip_prefix(root)
            {
                files.insert(name.to_owned(), entry.path().to_owned());
            }
            if files.len() > MAX_FILES {
                return Err(io::Error::other(format!("there are more than {MAX_FILES} files")));
            }
        }
        Ok(Self(Arc::new(files)))
    }

    pub fn get(&self, name: impl AsRef<Path>) -> Option<&PathBuf> {
        self.0.get(name.as_ref())
    }

    pub fn archive(&self) -> Archive {
        self.get("").map_or_else(|| Archive::Tree(self.0.clone()), |file| Archive::File(file.clone()))
    }

    /// A hash of `context` with the name, mode and content of each file that `is_chosen` accepts.
    pub fn digest(&self, context: &str, is_chosen: impl Fn(&Path) -> bool) -> io::Result<String> {
        let mut hasher = Sha256::new_with_prefix(Sha256::digest(context));
        for (name, path) in self.0.iter().filter(|(name, _)| is_chosen(name)) {
            hasher.update(Sha256::digest(name.as_os_str().as_encoded_bytes()));
            hasher.update([u8::from(is_executable(path)?)]);
            hasher.update(Sha256::digest(fs::read(path)?));
        }
        Ok(hex::encode(&hasher.finalize()[..16]))
    }
}

pub(super) fn is_executable(path: &Path) -> io::Result<bool> {
    Ok(fs::metadata(path)?.permissions().mode() & 0o111 != 0)
}
