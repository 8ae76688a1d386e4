//! The temporary folders of an executor and of its workers.

use std::{
    borrow::Borrow,
    fs::{self, DirBuilder, Permissions},
    io::{self, PipeWriter},
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::Context;
use parking_lot::Mutex;
use rustix::io::{FdFlags, fcntl_setfd};
use tokio::{
    process::{Child, Command},
    runtime::Handle,
};

use crate::{executor::backend::StartError, fetcher::Folders};

/// The second try is for what a dying worker still wrote, or a function made read-only.
const JANITOR: &str = r#"trap '' HUP INT QUIT TERM; read -r _
rm -rf -- "$1" || { sleep 1; chmod -R u+rwx "$1"; rm -rf -- "$1"; }"#;

/// Only the owner may look inside: there are secrets.
const PRIVATE: u32 = 0o700;

/// A private folder that is removed when this value is dropped or this process ends, even by SIGKILL.
pub(super) struct Scratch {
    path: PathBuf,
    /// A shell that removes the folder once the pipe is closed.
    janitor: Mutex<Option<(Child, PipeWriter)>>,
}

impl Scratch {
    pub fn new() -> anyhow::Result<Self> {
        let parent = std::env::temp_dir();
        Self::below(&parent).with_context(|| format!("cannot create a folder in {}", parent.display()))
    }

    fn below(parent: &Path) -> io::Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix("tapline-")
            .permissions(Permissions::from_mode(PRIVATE))
            .tempdir_in(parent.canonicalize()?)?;
        let (reader, lifeline) = io::pipe()?;
        let janitor = Command::new("/bin/sh")
            .args(["-c", JANITOR, "tapline-janitor"])
            .arg(folder.path())
            .current_dir("/")
            .process_group(0)
            .stdin(reader)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Self { path: folder.keep(), janitor: Mutex::new(Some((janitor, lifeline))) })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Keeps the folder for as long as the program that this process is about to become.
    pub fn keep_across_exec(&self) -> io::Result<()> {
        self.janitor.lock().iter().try_for_each(|(_, lifeline)| Ok(fcntl_setfd(lifeline, FdFlags::empty())?))
    }

    pub async fn remove(&self) {
        let Some((mut janitor, lifeline)) = self.janitor.lock().take() else { return };
        drop(lifeline);
        if !janitor.wait().await.is_ok_and(|status| status.success()) {
            tracing::warn!("cannot remove {}", self.path.display());
        }
    }
}

/// One pod's three folders, in a private one that is removed on drop.
pub(super) struct Home {
    path: PathBuf,
    folders: Folders,
}

impl Home {
    pub async fn create(parent: &Path) -> Result<Self, StartError> {
        let path = parent.join(format!("{:016x}", fastrand::u64(..)));
        on_disk(move || {
            DirBuilder::new().mode(PRIVATE).create(&path)?;
            let home = Self { folders: Folders::below(&path), path };
            home.folders.each().into_iter().try_for_each(fs::create_dir)?;
            Ok(home)
        })
        .await
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn folders(&self) -> &Folders {
        &self.folders
    }

    /// Moves the folders' entries rather than the folders, which a running worker may have opened.
    pub async fn move_into(self, destination: Folders) -> Result<(), StartError> {
        on_disk(move || {
            for (from, to) in self.folders.each().into_iter().zip(destination.each()) {
                for entry in fs::read_dir(from)? {
                    let entry = entry?;
                    fs::rename(entry.path(), to.join(entry.file_name()))?;
                }
            }
            Ok(())
        })
        .await
    }
}

impl Borrow<Folders> for Home {
    fn borrow(&self) -> &Folders {
        &self.folders
    }
}

impl Drop for Home {
    fn drop(&mut self) {
        // Whatever this misses goes with the scratch folder.
        let path = std::mem::take(&mut self.path);
        if let Ok(tokio) = Handle::try_current() {
            tokio.spawn_blocking(move || fs::remove_dir_all(path));
        }
    }
}

async fn on_disk<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> Result<T, StartError> {
    let done = tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| Err(error.into()));
    done.map_err(|error| StartError::NoPod(format!("cannot prepare a worker's folder: {error}")))
}
