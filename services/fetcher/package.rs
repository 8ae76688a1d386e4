//! Turns a package's content into its target: a folder for a zip or a tree, otherwise one file.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{BufReader, Cursor, Read, Seek},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, ensure};
use bytes::Bytes;
use tempfile::TempPath;
use zip::ZipArchive;

use super::writer::{Mode, Writer, contained};

/// How a zip begins: with its first entry or, if it has none, with its end record.
const ZIP_SIGNATURES: [&[u8]; 2] = [b"PK\x03\x04", b"PK\x05\x06"];

/// An archive whose content is at hand.
pub(super) enum Package {
    Bytes(Bytes),
    Download(Arc<TempPath>),
    File(PathBuf),
    Tree(Arc<BTreeMap<PathBuf, PathBuf>>),
}

impl Package {
    pub fn write(&self, writer: &mut Writer, target: &Path, keep_archive: bool) -> anyhow::Result<()> {
        match self {
            Self::Bytes(bytes) => write_blob(Cursor::new(bytes), writer, target, keep_archive),
            Self::Download(path) => write_blob(BufReader::new(open(path)?.0), writer, target, keep_archive),
            Self::File(path) => write_blob(BufReader::new(open(path)?.0), writer, target, keep_archive),
            Self::Tree(files) => {
                writer.folder(target)?;
                files.iter().try_for_each(|(relative, source)| {
                    let (file, mode) = open(source)?;
                    writer.file(&target.join(contained(relative)?), file, mode)
                })
            }
        }
    }
}

fn open(path: &Path) -> anyhow::Result<(File, Mode)> {
    let unreadable = || format!("cannot read {}", path.display());
    // Asked first, because opening a named pipe would block.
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
    writer.folder(target)?;
    for index in 0..zip.len() {
        let entry = zip.by_index(index)?;
        let path = target.join(contained(Path::new(&*entry.name()?))?);
        if entry.is_dir() {
            writer.folder(&path)?;
        } else {
            // As in Fission, a symbolic link becomes a file that holds the link's text.
            let mode = entry.unix_mode().map_or(Mode::Plain, Mode::of);
            writer.file(&path, entry, mode)?;
        }
    }
    Ok(())
}
