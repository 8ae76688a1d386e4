//! The spec files of a folder, each in the last version that could be read.

use std::{
    collections::{BTreeMap, HashSet},
    fs, io, mem,
    os::unix::fs::MetadataExt as _,
    path::{Path, PathBuf},
    sync::Arc,
};

use ignore::{DirEntry, WalkBuilder};

use super::{
    documents::{Contents, Declaration},
    interest::{Interest, Touched},
    locate::Layout,
    stat::Stat,
};
use crate::catalog::{Problem, Severity};

const IGNORE_FILE: &str = ".specignore";
/// Files and folders of any kind, after `.specignore`.
const MAX_ENTRIES: usize = 100_000;
const MAX_TOTAL_BYTES: u64 = 256 << 20;

pub(super) struct SpecFile {
    stat: Stat,
    pub declarations: Vec<Arc<Declaration>>,
    pub problems: Vec<Problem>,
    pub is_broken: bool,
}

impl SpecFile {
    /// A broken file changes and removes nothing that it declared before. What else can be read of it is added.
    /// An invalid trigger keeps its own last version, and holds nothing else back.
    fn read(layout: &Layout, path: &Path, stat: Stat, before: Option<Self>) -> Self {
        let contents = Contents::read(path, layout.as_typed(path).into());
        let is_broken = contents.is_broken;
        let mut declarations = before.map(|file| file.declarations).unwrap_or_default();
        declarations.retain(|declaration| is_broken || contents.invalid_triggers.contains(&declaration.id));
        let kept: HashSet<_> = declarations.iter().map(|declaration| declaration.id.clone()).collect();
        declarations.extend(contents.declarations.into_iter().filter(|declaration| !kept.contains(&declaration.id)));
        Self { stat, declarations, problems: contents.problems, is_broken }
    }
}

/// What a rescan found.
pub(super) enum Scan {
    Unchanged,
    /// Each declaration beside the one that took its place. Which objects exist, and which they need, is as before.
    Amended(Vec<(Arc<Declaration>, Arc<Declaration>)>),
    Rearranged,
}

#[derive(Default)]
pub(super) struct SpecFiles {
    pub files: BTreeMap<PathBuf, SpecFile>,
    /// Why the folder could not be listed in full.
    pub problems: Vec<Problem>,
    pub interest: Interest,
    bytes: u64,
    /// Then one write can change several files.
    has_links: bool,
}

impl SpecFiles {
    /// Reads the files that changed.
    pub fn rescan(&mut self, layout: &Layout, touched: &Touched) -> Scan {
        match self.saved_files(touched) {
            Some(saved) => self.reread(layout, saved),
            None if self.relist(layout, touched) => Scan::Rearranged,
            None => Scan::Unchanged,
        }
    }

    /// `None` unless all that happened is that known files were saved, so that the folder need not be listed.
    fn saved_files(&self, touched: &Touched) -> Option<Vec<(PathBuf, Stat)>> {
        let Touched::Paths(paths) = touched else { return None };
        let saved = paths.iter().filter(|path| self.interest.covers(path)).map(|path| {
            let metadata = path.symlink_metadata().ok().filter(|it| it.is_file() && it.nlink() == 1)?;
            self.files.contains_key(path).then(|| (path.clone(), Stat::of(&metadata)))
        });
        let saved: Vec<_> = saved.collect::<Option<_>>()?;
        let has_room = saved.iter().map(|(_, stat)| weight(stat)).sum::<u64>() + self.bytes <= MAX_TOTAL_BYTES;
        (has_room && !self.has_links && self.problems.is_empty()).then_some(saved)
    }

    fn reread(&mut self, layout: &Layout, saved: Vec<(PathBuf, Stat)>) -> Scan {
        let mut pairs = Vec::new();
        let mut is_rearranged = false;
        for (path, stat) in saved {
            let Some(earlier) = self.files.remove(&path) else { continue };
            self.bytes = self.bytes + weight(&stat) - weight(&earlier.stat);
            let was_broken = earlier.is_broken;
            let before = earlier.declarations.clone();
            let file = SpecFile::read(layout, &path, stat, Some(earlier));
            is_rearranged |= file.is_broken != was_broken || file.declarations.len() != before.len();
            pairs.extend(before.into_iter().zip(file.declarations.iter().cloned()));
            self.files.insert(path, file);
        }
        is_rearranged |= pairs.iter().any(|(old, new)| old.id != new.id || old.need() != new.need());
        if is_rearranged { Scan::Rearranged } else { Scan::Amended(pairs) }
    }

    /// True if a file changed.
    fn relist(&mut self, layout: &Layout, touched: &Touched) -> bool {
        self.problems.clear();
        (self.interest, self.bytes, self.has_links) = Default::default();
        self.interest.add_path(&layout.project);
        self.interest.add_path(&layout.specs);
        if let Err(error) = fs::read_dir(&layout.specs) {
            // Scripts delete the folder in order to write it afresh.
            self.complain(layout, format!("cannot be read, so what it last held stays in use: {error}"));
            return false;
        }
        let mut before = mem::take(&mut self.files);
        let mut changed = false;
        for (path, stat) in self.list(layout) {
            let file = match before.remove(&path) {
                Some(file) if file.stat == stat && !touched.names(&path) => file,
                earlier => {
                    changed = true;
                    SpecFile::read(layout, &path, stat, earlier)
                }
            };
            self.files.insert(path, file);
        }
        if !self.problems.is_empty() {
            // A file that an incomplete listing missed is not thereby deleted.
            self.files.extend(before.extract_if(.., |path, _| path.try_exists().unwrap_or(true)));
        }
        changed || !before.is_empty()
    }

    fn list(&mut self, layout: &Layout) -> Vec<(PathBuf, Stat)> {
        let mut walk = WalkBuilder::new(&layout.specs);
        walk.standard_filters(false).follow_links(true).add_custom_ignore_filename(IGNORE_FILE);
        let mut listed = Vec::new();
        for (count, entry) in walk.filter_entry(may_hold_specs).build().enumerate() {
            if count > MAX_ENTRIES || self.bytes > MAX_TOTAL_BYTES {
                let limits = format!("{MAX_ENTRIES} files or 256 MiB of YAML");
                self.complain(layout, format!("holds more than {limits}; list what is no spec in {IGNORE_FILE}"));
                break;
            }
            self.has_links |= entry.as_ref().is_ok_and(DirEntry::path_is_symlink);
            match entry {
                Ok(entry) if entry.file_type().is_some_and(|kind| kind.is_dir()) => {
                    self.interest
                        .add_test(entry.path(), |path| is_yaml(path) || path.ends_with(IGNORE_FILE) || path.is_dir());
                }
                Ok(entry) if is_yaml(entry.path()) => {
                    if entry.path_is_symlink() {
                        self.interest.add_link_target(entry.path());
                    }
                    if let Some(metadata) = entry.metadata().ok().filter(fs::Metadata::is_file) {
                        let stat = Stat::of(&metadata);
                        self.bytes += weight(&stat);
                        listed.push((entry.into_path(), stat));
                    }
                }
                Err(error) if hides_files(&error) => self.complain(layout, format!("cannot be read in full: {error}")),
                _ => {}
            }
        }
        listed
    }

    fn complain(&mut self, layout: &Layout, message: String) {
        self.problems.push(Problem::new(Severity::Error, layout.as_typed(&layout.specs), None, message));
    }
}

/// What a file counts towards the folder's limit. A larger one is not read.
fn weight(stat: &Stat) -> u64 {
    stat.bytes.min(super::yaml::MAX_FILE_BYTES)
}

pub(super) fn is_yaml(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("yaml") || ending.eq_ignore_ascii_case("yml"))
}

/// A dangling link, a loop of links and a file that has just gone hide nothing.
pub(super) fn hides_files(error: &ignore::Error) -> bool {
    error.io_error().is_some_and(|error| error.kind() != io::ErrorKind::NotFound)
}

/// Leaves out editors' hidden files, and the huge folders that tools make. Cargo marks its own with `CACHEDIR.TAG`.
fn may_hold_specs(entry: &DirEntry) -> bool {
    let name = entry.file_name();
    let is_cache = || entry.file_type().is_some_and(|kind| kind.is_dir()) && entry.path().join("CACHEDIR.TAG").exists();
    !(name.as_encoded_bytes().starts_with(b".") || name == "node_modules" || is_cache())
}
