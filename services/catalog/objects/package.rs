//! Parses a Package, and the `ArchiveUploadSpec` with which a spec folder gives it local files.

use serde_json::Value;

use super::{Field, Id, Parsed, oci};
use crate::catalog::{
    Archive,
    digest::{Digest, Hasher},
};

/// The end of the error message for a function whose Package failed to build.
pub(crate) const FAILED_BUILD: &str = "failed to build; see its status.buildlog";
const MAX_PATTERNS: usize = 1_000;

/// What a Package's functions run.
#[derive(Clone, Debug)]
pub(in crate::catalog) enum Package {
    Ready(Content),
    /// `archive://name`, in a spec folder.
    Upload(Id),
    /// A `source` in a spec folder, which is `Ready` or an `Upload`, with its `buildcmd`.
    Source(Box<Package>, String),
    /// Holds the archive of an earlier build, if any. A builder replaces `spec.deployment` only when it succeeds.
    Building(Option<Content>),
    /// Holds the archive of an earlier build, if any.
    Failed(Option<Content>),
    /// Why it cannot run, as the rest of a sentence that begins with the Package's name.
    Unusable(&'static str),
}

/// An archive, with a hash of its content.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::catalog) struct Content {
    pub archive: Archive,
    pub digest: Digest,
}

impl Package {
    /// In a spec folder, a source is built unless there is a deployment archive.
    pub(super) fn parse(spec: &Field) -> Parsed<Self> {
        refuse_oci_source(spec)?;
        Ok(match (parse_archive(&spec.get("deployment")?)?, parse_archive(&spec.get("source")?)?) {
            (Some(deployment), _) => deployment,
            (None, Some(source)) => Self::Source(Box::new(source), spec.get("buildcmd")?.text()?),
            (None, None) => Self::Unusable("has neither a deployment nor a source archive"),
        })
    }

    /// The archive that it holds itself, which on a cluster is that of the last build that succeeded.
    pub fn content(&self) -> Option<&Content> {
        match self {
            Self::Ready(content) | Self::Building(Some(content)) | Self::Failed(Some(content)) => Some(content),
            _ => None,
        }
    }

    /// The upload that the Package runs or is built from.
    pub fn upload(&self) -> Option<&Id> {
        match self {
            Self::Upload(id) => Some(id),
            Self::Source(source, _) => source.upload(),
            _ => None,
        }
    }

    /// The upload that a Package's `source` names, even if it has a deployment archive too.
    pub fn source_upload(document: &Value) -> Option<Id> {
        parse_archive(&Field::root(document).get("spec.source").ok()?).ok()??.upload().cloned()
    }

    /// On a cluster, only an archive that a builder has finished can run.
    pub(super) fn parse_from_cluster(root: &Field) -> Parsed<Self> {
        refuse_oci_source(&root.get("spec")?)?;
        let status = root.get("status.buildstatus")?;
        let deployment = root.get("spec.deployment")?;
        let has_source = root.get("spec.source.literal")?.is_set() || root.get("spec.source.url")?.is_set();
        let earlier = || Self::deployment_archive(root.value());
        match status.text()?.as_str() {
            "succeeded" | "none" => Self::deployed(&deployment),
            // `pending` is the CRD's default. Without Fission's webhook nothing changes it.
            "" | "pending" if !has_source => Self::deployed(&deployment),
            // Fission builds nothing for a new Package that brings its deployment archive.
            "" => Ok(earlier().map_or(Self::Building(None), Self::Ready)),
            "pending" | "running" => Ok(Self::Building(earlier())),
            "failed" => Ok(Self::Failed(earlier())),
            _ => Err(status.error("must be pending, running, succeeded, failed or none")),
        }
    }

    /// The archive in a cluster's Package, whatever the status of its build.
    pub fn deployment_archive(document: &Value) -> Option<Content> {
        match Self::deployed(&Field::root(document).get("spec.deployment").ok()?) {
            Ok(Self::Ready(content)) => Some(content),
            _ => None,
        }
    }

    fn deployed(deployment: &Field) -> Parsed<Self> {
        Ok(match parse_archive(deployment)? {
            Some(Self::Upload(_)) => {
                Self::Unusable("has an archive:// URL, which names local files; upload them with `fission spec apply`")
            }
            package => package.unwrap_or(Self::Unusable("has no deployment archive")),
        })
    }
}

fn refuse_oci_source(spec: &Field) -> Parsed<()> {
    if oci::is_set(&spec.get("source")?)? {
        return Err(spec.get("source.oci")?.error("is not allowed: only a deployment can be an image"));
    }
    Ok(())
}

/// As in Fission's fetcher, `type` does not choose among the fields, and a literal wins over a URL.
fn parse_archive(archive: &Field) -> Parsed<Option<Package>> {
    if oci::is_set(archive)? {
        let package = oci::parse(archive)?;
        let sub_path = package.sub_path.as_os_str().as_encoded_bytes();
        // The pull Secrets are left out, since other credentials do not make other code.
        let digest = Hasher::default().add("oci").add(package.image.whole()).add(sub_path).finish();
        return Ok(Some(Package::Ready(Content { archive: Archive::Oci(package.into()), digest })));
    }
    let literal = archive.get("literal")?;
    let url_field = archive.get("url")?;
    if literal.is_set() {
        let bytes = literal.base64()?;
        let digest = Hasher::default().add("literal").add(&bytes).finish();
        return Ok(Some(Package::Ready(Content { archive: Archive::Literal(bytes), digest })));
    }
    let url = url_field.text()?.trim().to_owned();
    match url.split_once("://") {
        None if url.is_empty() && archive.get("type")?.text()? == "oci" => {
            Err(archive.get("oci.image")?.error("is required"))
        }
        None if url.is_empty() => Ok(None),
        Some(("oci", _)) => Err(url_field.error("cannot name an image: put that in oci.image")),
        Some(("archive", name)) => Ok(Some(Package::Upload(Id::upload(name, &url_field)?))),
        Some((scheme, _)) if ["http", "https"].iter().any(|known| scheme.eq_ignore_ascii_case(known)) => {
            let sha256 = sha256(&archive.get("checksum")?)?;
            let digest = Hasher::default().add("url").add(&url).add(sha256.as_deref().unwrap_or_default()).finish();
            Ok(Some(Package::Ready(Content { archive: Archive::Url { url, sha256 }, digest })))
        }
        _ => Err(url_field.error("must begin with archive://, http:// or https://")),
    }
}

fn sha256(checksum: &Field) -> Parsed<Option<String>> {
    let sum = checksum.get("sum")?;
    let algorithm = checksum.get("type")?;
    if !sum.is_set() {
        return Ok(None);
    }
    if algorithm.is_set() && !algorithm.text()?.eq_ignore_ascii_case("sha256") {
        return Err(algorithm.error("must be sha256"));
    }
    let digits = sum.text()?.trim().to_ascii_lowercase();
    if digits.len() != 64 || !digits.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Err(sum.error("must be 64 hexadecimal digits"));
    }
    Ok(Some(digits))
}

#[derive(Debug)]
pub(in crate::catalog) struct UploadSpec {
    pub root: String,
    pub include: Vec<String>,
    pub exclude: Vec<String>,
}

impl UploadSpec {
    pub(super) fn parse(document: &Field) -> Parsed<Self> {
        let globs =
            |name| document.get(name)?.items_up_to(MAX_PATTERNS)?.iter().map(Field::text).collect::<Parsed<_>>();
        Ok(Self { root: document.get("rootdir")?.text()?, include: globs("include")?, exclude: globs("exclude")? })
    }
}
