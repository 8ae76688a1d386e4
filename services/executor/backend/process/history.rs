//! Keeps the history in a file of the state folder, if there is one.

use std::{
    fs,
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
};

use anyhow::Context;
use tempfile::NamedTempFile;

pub(super) async fn read(file: Option<PathBuf>) -> anyhow::Result<Option<Vec<u8>>> {
    let Some(file) = file else { return Ok(None) };
    match tokio::fs::read(&file).await {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => read.map(Some).with_context(|| file.display().to_string()),
    }
}

pub(super) async fn store(file: Option<PathBuf>, history: Vec<u8>) -> anyhow::Result<()> {
    let Some(file) = file else { return Ok(()) };
    tokio::task::spawn_blocking(move || replace(&file, &history).with_context(|| file.display().to_string())).await?
}

fn replace(file: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = file.parent().ok_or(ErrorKind::InvalidFilename)?;
    fs::create_dir_all(folder)?;
    let mut new = NamedTempFile::new_in(folder)?;
    new.write_all(bytes)?;
    new.persist(file)?;
    Ok(())
}
