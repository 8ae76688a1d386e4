//! Takes out of a build what pip records about the machine and the folder that it ran in, so that every build of the
//! same source and dependencies gives the same archive.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Read},
    path::{Path, PathBuf},
};

use super::content::Content;

const MAX_SHEBANG_BYTES: u64 = 4_096;

/// Files that were in the source stay as they are.
pub(super) fn remove_local_details(
    content: &mut Content,
    is_from_source: impl Fn(&PathBuf) -> bool,
) -> anyhow::Result<()> {
    if content.is_lone_file {
        return Ok(());
    }
    content.files.retain(|name, path| is_from_source(name) || !(is_local(name) || is_console_script(name, path)));
    let folder = tempfile::tempdir()?;
    let records = content.files.iter_mut().filter(|(name, _)| is_metadata(name, "RECORD") && !is_from_source(name));
    for (index, (_, path)) in records.enumerate() {
        // Each line is a file's path, hash and size. Scripts are listed by a path that leaves the folder.
        let record = String::from_utf8_lossy(&fs::read(&path)?).into_owned();
        let is_kept = |line: &&str| {
            let listed = Path::new(line.split(',').next().unwrap_or_default());
            !listed.starts_with("..") && !is_local(listed)
        };
        *path = folder.path().join(index.to_string());
        fs::write(&path, record.split_inclusive('\n').filter(is_kept).collect::<String>())?;
    }
    content.keep_alive(folder);
    Ok(())
}

/// Bytecode has the path and time of its source, and `direct_url.json` the path of a wheel that was on disk.
fn is_local(name: &Path) -> bool {
    name.iter().any(|part| part == "__pycache__") || is_metadata(name, "direct_url.json")
}

fn is_metadata(name: &Path, file_name: &str) -> bool {
    name.ends_with(file_name) && name.parent().and_then(Path::extension).is_some_and(|ending| ending == "dist-info")
}

/// pip starts each script with the path of the interpreter that it ran in, which the image does not have.
fn is_console_script(name: &Path, path: &Path) -> bool {
    let first_line = || BufReader::new(File::open(path).ok()?.take(MAX_SHEBANG_BYTES)).lines().next()?.ok();
    let names_local_python =
        |line: String| line.starts_with("#!/") && line.contains("python") && !line.contains("/env ");
    name.parent() == Some(Path::new("bin")) && first_line().is_some_and(names_local_python)
}
