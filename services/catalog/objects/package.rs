//! Parses a Package's archives.

use super::{
    Id,
    field::{Field, Parsed},
};
use crate::catalog::{
    Archive,
    digest::{Digest, Hasher},
};

#[derive(Debug)]
pub(in crate::catalog) struct PackageSpec {
    pub deployment: Option<Payload>,
    pub source: Option<Payload>,
}

#[derive(Debug)]
pub(in crate::catalog) enum Payload {
    Content(Content),
    /// `archive://name`.
    Upload(Id),
}

/// An archive, with a hash of its content.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::catalog) struct Content {
    pub archive: Archive,
    pub digest: Digest,
}

impl PackageSpec {
    pub(super) fn parse(spec: &Field) -> Parsed<Self> {
        Ok(Self { deployment: payload(&spec.get("deployment")?)?, source: payload(&spec.get("source")?)? })
    }

    /// What runs where there is no builder: the deployment archive, or failing that the source.
    pub fn runnable(&self) -> Option<&Payload> {
        self.deployment.as_ref().or(self.source.as_ref())
    }
}

/// As in Fission's fetcher, `type` is not consulted and a literal wins.
pub(super) fn payload(archive: &Field) -> Parsed<Option<Payload>> {
    let literal = archive.get("literal")?;
    let url_field = archive.get("url")?;
    if literal.is_set() {
        let bytes = literal.base64()?;
        let digest = Hasher::default().add("literal").add(&bytes).finish();
        return Ok(Some(Payload::Content(Content { archive: Archive::Literal(bytes), digest })));
    }
    let url = url_field.text()?.trim().to_owned();
    match url.split_once("://") {
        None if url.is_empty() => Ok(None),
        Some(("archive", name)) => Ok(Some(Payload::Upload(Id::upload(name, &url_field)?))),
        Some((scheme, _)) if ["http", "https"].iter().any(|known| scheme.eq_ignore_ascii_case(known)) => {
            let sha256 = sha256(&archive.get("checksum")?)?;
            let digest = Hasher::default().add("url").add(&url).add(sha256.as_deref().unwrap_or_default()).finish();
            Ok(Some(Payload::Content(Content { archive: Archive::Url { url, sha256 }, digest })))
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
