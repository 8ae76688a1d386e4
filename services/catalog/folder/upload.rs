//! Finds and fingerprints the files of an `ArchiveUploadSpec`.

use std::{
    collections::{BTreeMap, HashMap},
    fs::{self, File},
    io::{self, Read as _},
    mem,
    os::unix::fs::PermissionsExt as _,
    path::{Path, PathBuf},
    sync::Arc,
};

use ignore::{
    WalkBuilder,
    gitignore::{Gitignore, GitignoreBuilder},
};

use super::{
    imports,
    patterns::{self, ArchiveError, MAX_ENTRIES, is_tool_file},
    single_file::SingleFile,
    watch_set::{ChangedPaths, Stat, WatchSet, hides_files},
};
use crate::catalog::{
    Archive,
    digest::{Digest, Hasher},
    objects::{Content, UploadSpec},
};

const MAX_ARCHIVE_BYTES: u64 = 1 << 30;
const CHUNK_BYTES: u64 = 64 << 10;

/// The outcome of the last scan for one archive.
#[derive(Default)]
pub(super) struct Upload {
    pub watch_set: WatchSet,
    pub warnings: Vec<String>,
    digests: HashMap<PathBuf, (Stat, Digest)>,
}

impl Upload {
    /// Reads only the files that changed since the last scan.
    pub fn scan(
        &mut self,
        spec: &UploadSpec,
        project: &Path,
        changed_paths: &ChangedPaths,
    ) -> Result<Content, ArchiveError> {
        self.watch_set = WatchSet::default();
        self.warnings.clear();
        let root = patterns::join(project, &spec.root);
        self.watch_set.add_path(&root);
        let excluded = Excluded::new(&root, &spec.exclude)?;
        let matches = self.matches(spec, &root, &excluded)?;
        let files = self.files(&matches, &excluded)?;
        let mut hasher = self.fingerprint(&files, changed_paths)?;
        let (shape, archive) = match matches.as_slice() {
            [only] if only.is_file() => ("file", Archive::File(only.clone())),
            _ => ("tree", Archive::Tree(Arc::new(files))),
        };
        Ok(Content { archive, digest: hasher.add(shape).finish() })
    }

    /// Like `scan`, for a single file of code and all that it imports.
    pub fn scan_imports(&mut self, file: &SingleFile, changed_paths: &ChangedPaths) -> Result<Content, ArchiveError> {
        self.watch_set = WatchSet::default();
        let files = imports::follow(file, &mut self.watch_set)?;
        let digest = self.fingerprint(&files, changed_paths)?.finish();
        Ok(Content { archive: file.archive(files), digest })
    }

    fn matches(&mut self, spec: &UploadSpec, root: &Path, excluded: &Excluded) -> Result<Vec<PathBuf>, ArchiveError> {
        let mut matches = Vec::new();
        let mut missing = Vec::new();
        for glob in &spec.include {
            let found = patterns::expand(root, glob, &mut self.watch_set)?;
            if found.is_empty() {
                let problem = if glob.contains(['*', '?', '[']) { "matches no file" } else { "does not exist" };
                missing.push(format!("{} {problem}", patterns::join(root, glob).display()));
            }
            matches.extend(found.into_iter().filter(|path| !excluded.contains(path, path.is_dir())));
            if matches.len() > MAX_ENTRIES {
                return Err(ArchiveError::TooManyFiles);
            }
        }
        matches.dedup();
        if matches.is_empty() && !missing.is_empty() {
            return Err(ArchiveError::NoMatch(missing));
        }
        // Fission packs the files that exist, so the missing ones are only warnings.
        self.warnings = missing;
        Ok(matches)
    }

    /// Each match goes to the top of the archive under its base name, and a folder brings its contents.
    fn files(&mut self, matches: &[PathBuf], excluded: &Excluded) -> Result<BTreeMap<PathBuf, PathBuf>, ArchiveError> {
        let mut files = BTreeMap::new();
        let mut visited = 0;
        for matched in matches {
            let base = matched.parent().unwrap_or(matched);
            let excluded = excluded.clone();
            let mut walk = WalkBuilder::new(matched);
            walk.standard_filters(false).follow_links(true).filter_entry(move |entry| {
                !is_tool_file(entry.path())
                    && !excluded.contains(entry.path(), entry.file_type().is_some_and(|kind| kind.is_dir()))
            });
            for entry in walk.build() {
                visited += 1;
                let entry = match entry {
                    _ if visited > MAX_ENTRIES => return Err(ArchiveError::TooManyFiles),
                    Ok(entry) => entry,
                    Err(error) if hides_files(&error) => return Err(ArchiveError::Walk(error)),
                    Err(_) => continue,
                };
                let path = entry.path();
                if entry.path_is_symlink() {
                    self.watch_set.add_link_target(path);
                }
                if path.is_dir() {
                    self.watch_set.add_filter(path, |path| !is_tool_file(path));
                } else if path.is_file()
                    && let Ok(name) = path.strip_prefix(base)
                    && let Some(other) = files.insert(name.to_owned(), path.to_owned()).filter(|other| other != path)
                {
                    let clash = format!("{} replaces {}", path.display(), other.display());
                    self.warnings.push(format!("{clash}, since both are packed as {}", name.display()));
                }
            }
        }
        if files.is_empty() { Err(ArchiveError::Empty) } else { Ok(files) }
    }

    fn fingerprint(
        &mut self,
        files: &BTreeMap<PathBuf, PathBuf>,
        changed_paths: &ChangedPaths,
    ) -> Result<Hasher, ArchiveError> {
        let known = mem::take(&mut self.digests);
        let mut hasher = Hasher::default();
        let mut bytes = 0;
        for (name, path) in files {
            let unreadable = |error| ArchiveError::Read(path.clone(), error);
            let metadata = fs::metadata(path).map_err(unreadable)?;
            bytes += metadata.len();
            if bytes > MAX_ARCHIVE_BYTES {
                return Err(ArchiveError::TooLarge);
            }
            let stat = Stat::of(&metadata);
            let digest = match known.get(path) {
                Some((before, digest)) if *before == stat && !changed_paths.contains(path) => *digest,
                _ => digest_file(path).map_err(unreadable)?,
            };
            self.digests.insert(path.clone(), (stat, digest));
            let is_executable = metadata.permissions().mode() & 0o111 != 0;
            hasher.add(name.as_os_str().as_encoded_bytes()).add([is_executable.into()]).add(digest);
        }
        Ok(hasher)
    }
}

fn digest_file(path: &Path) -> io::Result<Digest> {
    let mut file = File::open(path)?.take(MAX_ARCHIVE_BYTES);
    let mut hasher = Hasher::default();
    let mut chunk = Vec::new();
    while file.by_ref().take(CHUNK_BYTES).read_to_end(&mut chunk)? > 0 {
        hasher.add(&chunk);
        chunk.clear();
    }
    Ok(hasher.finish())
}

/// `exclude`, read like the lines of a `.gitignore` in the root.
#[derive(Clone)]
struct Excluded(Arc<Gitignore>);

impl Excluded {
    fn new(root: &Path, globs: &[String]) -> Result<Self, ArchiveError> {
        let mut builder = GitignoreBuilder::new(root);
        for glob in globs {
            let anchored = glob.strip_prefix('.').filter(|rest| rest.starts_with('/'));
            builder.add_line(None, anchored.unwrap_or(glob)).map_err(ArchiveError::InvalidExclude)?;
        }
        Ok(Self(Arc::new(builder.build().map_err(ArchiveError::InvalidExclude)?)))
    }

    fn contains(&self, path: &Path, is_dir: bool) -> bool {
        match path.strip_prefix(self.0.path()) {
            Ok(inside) => self.0.matched_path_or_any_parents(inside, is_dir).is_ignore(),
            Err(_) => self.0.matched(path, is_dir).is_ignore(),
        }
    }
}
