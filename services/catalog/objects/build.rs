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
    Underway,
    /// Why it cannot run, as the rest of a sentence that begins with the Package's name.
    Unusable(&'static str),
}

impl Build {
    pub(super) fn parse(root: &Field) -> Parsed<Self> {
        let (status, deployment) = (root.get("status.buildstatus")?, root.get("spec.deployment")?);
        let has_source = root.get("spec.source.literal")?.is_set() || root.get("spec.source.url")?.is_set();
        match status.text()?.as_str() {
            "succeeded" | "none" => {}
            // The CRD's default. Without Fission's webhook nothing changes it, and there is nothing to build.
            "" | "pending" if !has_source => {}
            "" | "pending" | "running" => return Ok(Self::Underway),
            "failed" => return Ok(Self::Unusable(FAILED_BUILD)),
            _ => return Err(status.error("must be pending, running, succeeded, failed or none")),
        }
        let is_image = deployment.get("oci")?.entries()?.iter().any(|(_, field)| field.is_set());
        if is_image || deployment.get("url")?.text()?.starts_with("oci://") {
            return Ok(Self::Unusable("is an OCI image, which is not supported; use a literal or a URL"));
        }
        Ok(match payload(&deployment)? {
            Some(Payload::Content(content)) => Self::Done(content),
            Some(Payload::Upload(_)) => {
                Self::Unusable("has an archive:// URL, which names local files; upload them with `fission spec apply`")
            }
            None => Self::Unusable("has no deployment archive"),
        })
    }
}
