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
    files::hides_files,
    interest::{Interest, Touched},
    patterns::{self, MAX_ENTRIES, is_litter},
    stat::Stat,
};
use crate::catalog::{
    Archive,
    digest::{Digest, Hasher},
    objects::{Content, Field, Parsed},
};

const MAX_ARCHIVE_BYTES: u64 = 1 << 30;
const MAX_PATTERNS: usize = 1_000;
const CHUNK_BYTES: u64 = 64 << 10;

#[derive(Clone, PartialEq)]
pub(super) struct UploadSpec {
    root: String,
    include: Vec<String>,
    exclude: Vec<String>,
}

impl UploadSpec {
    pub fn parse(document: &Field) -> Parsed<Self> {
        let globs = |name| {
            let field = document.get(name)?;
            let items = field.items()?;
            if items.len() > MAX_PATTERNS {
                return Err(field.error(format!("has more than {MAX_PATTERNS} entries")));
            }
            items.iter().map(Field::text).collect::<Parsed<Vec<_>>>()
        };
        Ok(Self { root: document.get("rootdir")?.text()?, include: globs("include")?, exclude: globs("exclude")? })
    }
}

/// The outcome of the last scan for one archive.
#[derive(Default)]
pub(super) struct Upload {
    pub interest: Interest,
    pub warnings: Vec<String>,
    digests: HashMap<PathBuf, (Stat, Digest)>,
}

impl Upload {
    /// Reads only the files that changed since the last scan.
    pub fn scan(&mut self, spec: &UploadSpec, project: &Path, touched: &Touched) -> Result<Content, String> {
        self.interest = Interest::default();
        self.warnings.clear();
        let root = patterns::join(project, &spec.root);
        self.interest.add_path(&root);
        let excluded = Excluded::new(&root, &spec.exclude)?;
        let matches = self.matches(spec, &root, &excluded)?;
        let files = self.files(&matches, &excluded)?;
        let mut hasher = self.fingerprint(&files, touched)?;
        let (shape, archive) = match matches.as_slice() {
            [only] if only.is_file() => ("file", Archive::File(only.clone())),
            _ => ("tree", Archive::Tree(Arc::new(files))),
        };
        Ok(Content { archive, digest: hasher.add(shape).finish() })
    }

    fn matches(&mut self, spec: &UploadSpec, root: &Path, excluded: &Excluded) -> Result<Vec<PathBuf>, String> {
        let mut matches = Vec::new();
        let mut missing = Vec::new();
        for glob in &spec.include {
            let found = patterns::expand(root, glob, &mut self.interest)?;
            if found.is_empty() {
                let verdict = if glob.contains(['*', '?', '[']) { "matches no file" } else { "does not exist" };
                missing.push(format!("{} {verdict}", patterns::join(root, glob).display()));
            }
            matches.extend(found.into_iter().filter(|path| !excluded.holds(path, path.is_dir())));
            if matches.len() > MAX_ENTRIES {
                return Err(too_many_files());
            }
        }
        matches.dedup();
        if matches.is_empty() && !missing.is_empty() {
            return Err(missing.join("; "));
        }
        // Fission packs what there is.
        self.warnings = missing;
        Ok(matches)
    }

    /// Each match goes to the top of the archive under its base name, and a folder brings its contents.
    fn files(&mut self, matches: &[PathBuf], excluded: &Excluded) -> Result<BTreeMap<PathBuf, PathBuf>, String> {
        let mut files = BTreeMap::new();
        let mut visited = 0;
        for matched in matches {
            let base = matched.parent().unwrap_or(matched);
            let excluded = excluded.clone();
            let mut walk = WalkBuilder::new(matched);
            walk.standard_filters(false).follow_links(true).filter_entry(move |entry| {
                !is_litter(entry.path())
                    && !excluded.holds(entry.path(), entry.file_type().is_some_and(|kind| kind.is_dir()))
            });
            for entry in walk.build() {
                visited += 1;
                let entry = match entry {
                    _ if visited > MAX_ENTRIES => return Err(too_many_files()),
                    Ok(entry) => entry,
                    Err(error) if hides_files(&error) => return Err(error.to_string()),
                    Err(_) => continue,
                };
                let path = entry.path();
                if entry.path_is_symlink() {
                    self.interest.add_link_target(path);
                }
                if path.is_dir() {
                    self.interest.add_test(path, |path| !is_litter(path));
                } else if let (true, Ok(name)) = (path.is_file(), path.strip_prefix(base))
                    && let Some(other) = files.insert(name.to_owned(), path.to_owned()).filter(|other| other != path)
                {
                    let path = path.display();
                    let other = other.display();
                    let name = name.display();
                    self.warnings.push(format!("{path} replaces {other}, since both are packed as {name}"));
                }
            }
        }
        if files.is_empty() { Err("include and exclude leave no file".to_owned()) } else { Ok(files) }
    }

    fn fingerprint(&mut self, files: &BTreeMap<PathBuf, PathBuf>, touched: &Touched) -> Result<Hasher, String> {
        let known = mem::take(&mut self.digests);
        let mut hasher = Hasher::default();
        let mut bytes = 0;
        for (name, path) in files {
            let unreadable = |error: io::Error| format!("cannot read {}: {error}", path.display());
            let metadata = fs::metadata(path).map_err(unreadable)?;
            bytes += metadata.len();
            if bytes > MAX_ARCHIVE_BYTES {
                return Err("the files are larger than 1 GiB in all".to_owned());
            }
            let stat = Stat::of(&metadata);
            let digest = match known.get(path) {
                Some((before, digest)) if *before == stat && !touched.names(path) => *digest,
                _ => digest_file(path).map_err(unreadable)?,
            };
            self.digests.insert(path.clone(), (stat, digest));
            let is_executable = metadata.permissions().mode() & 0o111 != 0;
            hasher.add(name.as_os_str().as_encoded_bytes()).add([is_executable.into()]).add(digest);
        }
        Ok(hasher)
    }
}

fn too_many_files() -> String {
    format!("it holds more than {MAX_ENTRIES} files and folders")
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
    fn new(root: &Path, globs: &[String]) -> Result<Self, String> {
        let invalid = |error: ignore::Error| format!("exclude is invalid: {error}");
        let mut builder = GitignoreBuilder::new(root);
        for glob in globs {
            let anchored = glob.strip_prefix('.').filter(|rest| rest.starts_with('/'));
            builder.add_line(None, anchored.unwrap_or(glob)).map_err(invalid)?;
        }
        Ok(Self(Arc::new(builder.build().map_err(invalid)?)))
    }

    fn holds(&self, path: &Path, is_dir: bool) -> bool {
        match path.strip_prefix(self.0.path()) {
            Ok(inside) => self.0.matched_path_or_any_parents(inside, is_dir).is_ignore(),
            Err(_) => self.0.matched(path, is_dir).is_ignore(),
        }
    }
}
