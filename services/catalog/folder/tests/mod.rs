mod archives;
mod fuzz;
mod limits;
mod reading;
mod reloading;
mod saving;

use std::{collections::BTreeSet, fs, path::PathBuf};

use tempfile::TempDir;

use super::{Report, SpecFolder, watch_set::ChangedPaths};
use crate::catalog::{Change, Problem, fixtures::*};

/// A folder with `specs/` in it, which declares the Environment `python`.
struct Project {
    root: PathBuf,
    _dir: TempDir,
}

impl Project {
    fn new() -> Self {
        let dir = TempDir::new().unwrap();
        let project = Self { root: dir.path().canonicalize().unwrap(), _dir: dir };
        project.write("specs/env.yaml", environment("python", ""));
        project
    }

    fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    fn open(&self) -> SpecFolder {
        SpecFolder::open(&self.root, BTreeSet::new()).unwrap()
    }

    fn check(&self) -> Report {
        self.open().check()
    }

    /// The problems as they print, with paths from the project's root.
    fn lines(&self, problems: &[Problem]) -> Vec<String> {
        let root = format!("{}/", self.root.display());
        problems.iter().map(|problem| format!("{:?} {problem}", problem.severity).replace(&root, "")).collect()
    }

    fn problems(&self) -> Vec<String> {
        self.lines(&self.check().problems)
    }

    #[track_caller]
    fn assert_one_problem(&self, beginning: &str) {
        let problems = self.problems();
        assert!(matches!(&problems[..], [only] if only.starts_with(beginning)), "not {beginning:?}: {problems:#?}");
    }
}

const NONE: [&str; 0] = [];

fn joined(documents: &[String]) -> String {
    documents.join("---\n")
}

/// A Package and a Function, in nine lines.
fn inline_function(name: &str, spec: &str) -> String {
    joined(&[literal_package(name, "YQ=="), function(name, spec)])
}

/// `upload` is the rest of an `ArchiveUploadSpec`, such as `include: [a.py]`.
fn uploaded_function(name: &str, upload: &str) -> String {
    joined(&[
        function(name, ""),
        with_spec("Package", name, &format!("source: {{url: 'archive://{name}-Xy'}}")),
        format!("{{kind: ArchiveUploadSpec, name: {name}-Xy, {upload}}}\n"),
    ])
}
