//! Writes files below one folder, and nowhere else.

use std::{
    fs::{self, File, Permissions},
    io::{self, ErrorKind, Read},
    os::unix::fs::PermissionsExt,
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, bail, ensure};

/// The most that one writer puts on disk.
#[derive(Clone, Copy)]
pub(super) struct Quota {
    /// Files and folders together.
    pub entries: usize,
    pub bytes: u64,
}

impl Quota {
    pub const DEFAULT: Self = Self { entries: 200_000, bytes: 2 << 30 };
}

/// Everything is readable by all, whatever the umask, because a runtime need not run as the fetcher's user.
#[derive(Clone, Copy)]
pub(super) enum Mode {
    Plain,
    Executable,
}

impl Mode {
    pub fn of(bits: u32) -> Self {
        if bits & 0o111 == 0 { Self::Plain } else { Self::Executable }
    }

    fn permissions(self) -> Permissions {
        Permissions::from_mode(match self {
            Self::Plain => 0o644,
            Self::Executable => 0o755,
        })
    }
}

/// It makes no links and follows none, so a path without `..` or a root cannot lead outside.
pub(super) struct Writer {
    root: PathBuf,
    quota: Quota,
    entries: usize,
    bytes: u64,
}

impl Writer {
    pub fn new(root: &Path, quota: Quota) -> anyhow::Result<Self> {
        if !root.is_dir() {
            create_folder(root).with_context(|| format!("cannot create {}", root.display()))?;
        }
        Ok(Self { root: root.to_owned(), quota, entries: 0, bytes: 0 })
    }

    /// Removes a file or folder, if it is there.
    pub fn remove(&self, relative: &Path) -> anyhow::Result<()> {
        let path = self.root.join(contained(relative)?);
        match fs::symlink_metadata(&path) {
            Ok(found) if found.is_dir() => fs::remove_dir_all(&path),
            Ok(_) => fs::remove_file(&path),
            Err(_) => Ok(()),
        }
        .with_context(|| format!("cannot replace {relative:?}"))
    }

    pub fn folder(&mut self, relative: &Path) -> anyhow::Result<()> {
        let mut path = self.root.clone();
        for part in &contained(relative)? {
            path.push(part);
            if !fs::symlink_metadata(&path).is_ok_and(|found| found.is_dir()) {
                self.count_entry()?;
                create_folder(&path).with_context(|| format!("cannot create the folder {relative:?}"))?;
            }
        }
        Ok(())
    }

    pub fn file(&mut self, relative: &Path, content: impl Read, mode: Mode) -> anyhow::Result<()> {
        let relative = contained(relative)?;
        self.folder(relative.parent().context("a file has no name")?)?;
        self.count_entry()?;
        // What is read counts, since an archive may understate its sizes.
        let content = content.take(self.quota.bytes.saturating_sub(self.bytes) + 1);
        self.bytes += create_file(&self.root.join(&relative), content, mode)
            .with_context(|| format!("cannot write {relative:?}"))?;
        ensure!(self.bytes <= self.quota.bytes, "the files take more than {} bytes", self.quota.bytes);
        Ok(())
    }

    fn count_entry(&mut self) -> anyhow::Result<()> {
        self.entries += 1;
        ensure!(self.entries <= self.quota.entries, "there are more than {} files and folders", self.quota.entries);
        Ok(())
    }
}

/// The path without its `.` parts, provided that it stays below whatever it is joined to.
pub(super) fn contained(path: &Path) -> anyhow::Result<PathBuf> {
    let parts = path.components().filter(|part| *part != Component::CurDir);
    parts
        .map(|part| match part {
            Component::Normal(name) => Ok(name),
            _ => bail!("the path {path:?} leads outside the package"),
        })
        .collect()
}

fn create_folder(path: &Path) -> io::Result<()> {
    fs::create_dir(path)?;
    fs::set_permissions(path, Mode::Executable.permissions())
}

fn create_file(path: &Path, mut content: impl Read, mode: Mode) -> io::Result<u64> {
    let mut file = match File::create_new(path) {
        // Truncating would write through a link.
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            fs::remove_file(path)?;
            File::create_new(path)?
        }
        created => created?,
    };
    file.set_permissions(mode.permissions())?;
    io::copy(&mut content, &mut file)
}
