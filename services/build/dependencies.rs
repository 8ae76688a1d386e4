//! Recognizes a build that only installed dependencies beside the code. What it installed can be used again with
//! other code, so a save that changes no dependency needs no build.

use std::{
    collections::BTreeSet,
    ffi::{OsStr, OsString},
    fs, io,
    path::{Path, PathBuf},
};

use memchr::memmem;
use serde_json::Value;

use super::files::Files;
use crate::catalog::Language;

/// The files that pip and npm read by themselves.
const MANIFESTS: [&str; 9] = [
    "requirements.txt",
    "pyproject.toml",
    "Pipfile",
    "package.json",
    "package-lock.json",
    "npm-shrinkwrap.json",
    "pnpm-lock.yaml",
    ".npmrc",
    "pip.conf",
];
const MANIFEST_ENDINGS: [&str; 5] = [".lock", ".whl", ".tgz", ".tar.gz", ".prisma"];
/// What npm and its like add or rewrite.
const NODE_OUTPUTS: [&str; 4] = ["node_modules", "package-lock.json", "pnpm-lock.yaml", "yarn.lock"];
/// The scripts of a `package.json` that `npm install` runs. They may read any file.
const INSTALL_SCRIPTS: [&str; 4] = ["preinstall", "install", "postinstall", "prepare"];
const BYTECODE: &str = "__pycache__";

/// The files that may decide what is installed: the manifests, and every file that the command names, or that is named
/// in a script or a requirements file which is among them.
pub(super) fn inputs(source: &Files, command: &str) -> io::Result<BTreeSet<PathBuf>> {
    let is_manifest =
        |name: &str| MANIFESTS.contains(&name) || MANIFEST_ENDINGS.iter().any(|ending| name.ends_with(ending));
    let mut inputs = BTreeSet::new();
    let mut unread = vec![command.as_bytes().to_vec()];
    while let Some(text) = unread.pop() {
        for (name, path) in source.0.iter() {
            let file_name = name.file_name().unwrap_or_default().to_string_lossy();
            let is_input = is_manifest(&file_name) || memmem::find(&text, file_name.as_bytes()).is_some();
            // Other manifests name the code too, as in `"main": "index.js"`, though installing does not read it.
            if is_input && inputs.insert(name.clone()) && (file_name == "requirements.txt" || !is_manifest(&file_name))
            {
                unread.push(without_comments(&fs::read(path)?));
            }
        }
    }
    Ok(inputs)
}

fn without_comments(text: &[u8]) -> Vec<u8> {
    let lines = text.split_inclusive(|byte| *byte == b'\n');
    lines.filter(|line| !line.trim_ascii_start().starts_with(b"#")).flatten().copied().collect()
}

/// If `output` is the source with dependencies beside it, returns the names of the entries that hold them.
pub(super) fn installed(
    language: Option<Language>,
    source: &Files,
    output: &Path,
) -> io::Result<Option<BTreeSet<OsString>>> {
    if !output.is_dir() {
        return Ok(None);
    }
    let own: BTreeSet<&OsStr> = source.0.keys().filter_map(|name| name.iter().next()).collect();
    let mut added = BTreeSet::new();
    let mut unchanged = 0;
    for entry in fs::read_dir(output)? {
        let entry = entry?;
        let top = entry.file_name();
        if own.contains(top.as_os_str()) {
            for (below, path) in Files::list(&entry.path())?.0.iter() {
                let name: PathBuf = Path::new(&top).iter().chain(below).collect();
                match source.get(&name) {
                    Some(_) if NODE_OUTPUTS.iter().any(|lock_file| name == Path::new(lock_file)) => unchanged += 1,
                    Some(original) if fs::read(original)? == fs::read(path)? => unchanged += 1,
                    None if name.iter().any(|part| part == BYTECODE) => {}
                    _ => return Ok(None),
                }
            }
        } else if top != BYTECODE {
            added.insert(top);
        }
    }
    let are_dependencies = match language {
        Some(Language::Python | Language::FastApi) => is_from_pip(&added, &own, output),
        Some(Language::Node) => is_from_npm(&added, output),
        _ => false,
    };
    Ok((are_dependencies && unchanged == source.0.len()).then_some(added))
}

/// Whether pip recorded each entry as part of a distribution, and made none of those from a folder of the source.
fn is_from_pip(added: &BTreeSet<OsString>, own: &BTreeSet<&OsStr>, output: &Path) -> bool {
    let read = |entry: &OsString, file| fs::read_to_string(output.join(entry).join(file)).unwrap_or_default();
    let records: String = added.iter().map(|entry| read(entry, "RECORD") + "\n").collect();
    // Scripts and data are recorded as `../../bin/name`, relative to where pip first put the distribution.
    let recorded: BTreeSet<_> =
        records.lines().filter_map(|line| line.trim_start_matches("../").split(['/', ',']).next()).collect();
    // pip leaves out what the source has too, and that would be missed once the author has removed it.
    !recorded.iter().any(|name| own.contains(OsStr::new(name)))
        && added.iter().all(|entry| {
            entry.to_str().is_some_and(|name| recorded.contains(name))
                && !read(entry, "direct_url.json").contains("dir_info")
        })
}

/// Whether there is only `node_modules`, without a link to a folder of the source, and the project ran no script.
fn is_from_npm(added: &BTreeSet<OsString>, output: &Path) -> bool {
    let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
    let is_scope = |entry: &fs::DirEntry| entry.file_name().as_encoded_bytes().starts_with(b"@");
    let modules = || entries(output.join("node_modules"));
    let scoped = modules().filter(is_scope).flat_map(|scope| entries(scope.path()));
    let manifest = fs::read_to_string(output.join("package.json")).unwrap_or_default();
    let manifest: Value = serde_json::from_str(manifest.trim_start_matches('\u{feff}')).unwrap_or_default();
    INSTALL_SCRIPTS.iter().all(|name| manifest["scripts"][name].is_null())
        && added.iter().all(|entry| NODE_OUTPUTS.iter().any(|known| entry == known))
        && !modules().chain(scoped).any(|module| module.path().is_symlink())
}

/// Removes everything but the entries `kept` from the folder.
pub(super) fn keep_only(folder: &Path, kept: &BTreeSet<OsString>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if kept.contains(&entry.file_name()) {
            continue;
        }
        if entry.file_type()?.is_dir() { fs::remove_dir_all(entry.path())? } else { fs::remove_file(entry.path())? }
    }
    Ok(())
}
