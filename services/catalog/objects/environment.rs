//! Parses an Environment.

use std::sync::Arc;

use super::{Field, Parsed, VariablesSpec};
use crate::{
    catalog::{Language, Workload},
    contract::Key,
};

/// The Fission CLI's default.
const DEFAULT_VERSION: u8 = 3;
/// The Fission CLI's default, and the fixed size of every pool below version 3.
const DEFAULT_POOL_SIZE: u32 = 3;
const MAX_POOL_SIZE: u32 = 1_000;
/// Names the built-in host, for an image whose name does not give its language away.
const HOST: &str = "tapline.io/host";

#[derive(Debug, Default)]
pub(in crate::catalog) struct EnvironmentSpec {
    pub version: u8,
    pub pool_size: u32,
    pub image: String,
    pub keep_archive: bool,
    /// `allowedFunctionsPerContainer` is `infinite`.
    pub is_infinite: bool,
    /// `imagepullsecret`, which may be empty.
    pub pull_secret: String,
    pub variables: VariablesSpec,
    pub host: Option<Language>,
    pub build_command: String,
    pub build_variables: VariablesSpec,
    /// `None` if the Environment comes from a spec folder.
    pub workload: Option<Arc<Workload>>,
}

impl EnvironmentSpec {
    /// Stands in for an Environment of which only the name is known.
    pub fn inferred() -> Self {
        Self { version: DEFAULT_VERSION, pool_size: DEFAULT_POOL_SIZE, ..Self::default() }
    }

    pub(super) fn parse(key: &Key, spec: &Field) -> Parsed<Self> {
        let version = spec.get("version")?;
        let version = match version.count()? {
            None | Some(0) => DEFAULT_VERSION,
            Some(number @ 1..=3) => number as u8,
            Some(_) => return Err(version.error("must be 1, 2 or 3")),
        };
        let pool_size = spec.get("poolsize")?.count()?.unwrap_or(0).min(MAX_POOL_SIZE);
        let containers = runtime_containers(key, &spec.get("runtime")?)?;
        Ok(Self {
            version,
            pool_size: if version < 3 { DEFAULT_POOL_SIZE } else { pool_size },
            image: spec.get("runtime.image")?.text()?,
            keep_archive: spec.get("keeparchive")?.flag()?,
            is_infinite: spec.get("allowedFunctionsPerContainer")?.value() == "infinite",
            pull_secret: spec.get("imagepullsecret")?.text()?,
            variables: VariablesSpec::of_containers(&containers, key.namespace.as_str())?,
            ..Self::default()
        })
    }

    /// Like `parse`, with the settings that only matter on the user's own machine.
    pub(super) fn parse_from_folder(key: &Key, root: &Field) -> Parsed<Self> {
        let builder = root.get("spec.builder")?;
        Ok(Self {
            host: parse_host(root)?,
            build_command: builder.get("command")?.text()?,
            build_variables: VariablesSpec::of_containers(&[builder.get("container")?], key.namespace.as_str())?,
            ..Self::parse(key, &root.get("spec")?)?
        })
    }
}

fn parse_host(root: &Field) -> Parsed<Option<Language>> {
    let annotations = root.get("metadata.annotations")?.entries()?;
    let Some((_, field)) = annotations.iter().find(|(name, _)| *name == HOST) else { return Ok(None) };
    let language = Language::from_word(&field.text()?.to_ascii_lowercase());
    language.map(Some).ok_or_else(|| field.error("must be python, fastapi, node, go, php or binary"))
}

/// `runtime.container`, then the container of `runtime.podspec` that is merged into it. The others are sidecars.
fn runtime_containers<'a>(key: &Key, runtime: &Field<'a>) -> Parsed<Vec<Field<'a>>> {
    let own_name = runtime.get("container.name")?.text()?;
    let mut containers = vec![runtime.get("container")?];
    for container in runtime.get("podspec.containers")?.items()? {
        let name = container.get("name")?.text()?;
        if name == key.name.as_str() || name == own_name {
            containers.push(container);
        }
    }
    Ok(containers)
}
