//! Parses a Function's `secrets` and `configmaps`, each of which becomes a folder of files.

use std::collections::{BTreeMap, BTreeSet};

use super::{Field, Parsed};
use crate::contract::Key;

/// The most Secrets, and the most ConfigMaps, that one function names.
const MAX_REFERENCES: usize = 256;
/// Any file system takes a name of this length, so every part of the path is short enough.
const MAX_PATH_BYTES: usize = 255;

/// The fields are in this order so that references sort by name, on which revisions depend.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::catalog) struct DataReference {
    pub key: Key,
    /// Relative, and without `.` or `..`.
    pub mount_path: Option<String>,
}

impl DataReference {
    /// Below `/secrets` or `/configs`.
    pub fn folder(&self) -> String {
        self.mount_path.clone().unwrap_or_else(|| format!("{}/{}", self.key.namespace, self.key.name))
    }
}

pub(super) fn parse(list: &Field, namespace: &str) -> Parsed<BTreeSet<DataReference>> {
    let mut by_folder = BTreeMap::new();
    for item in list.items_up_to(MAX_REFERENCES)? {
        let mount_path = mount_path(&item.get("mountPath")?)?;
        if mount_path.is_none() && !item.get("name")?.is_set() {
            continue;
        }
        let reference = DataReference { key: item.key(namespace)?, mount_path };
        // Fission has long allowed a repeat without a mountPath.
        if let Some(other) = by_folder.insert(reference.folder(), reference.clone())
            && (other.mount_path.is_some() || reference.mount_path.is_some())
        {
            return Err(item.error(format!("has the same folder as {}: {:?}", other.key, other.folder())));
        }
    }
    Ok(by_folder.into_values().collect())
}

fn mount_path(field: &Field) -> Parsed<Option<String>> {
    if !field.is_set() {
        return Ok(None);
    }
    let text = field.text_up_to(MAX_PATH_BYTES)?;
    if text.starts_with('/') {
        return Err(field.error("must be relative: it names a folder below /secrets or /configs"));
    }
    if text.contains(|c: char| c == '\\' || c.is_control()) {
        return Err(field.error("must have no backslash or control character"));
    }
    let outside = || field.error("must name a folder below /secrets or /configs");
    let mut parts = Vec::new();
    for part in text.split('/') {
        match part {
            "" | "." => {}
            ".." => {
                parts.pop().ok_or_else(outside)?;
            }
            name => parts.push(name),
        }
    }
    if parts.is_empty() { Err(outside()) } else { Ok(Some(parts.join("/"))) }
}
