//! Puts a package, Secrets and ConfigMaps on disk as Fission's runtimes expect them, and tells a runtime to load them.
//!
//! The process back end calls [`Fetcher`] and [`load`] directly. On Kubernetes they run in each pod's [`Sidecar`],
//! which the executor calls through a [`Loader`].

mod download;
#[cfg(test)]
mod fuzz;
mod identity;
mod layers;
mod loader;
mod package;
mod protocol;
mod runtime;
mod sidecar;
#[cfg(test)]
pub(crate) mod testing;
#[cfg(test)]
mod tests;
mod writer;

use std::{
    borrow::Borrow,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, ensure};
use http::HeaderMap;
use tempfile::TempPath;
use tokio::sync::Semaphore;

use self::{
    download::Downloads,
    layers::ReadLimit,
    writer::{Mode, Quota, Writer},
};
pub(crate) use self::{
    identity::{PublicKey, identity_proof},
    loader::Loader,
    protocol::{FETCHER_PORT, HEALTH_PATH, IDENTITY_PATH, LOADED_PATH, PRE_STOP_PATH, RUNTIME_PORT, SpecializeError},
    runtime::{LoadError, load, load_from},
    sidecar::{Sidecar, SidecarSettings},
};
use crate::catalog::{Archive, Code, Environment, Mount, OciPackage};

/// The most packages being written at once, so that a burst of cold starts leaves blocking threads for others.
const MAX_PARALLEL_WRITES: usize = 8;

/// The three folders that a runtime reads: `/userfunc`, `/secrets` and `/configs` in a pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Folders {
    pub userfunc: PathBuf,
    pub secrets: PathBuf,
    pub configs: PathBuf,
}

impl Folders {
    pub fn below(root: &Path) -> Self {
        Self { userfunc: root.join("userfunc"), secrets: root.join("secrets"), configs: root.join("configs") }
    }

    pub fn each(&self) -> [&Path; 3] {
        [&self.userfunc, &self.secrets, &self.configs]
    }

    /// Where the package goes: a folder if it is unpacked, otherwise one file.
    pub fn target(&self, environment: &Environment) -> PathBuf {
        self.userfunc.join(target_name(environment))
    }
}

fn target_name(environment: &Environment) -> &'static Path {
    Path::new(if environment.version <= 1 { "user" } else { "deployarchive" })
}

/// Downloads packages and writes a function's files.
pub(crate) struct Fetcher {
    downloads: Downloads,
    writes: Arc<Semaphore>,
    /// `Some` outside a pod, with the registries that are reached by plain HTTP. A pod is told of those with its load.
    local_insecure_registries: Option<Vec<String>>,
}

impl Fetcher {
    /// Downloads are kept in `download_folder`, which must exist.
    pub fn new(download_folder: PathBuf) -> Self {
        Self {
            downloads: Downloads::new(download_folder),
            writes: Arc::new(Semaphore::new(MAX_PARALLEL_WRITES)),
            local_insecure_registries: None,
        }
    }

    /// For the user's own machine: an image is also tried with Docker's stored login.
    pub fn with_docker_logins(self, insecure_registries: Vec<String>) -> Self {
        Self { local_insecure_registries: Some(insecure_registries), ..self }
    }

    /// Writes all that `code` names into the folders, whose parents must exist. An earlier package is replaced.
    ///
    /// Writing continues if the future is dropped. The writer owns `folders` until it is done, so a value that deletes
    /// the folders on drop does so after the last write.
    pub async fn fetch<F: Borrow<Folders> + Send + 'static>(&self, code: &Code, folders: F) -> anyhow::Result<F> {
        self.fetch_signed(code, &HeaderMap::new(), folders).await
    }

    /// Writes only an archive, as the file or folder `name` in `folder`. A zip is unpacked.
    pub async fn unpack(&self, archive: &Archive, folder: &Path, name: &'static str) -> anyhow::Result<()> {
        let download = match archive {
            Archive::Url { url, sha256 } => Some(self.downloads.get(url, sha256.as_deref(), &HeaderMap::new()).await?),
            _ => None,
        };
        let archive = download.as_ref().map_or_else(|| archive.clone(), |file| Archive::File(file.to_path_buf()));
        let mut writer = Writer::new(folder, Quota::DEFAULT)?;
        tokio::task::spawn_blocking(move || package::write(&archive, &mut writer, Path::new(name), false)).await?
    }

    /// Like `fetch`, and sends the `signature` headers with the download if the package has to be downloaded.
    async fn fetch_signed<F>(&self, code: &Code, signature: &HeaderMap, folders: F) -> anyhow::Result<F>
    where
        F: Borrow<Folders> + Send + 'static,
    {
        let mut code = code.clone();
        let mut download = None;
        if let Archive::Url { url, sha256 } = &code.archive {
            let file = download.insert(self.downloads.get(url, sha256.as_deref(), signature).await?);
            code.archive = Archive::File(file.to_path_buf());
        }
        let layers = if let Archive::Oci(package) = &code.archive { self.pull(package).await? } else { Vec::new() };
        let permit = self.writes.clone().acquire_owned().await?;
        tokio::task::spawn_blocking(move || {
            let _permit = permit;
            // Dropping the download may delete its file.
            let _download = download;
            write_all(&code, &layers, folders.borrow()).map(|()| folders)
        })
        .await?
    }

    async fn pull(&self, package: &OciPackage) -> anyhow::Result<Vec<Arc<TempPath>>> {
        let mut access = package.access.clone();
        if let Some(insecure) = &self.local_insecure_registries {
            access.allow_insecure(&package.image, insecure);
            access.add_docker_login(&package.image).await?;
        }
        self.downloads.get_layers(&package.image, &access).await
    }
}

/// `layers` are those of an OCI package.
fn write_all(code: &Code, layers: &[Arc<TempPath>], folders: &Folders) -> anyhow::Result<()> {
    let target = target_name(&code.environment);
    let mut writer = Writer::new(&folders.userfunc, Quota::DEFAULT)?;
    writer.remove(target)?;
    if let Archive::Oci(package) = &code.archive {
        let layers = Vec::from_iter(layers.iter().map(|layer| -> &Path { layer }));
        layers::write(&layers, &package.sub_path, &mut writer, target, ReadLimit::DEFAULT)
            .with_context(|| format!("image {}", package.image))?;
    } else {
        package::write(&code.archive, &mut writer, target, code.environment.keep_archive)?;
    }
    write_mounts("Secret", &code.secrets, &folders.secrets)?;
    write_mounts("ConfigMap", &code.config_maps, &folders.configs)
}

fn write_mounts(kind: &str, mounts: &[Mount], root: &Path) -> anyhow::Result<()> {
    let mut writer = Writer::new(root, Quota::DEFAULT)?;
    mounts.iter().try_for_each(|it| write_mount(it, &mut writer).with_context(|| format!("{kind} {}", it.set.key)))
}

fn write_mount(Mount { set, path }: &Mount, writer: &mut Writer) -> anyhow::Result<()> {
    let folder = match path {
        Some(path) => PathBuf::from(path),
        None => file_name(set.key.namespace.as_str())?.join(file_name(set.key.name.as_str())?),
    };
    writer.folder(&folder, Mode::Private)?;
    for (key, value) in &set.entries {
        writer.file(&folder.join(file_name(key)?), &value[..], Mode::Private)?;
    }
    Ok(())
}

fn file_name(name: &str) -> anyhow::Result<&Path> {
    ensure!(!matches!(name, "" | "." | "..") && !name.contains('/'), "{name:?} cannot be a file's name");
    Ok(Path::new(name))
}
