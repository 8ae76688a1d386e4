//! Finds the spec folder that a path on the command line means.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, bail, ensure};

use super::yaml::{self, is_yaml};

const SPECS: &str = "specs";
const DEPLOYMENT_CONFIG: &str = "fission-deployment-config.yaml";
/// How many YAML files are tried before a folder is judged to hold no specs.
const MAX_SAMPLED_FILES: usize = 100;

#[derive(Default)]
pub(super) struct Layout {
    /// Absolute, so that it compares equal to the paths of file events.
    pub specs: PathBuf,
    /// The folder above `specs`, from which archives are matched.
    pub project: PathBuf,
    specs_as_typed: PathBuf,
}

impl Layout {
    pub fn find(dir: &Path) -> anyhow::Result<Self> {
        let unreadable = || format!("cannot open {}", dir.display());
        let absolute = dir.canonicalize().with_context(unreadable)?;
        ensure!(absolute.is_dir(), "{} is a file; name the spec folder, or the project above it", dir.display());
        let entries = fs::read_dir(&absolute).with_context(unreadable)?;
        let is_initialized = absolute.join(DEPLOYMENT_CONFIG).is_file();
        if !is_initialized && absolute.join(SPECS).is_dir() {
            return Ok(Self { specs: absolute.join(SPECS), project: absolute, specs_as_typed: dir.join(SPECS) });
        }
        let yaml_files = entries.flatten().map(|entry| entry.path()).filter(|path| is_yaml(path) && path.is_file());
        let is_spec = |path: PathBuf| yaml::read_text(&path).is_ok_and(|text| text.contains("fission.io/"));
        if !(is_initialized || absolute.ends_with(SPECS) || yaml_files.take(MAX_SAMPLED_FILES).any(is_spec)) {
            bail!("{} holds neither Fission specs nor a {SPECS}/ folder; `fission spec init` makes one", dir.display());
        }
        let project = absolute.parent().unwrap_or(&absolute).to_owned();
        Ok(Self { specs: absolute, project, specs_as_typed: dir.to_owned() })
    }

    /// Rewrites a path in the spec folder to start with the path that the user typed, for use in messages.
    pub fn as_typed(&self, path: &Path) -> PathBuf {
        let Ok(inside) = path.strip_prefix(&self.specs) else {
            return path.to_owned();
        };
        self.specs_as_typed.components().chain(inside.components()).collect()
    }
}
