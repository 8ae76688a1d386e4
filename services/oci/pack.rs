//! Packs files as an image of one layer. Only their names, contents and execute bits decide its digest.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{self, BufWriter, Read, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use bytes::Bytes;
use flate2::{Compression, write::GzEncoder};
use oci_client::manifest::{IMAGE_CONFIG_MEDIA_TYPE, IMAGE_LAYER_GZIP_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE};
use serde_json::json;
use sha2::{Digest, Sha256};
use tar::{EntryType, Header};
use tempfile::{NamedTempFile, TempPath};

use super::parse_reference;

/// How many digits of the digest make the tag, as in the images that Fission's builder pushes.
const TAG_DIGITS: usize = 12;

pub(crate) struct PackedImage {
    pub(super) layer: TempPath,
    pub(super) layer_digest: String,
    layer_bytes: u64,
    pub(super) config: Bytes,
    pub(super) manifest: Bytes,
    digest: String,
}

impl PackedImage {
    /// `files` maps each name in the package to a path on disk. `architecture` is Go's name for it. This blocks.
    pub fn pack(files: &BTreeMap<PathBuf, PathBuf>, architecture: &str) -> anyhow::Result<Self> {
        let (file, layer) = NamedTempFile::with_prefix("tapline-layer-")?.into_parts();
        let gzip = GzEncoder::new(Hashing::new(BufWriter::new(file)), Compression::default());
        let mut tar = tar::Builder::new(Hashing::new(gzip));
        let mut folders = BTreeSet::new();
        for (name, path) in files {
            let parents = Vec::from_iter(name.ancestors().skip(1).filter(|parent| !parent.as_os_str().is_empty()));
            for parent in parents.into_iter().rev().filter(|parent| folders.insert(*parent)) {
                tar.append_data(&mut header(EntryType::Directory, 0o755, 0), parent, io::empty())?;
            }
            append_file(&mut tar, name, path).with_context(|| format!("cannot pack {}", path.display()))?;
        }
        let (gzip, diff_id) = tar.into_inner()?.finish();
        let (mut file, layer_digest) = gzip.finish()?.finish();
        file.flush()?;
        let layer_bytes = fs::metadata(&layer)?.len();

        let rootfs = json!({"diff_ids": [diff_id], "type": "layers"});
        let config = json!({"architecture": architecture, "config": {}, "os": "linux", "rootfs": rootfs}).to_string();
        let manifest = json!({
            "config": {"digest": digest_of(&config), "mediaType": IMAGE_CONFIG_MEDIA_TYPE, "size": config.len()},
            "layers": [{"digest": layer_digest, "mediaType": IMAGE_LAYER_GZIP_MEDIA_TYPE, "size": layer_bytes}],
            "mediaType": OCI_IMAGE_MEDIA_TYPE,
            "schemaVersion": 2,
        })
        .to_string();
        let digest = digest_of(&manifest);
        Ok(Self { layer, layer_digest, layer_bytes, config: config.into(), manifest: manifest.into(), digest })
    }

    /// The digest of the manifest, as `sha256:` and hex.
    pub fn digest(&self) -> &str {
        &self.digest
    }

    /// The bytes of the compressed layer.
    pub fn size(&self) -> u64 {
        self.layer_bytes
    }

    /// The image's name in this repository, with a tag that follows from its digest.
    pub fn name_in(&self, repository: &str) -> anyhow::Result<String> {
        let name = format!("{repository}:{}", &self.digest.trim_start_matches("sha256:")[..TAG_DIGITS]);
        parse_reference(&name).map(|_| name)
    }
}

fn append_file(tar: &mut tar::Builder<impl Write>, name: &Path, path: &Path) -> anyhow::Result<()> {
    let is_whiteout = name.iter().any(|part| part.as_encoded_bytes().starts_with(b".wh."));
    ensure!(!is_whiteout, "in an image, a name that begins with .wh. marks a deleted file");
    // Check the type before opening, because opening a named pipe would block.
    let metadata = fs::metadata(path)?;
    ensure!(metadata.is_file(), "it is not a regular file");
    let mode = if metadata.permissions().mode() & 0o111 == 0 { 0o644 } else { 0o755 };
    let mut content = File::open(path)?.take(metadata.len());
    tar.append_data(&mut header(EntryType::Regular, mode, metadata.len()), name, &mut content)?;
    ensure!(content.limit() == 0, "it changed while it was read");
    Ok(())
}

fn header(kind: EntryType, mode: u32, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header
}

pub(super) fn digest_of(content: impl AsRef<[u8]>) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(content)))
}

/// Hashes all that is written through it.
struct Hashing<W> {
    inner: W,
    hasher: Sha256,
}

impl<W> Hashing<W> {
    fn new(inner: W) -> Self {
        Self { inner, hasher: Sha256::new() }
    }

    fn finish(self) -> (W, String) {
        (self.inner, format!("sha256:{}", hex::encode(self.hasher.finalize())))
    }
}

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.inner.write(bytes)?;
        self.hasher.update(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, SystemTime};

    use super::*;

    fn pack(name: &str, content: &str, mode: u32, modified: u64) -> anyhow::Result<PackedImage> {
        let mut file = NamedTempFile::new().unwrap();
        file.write_all(content.as_bytes()).unwrap();
        file.as_file().set_permissions(fs::Permissions::from_mode(mode)).unwrap();
        file.as_file().set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(modified)).unwrap();
        PackedImage::pack(&[(name.into(), file.path().into())].into(), "amd64")
    }

    #[test]
    fn the_digest_follows_names_contents_and_execute_bits_and_nothing_else() {
        let digest = |name, content, mode, modified| pack(name, content, mode, modified).unwrap().digest;
        let first = digest("lib/a", "1", 0o644, 1);
        assert_eq!(digest("lib/a", "1", 0o600, 2), first);
        for other in [digest("lib/b", "1", 0o644, 1), digest("lib/a", "2", 0o644, 1), digest("lib/a", "1", 0o744, 1)] {
            assert_ne!(other, first);
        }
    }

    #[test]
    fn the_layer_has_its_digest_and_keeps_a_long_name() {
        let name = format!("lib/{}", "a".repeat(200));
        let image = pack(&name, "1", 0o644, 1).unwrap();
        let layer = fs::read(&image.layer).unwrap();
        assert_eq!((digest_of(&layer), layer.len() as u64), (image.layer_digest.clone(), image.size()));
        let mut tar = tar::Archive::new(flate2::read::GzDecoder::new(&layer[..]));
        let names: Vec<_> = tar.entries().unwrap().map(|entry| entry.unwrap().path().unwrap().into_owned()).collect();
        assert_eq!(names, ["lib", &name].map(PathBuf::from));
        assert_eq!(image.name_in("r.example/a").unwrap(), format!("r.example/a:{}", &image.digest()[7..19]));
        assert!(image.name_in("https://r.example/a").is_err());
        assert!(pack("lib/.wh.a", "1", 0o644, 1).is_err());
    }
}
