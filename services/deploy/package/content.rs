//! The files of one archive, and their zip. The same files always give the same bytes.

use std::{
    any::Any,
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{self, Cursor, Read},
    os::unix::fs::PermissionsExt,
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use ignore::WalkBuilder;
use zip::{CompressionMethod, DateTime, ZipArchive, ZipWriter, write::SimpleFileOptions};

use crate::catalog::Archive;

const ZIP_SIGNATURE: &[u8] = b"PK\x03\x04";

pub(super) struct Content {
    /// The files on disk, by their relative path in the archive.
    pub files: BTreeMap<PathBuf, PathBuf>,
    /// Whether the archive is its one file as it is, which may be a zip, and not a zip of that file.
    pub is_lone_file: bool,
    /// Those of the functions that run from it.
    pub entry_points: Vec<String>,
    /// What deletes some of the files when it is dropped.
    owners: Vec<Box<dyn Any + Send + Sync>>,
}

impl Content {
    pub fn new(archive: Archive) -> anyhow::Result<Self> {
        let (files, is_lone_file) = match archive {
            Archive::Tree(files) => ((*files).clone(), false),
            Archive::File(path) => ([(path.file_name().unwrap_or_default().into(), path)].into(), true),
            _ => bail!("the archive is not on this machine"),
        };
        Ok(Self { files, is_lone_file, entry_points: Vec::new(), owners: Vec::new() })
    }

    pub fn keep_alive(&mut self, owner: impl Any + Send + Sync) {
        self.owners.push(Box::new(owner));
    }

    /// The first part of each path, once.
    pub fn names(&self) -> impl Iterator<Item = &Path> {
        let firsts = self.files.keys().filter_map(|name| name.iter().next()).map(Path::new);
        firsts.collect::<BTreeSet<_>>().into_iter()
    }

    fn lone_file(&self) -> Option<&PathBuf> {
        self.files.values().next().filter(|_| self.is_lone_file)
    }

    /// The archive as Fission's CLI would upload it. The zip has no times or owners, and only two file modes.
    pub fn to_bytes(&self) -> anyhow::Result<Vec<u8>> {
        if let Some(path) = self.lone_file() {
            return fs::read(path).with_context(|| unreadable(path));
        }
        let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
        let options = SimpleFileOptions::default()
            .compression_method(CompressionMethod::Deflated)
            .last_modified_time(DateTime::default());
        for (name, path) in &self.files {
            let name = name.to_str().with_context(|| format!("the name of {} is not UTF-8", path.display()))?;
            let mut file = File::open(path).with_context(|| unreadable(path))?;
            let mode = if is_executable(file.metadata()?.permissions().mode()) { 0o755 } else { 0o644 };
            zip.start_file(name, options.unix_permissions(mode))?;
            io::copy(&mut file, &mut zip).with_context(|| unreadable(path))?;
        }
        Ok(zip.finish()?.into_inner())
    }

    /// Whether a zip holds exactly these files. Fission's CLI zips them with their times, and so into other bytes.
    pub fn is_zipped_in(&self, zip: &[u8]) -> bool {
        let compare = || -> anyhow::Result<bool> {
            let mut zip = ZipArchive::new(Cursor::new(zip))?;
            let mut count = 0;
            for index in 0..zip.len() {
                let entry = zip.by_index(index)?;
                if entry.is_dir() {
                    continue;
                }
                let Some(path) = self.files.get(Path::new(&*entry.name()?)) else { return Ok(false) };
                let metadata = fs::metadata(path)?;
                let has_same_mode =
                    is_executable(entry.unix_mode().unwrap_or(0)) == is_executable(metadata.permissions().mode());
                let mut bytes = Vec::new();
                entry.take(metadata.len() + 1).read_to_end(&mut bytes)?;
                if !has_same_mode || bytes != fs::read(path)? {
                    return Ok(false);
                }
                count += 1;
            }
            Ok(count == self.files.len())
        };
        !self.is_lone_file && compare().unwrap_or(false)
    }

    /// Makes a folder of a lone file, for an OCI image. A zip is replaced by its files, since a fetcher unzips nothing
    /// there. Another file gets the names by which the entry points look for it, which do not matter while it is alone.
    pub fn make_folder(&mut self) -> anyhow::Result<()> {
        let Some(path) = self.lone_file() else { return Ok(()) };
        let file = File::open(path).with_context(|| unreadable(path))?;
        let mut signature = Vec::new();
        (&file).take(ZIP_SIGNATURE.len() as u64).read_to_end(&mut signature)?;
        if signature != ZIP_SIGNATURE {
            let path = path.clone();
            let names = self.entry_points.iter().map(|entry_point| name_in_folder(&path, entry_point));
            let files = names.map(|name| Ok((name?, path.clone()))).collect::<anyhow::Result<BTreeMap<_, _>>>()?;
            if !files.is_empty() {
                self.files = files;
            }
            return Ok(());
        }
        let folder = tempfile::tempdir()?;
        let unzipped = ZipArchive::new(file).and_then(|mut zip| zip.extract(folder.path()));
        unzipped.with_context(|| format!("cannot unzip {}", path.display()))?;
        self.files.clear();
        self.is_lone_file = false;
        for entry in WalkBuilder::new(folder.path()).standard_filters(false).follow_links(true).build() {
            let path = entry?.into_path();
            if path.is_file() {
                self.files.insert(path.strip_prefix(folder.path())?.to_owned(), path);
            }
        }
        self.keep_alive(folder);
        Ok(())
    }
}

/// Where a runtime looks for the entry point's file in a folder.
pub(super) fn name_in_folder(file: &Path, entry_point: &str) -> anyhow::Result<PathBuf> {
    let extension = file.extension().unwrap_or_default().to_string_lossy();
    let name = match (&*extension, entry_point) {
        ("py", _) => {
            format!("{}.py", entry_point.rsplit_once('.').map_or("main", |(module, _)| module).replace('.', "/"))
        }
        ("js" | "mjs" | "cjs", "") => format!("index.{extension}"),
        ("js" | "mjs" | "cjs", _) => format!("{}.{extension}", entry_point.split('.').next().unwrap_or_default()),
        // A Go plugin may have any name, and a program or a PHP file has that of its entry point.
        _ => entry_point.split("::").next().unwrap_or_default().to_owned(),
    };
    let is_inside = Path::new(&name).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    ensure!(
        is_inside && !name.is_empty(),
        "an OCI package is a folder, so spec.package.functionName must name the file {} in it",
        file.display()
    );
    Ok(name.into())
}

fn is_executable(mode: u32) -> bool {
    mode & 0o111 != 0
}

fn unreadable(path: &Path) -> String {
    format!("cannot read {}", path.display())
}
