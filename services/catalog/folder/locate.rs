//! Finds the spec folder that a path on the command line means.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, ensure};

use super::{
    single_file::SingleFile,
    yaml::{self, is_yaml},
};

pub(crate) const SPECS: &str = "specs";
pub(crate) const DEPLOYMENT_CONFIG: &str = "fission-deployment-config.yaml";
/// How many YAML files are tried before a folder is judged to hold no specs.
const MAX_SAMPLED_FILES: usize = 100;

#[derive(Default)]
pub(super) struct Layout {
    /// Absolute, so that it compares equal to the paths of file events.
    pub specs: PathBuf,
    /// The folder above `specs`, from which archives are matched.
    pub project: PathBuf,
    specs_as_typed: PathBuf,
    /// `Some` if the path is a file of code. Then `specs` is that file too, and `project` its folder.
    pub single_file: Option<SingleFile>,
}

impl Layout {
    pub fn find(dir: &Path) -> anyhow::Result<Self> {
        Self::search(dir)?.with_context(|| {
            format!("{} holds neither Fission specs nor a {SPECS}/ folder; `tapline init` makes one", dir.display())
        })
    }

    /// Like `find`, but a folder that has no specs, or does not exist, is taken as the project that will have them.
    pub fn find_or_plan(dir: &Path) -> anyhow::Result<Self> {
        if !dir.exists() {
            return Ok(Self::of_project(std::path::absolute(dir)?, dir));
        }
        Ok(Self::search(dir)?.unwrap_or(Self::of_project(dir.canonicalize()?, dir)))
    }

    pub fn of_file(path: &Path) -> anyhow::Result<Self> {
        let absolute = path.canonicalize().with_context(|| format!("cannot open {}", path.display()))?;
        let file = SingleFile::new(absolute.clone()).with_context(|| {
            let extensions = SingleFile::EXTENSIONS;
            format!("{} is a file, but not one of {extensions}; for specs, name their folder", path.display())
        })?;
        let project = file.folder().to_owned();
        Ok(Self { specs: absolute, project, specs_as_typed: path.to_owned(), single_file: Some(file) })
    }

    fn of_project(project: PathBuf, as_typed: &Path) -> Self {
        Self { specs: project.join(SPECS), project, specs_as_typed: as_typed.join(SPECS), single_file: None }
    }

    fn search(dir: &Path) -> anyhow::Result<Option<Self>> {
        let unreadable = || format!("cannot open {}", dir.display());
        let absolute = dir.canonicalize().with_context(unreadable)?;
        ensure!(absolute.is_dir(), "{} is a file; name the spec folder, or the project above it", dir.display());
        let entries = fs::read_dir(&absolute).with_context(unreadable)?;
        let is_initialized = absolute.join(DEPLOYMENT_CONFIG).is_file();
        if !is_initialized && absolute.join(SPECS).is_dir() {
            return Ok(Some(Self::of_project(absolute, dir)));
        }
        let yaml_files = entries.flatten().map(|entry| entry.path()).filter(|path| is_yaml(path) && path.is_file());
        let is_spec = |path: PathBuf| yaml::read_text(&path).is_ok_and(|text| text.contains("fission.io/"));
        if !(is_initialized || absolute.ends_with(SPECS) || yaml_files.take(MAX_SAMPLED_FILES).any(is_spec)) {
            return Ok(None);
        }
        let project = absolute.parent().unwrap_or(&absolute).to_owned();
        Ok(Some(Self { specs: absolute, project, specs_as_typed: dir.to_owned(), single_file: None }))
    }

    /// Rewrites a path in the spec folder to start with the path that the user typed, for use in messages.
    pub fn as_typed(&self, path: &Path) -> PathBuf {
        let Ok(inside) = path.strip_prefix(&self.specs) else {
            return path.to_owned();
        };
        self.specs_as_typed.components().chain(inside.components()).collect()
    }
}
