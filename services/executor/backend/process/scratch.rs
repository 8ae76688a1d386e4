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

/// Removes a folder at the end of its input. It tries again for files that were written late or made read-only.
const CLEANUP_SCRIPT: &str = r#"trap '' HUP INT QUIT TERM; read -r _
rm -rf -- "$1" || { sleep 1; chmod -R u+rwx "$1"; rm -rf -- "$1"; }"#;

/// Only the owner may look inside, because the folders hold Secrets.
const PRIVATE: u32 = 0o700;

/// A private folder that is removed when this value is dropped or this process ends, even by SIGKILL.
pub(super) struct Scratch {
    pub path: PathBuf,
    /// A shell that removes the folder once the pipe is closed.
    cleanup: Mutex<Option<(Child, PipeWriter)>>,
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
        let (reader, pipe) = io::pipe()?;
        let shell = Command::new("/bin/sh")
            .args(["-c", CLEANUP_SCRIPT, "tapline-janitor"])
            .arg(folder.path())
            .current_dir("/")
            .process_group(0)
            .stdin(reader)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Self { path: folder.keep(), cleanup: Mutex::new(Some((shell, pipe))) })
    }

    /// Keeps the pipe open across `exec`, so that the folder lasts as long as the program that replaces this one.
    pub fn keep_across_exec(&self) -> io::Result<()> {
        self.cleanup.lock().iter().try_for_each(|(_, pipe)| Ok(fcntl_setfd(pipe, FdFlags::empty())?))
    }

    pub async fn remove(&self) {
        let Some((mut shell, pipe)) = self.cleanup.lock().take() else { return };
        drop(pipe);
        if !shell.wait().await.is_ok_and(|status| status.success()) {
            tracing::warn!("cannot remove {}", self.path.display());
        }
    }
}

/// A private folder with one worker's `userfunc`, `secrets` and `configs`. It is removed on drop.
pub(super) struct WorkerFolder {
    pub path: PathBuf,
    pub folders: Folders,
}

impl WorkerFolder {
    pub async fn create(parent: &Path) -> Result<Self, StartError> {
        let path = parent.join(format!("{:016x}", fastrand::u64(..)));
        run_blocking(move || {
            DirBuilder::new().mode(PRIVATE).create(&path)?;
            let folder = Self { folders: Folders::below(&path), path };
            folder.folders.each().into_iter().try_for_each(fs::create_dir)?;
            Ok(folder)
        })
        .await
    }

    /// Moves the folders' entries rather than the folders, which a running worker may have opened.
    pub async fn move_into(self, destination: Folders) -> Result<(), StartError> {
        run_blocking(move || {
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

impl Borrow<Folders> for WorkerFolder {
    fn borrow(&self) -> &Folders {
        &self.folders
    }
}

impl Drop for WorkerFolder {
    fn drop(&mut self) {
        // Whatever is left over is removed later, with the scratch folder.
        let path = std::mem::take(&mut self.path);
        if let Ok(tokio) = Handle::try_current() {
            tokio.spawn_blocking(move || fs::remove_dir_all(path));
        }
    }
}

async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T, StartError> {
    let done = tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| Err(error.into()));
    done.map_err(|error| StartError::NoPod(format!("cannot prepare a worker's folder: {error}")))
}
