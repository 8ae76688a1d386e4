//! Finds compiled extensions in a build that the runtime's image could not load.
//!
//! pip and npm are told the target, but a `buildcmd` may ignore that, and npm compiles for the machine that it runs on.

use std::{fs, path::Path};

use anyhow::bail;
use memchr::memmem;

use super::{
    content::Content,
    target::{ANNOTATION, Libc, Target},
};

const ELF_SIGNATURE: &[u8] = b"\x7fELF";
/// The offset of `e_machine` in an ELF header, and its values for the architectures that are told apart.
const MACHINE_OFFSET: usize = 18;
const MACHINES: [(u8, &str); 2] = [(62, "amd64"), (183, "arm64")];
/// npm packages carry or fetch a file for each system, and choose one when they load. Its path names the system.
const SYSTEM_NAMES: [&str; 5] = ["linux", "darwin", "win32", "android", "freebsd"];

pub(super) fn check(content: &Content, target: &Target) -> anyhow::Result<()> {
    // A lone file is a Go plugin, whose toolchain was checked before the build.
    for (name, path) in content.files.iter().filter(|_| !content.is_lone_file) {
        let text = name.to_string_lossy();
        let is_addon = text.ends_with(".node");
        if !is_addon && !is_python_extension(&text) {
            continue;
        }
        if target.libc.is_none() || (!is_addon && target.python.is_none()) {
            bail!(
                "{text} is native code, and it is not known what the runtime's image can load; say so in the \
                 Environment's annotation {ANNOTATION} or with --target, as in python=3.13,libc=musl"
            );
        }
        if is_addon && SYSTEM_NAMES.iter().any(|system| text.contains(system)) {
            continue;
        }
        if let Some(built_for) = mismatch(name, &fs::read(path)?, target) {
            bail!(
                "{text} was built for {built_for}, and the runtime's image has {target}; use a dependency that has \
                 a prebuilt binary for that, or deploy from a machine like the image"
            );
        }
    }
    Ok(())
}

fn is_python_extension(name: &str) -> bool {
    name.ends_with(".abi3.so") || (name.ends_with(".so") && name.contains(".cpython-"))
}

/// What the file was built for, if that is not the target.
fn mismatch(name: &Path, bytes: &[u8], target: &Target) -> Option<String> {
    if !bytes.starts_with(ELF_SIGNATURE) {
        return Some("another system than Linux".to_owned());
    }
    let machine = MACHINES.iter().find(|(number, _)| bytes.get(MACHINE_OFFSET) == Some(number));
    if let Some((_, built)) = machine.filter(|(_, built)| target.architecture.as_deref() != Some(built)) {
        return Some((*built).to_owned());
    }
    let needs = |library: &str| memmem::find(bytes, library.as_bytes()).is_some();
    match target.libc {
        Some(Libc::Musl) if needs("\0libc.so.6\0") => return Some("glibc".to_owned()),
        Some(Libc::Glibc) if needs("\0libc.musl-") => return Some("musl".to_owned()),
        _ => {}
    }
    // A name such as `speedups.cpython-313-x86_64-linux-musl.so` is all that Python looks for.
    let (_, tag) = name.file_name()?.to_str()?.split_once(".cpython-")?;
    let has_version = tag.starts_with(&format!("{}-", target.python.as_ref()?.replace('.', "")));
    let is_for_other_libc = tag.contains("musl") && target.libc == Some(Libc::Glibc);
    (!has_version || is_for_other_libc).then(|| format!("cpython-{}", tag.trim_end_matches(".so")))
}
