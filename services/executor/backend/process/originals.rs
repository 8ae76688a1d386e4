//! A worker runs a copy of its package. This module maps the copy's paths back to the author's, for tracebacks.

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
};

use crate::{catalog::Archive, fetcher::Folders};

/// Pairs of a path in the copy and the path that it was copied from. A folder's paths end with a slash.
///
/// A path comes before any that it starts with, so the pairs can be applied to a text in order.
#[derive(Debug, Default)]
pub(super) struct Originals(Vec<(String, String)>);

impl Originals {
    /// `target` is where the archive was written to.
    pub fn of(archive: &Archive, target: &Path) -> Self {
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let pairs: BTreeMap<_, _> = match archive {
            // The Node.js host gives a lone file an extension.
            Archive::File(file) => ["", ".cjs", ".mjs"].map(|extension| (text(target) + extension, text(file))).into(),
            Archive::Tree(files) => {
                let pairs = files.iter().map(|(relative, original)| top_level(relative, original));
                pairs.map(|(relative, original)| (text(&target.join(relative)), text(&original))).collect()
            }
            _ => BTreeMap::new(),
        };
        Self(pairs.into_iter().rev().collect())
    }

    /// The file in which the built-in hosts find the pairs, as JSON.
    pub fn file(folders: &Folders) -> PathBuf {
        folders.userfunc.with_file_name("originals.json")
    }

    pub async fn write(&self, folders: &Folders) -> io::Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        tokio::fs::write(Self::file(folders), serde_json::to_vec(&self.0)?).await
    }

    pub fn restore(&self, mut text: String) -> String {
        for (copy, original) in &self.0 {
            if text.contains(copy) {
                text = text.replace(copy, original);
            }
        }
        text
    }
}

/// Shortens both paths to the package's top-level folder, so that a folder of any size makes one pair.
fn top_level(relative: &Path, original: &Path) -> (PathBuf, PathBuf) {
    let depth = relative.components().count().saturating_sub(1);
    match relative.ancestors().nth(depth).zip(original.ancestors().nth(depth)) {
        Some((folder, source)) if depth > 0 && original.ends_with(relative) => (folder.join(""), source.join("")),
        _ => (relative.into(), original.into()),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn each_file_of_a_tree_is_traced_to_its_own_source() {
        let files =
            [("a.js", "/p/one/a.js"), ("a.json", "/p/two/a.json"), ("lib/b", "/p/lib/b"), ("lib/c/d", "/p/lib/c/d")];
        let tree = files.map(|(relative, original)| (relative.into(), original.into()));
        let originals = Originals::of(&Archive::Tree(Arc::new(tree.into())), Path::new("/w"));
        assert_eq!(originals.0.len(), 3);
        assert_eq!(
            originals.restore("/w/a.js:1 /w/a.json /w/lib/c/d /w/library /w/absent".into()),
            "/p/one/a.js:1 /p/two/a.json /p/lib/c/d /w/library /w/absent"
        );
    }

    #[test]
    fn a_lone_file_gets_its_name_back() {
        let originals = Originals::of(&Archive::File("/p/f.js".into()), Path::new("/w/user"));
        assert_eq!(originals.restore("/w/user.cjs:2, /w/user:3".into()), "/p/f.js:2, /p/f.js:3");
    }
}
