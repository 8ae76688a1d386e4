//! The state folder, which holds a project's published versions and what its aliases serve.
//!
//! `versions.json` lists them, and `packages/` has the code, each file or tree under the hash of its content. A writer
//! holds a lock, and renames each of these into place only when it is complete, the list last. So a reader needs no
//! lock, and a crash leaves only files that nothing names, which the next writer removes.

use std::{
    collections::{BTreeMap, HashSet},
    fs::{self, DirBuilder, File},
    io::{self, ErrorKind, Write},
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{self, Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, bail, ensure};
use etcetera::{BaseStrategy, choose_base_strategy};
use ignore::WalkBuilder;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest as _, Sha256};
use tempfile::NamedTempFile;

use super::watch_set::{Stat, hides_files};
use crate::{
    catalog::{Archive, digest::Digest, label_from, version_name},
    contract::Key,
};

/// Everything is below a folder of this name, so that it is known wherever it lies, and is never packed.
pub(super) const STATE_SUBFOLDER: &str = ".tapline";
const INDEX: &str = "versions.json";
const DATABASE: &str = "queue/queue.db";
const HISTORY: &str = "history.zst";
const PACKAGES: &str = "packages";
const FORMAT: u32 = 1;

#[derive(Clone)]
pub(crate) struct StateFolder(PathBuf);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct StateIndex {
    format: u32,
    /// In the order in which they were published.
    pub versions: Vec<StoredVersion>,
    /// By qualified key.
    pub aliases: BTreeMap<String, StoredAlias>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct StoredVersion {
    pub namespace: String,
    pub function: String,
    pub sequence: u32,
    pub function_generation: i64,
    pub published_at: String,
    pub description: String,
    pub package_digest: String,
    /// The digest of the source and the command from which it was built, if it was.
    pub build: Option<String>,
    /// Names in `packages/`: one file, or trees of which the later ones lie over the earlier.
    pub packages: Vec<String>,
    pub snapshot: Value,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredAlias {
    /// An `AliasTarget` as text.
    pub serving: String,
    /// Its primary version before each move or split, newest last.
    pub history: Vec<String>,
}

impl StoredVersion {
    pub fn name(&self) -> String {
        version_name(&self.function, self.sequence)
    }

    pub fn is_of(&self, function: &Key) -> bool {
        self.namespace == function.namespace.as_str() && self.function == function.name.as_str()
    }
}

impl StateFolder {
    /// Creates nothing. Without a `chosen` folder, each project has its own below the user's.
    pub fn new(chosen: Option<&Path>, project: &Path) -> anyhow::Result<Self> {
        let folder = match chosen {
            Some(chosen) => path::absolute(chosen).context("--state-dir")?,
            None => {
                let user = choose_base_strategy().context("there is no home folder; give --state-dir")?;
                let name = project.file_name().and_then(|name| label_from(&name.to_string_lossy())).unwrap_or_default();
                let hash = Digest::of(project.as_os_str().as_encoded_bytes()).revision();
                user.state_dir().unwrap_or_else(|| user.data_dir()).join("tapline").join(format!("{name}-{hash}"))
            }
        };
        Ok(Self(folder.join(STATE_SUBFOLDER)))
    }

    pub fn index_file(&self) -> PathBuf {
        self.0.join(INDEX)
    }

    pub fn database(&self) -> PathBuf {
        self.0.join(DATABASE)
    }

    pub fn history_file(&self) -> PathBuf {
        self.0.join(HISTORY)
    }

    /// It changes with every write. `None` while there has been none.
    pub(super) fn stat(&self) -> Option<Stat> {
        self.index_file().metadata().ok().map(|metadata| Stat::of(&metadata))
    }

    pub fn read(&self) -> anyhow::Result<StateIndex> {
        let path = self.index_file();
        let unreadable = || format!("cannot read {}", path.display());
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Ok(StateIndex { format: FORMAT, versions: Vec::new(), aliases: BTreeMap::new() });
            }
            read => read.with_context(unreadable)?,
        };
        let index: Value = serde_json::from_slice(&bytes).with_context(unreadable)?;
        ensure!(index["format"] == FORMAT, "{}: another release of Tapline wrote it", unreadable());
        serde_json::from_value(index).with_context(unreadable)
    }

    /// Changes the index, while no other process can. It blocks, and creates the folder if there is none.
    pub fn update<T>(&self, change: impl FnOnce(&mut StateIndex) -> anyhow::Result<T>) -> anyhow::Result<T> {
        let unwritable = || format!("cannot write to {}; --state-dir chooses another folder", self.0.display());
        let _lock = self.lock().with_context(unwritable)?;
        let before = self.read()?;
        let mut index = before.clone();
        let outcome = change(&mut index)?;
        if index != before {
            self.write(&index).with_context(unwritable)?;
        }
        self.remove_unused_packages(&index).with_context(unwritable)?;
        Ok(outcome)
    }

    fn lock(&self) -> io::Result<File> {
        // Versions hold the user's code, so other users may not look inside.
        DirBuilder::new().recursive(true).mode(0o700).create(self.0.join(PACKAGES))?;
        let folder = File::open(&self.0)?;
        folder.lock()?;
        Ok(folder)
    }

    fn write(&self, index: &StateIndex) -> io::Result<()> {
        let mut draft = NamedTempFile::new_in(self.0.join(PACKAGES))?;
        draft.write_all(&serde_json::to_vec_pretty(index)?)?;
        draft.as_file().sync_all()?;
        draft.persist(self.index_file())?;
        Ok(())
    }

    fn remove_unused_packages(&self, index: &StateIndex) -> io::Result<()> {
        let packages = self.0.join(PACKAGES);
        let used: HashSet<_> = index.versions.iter().flat_map(|it| &it.packages).map(|it| packages.join(it)).collect();
        for entry in fs::read_dir(&packages)?.collect::<io::Result<Vec<_>>>()? {
            if !used.contains(&entry.path()) {
                // Take the name away first, so that a removal which is interrupted leaves no half tree under it.
                let trash = tempfile::tempdir_in(&packages)?;
                fs::rename(entry.path(), trash.path().join("unused"))?;
                trash.close()?;
            }
        }
        Ok(())
    }

    /// Copies the archive unless an equal one is there, and returns its name. Call it only inside `update`.
    pub fn store(&self, archive: &Archive) -> anyhow::Result<String> {
        let packages = self.0.join(PACKAGES);
        let draft = tempfile::tempdir_in(&packages)?;
        let copy = draft.path().join("copy");
        match archive {
            Archive::Literal(bytes) => fs::write(&copy, bytes)?,
            Archive::File(file) => copy_file(file, &copy)?,
            Archive::Tree(files) => {
                let name = hash(archive)?;
                if packages.join(&name).exists() {
                    return Ok(name);
                }
                fs::create_dir(&copy)?;
                files.iter().try_for_each(|(name, file)| copy_file(file, &copy.join(name)))?;
            }
            Archive::Stored(_) | Archive::Url { .. } | Archive::Oci(_) => bail!("the archive has not been downloaded"),
        }
        // It is the copy that gives the name, since the author may have saved again meanwhile.
        let copied = archive_at(std::slice::from_ref(&copy))?;
        let name = hash(&copied)?;
        if !packages.join(&name).exists() {
            files_of(&copied).try_for_each(|(_, file)| File::open(file)?.sync_all())?;
            fs::rename(copy, packages.join(&name))?;
        }
        Ok(name)
    }

    pub(super) fn archive_of(&self, version: &StoredVersion) -> anyhow::Result<Archive> {
        archive_at(&Vec::from_iter(version.packages.iter().map(|name| self.0.join(PACKAGES).join(name))))
    }
}

/// The one file at these paths, or else the files below them, of which later ones replace earlier ones.
pub(crate) fn archive_at(paths: &[PathBuf]) -> anyhow::Result<Archive> {
    if let [only] = paths
        && only.is_file()
    {
        return Ok(Archive::File(only.clone()));
    }
    let mut files = BTreeMap::new();
    for root in paths {
        ensure!(root.is_dir(), "{} is missing", root.display());
        for entry in WalkBuilder::new(root).standard_filters(false).follow_links(true).build() {
            match entry {
                Ok(entry) if entry.path().is_file() => {
                    files.insert(entry.path().strip_prefix(root)?.to_owned(), entry.into_path());
                }
                Err(error) if hides_files(&error) => return Err(error.into()),
                _ => {}
            }
        }
    }
    Ok(Archive::Tree(Arc::new(files)))
}

/// Each file with its name in the package, which is `None` for a package that is one file.
fn files_of(archive: &Archive) -> Box<dyn Iterator<Item = (Option<&PathBuf>, &PathBuf)> + '_> {
    match archive {
        Archive::File(file) => Box::new([(None, file)].into_iter()),
        Archive::Tree(files) => Box::new(files.iter().map(|(name, file)| (Some(name), file))),
        _ => Box::new(std::iter::empty()),
    }
}

/// That of a lone file is the SHA-256 of its content, as in Fission's `packageDigest`.
fn hash(archive: &Archive) -> anyhow::Result<String> {
    let mut tree = Sha256::new_with_prefix("tree");
    for (name, file) in files_of(archive) {
        let content = Sha256::digest(fs::read(file).with_context(|| format!("cannot read {}", file.display()))?);
        let Some(name) = name else { return Ok(hex::encode(content)) };
        tree.update(Sha256::digest(name.as_os_str().as_encoded_bytes()));
        tree.update([u8::from(file.metadata()?.permissions().mode() & 0o111 != 0)]);
        tree.update(content);
    }
    Ok(hex::encode(tree.finalize()))
}

fn copy_file(from: &Path, to: &Path) -> anyhow::Result<()> {
    to.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::copy(from, to).map(drop).with_context(|| format!("cannot copy {}", from.display()))
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    fn add(state: &StateFolder, code: String) {
        let add = |index: &mut StateIndex| {
            index.versions.push(StoredVersion {
                namespace: "default".into(),
                function: "f".into(),
                sequence: index.versions.len() as u32 + 1,
                function_generation: 1,
                published_at: String::new(),
                description: String::new(),
                package_digest: String::new(),
                build: None,
                packages: vec![state.store(&Archive::Literal(code.into()))?],
                snapshot: Value::Null,
            });
            Ok(())
        };
        state.update(add).unwrap();
    }

    #[test]
    fn writers_take_turns_and_clear_away_what_a_crash_left() {
        let folder = tempfile::tempdir().unwrap();
        let state = StateFolder::new(Some(folder.path()), Path::new("/project")).unwrap();
        fs::create_dir_all(state.0.join(PACKAGES).join(".tmp-half/copy")).unwrap();
        thread::scope(|scope| {
            for number in 0..8 {
                let state = &state;
                scope.spawn(move || add(state, number.to_string()));
            }
        });
        let index = state.read().unwrap();
        assert_eq!(Vec::from_iter(index.versions.iter().map(|it| it.sequence)), [1, 2, 3, 4, 5, 6, 7, 8]);
        assert!(index.versions.iter().all(|version| matches!(state.archive_of(version), Ok(Archive::File(_)))));
        assert_eq!(fs::read_dir(state.0.join(PACKAGES)).unwrap().count(), 8);
    }

    #[test]
    fn an_index_that_cannot_be_read_is_never_overwritten() {
        let folder = tempfile::tempdir().unwrap();
        let state = StateFolder::new(Some(folder.path()), Path::new("/project")).unwrap();
        add(&state, "code".into());
        for text in [r#"{"format": 2, "versions": [], "aliases": {}}"#, "{"] {
            fs::write(state.index_file(), text).unwrap();
            assert!(state.update(|_| Ok(())).unwrap_err().to_string().contains(INDEX));
            assert_eq!(fs::read_to_string(state.index_file()).unwrap(), text);
            assert_eq!(fs::read_dir(state.0.join(PACKAGES)).unwrap().count(), 1);
        }
    }
}
