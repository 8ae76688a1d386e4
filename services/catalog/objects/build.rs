//! Parses a Package from a cluster, where only an archive that a builder has finished can run.

use super::{
    field::{Field, Parsed},
    package::{Content, Payload, payload},
};

/// The end of the error message for a function whose Package failed to build.
pub(crate) const FAILED_BUILD: &str = "failed to build; see its status.buildlog";

#[derive(Clone, Debug)]
pub(in crate::catalog) enum Build {
    Done(Content),
    /// Holds the archive of an earlier build, if any. A builder replaces `spec.deployment` only when it succeeds.
    InProgress(Option<Content>),
    /// Holds the archive of an earlier build, if any.
    Failed(Option<Content>),
    /// Why it cannot run, as the rest of a sentence that begins with the Package's name.
    Unusable(&'static str),
}

impl Build {
    pub(super) fn parse(root: &Field) -> Parsed<Self> {
        let status = root.get("status.buildstatus")?;
        let deployment = root.get("spec.deployment")?;
        let has_source = root.get("spec.source.literal")?.is_set() || root.get("spec.source.url")?.is_set();
        let earlier = || match Self::deployed(&deployment) {
            Ok(Self::Done(content)) => Some(content),
            _ => None,
        };
        match status.text()?.as_str() {
            "succeeded" | "none" => Self::deployed(&deployment),
            // `pending` is the CRD's default. Without Fission's webhook nothing changes it.
            "" | "pending" if !has_source => Self::deployed(&deployment),
            // Fission builds nothing for a new Package that brings its deployment archive.
            "" => Ok(earlier().map_or(Self::InProgress(None), Self::Done)),
            "pending" | "running" => Ok(Self::InProgress(earlier())),
            "failed" => Ok(Self::Failed(earlier())),
            _ => Err(status.error("must be pending, running, succeeded, failed or none")),
        }
    }

    fn deployed(deployment: &Field) -> Parsed<Self> {
        let is_image = deployment.get("oci")?.entries()?.iter().any(|(_, field)| field.is_set());
        if is_image || deployment.get("url")?.text()?.starts_with("oci://") {
            return Ok(Self::Unusable("is an OCI image, which is not supported; use a literal or a URL"));
        }
        Ok(match payload(deployment)? {
            Some(Payload::Content(content)) => Self::Done(content),
            Some(Payload::Upload(_)) => {
                Self::Unusable("has an archive:// URL, which names local files; upload them with `fission spec apply`")
            }
            None => Self::Unusable("has no deployment archive"),
        })
    }
}
