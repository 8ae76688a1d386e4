//! Gives the code that a worker would load, built and downloaded, so that a version can keep a copy of it.

use std::sync::Arc;

use anyhow::anyhow;

use super::{ProcessBackend, Shared, scratch::WorkerFolder};
use crate::{
    build::Artifact,
    catalog::{Archive, Code, archive_at},
};

/// It shares the back end's builds, so a save is built once.
#[derive(Clone)]
pub(crate) struct Packages(Arc<Shared>);

/// Its files stay on disk for as long as it lives.
pub(crate) struct Package {
    /// One file, or trees of which the later ones lie over the earlier.
    pub archives: Vec<Archive>,
    _artifact: Option<Arc<Artifact>>,
    _download: Option<WorkerFolder>,
}

impl ProcessBackend {
    pub fn packages(&self) -> Packages {
        Packages(self.0.clone())
    }
}

impl Packages {
    pub async fn get(&self, code: &Code) -> anyhow::Result<Package> {
        if let Some(build) = self.0.builds.get(code) {
            let artifact = build.await.map_err(|_| anyhow!("its build has failed"))?;
            // The dependencies are kept apart, so that the versions which have the same share one copy.
            let dependencies = artifact.dependencies().map(|folder| archive_at(&[folder.to_owned()])).transpose()?;
            let archives = dependencies.into_iter().chain([artifact.code()]).collect();
            return Ok(Package { archives, _artifact: Some(artifact), _download: None });
        }
        if !matches!(code.archive, Archive::Url { .. } | Archive::Oci(_)) {
            return Ok(Package { archives: vec![code.archive.clone()], _artifact: None, _download: None });
        }
        // Only the package is taken from this folder, and not the Secrets that are written beside it.
        let folder = self.0.stage(code, None).await?;
        let archives = vec![archive_at(&[folder.folders.target(&code.environment)])?];
        Ok(Package { archives, _artifact: None, _download: Some(folder) })
    }
}
