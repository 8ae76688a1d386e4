//! Reads a spec folder whole, for `tapline deploy`: its documents of every kind, and the files of its archives.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, anyhow};
use serde_json::Value;

use super::{
    files::SpecFiles,
    loader::{Report, SpecFolder},
    locate::Layout,
    upload::Upload,
    watch_set::ChangedPaths,
    yaml,
};
use crate::catalog::{
    Archive,
    objects::{Object, UploadSpec},
};

pub(crate) struct Project {
    /// The folder above the specs.
    pub root: PathBuf,
    /// What `tapline check` finds. A document that cannot be parsed is among its problems, and not in `documents`.
    pub report: Report,
    pub documents: Vec<SpecDocument>,
    uploads: BTreeMap<String, Arc<UploadSpec>>,
}

pub(crate) struct SpecDocument {
    /// As `file:line`.
    pub place: String,
    /// With the numbers and booleans that YAML finds.
    pub typed: Value,
    /// The same, with every scalar as the text that was written.
    pub verbatim: Value,
}

impl Project {
    pub fn read(dir: &Path) -> anyhow::Result<Self> {
        let layout = Layout::find(dir)?;
        let report = SpecFolder::open(dir, BTreeSet::new())?.check();
        let mut specs = SpecFiles::default();
        specs.rescan(&layout, &ChangedPaths::Everything);
        let mut documents = Vec::new();
        let mut uploads = BTreeMap::new();
        for (path, file) in specs.files.iter().filter(|(_, file)| !file.is_broken) {
            let shown = layout.as_typed(path);
            let unreadable = |error: yaml::Unreadable| anyhow!("{}: {}", shown.display(), error.reason);
            for raw in yaml::split(&yaml::read_text(path).map_err(unreadable)?) {
                documents.push(SpecDocument {
                    place: format!("{}:{}", shown.display(), raw.line),
                    typed: raw.parse_typed().map_err(unreadable)?,
                    verbatim: raw.parse().map_err(unreadable)?,
                });
            }
            for declaration in &file.declarations {
                if let Object::UploadSpec(spec) = &declaration.object {
                    uploads.insert(declaration.id.key.name.to_string(), spec.clone());
                }
            }
        }
        Ok(Self { root: layout.project, report, documents, uploads })
    }

    /// The `File` or `Tree` that the `ArchiveUploadSpec` of this name matches.
    pub fn archive(&self, name: &str) -> anyhow::Result<Archive> {
        let spec = self.uploads.get(name).with_context(|| format!("ArchiveUploadSpec {name} does not exist"))?;
        let scanned = Upload::default().scan(spec, &self.root, &ChangedPaths::Everything);
        Ok(scanned.with_context(|| format!("ArchiveUploadSpec {name}"))?.archive)
    }
}
