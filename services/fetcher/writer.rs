//! Writes files below one folder, and nowhere else.

use std::{
    fs::{self, File, Metadata, Permissions},
    io::{self, ErrorKind, Read},
    os::unix::fs::{PermissionsExt, symlink},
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

const SET_GROUP_ID: u32 = 0o2000;

/// Permission bits, which the umask does not change. All may read a package, since the runtime may be another user.
#[derive(Clone, Copy)]
pub(super) enum Mode {
    Plain = 0o644,
    Executable = 0o755,
    /// For the fetcher's user and group alone, as Fission writes Secrets and ConfigMaps.
    Private = 0o750,
}

impl Mode {
    pub fn of(bits: u32) -> Self {
        if bits & 0o111 == 0 { Self::Plain } else { Self::Executable }
    }

    /// A folder also needs its execute bits, or it cannot be entered.
    fn of_folder(self) -> u32 {
        if let Self::Plain = self { Self::Executable as u32 } else { self as u32 }
    }
}

/// Writes below `root`. It never follows a symbolic link, so a relative path without `..` cannot lead outside.
pub(super) struct Writer {
    root: PathBuf,
    quota: Quota,
    entries: usize,
    bytes: u64,
}

impl Writer {
    pub fn new(root: &Path, quota: Quota) -> anyhow::Result<Self> {
        if !root.is_dir() {
            create_folder(root, Mode::Plain).with_context(|| format!("cannot create {}", root.display()))?;
        }
        Ok(Self { root: root.to_owned(), quota, entries: 0, bytes: 0 })
    }

    /// Removes a file, a link or a folder, if it is there.
    pub fn remove(&self, relative: &Path) -> anyhow::Result<()> {
        let path = self.root.join(contained(relative)?);
        match self.metadata(relative) {
            Some(found) if found.is_dir() => fs::remove_dir_all(&path),
            Some(_) => fs::remove_file(&path),
            None => Ok(()),
        }
        .with_context(|| format!("cannot replace {relative:?}"))
    }

    pub fn is_folder(&self, relative: &Path) -> bool {
        self.metadata(relative).is_some_and(|found| found.is_dir())
    }

    /// What is in a folder, by paths that begin with `relative`. Anything else has nothing in it.
    pub fn children(&self, relative: &Path) -> io::Result<Vec<PathBuf>> {
        if !self.is_folder(relative) {
            return Ok(Vec::new());
        }
        fs::read_dir(self.root.join(relative))?.map(|entry| Ok(relative.join(entry?.file_name()))).collect()
    }

    /// Copies a file that has been written.
    pub fn copy(&mut self, from: &Path, to: &Path) -> anyhow::Result<()> {
        let original = self.metadata(from).filter(Metadata::is_file).context("its original is not a regular file")?;
        let content = File::open(self.root.join(from))?;
        self.file(to, content, Mode::of(original.permissions().mode()))
    }

    /// `None` if nothing is at this path, or if it can only be reached through a link.
    fn metadata(&self, relative: &Path) -> Option<Metadata> {
        let mut path = self.root.clone();
        let mut found = fs::metadata(&path).ok()?;
        for part in &contained(relative).ok()? {
            if !found.is_dir() {
                return None;
            }
            path.push(part);
            found = fs::symlink_metadata(&path).ok()?;
        }
        Some(found)
    }

    /// Fails if this much more would pass the quota.
    pub fn ensure_room(&self, entries: usize, bytes: u64) -> anyhow::Result<()> {
        let quota = self.quota;
        ensure!(self.entries + entries <= quota.entries, "there are more than {} files and folders", quota.entries);
        ensure!(self.bytes.saturating_add(bytes) <= quota.bytes, "the files take more than {} bytes", quota.bytes);
        Ok(())
    }

    pub fn folder(&mut self, relative: &Path, mode: Mode) -> anyhow::Result<()> {
        let mut path = self.root.clone();
        for part in &contained(relative)? {
            path.push(part);
            if !fs::symlink_metadata(&path).is_ok_and(|found| found.is_dir()) {
                self.count_entry()?;
                create_folder(&path, mode).with_context(|| format!("cannot create the folder {relative:?}"))?;
            }
        }
        Ok(())
    }

    pub fn file(&mut self, relative: &Path, content: impl Read, mode: Mode) -> anyhow::Result<()> {
        let relative = contained(relative)?;
        self.folder(relative.parent().context("a file has no name")?, mode)?;
        self.count_entry()?;
        // Count the bytes that are really read, since an archive may understate its sizes.
        let content = content.take(self.quota.bytes.saturating_sub(self.bytes) + 1);
        self.bytes += create_file(&self.root.join(&relative), content, mode)
            .with_context(|| format!("cannot write {relative:?}"))?;
        self.ensure_room(0, 0)
    }

    /// Makes the symbolic link `name` in the folder `package`, provided that it leads to a place in that folder.
    pub fn link(&mut self, package: &Path, name: &Path, target: &Path) -> anyhow::Result<()> {
        let name = contained(name)?;
        let parent = name.parent().context("a link has no name")?;
        check_link_target(target, parent.components().count())
            .with_context(|| format!("the link {name:?} to {target:?} is refused"))?;
        self.folder(&package.join(parent), Mode::Plain)?;
        self.count_entry()?;
        symlink(target, self.root.join(contained(package)?).join(&name))
            .with_context(|| format!("cannot create the link {name:?}"))
    }

    fn count_entry(&mut self) -> anyhow::Result<()> {
        self.entries += 1;
        self.ensure_room(0, 0)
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

/// Refuses a link that could lead outside the package. `depth` is the number of folders between package and link.
///
/// Those are real folders, so a target's leading `..` parts can be counted against `depth`. A later `..` cannot be
/// checked, because the name before it may be another link.
fn check_link_target(target: &Path, depth: usize) -> anyhow::Result<()> {
    let parts: Vec<_> = target.components().filter(|part| *part != Component::CurDir).collect();
    let steps_up = parts.iter().take_while(|part| **part == Component::ParentDir).count();
    ensure!(target.is_relative() && steps_up <= depth, "it leads outside the package");
    ensure!(!parts[steps_up..].contains(&Component::ParentDir), "`..` after a name could lead outside the package");
    Ok(())
}

fn create_folder(path: &Path, mode: Mode) -> io::Result<()> {
    fs::create_dir(path)?;
    // A pod's `fsGroup` reaches new files through this inherited bit.
    let inherited = fs::metadata(path)?.permissions().mode() & SET_GROUP_ID;
    fs::set_permissions(path, Permissions::from_mode(mode.of_folder() | inherited))
}

fn create_file(path: &Path, mut content: impl Read, mode: Mode) -> io::Result<u64> {
    let mut file = match File::create_new(path) {
        // Replace the file. Truncating it would write through a symbolic link.
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            fs::remove_file(path)?;
            File::create_new(path)?
        }
        created => created?,
    };
    file.set_permissions(Permissions::from_mode(mode as u32))?;
    io::copy(&mut content, &mut file)
}
