//! Writes a package to disk: a zip or a tree of files becomes a folder, and anything else one file.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{BufReader, Cursor, Read, Seek},
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use zip::{System, ZipArchive};

use super::writer::{Mode, Writer, contained};
use crate::catalog::Archive;

/// How a zip begins: with its first entry or, if it has none, with its end record.
const ZIP_SIGNATURES: [&[u8]; 2] = [b"PK\x03\x04", b"PK\x05\x06"];
/// The longest target that Linux allows for a symbolic link.
const MAX_LINK_BYTES: u64 = 4_096;

/// An archive at a URL must be downloaded first, and passed as a file.
pub(super) fn write(archive: &Archive, writer: &mut Writer, target: &Path, keep_archive: bool) -> anyhow::Result<()> {
    match archive {
        Archive::Literal(bytes) => write_blob(Cursor::new(bytes), writer, target, keep_archive),
        Archive::File(path) => write_blob(BufReader::new(open(path)?.0), writer, target, keep_archive),
        Archive::Tree(files) => {
            writer.folder(target, Mode::Plain)?;
            files.iter().try_for_each(|(relative, source)| {
                let (file, mode) = open(source)?;
                writer.file(&target.join(contained(relative)?), file, mode)
            })
        }
        Archive::Url { .. } | Archive::Oci(_) | Archive::Stored(_) => bail!("the archive has not been downloaded"),
    }
}

fn open(path: &Path) -> anyhow::Result<(File, Mode)> {
    let unreadable = || format!("cannot read {}", path.display());
    // Check the type before opening, because opening a named pipe would block.
    let metadata = fs::metadata(path).with_context(unreadable)?;
    ensure!(metadata.is_file(), "{} is not a regular file", path.display());
    Ok((File::open(path).with_context(unreadable)?, Mode::of(metadata.permissions().mode())))
}

fn write_blob(
    mut blob: impl Read + Seek,
    writer: &mut Writer,
    target: &Path,
    keep_archive: bool,
) -> anyhow::Result<()> {
    let mut signature = Vec::new();
    blob.by_ref().take(4).read_to_end(&mut signature)?;
    blob.rewind()?;
    if !keep_archive && ZIP_SIGNATURES.contains(&signature.as_slice()) {
        unzip(blob, writer, target).context("cannot unpack the zip")
    } else {
        // A literal or a download has no mode of its own, and may be a program.
        writer.file(target, blob, Mode::Executable)
    }
}

fn unzip(zip: impl Read + Seek, writer: &mut Writer, target: &Path) -> anyhow::Result<()> {
    let mut zip = ZipArchive::new(zip)?;
    writer.ensure_room(zip.len(), declared_size(&zip)?)?;
    writer.folder(target, Mode::Plain)?;
    for index in 0..zip.len() {
        let name = {
            let listed = zip.by_index_data(index)?;
            entry_path(&listed.name()?, listed.system())?
        };
        let entry = zip.by_index(index).with_context(|| format!("cannot read {name:?}"))?;
        if entry.is_dir() {
            writer.folder(&target.join(name), Mode::Plain)?;
        } else if entry.is_symlink() {
            let mut text = Vec::new();
            entry.take(MAX_LINK_BYTES).read_to_end(&mut text).with_context(|| format!("cannot read {name:?}"))?;
            writer.link(target, &name, Path::new(OsStr::from_bytes(&text)))?;
        } else {
            let mode = entry.unix_mode().map_or(Mode::Plain, Mode::of);
            writer.file(&target.join(name), entry, mode)?;
        }
    }
    Ok(())
}

/// What the zip's directory says that its entries unpack to.
fn declared_size(zip: &ZipArchive<impl Read + Seek>) -> anyhow::Result<u64> {
    (0..zip.len()).try_fold(0, |sum: u64, index| Ok(sum.saturating_add(zip.by_index_data(index)?.size())))
}

/// Some Windows tools separate folders with backslashes. On Unix a backslash is part of a file's name.
fn entry_path(name: &str, made_on: System) -> anyhow::Result<PathBuf> {
    if made_on == System::Unix { contained(Path::new(name)) } else { contained(Path::new(&name.replace('\\', "/"))) }
}
