//! The folder in which installed libraries and finished builds are kept between runs.

use std::{
    env,
    fs::DirBuilder,
    io,
    os::unix::fs::DirBuilderExt,
    path::{self, PathBuf},
};

use etcetera::{BaseStrategy, HomeDirError, choose_base_strategy};

const VARIABLE: &str = "TAPLINE_CACHE_DIR";

#[derive(Debug, thiserror::Error)]
pub(crate) enum CacheError {
    #[error("there is no home folder to keep a cache in; set {VARIABLE}")]
    NoHome(#[from] HomeDirError),
    #[error("cannot create {}: {}; set {VARIABLE} to a folder that you can write to", .0.display(), .1)]
    Create(PathBuf, io::Error),
}

/// Returns the absolute path of the cache's subfolder `name`, which is created if it is missing.
pub(crate) fn folder(name: &str) -> Result<PathBuf, CacheError> {
    let root = match env::var_os(VARIABLE).filter(|root| !root.is_empty()) {
        Some(root) => PathBuf::from(root),
        None => choose_base_strategy()?.cache_dir().join("tapline"),
    };
    let folder = root.join(name);
    // Builds hold the user's code, so other users may not look inside.
    let created = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
    created.and_then(|()| path::absolute(&folder)).map_err(|error| CacheError::Create(folder, error))
}
