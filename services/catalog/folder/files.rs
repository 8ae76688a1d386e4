//! Lists and reads a folder's spec files, and keeps the last readable version of each.

use std::{collections::BTreeMap, fs, mem, os::unix::fs::MetadataExt as _, path::PathBuf, sync::Arc};

use ignore::{DirEntry, WalkBuilder};

use super::{
    documents::{Declaration, SpecFile},
    locate::Layout,
    watch_set::{ChangedPaths, Stat, WatchSet, hides_files},
    yaml::{MAX_FILE_BYTES, is_yaml},
};
use crate::catalog::{Problem, Severity};

const IGNORE_FILE: &str = ".specignore";
/// The most files and folders of any kind, not counting those that `.specignore` excludes.
const MAX_ENTRIES: usize = 100_000;
const MAX_TOTAL_BYTES: u64 = 256 << 20;

/// What a rescan found.
pub(super) enum Scan {
    Unchanged,
    /// Pairs of old and new declarations. The same objects exist as before, with the same dependencies.
    Edited(Vec<(Arc<Declaration>, Arc<Declaration>)>),
    Restructured,
}

#[derive(Default)]
pub(super) struct SpecFiles {
    pub files: BTreeMap<PathBuf, SpecFile>,
    /// Why the folder could not be listed in full.
    pub problems: Vec<Problem>,
    pub watch_set: WatchSet,
    bytes: u64,
    /// Whether the folder has symbolic links, through which one write can change several files.
    has_links: bool,
}

impl SpecFiles {
    /// Reads the files that changed.
    pub fn rescan(&mut self, layout: &Layout, changed_paths: &ChangedPaths) -> Scan {
        if let Some(file) = &layout.single_file {
            self.watch_set.add_path(&file.path);
            let specs = SpecFile::of_documents(&file.documents(), &layout.as_typed(&file.path).into());
            self.files.insert(file.path.clone(), specs);
            return Scan::Restructured;
        }
        match self.saved_files(changed_paths) {
            Some(saved) => self.reread(layout, saved),
            None if self.relist(layout, changed_paths) => Scan::Restructured,
            None => Scan::Unchanged,
        }
    }

    /// Returns the changed files if all of them are already known. Otherwise the folder must be listed again.
    fn saved_files(&self, changed_paths: &ChangedPaths) -> Option<Vec<(PathBuf, Stat)>> {
        let ChangedPaths::Paths(paths) = changed_paths else { return None };
        let saved = paths.iter().filter(|path| self.watch_set.covers(path)).map(|path| {
            let metadata = path.symlink_metadata().ok().filter(|it| it.is_file() && it.nlink() == 1)?;
            self.files.contains_key(path).then(|| (path.clone(), Stat::of(&metadata)))
        });
        let saved: Vec<_> = saved.collect::<Option<_>>()?;
        let has_room = saved.iter().map(|(_, stat)| counted_bytes(stat)).sum::<u64>() + self.bytes <= MAX_TOTAL_BYTES;
        (has_room && !self.has_links && self.problems.is_empty()).then_some(saved)
    }

    fn reread(&mut self, layout: &Layout, saved: Vec<(PathBuf, Stat)>) -> Scan {
        let mut pairs = Vec::new();
        let mut is_restructured = false;
        for (path, stat) in saved {
            let Some(earlier) = self.files.remove(&path) else { continue };
            self.bytes = self.bytes + counted_bytes(&stat) - counted_bytes(&earlier.stat);
            let was_broken = earlier.is_broken;
            let before = earlier.declarations.clone();
            let file = SpecFile::read(layout, &path, stat, Some(earlier));
            is_restructured |= file.is_broken != was_broken || file.declarations.len() != before.len();
            pairs.extend(before.into_iter().zip(file.declarations.iter().cloned()));
            self.files.insert(path, file);
        }
        is_restructured |= pairs.iter().any(|(old, new)| old.id != new.id || old.dependency() != new.dependency());
        if is_restructured { Scan::Restructured } else { Scan::Edited(pairs) }
    }

    /// Lists the whole folder again, and returns whether any file changed.
    fn relist(&mut self, layout: &Layout, changed_paths: &ChangedPaths) -> bool {
        self.problems.clear();
        self.watch_set = WatchSet::default();
        self.bytes = 0;
        self.has_links = false;
        self.watch_set.add_path(&layout.project);
        self.watch_set.add_path(&layout.specs);
        if let Err(error) = fs::read_dir(&layout.specs) {
            // Keep what is loaded, since scripts often delete the folder in order to write it again.
            self.add_problem(layout, format!("cannot be read, so what it last held stays in use: {error}"));
            return false;
        }
        let mut before = mem::take(&mut self.files);
        let mut changed = false;
        for (path, stat) in self.list(layout) {
            let file = match before.remove(&path) {
                Some(file) if file.stat == stat && !changed_paths.contains(&path) => file,
                earlier => {
                    changed = true;
                    SpecFile::read(layout, &path, stat, earlier)
                }
            };
            self.files.insert(path, file);
        }
        if !self.problems.is_empty() {
            // The listing is incomplete, so keep the files that it missed but that still exist.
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
                self.add_problem(layout, format!("holds more than {limits}; list what is no spec in {IGNORE_FILE}"));
                break;
            }
            self.has_links |= entry.as_ref().is_ok_and(DirEntry::path_is_symlink);
            match entry {
                Ok(entry) if entry.file_type().is_some_and(|kind| kind.is_dir()) => {
                    self.watch_set
                        .add_filter(entry.path(), |path| is_yaml(path) || path.ends_with(IGNORE_FILE) || path.is_dir());
                }
                Ok(entry) if is_yaml(entry.path()) => {
                    if entry.path_is_symlink() {
                        self.watch_set.add_link_target(entry.path());
                    }
                    if let Some(metadata) = entry.metadata().ok().filter(fs::Metadata::is_file) {
                        let stat = Stat::of(&metadata);
                        self.bytes += counted_bytes(&stat);
                        listed.push((entry.into_path(), stat));
                    }
                }
                Err(error) if hides_files(&error) => {
                    self.add_problem(layout, format!("cannot be read in full: {error}"))
                }
                _ => {}
            }
        }
        listed
    }

    fn add_problem(&mut self, layout: &Layout, message: String) {
        self.problems.push(Problem::new(Severity::Error, layout.as_typed(&layout.specs), None, message));
    }
}

/// How much a file counts towards the folder's limit. An oversized file is not read, so it counts only as the maximum.
fn counted_bytes(stat: &Stat) -> u64 {
    stat.bytes.min(MAX_FILE_BYTES)
}

/// Leaves out editors' hidden files, and the huge folders that tools make. Cargo marks its own with `CACHEDIR.TAG`.
fn may_hold_specs(entry: &DirEntry) -> bool {
    let name = entry.file_name();
    let is_cache = || entry.file_type().is_some_and(|kind| kind.is_dir()) && entry.path().join("CACHEDIR.TAG").exists();
    !(name.as_encoded_bytes().starts_with(b".") || name == "node_modules" || is_cache())
}
