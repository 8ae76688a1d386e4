//! The globs of an `ArchiveUploadSpec`, read as Go's `filepath.Glob` reads them.

use std::{
    fs,
    path::{Component, Path, PathBuf},
};

use glob::Pattern;

use super::interest::Interest;

/// The most files and folders that one archive is made from.
pub(super) const MAX_ENTRIES: usize = 100_000;

/// The existing paths that `glob` matches from `root`, in order. Each folder that is looked into joins `interest`.
pub(super) fn expand(root: &Path, glob: &str, interest: &mut Interest) -> Result<Vec<PathBuf>, String> {
    let mut matches = vec![root.to_owned()];
    for part in Path::new(glob).components() {
        let text = part.as_os_str().to_string_lossy();
        if text.contains(['*', '?', '[', '\\']) {
            let pattern = pattern(&text).map_err(|error| format!("{glob} is no valid pattern: {}", error.msg))?;
            let found = matches.iter().flat_map(|folder| matching(folder, &pattern, interest));
            matches = found.take(MAX_ENTRIES + 1).collect();
            if matches.len() > MAX_ENTRIES {
                return Err(format!("{glob} matches more than {MAX_ENTRIES} files"));
            }
        } else {
            for path in &mut matches {
                step(path, part);
                interest.add_path(path);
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

fn matching(folder: &Path, pattern: &Pattern, interest: &mut Interest) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(folder) else {
        return Vec::new();
    };
    interest.add_pattern(folder, pattern);
    let entries = entries.flatten().filter(|entry| pattern.matches(&entry.file_name().to_string_lossy()));
    let mut paths: Vec<_> =
        entries.map(|entry| entry.path()).filter(|path| !is_litter(path)).take(MAX_ENTRIES + 1).collect();
    paths.sort();
    paths
}

/// In Go, `**` is a plain `*`, a class is negated by `^`, and a backslash escapes.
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

/// What interpreters, editors and Git write beside the code. Were it packed, running or editing would restart pods.
pub(super) fn is_litter(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    matches!(&*name, "__pycache__" | ".git" | ".DS_Store")
        || name.ends_with('~')
        || name.starts_with(".#")
        || (name.starts_with('#') && name.ends_with('#'))
        || (name.starts_with('.') && [".swp", ".swo", ".swx"].iter().any(|ending| name.ends_with(ending)))
}
