//! Parses a Package's `deployment.oci`.

use std::path::PathBuf;

use super::{Field, Parsed};
use crate::{
    catalog::OciPackage,
    oci::{Access, Reference},
};

const MAX_IMAGE_BYTES: usize = 1_024;
const MAX_SUB_PATH_BYTES: usize = 1_024;
const MAX_PULL_SECRETS: usize = 16;

/// Go writes an unset `oci` as `null`, and other tools as a mapping of empty fields.
pub(super) fn is_set(archive: &Field) -> Parsed<bool> {
    Ok(archive.get("oci")?.entries()?.iter().any(|(_, field)| field.is_set()))
}

pub(super) fn parse(archive: &Field) -> Parsed<OciPackage> {
    for other in [archive.get("literal")?, archive.get("url")?] {
        if other.is_set() {
            return Err(other.error("cannot be set together with oci"));
        }
    }
    let oci = archive.get("oci")?;
    let image = image(&oci)?;
    let sub_path = sub_path(&oci.get("subPath")?)?;
    let secrets = oci.get("imagePullSecrets")?.items_up_to(MAX_PULL_SECRETS)?;
    let pull_secrets = secrets.iter().map(|secret| secret.get("name")?.name()).collect::<Parsed<_>>()?;
    Ok(OciPackage { image, sub_path, pull_secrets, access: Access::default() })
}

/// The image, with its digest if one is given. It is then pulled by that digest, wherever its tag has moved.
fn image(oci: &Field) -> Parsed<Reference> {
    let image = oci.get("image")?;
    let digest = oci.get("digest")?;
    image.required_text()?;
    let mut name = image.text_up_to(MAX_IMAGE_BYTES)?.trim().to_owned();
    if digest.is_set() {
        let text = digest.text()?;
        let is_hex =
            |digits: &str| digits.len() == 64 && digits.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'));
        if !text.strip_prefix("sha256:").is_some_and(is_hex) {
            return Err(digest.error("must be sha256: and 64 lower-case hexadecimal digits"));
        }
        if name.contains('@') {
            return Err(digest.error("cannot be set when image has a digest too"));
        }
        name = format!("{name}@{text}");
    }
    name.parse().map_err(|error| image.error(format!("is no valid name of an image: {error}")))
}

fn sub_path(field: &Field) -> Parsed<PathBuf> {
    let text = field.text_up_to(MAX_SUB_PATH_BYTES)?;
    let path = text.trim_end_matches('/');
    match path {
        "" | "." => Ok(PathBuf::new()),
        _ if path.split('/').all(|part| !matches!(part, "" | "." | "..")) => Ok(path.into()),
        _ => Err(field.error("must be a relative path without `.` or `..`")),
    }
}
