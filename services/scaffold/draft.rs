//! Writes a set of new files: all of them, or none.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};

#[derive(Default)]
pub(super) struct Draft {
    files: Vec<(PathBuf, String)>,
}

impl Draft {
    pub fn add(&mut self, path: PathBuf, text: String) {
        self.files.push((path, text));
    }

    /// Writes the files in order, and returns their paths. It fails if one of them exists.
    pub fn write(self) -> anyhow::Result<Vec<PathBuf>> {
        for (path, _) in &self.files {
            ensure!(path.symlink_metadata().is_err(), "{} exists already, so nothing was written", path.display());
        }
        let mut created = Vec::new();
        let written = self.files.iter().try_for_each(|(path, text)| {
            create(path, text, &mut created)
                .with_context(|| format!("cannot create {}, so nothing was written", path.display()))
        });
        if written.is_err() {
            for path in created.iter().rev() {
                // The error that stopped the writing is the one to report.
                let _ = if path.is_dir() { fs::remove_dir(path) } else { fs::remove_file(path) };
            }
        }
        written.map(|()| self.files.into_iter().map(|(path, _)| path).collect())
    }
}

/// Records in `created` each folder and file that it makes.
fn create(path: &Path, text: &str, created: &mut Vec<PathBuf>) -> io::Result<()> {
    let missing = Vec::from_iter(path.ancestors().skip(1).take_while(|folder| !folder.exists()));
    for folder in missing.into_iter().rev() {
        fs::create_dir(folder)?;
        created.push(folder.to_owned());
    }
    let mode = if text.starts_with("#!") { 0o777 } else { 0o666 };
    let mut file = File::options().write(true).create_new(true).mode(mode).open(path)?;
    created.push(path.to_owned());
    file.write_all(text.as_bytes())
}
