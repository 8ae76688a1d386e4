//! Versions and aliases, as the executor sees them. A version itself is a `Function` with a qualified key.

use std::{num::NonZeroU32, sync::Arc};

use crate::contract::{AliasTarget, Generation, Key, Uid};

/// The condition of a FunctionAlias whose message is the `AliasTarget` that gets its requests.
pub(crate) const SERVING_CONDITION: &str = "Serving";
/// The condition of a FunctionAlias that says whether that target is the one in its spec, or why not.
pub(crate) const READY_CONDITION: &str = "Ready";
/// The annotation of a FunctionVersion that names the Package of which it has a copy.
pub(crate) const SOURCE_PACKAGE: &str = "fission.io/source-package";

/// A Function's `spec.versioning`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Versioning {
    pub is_automatic: bool,
    /// How many of the newest versions are kept even if nothing names them.
    pub retain: NonZeroU32,
    /// The Function's whole spec, as JSON text, which takes a fraction of the memory.
    pub spec: String,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Alias {
    /// Qualified.
    pub key: Key,
    pub uid: Uid,
    pub generation: Generation,
    /// The versions that its spec names, whether or not they exist.
    pub named: Vec<Key>,
    /// What its spec asks for.
    pub wanted: Result<AliasTarget, Unresolved>,
    /// What an earlier executor recorded as served, if those versions still exist.
    pub last_served: Option<AliasTarget>,
    /// `None` if its Function does not exist.
    pub function_uid: Option<Uid>,
    /// Whether the wanted version's Environment has changed since it was published, if that is known.
    pub has_environment_changed: Option<bool>,
}

impl Alias {
    pub fn name(&self) -> &str {
        self.key.qualifier().unwrap_or_default()
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Unresolved {
    #[error("Function {0} does not exist")]
    FunctionNotFound(Key),
    #[error("the function has no version {}", .0.qualifier().unwrap_or_default())]
    VersionNotFound(Key),
    #[error("no version of the function has that packageDigest")]
    DigestUnmatched,
}

/// What the executor has made of an alias.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct AliasStatus {
    pub alias: Arc<Alias>,
    pub serving: Option<AliasTarget>,
    /// Why `serving` is not what the spec asks for.
    pub pending: Option<Pending>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Pending {
    #[error(transparent)]
    Unresolved(Unresolved),
    #[error("it moves to {0} once that has pods")]
    Warming(AliasTarget),
    #[error("it cannot move to {0}: {1}")]
    LoadFailed(AliasTarget, String),
}

pub(crate) fn version_name(function: &str, sequence: u32) -> String {
    format!("{function}-v{sequence}")
}

/// Takes a name such as `hello-v2` apart, into its function and its sequence.
pub(crate) fn split_version_name(name: &str) -> Option<(&str, u32)> {
    let (function, digits) = name.rsplit_once("-v")?;
    let sequence = digits.parse().ok().filter(|sequence| *sequence > 0)?;
    (!function.is_empty() && version_name(function, sequence) == name).then_some((function, sequence))
}

/// The sequence of the version that has this qualified key. `None` for an alias or a live function.
pub(crate) fn sequence_of(key: &Key) -> Option<u32> {
    let (function, qualifier) = key.name.split();
    split_version_name(qualifier?).filter(|(own, _)| *own == function).map(|(_, sequence)| sequence)
}

/// The qualified key of the FunctionVersion that has this key as an object.
pub(crate) fn key_of_version(object: &Key) -> Option<Key> {
    let (function, _) = split_version_name(object.name.as_str())?;
    Key::new(object.namespace.as_str(), function).ok()?.qualified(object.name.as_str()).ok()
}

/// The key that a version or an alias has as an object.
pub(super) fn object_key(qualified: &Key) -> Option<Key> {
    Key::new(qualified.namespace.as_str(), qualified.qualifier()?).ok()
}
