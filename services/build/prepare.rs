//! Small changes to Tapline's own copy of a source, before it is built.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::Path,
};

use super::files::{Files, is_executable};
use crate::catalog::Archive;

const BYTE_ORDER_MARK: char = '\u{feff}';

/// Makes a build script runnable that was saved on Windows. Returns whether it needed that.
pub(super) fn mend_script(path: &Path) -> io::Result<bool> {
    // A compiled program is no text, and needs no mending.
    let Ok(text) = fs::read_to_string(path) else { return Ok(false) };
    let mended = text.trim_start_matches(BYTE_ORDER_MARK).replace("\r\n", "\n");
    if mended == text && is_executable(path)? {
        return Ok(false);
    }
    fs::write(path, mended)?;
    fs::set_permissions(path, Permissions::from_mode(0o755))?;
    Ok(true)
}

/// Starts each Go file with a `//line` directive, so that errors, panics and a debugger name the author's file.
pub(super) fn name_original_go_files(copy: &Files, original: &Archive) -> io::Result<()> {
    for (name, path) in copy.0.iter().filter(|(name, _)| !name.starts_with("vendor")) {
        let original = match original {
            Archive::Tree(files) => files.get(name),
            Archive::File(file) if name.as_os_str().is_empty() => Some(file),
            _ => None,
        };
        let original = original.and_then(|path| path.to_str());
        if let Some(original) = original.filter(|path| path.ends_with(".go") && !path.contains(char::is_control))
            && let Ok(text) = fs::read_to_string(path)
        {
            fs::write(path, format!("//line {original}:1:1\n{}", text.trim_start_matches(BYTE_ORDER_MARK)))?;
        }
    }
    Ok(())
}
