//! Writes the layers of an OCI image to disk, each over those below it.

use std::{
    cell::Cell,
    ffi::OsStr,
    fs::File,
    io::{self, BufRead, BufReader, Read},
    os::unix::ffi::OsStrExt,
    path::Path,
};

use anyhow::{Context, bail, ensure};
use flate2::bufread::MultiGzDecoder;
use tar::{Entry, EntryType};

use super::writer::{Mode, Writer, contained};

const GZIP_SIGNATURE: &[u8] = b"\x1f\x8b";
const ZSTD_SIGNATURE: &[u8] = b"\x28\xb5\x2f\xfd";
/// An entry `.wh.NAME` deletes NAME from the layers below.
const WHITEOUT_PREFIX: &[u8] = b".wh.";
/// An entry of this name deletes all that the layers below have in its folder.
const OPAQUE_WHITEOUT: &[u8] = b".wh..wh..opq";
/// The tar reader keeps an entry's long name and extended attributes in memory, whatever size they claim.
const MAX_HEADER_BYTES: u64 = 1 << 20;

/// How much more of the layers may be read. Unlike the writer's quota, it also counts what lies outside `subPath`.
#[derive(Clone, Copy)]
pub(super) struct ReadLimit {
    pub entries: u64,
    pub bytes: u64,
}

impl ReadLimit {
    pub const DEFAULT: Self = Self { entries: 1_000_000, bytes: 4 << 30 };
}

/// Makes `target` a folder with what the image has below `sub_path`.
pub(super) fn write(
    layers: &[&Path],
    sub_path: &Path,
    writer: &mut Writer,
    target: &Path,
    mut limit: ReadLimit,
) -> anyhow::Result<()> {
    writer.folder(target, Mode::Plain)?;
    let mut package = Package { writer, target, sub_path };
    for (index, layer) in layers.iter().enumerate() {
        let failed = || format!("cannot unpack layer {}", index + 1);
        // Whiteouts get a pass of their own, because they may come after files of this layer that must stay.
        if index > 0 {
            for_each_entry(layer, limit, |name, _| package.apply_whiteout(name)).with_context(failed)?;
        }
        limit = for_each_entry(layer, limit, |name, entry| package.add(name, entry)).with_context(failed)?;
    }
    let place =
        if sub_path.as_os_str().is_empty() { String::new() } else { format!(" below the subPath {sub_path:?}") };
    ensure!(!writer.children(target)?.is_empty(), "the image has no files{place}");
    Ok(())
}

/// Returns what is left of the limit.
fn for_each_entry(
    layer: &Path,
    mut limit: ReadLimit,
    mut visit: impl FnMut(&Path, &mut Entry<Metered>) -> anyhow::Result<()>,
) -> anyhow::Result<ReadLimit> {
    let allowance = Cell::new(MAX_HEADER_BYTES);
    let mut tar = tar::Archive::new(Metered { inner: decompress(layer)?, allowance: &allowance });
    for entry in tar.entries()? {
        let mut entry = entry?;
        let bytes = entry.size().saturating_add(MAX_HEADER_BYTES - allowance.get());
        limit.entries = limit.entries.checked_sub(1).context("the layers have too many entries")?;
        limit.bytes = limit.bytes.checked_sub(bytes).context("the layers unpack to too many bytes")?;
        allowance.set(u64::MAX);
        if entry.header().entry_type() != EntryType::XGlobalHeader {
            let name = contained(&entry.path()?)?;
            visit(&name, &mut entry)?;
        }
        io::copy(&mut entry, &mut io::sink())?;
        allowance.set(MAX_HEADER_BYTES);
    }
    Ok(limit)
}

/// Goes by the content, since tools label a layer with many media types.
fn decompress(layer: &Path) -> io::Result<Box<dyn Read>> {
    let mut file = BufReader::new(File::open(layer)?);
    let start = file.fill_buf()?;
    Ok(if start.starts_with(GZIP_SIGNATURE) {
        Box::new(MultiGzDecoder::new(file))
    } else if start.starts_with(ZSTD_SIGNATURE) {
        Box::new(zstd::Decoder::with_buffer(file)?)
    } else {
        Box::new(file)
    })
}

/// A reader that fails once its allowance is used up.
struct Metered<'a> {
    inner: Box<dyn Read>,
    allowance: &'a Cell<u64>,
}

impl Read for Metered<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        let left = self.allowance.get().checked_sub(count as u64);
        self.allowance.set(left.ok_or_else(|| io::Error::other("an entry's header is larger than 1 MiB"))?);
        Ok(count)
    }
}

struct Package<'a> {
    writer: &'a mut Writer,
    target: &'a Path,
    sub_path: &'a Path,
}

impl Package<'_> {
    fn apply_whiteout(&mut self, name: &Path) -> anyhow::Result<()> {
        let Some((folder, file)) = name.parent().zip(name.file_name().map(OsStr::as_bytes)) else { return Ok(()) };
        let Some(hidden) = file.strip_prefix(WHITEOUT_PREFIX) else { return Ok(()) };
        ensure!(!matches!(hidden, b"" | b"." | b".."), "the whiteout {name:?} names no file");
        let is_opaque = file == OPAQUE_WHITEOUT;
        let path = if is_opaque { folder.to_owned() } else { folder.join(OsStr::from_bytes(hidden)) };
        match path.strip_prefix(self.sub_path) {
            _ if self.sub_path.starts_with(&path) => self.clear(self.target),
            Ok(inside) if is_opaque => self.clear(&self.target.join(inside)),
            Ok(inside) => self.writer.remove(&self.target.join(inside)),
            Err(_) => Ok(()),
        }
    }

    fn clear(&self, folder: &Path) -> anyhow::Result<()> {
        self.writer.children(folder)?.iter().try_for_each(|child| self.writer.remove(child))
    }

    fn add(&mut self, name: &Path, entry: &mut Entry<Metered>) -> anyhow::Result<()> {
        let Ok(inside) = name.strip_prefix(self.sub_path) else { return Ok(()) };
        if inside.iter().any(|part| part.as_bytes().starts_with(WHITEOUT_PREFIX)) {
            return Ok(());
        }
        let path = self.target.join(inside);
        let kind = entry.header().entry_type();
        if kind.is_dir() {
            if !self.writer.is_folder(&path) {
                self.writer.remove(&path)?;
            }
            return self.writer.folder(&path, Mode::Plain);
        }
        ensure!(!inside.as_os_str().is_empty(), "the subPath {name:?} is not a folder");
        self.writer.remove(&path)?;
        let link = entry.link_name()?.unwrap_or_default().into_owned();
        match kind {
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                let mode = Mode::of(entry.header().mode()?);
                self.writer.file(&path, entry, mode)
            }
            EntryType::Symlink => self.writer.link(self.target, inside, &link),
            EntryType::Link => {
                let refused = || format!("the hard link {name:?} to {link:?} is refused");
                let original = contained(&link).with_context(refused)?;
                let original = original.strip_prefix(self.sub_path).ok().context("it leads outside the package");
                original.and_then(|from| self.writer.copy(&self.target.join(from), &path)).with_context(refused)
            }
            _ => bail!("{name:?} is neither a file, a folder nor a link"),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::PermissionsExt};

    use tar::Header;

    use super::*;
    use crate::fetcher::writer::Quota;

    /// Makes a tar from words such as `folder/`, `file=text`, `program*text`, `link>target`, `hard^target` and `pipe|`.
    fn tar(entries: &str) -> Vec<u8> {
        let mut tar = tar::Builder::new(Vec::new());
        for word in entries.split_whitespace() {
            let (name, rest) = word.split_at(word.find(['=', '*', '>', '^', '|']).unwrap_or(word.len()));
            let (sign, value) = rest.split_at(rest.len().min(1));
            let mut header = Header::new_gnu();
            // The setters would refuse the names that the guards are tested with.
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_mode(if sign == "*" { 0o4700 } else { 0o600 });
            header.set_entry_type(match sign {
                ">" => EntryType::Symlink,
                "^" => EntryType::Link,
                "|" => EntryType::Fifo,
                _ if name.ends_with('/') => EntryType::Directory,
                _ => EntryType::Regular,
            });
            let (link, content) = if matches!(sign, ">" | "^") { (value, "") } else { ("", value) };
            header.set_link_name_literal(link).unwrap();
            header.set_size(content.len() as u64);
            header.set_cksum();
            tar.append(&header, content.as_bytes()).unwrap();
        }
        tar.into_inner().unwrap()
    }

    /// Returns the package's files and links, in the words of [`tar`].
    fn unpack_with(layers: &[Vec<u8>], sub_path: &str, quota: Quota, limit: ReadLimit) -> Result<String, String> {
        let root = tempfile::tempdir().unwrap();
        let paths = Vec::from_iter((0..layers.len()).map(|index| root.path().join(index.to_string())));
        paths.iter().zip(layers).for_each(|(path, layer)| fs::write(path, layer).unwrap());
        let paths = Vec::from_iter(paths.iter().map(|path| path.as_path()));
        let mut writer = Writer::new(&root.path().join("userfunc"), quota).unwrap();
        let written = write(&paths, Path::new(sub_path), &mut writer, Path::new("code"), limit);
        assert_eq!(root.path().read_dir().unwrap().count(), layers.len() + 1);
        assert_eq!(root.path().join("userfunc").read_dir().unwrap().count(), 1);
        written.map_err(|error| format!("{error:#}"))?;

        let package = root.path().join("userfunc/code");
        let mut words = Vec::new();
        for entry in ignore::WalkBuilder::new(&package).standard_filters(false).build().flatten() {
            let name = entry.path().strip_prefix(&package).unwrap().display();
            if let Ok(target) = entry.path().read_link() {
                words.push(format!("{name}>{}", target.display()));
            } else if let Ok(text) = fs::read_to_string(entry.path()) {
                let mode = entry.metadata().unwrap().permissions().mode() & 0o7777;
                assert!([0o644, 0o755].contains(&mode), "{name} has the mode {mode:o}");
                words.push(format!("{name}{}{text}", if mode == 0o755 { "*" } else { "=" }));
            }
        }
        words.sort();
        Ok(words.join(" "))
    }

    fn unpack(layers: &str, sub_path: &str) -> Result<String, String> {
        unpack_with(&Vec::from_iter(layers.split(" + ").map(tar)), sub_path, Quota::DEFAULT, ReadLimit::DEFAULT)
    }

    #[test]
    fn layers_are_applied_in_order_with_their_whiteouts() {
        for (layers, sub_path, expected) in [
            ("./ ./a=1 bin/run*2 l>bin/run h^bin/run", "", "a=1 bin/run*2 h*2 l>bin/run"),
            ("a=1 b=1 d/c=1 + a=2 .wh.b .wh.d .wh.absent", "", "a=2"),
            ("d/a=1 e=1 + d/b=2 d/.wh..wh..opq d/c=2", "", "d/b=2 d/c=2 e=1"),
            ("a=1 + a=2 .wh.a", "", "a=2"),
            ("a=1 d/b=1 l>a + a/ a/c=2 d=2 l=2", "", "a/c=2 d=2 l=2"),
            ("d/a=1 l>d + l/.wh.a l/.wh..wh..opq", "", "d/a=1 l>d"),
            ("bin>/usr/bin pipe| apple=1 app/a=1 + .wh.apple", "app", "a=1"),
            ("srv/app/a=1 + .wh.srv + srv/app/b=2", "srv/app", "b=2"),
            ("srv/app/a=1 + srv/app/b=2 .wh..wh..opq", "srv/app", "b=2"),
        ] {
            assert_eq!(unpack(layers, sub_path).as_deref(), Ok(expected), "{layers}");
        }
    }

    #[test]
    fn nothing_leads_outside_the_package() {
        for (layers, sub_path, reason) in [
            ("../a=1", "", "leads outside"),
            ("/a=1", "", "leads outside"),
            ("l>..", "", "leads outside"),
            ("app/l>../other", "app", "leads outside"),
            ("h^../../0", "", "leads outside"),
            ("other=1 app/h^other", "app", "leads outside"),
            ("a=1 d/l>../a h^d/l", "", "not a regular file"),
            ("d/ l>d l/a=1", "", "cannot create the folder"),
            ("a=1 + .wh...", "", "names no file"),
            ("pipe|", "", "neither a file"),
            ("app=1", "app", "is not a folder"),
            ("a=1", "app", "has no files below the subPath"),
        ] {
            let error = unpack(layers, sub_path).unwrap_err();
            assert!(error.contains(reason), "{layers}: {error}");
        }
    }

    #[test]
    fn a_layer_may_be_compressed() {
        let mut gzip = Vec::new();
        flate2::read::GzEncoder::new(&tar("a=1")[..], flate2::Compression::fast()).read_to_end(&mut gzip).unwrap();
        let layers = [gzip, zstd::encode_all(&tar("b=2")[..], 0).unwrap()];
        assert_eq!(unpack_with(&layers, "", Quota::DEFAULT, ReadLimit::DEFAULT).as_deref(), Ok("a=1 b=2"));
    }

    #[test]
    fn what_is_written_and_what_is_only_read_are_both_limited() {
        let layers = [tar("app/a=123 app/h^app/a"), tar("other=123")];
        let unpack = |quota, limit| unpack_with(&layers, "app", quota, limit);
        let quota = Quota { entries: 3, bytes: 6 };
        let limit = ReadLimit { entries: 3, bytes: 4_096 };
        assert_eq!(unpack(quota, limit).as_deref(), Ok("a=123 h=123"));
        for (quota, limit, reason) in [
            (Quota { entries: 2, ..quota }, limit, "more than 2 files"),
            (Quota { bytes: 5, ..quota }, limit, "more than 5 bytes"),
            (quota, ReadLimit { entries: 2, ..limit }, "too many entries"),
            (quota, ReadLimit { bytes: 1_000, ..limit }, "too many bytes"),
        ] {
            let error = unpack(quota, limit).unwrap_err();
            assert!(error.contains(reason), "{error}");
        }

        let mut long = tar::Builder::new(Vec::new());
        long.append_data(&mut Header::new_gnu(), "a".repeat(MAX_HEADER_BYTES as usize), io::empty()).unwrap();
        let error = unpack_with(&[long.into_inner().unwrap()], "", Quota::DEFAULT, ReadLimit::DEFAULT).unwrap_err();
        assert!(error.contains("header is larger"), "{error}");
    }
}
