//! Refuses or allows the fields of a tenant's pod spec that give access to the node or the cluster, such as `hostPath`.

const SETTING: &str = "--unsafe-pod-specs (pods.unsafeSpecs in the chart)";
/// A message names no more fields than this, so that a long pod spec can't make it long.
const MAX_NAMED_FIELDS: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub(crate) enum UnsafeSpecs {
    Refuse,
    Warn,
    Allow,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{fields}: refused for reaching beyond the pod; the operator can permit that with {SETTING}")]
pub(crate) struct Refused {
    fields: String,
}

impl UnsafeSpecs {
    /// `owner` is the object that has these fields.
    pub fn check(self, owner: &str, fields: &[String]) -> Result<(), Refused> {
        if fields.is_empty() {
            return Ok(());
        }
        let fields = fields[..fields.len().min(MAX_NAMED_FIELDS)].join(", ");
        match self {
            Self::Refuse => return Err(Refused { fields }),
            Self::Warn => {
                tracing::warn!("{owner} reaches beyond its pod with {fields}; set {SETTING} to refuse or allow")
            }
            Self::Allow => {}
        }
        Ok(())
    }
}
