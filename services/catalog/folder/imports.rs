//! Finds the files that a single file of code needs from its own folder, by following its imports.
//!
//! The folder may be a home folder with any number of other files, so only what the code names is looked at.

use std::{
    collections::{BTreeMap, HashSet},
    path::{Path, PathBuf},
    sync::LazyLock,
};

use regex::Regex;

use super::{
    patterns::{self, ArchiveError, MAX_ENTRIES},
    single_file::{SingleFile, read_start},
    watch_set::WatchSet,
};
use crate::catalog::Language;

const NODE_ENDINGS: [&str; 6] = ["", ".js", ".mjs", ".cjs", ".json", "/index.js"];

static PYTHON_IMPORT: LazyLock<Regex> =
    LazyLock::new(|| regex(r"(?m)^[ \t]*(?:from +([\w.]+) +)?import +(\([^)]*|(?:[^\n#;\\]|\\\r?\n)*)"));
static NODE_IMPORT: LazyLock<Regex> =
    LazyLock::new(|| regex(r#"\b(?:require|import|from)[\s(]*["'`](\.\.?/[^"'`\n]*)["'`]"#));
static PHP_IMPORT: LazyLock<Regex> =
    LazyLock::new(|| regex(r#"\b(?:require|include)(?:_once)?\b[^;"']*["']/?([^"'\n]+)["']"#));
static GO_MODULE: LazyLock<Regex> = LazyLock::new(|| regex(r#"(?m)^module\s+"?([^\s"]+)"#));

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

/// Returns the files by their names in the package. Each path that is tried is added to `watch_set`, found or not.
pub(super) fn follow(file: &SingleFile, watch_set: &mut WatchSet) -> Result<BTreeMap<PathBuf, PathBuf>, ArchiveError> {
    let root = file.folder();
    let go_mod = if file.language == Language::Go { read_start(&root.join("go.mod")) } else { String::new() };
    let go_module = GO_MODULE.captures(&go_mod).map(|found| found[1].to_owned());
    let mut files = BTreeMap::from([(file.packed_name(), file.path.clone())]);
    let mut tried = HashSet::from([file.path.clone()]);
    let mut unread = vec![file.path.clone()];
    let mut wanted = Vec::from_iter(dependency_lists(file.language).iter().map(|name| root.join(name)));
    watch_set.add_path(&file.path);
    while let Some(importer) = unread.pop() {
        let text = read_start(&importer);
        let here = importer.parent().unwrap_or(root);
        wanted.extend(match (file.language, &go_module) {
            (Language::Python | Language::FastApi, _) => python_modules(&text, root, here),
            (Language::Node, _) => named_paths(&NODE_IMPORT, &text, here, &NODE_ENDINGS),
            (Language::Php, _) => named_paths(&PHP_IMPORT, &text, here, &[""]),
            (Language::Go, Some(module)) => go_packages(&text, module, root, here, watch_set)?,
            (Language::Go | Language::Binary, _) => Vec::new(),
        });
        for path in wanted.drain(..).filter(|path| tried.insert(path.clone())) {
            let Ok(name) = path.strip_prefix(root) else { continue };
            watch_set.add_path(&path);
            if path.is_file() {
                watch_set.add_link_target(&path);
                files.entry(name.to_owned()).or_insert_with(|| path.clone());
                unread.push(path);
            }
        }
        if tried.len() > MAX_ENTRIES {
            return Err(ArchiveError::TooManyFiles);
        }
    }
    Ok(files)
}

fn dependency_lists(language: Language) -> &'static [&'static str] {
    match language {
        Language::Python | Language::FastApi => &["requirements.txt"],
        Language::Node => &["package.json", "package-lock.json", ".npmrc"],
        Language::Go => &["go.mod", "go.sum"],
        Language::Php | Language::Binary => &[],
    }
}

/// Every file that one of the imported modules could be, with the packages above it.
fn python_modules(text: &str, root: &Path, here: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for import in PYTHON_IMPORT.captures_iter(text) {
        let from = import.get(1).map_or("", |from| from.as_str());
        let dots = from.len() - from.trim_start_matches('.').len();
        let Some(start) = (if dots == 0 { Some(root) } else { here.ancestors().nth(dots - 1) }) else { continue };
        let listed = import[2].lines().flat_map(|line| line.split('#').next().unwrap_or_default().split(','));
        for name in listed.map(|item| item.split(|c: char| !c.is_alphanumeric() && !"_.".contains(c))) {
            let name = name.into_iter().find(|word| !word.is_empty()).unwrap_or_default();
            let mut module = start.to_owned();
            for part in from.split('.').chain(name.split('.')).filter(|part| !part.is_empty()) {
                module.push(part);
                paths.extend([module.with_extension("py"), module.join("__init__.py")]);
            }
        }
    }
    paths
}

fn named_paths(import: &Regex, text: &str, here: &Path, endings: &[&str]) -> Vec<PathBuf> {
    let names = import.captures_iter(text).map(|found| found[1].to_owned());
    names.flat_map(|name| endings.iter().map(move |ending| patterns::join(here, &format!("{name}{ending}")))).collect()
}

/// The files of the importer's own package, and of those that it imports from its module.
fn go_packages(
    text: &str,
    module: &str,
    root: &Path,
    here: &Path,
    watch_set: &mut WatchSet,
) -> Result<Vec<PathBuf>, ArchiveError> {
    let prefix = format!("\"{module}/");
    let imported = text.split(&prefix).skip(1).filter_map(|rest| Some(patterns::join(root, rest.split_once('"')?.0)));
    let mut paths = Vec::new();
    for folder in imported.chain([here.to_owned()]).filter(|folder| folder.starts_with(root)) {
        watch_set.add_path(&folder);
        paths.extend(patterns::expand(&folder, "*.go", watch_set)?);
    }
    Ok(paths)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// The first file is the one that is run. Those whose names begin with `-` must be left out.
    fn check(files: &[(&str, &str)]) {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().join("home");
        for (name, text) in files {
            let path = root.join(name.trim_start_matches('-'));
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let file = SingleFile::new(root.join(files[0].0)).unwrap();
        let found = Vec::from_iter(follow(&file, &mut WatchSet::default()).unwrap().into_keys());
        let mut expected = Vec::from_iter(files.iter().filter(|it| !it.0.starts_with('-')).map(|it| Path::new(it.0)));
        expected.sort();
        assert_eq!(found, expected);
    }

    #[test]
    fn python_imports_are_followed() {
        check(&[
            (
                "hello.py",
                "\u{feff}import a as b, email\r\nfrom lib import (\n  c,  # b\n  d,\n)\nif 1:\n\timport ns.e\n",
            ),
            ("a.py", "import hello\nfrom star import *\n# import b\nfrom .. import outside"),
            ("star.py", ""),
            ("lib/__init__.py", ""),
            ("lib/c.py", "from .f import g"),
            ("lib/d.py", "from . import \\\n  h"),
            ("lib/f.py", ""),
            ("lib/h.py", ""),
            ("ns/e.py", ""),
            ("requirements.txt", ""),
            ("-b.py", ""),
            ("-lib/unused.py", ""),
            ("-email/letter.txt", ""),
            ("-../outside.py", ""),
        ]);
    }

    #[test]
    fn node_and_php_imports_are_followed() {
        check(&[
            ("hello.mjs", "import a from './a.mjs'; import 'b'; await import(\"./lib\"); require('../outside')"),
            ("a.mjs", ""),
            ("lib/index.js", "require('../data')"),
            ("data.json", ""),
            ("package.json", ""),
            ("-b.js", ""),
            ("-../outside.js", ""),
        ]);
        check(&[
            ("hello.php", "<?php require_once __DIR__ . '/lib/a.php';"),
            ("lib/a.php", "<?php include(\"b.php\");"),
            ("lib/b.php", ""),
            ("-c.php", ""),
        ]);
    }

    #[test]
    fn a_go_file_brings_others_only_in_a_module() {
        check(&[("hello.go", ""), ("-other.go", "")]);
        check(&[
            ("hello.go", "import \"example.com/m/lib\""),
            ("other.go", ""),
            ("go.mod", "module example.com/m\n"),
            ("lib/a.go", ""),
            ("-unused/b.go", ""),
        ]);
    }
}
