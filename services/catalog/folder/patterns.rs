//! The globs of an `ArchiveUploadSpec`, read as Go's `filepath.Glob` reads them.

use std::{
    fs, io,
    path::{Component, Path, PathBuf},
};

use glob::Pattern;

use super::{state::STATE_SUBFOLDER, watch_set::WatchSet};

/// The most files and folders that one archive is made from.
pub(super) const MAX_ENTRIES: usize = 100_000;

/// Why an archive's files cannot be gathered.
#[derive(Debug, thiserror::Error)]
pub(super) enum ArchiveError {
    #[error("{0} is no valid pattern: {1}")]
    InvalidInclude(String, &'static str),
    #[error("exclude is invalid: {0}")]
    InvalidExclude(ignore::Error),
    #[error("{0} matches more than {MAX_ENTRIES} files")]
    TooManyMatches(String),
    #[error("it holds more than {MAX_ENTRIES} files and folders")]
    TooManyFiles,
    #[error("the files are larger than 1 GiB in all")]
    TooLarge,
    /// With a message for each `include` that matches nothing.
    #[error("{}", .0.join("; "))]
    NoMatch(Vec<String>),
    #[error("include and exclude leave no file")]
    Empty,
    #[error("{0}")]
    Walk(ignore::Error),
    #[error("cannot read {}: {}", .0.display(), .1)]
    Read(PathBuf, io::Error),
}

/// Returns the existing paths that `glob` matches from `root`, in order, and adds all that it looks at to `watch_set`.
pub(super) fn expand(root: &Path, glob: &str, watch_set: &mut WatchSet) -> Result<Vec<PathBuf>, ArchiveError> {
    let mut matches = vec![root.to_owned()];
    for part in Path::new(glob).components() {
        let text = part.as_os_str().to_string_lossy();
        if text.contains(['*', '?', '[', '\\']) {
            let pattern = pattern(&text).map_err(|error| ArchiveError::InvalidInclude(glob.into(), error.msg))?;
            let found = matches.iter().flat_map(|folder| matching(folder, &pattern, watch_set));
            matches = found.take(MAX_ENTRIES + 1).collect();
            if matches.len() > MAX_ENTRIES {
                return Err(ArchiveError::TooManyMatches(glob.into()));
            }
        } else {
            for path in &mut matches {
                step(path, part);
                watch_set.add_path(path);
            }
        }
    }
    matches.retain(|path| path.exists());
    Ok(matches)
}

/// `base.join(path)` without `.` and `..`, as Go joins paths and as file events spell them.
pub(super) fn join(base: &Path, path: &str) -> PathBuf {
    let mut joined = base.to_owned();
    Path::new(path).components().for_each(|part| step(&mut joined, part));
    joined
}

fn step(path: &mut PathBuf, part: Component) {
    match part {
        Component::CurDir => {}
        Component::ParentDir => {
            path.pop();
        }
        _ => path.push(part),
    }
}

fn matching(folder: &Path, pattern: &Pattern, watch_set: &mut WatchSet) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(folder) else {
        return Vec::new();
    };
    watch_set.add_pattern(folder, pattern);
    let entries = entries.flatten().filter(|entry| pattern.matches(&entry.file_name().to_string_lossy()));
    let mut paths: Vec<_> =
        entries.map(|entry| entry.path()).filter(|path| !is_tool_file(path)).take(MAX_ENTRIES + 1).collect();
    paths.sort();
    paths
}

/// Translates one of Go's patterns. In Go, `**` is a plain `*`, a class is negated by `^`, and a backslash escapes.
fn pattern(go: &str) -> Result<Pattern, glob::PatternError> {
    let mut translated = String::new();
    let mut chars = go.chars();
    while let Some(c) = chars.next() {
        match c {
            '*' if translated.ends_with('*') => {}
            '^' if translated.ends_with('[') => translated.push('!'),
            '\\' => translated.push_str(&Pattern::escape(&chars.next().unwrap_or(c).to_string())),
            _ => translated.push(c),
        }
    }
    Pattern::new(&translated)
}

/// Whether an interpreter, an editor or Git wrote this file. Packing it would restart pods on every run or edit.
pub(super) fn is_tool_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    matches!(&*name, "__pycache__" | ".git" | ".DS_Store" | STATE_SUBFOLDER)
        || name.ends_with('~')
        || name.starts_with(".#")
        || (name.starts_with('#') && name.ends_with('#'))
        || (name.starts_with('.') && [".swp", ".swo", ".swx"].iter().any(|ending| name.ends_with(ending)))
}
