//! Parses a FunctionAlias.

use super::{
    field::{Field, Parsed},
    version_reference,
};
use crate::{
    catalog::{SERVING_CONDITION, sequence_of},
    contract::{AliasTarget, Key, Split},
};

#[derive(Debug)]
pub(in crate::catalog) struct AliasSpec {
    /// Qualified.
    pub key: Key,
    pub primary: Wanted,
    pub split: Option<Split>,
    /// What its status says is served.
    pub last_served: Option<AliasTarget>,
}

#[derive(Debug)]
pub(in crate::catalog) enum Wanted {
    Version(Key),
    /// The newest version with this `packageDigest`.
    Digest(String),
}

impl AliasSpec {
    pub(super) fn parse(key: &Key, root: &Field) -> Parsed<Self> {
        let spec = root.get("spec")?;
        let function = spec.get("functionName")?.key_in(key.namespace.as_str())?;
        let key = qualify(&function, &root.get("metadata.name")?)?;
        let version = spec.get("version")?;
        let digest = spec.get("packageDigest")?;
        let primary = match (version.is_set(), digest.is_set()) {
            (true, false) => Wanted::Version(version_reference::parse(&function, &version)?),
            (false, true) => Wanted::Digest(package_digest(&digest)?),
            _ => return Err(spec.error("needs exactly one of version and packageDigest")),
        };
        let split = split(&function, &spec)?;
        if matches!((&primary, &split), (Wanted::Version(primary), Some(split)) if *primary == split.secondary) {
            return Err(spec.get("secondaryVersion")?.error("must differ from version"));
        }
        Ok(Self { key, primary, split, last_served: last_served(&function, root) })
    }

    /// The versions that it names outright.
    pub fn named(&self) -> Vec<Key> {
        let primary = if let Wanted::Version(version) = &self.primary { Some(version) } else { None };
        primary.into_iter().chain(self.split.as_ref().map(|split| &split.secondary)).cloned().collect()
    }
}

/// The qualified key of the alias that a field names.
pub(super) fn qualify(function: &Key, name: &Field) -> Parsed<Key> {
    let key = function.qualified(&name.name()?).map_err(|invalid| name.error(format!("is unusable: {invalid}")))?;
    if sequence_of(&key).is_some() {
        return Err(name.error("is the name of a version, which no alias may have"));
    }
    Ok(key)
}

fn package_digest(field: &Field) -> Parsed<String> {
    let text = field.text()?;
    let is_hex = |digits: &str| digits.len() == 64 && digits.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'));
    if text.strip_prefix("sha256:").is_some_and(is_hex) {
        Ok(text)
    } else {
        Err(field.error("must be sha256: and 64 lower-case hexadecimal digits"))
    }
}

fn split(function: &Key, spec: &Field) -> Parsed<Option<Split>> {
    let weight = spec.get("weight")?;
    let secondary = spec.get("secondaryVersion")?;
    match weight.count()? {
        None => Ok(None),
        Some(101..) => Err(weight.error("must be from 0 to 100")),
        Some(_) if !secondary.is_set() => Err(weight.error("needs a secondaryVersion")),
        Some(weight) => Ok(Some(Split { weight, secondary: version_reference::parse(function, &secondary)? })),
    }
}

/// `resolvedVersion` will not do: it has no split, and Fission's builder manager moves it before any pod is warm.
fn last_served(function: &Key, root: &Field) -> Option<AliasTarget> {
    let conditions = root.value()["status"]["conditions"].as_array()?;
    let serving = conditions.iter().find(|it| it["type"] == SERVING_CONDITION && it["status"] == "True")?;
    AliasTarget::parse(function, serving["message"].as_str()?)
}
