//! Packages on a cluster, where only what a builder has finished can run.

use super::{
    field::{Field, Parsed},
    package::{Content, Payload, payload},
};

/// How the cause ends for a function whose Package did not build.
pub(crate) const FAILED_BUILD: &str = "failed to build; see its status.buildlog";

#[derive(Clone, Debug)]
pub(in crate::catalog) enum Build {
    Done(Content),
    /// With the archive of an earlier build. A builder replaces `spec.deployment` only when it succeeds.
    Underway(Option<Content>),
    /// With the archive of an earlier build.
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
            "" => Ok(earlier().map_or(Self::Underway(None), Self::Done)),
            "pending" | "running" => Ok(Self::Underway(earlier())),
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
