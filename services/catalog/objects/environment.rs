//! Parses an Environment.

use std::sync::Arc;

use super::{Field, Id, Kind, Parsed};
use crate::{catalog::Workload, contract::Key};

/// The Fission CLI's default.
const DEFAULT_VERSION: u8 = 3;
/// The Fission CLI's default, and the fixed size of every pool below version 3.
const DEFAULT_POOL_SIZE: u32 = 3;
const MAX_POOL_SIZE: u32 = 1_000;

#[derive(Debug, Default)]
pub(in crate::catalog) struct EnvironmentSpec {
    pub version: u8,
    pub pool_size: u32,
    pub image: String,
    pub keep_archive: bool,
    /// `envFrom`, in order. `variables` override them.
    pub env_from: Vec<EnvFrom>,
    /// `env`, in order. Of two with one name the later wins.
    pub variables: Vec<(String, VariableSource)>,
    /// `None` if the Environment comes from a spec folder.
    pub workload: Option<Arc<Workload>>,
}

#[derive(Debug)]
pub(in crate::catalog) struct EnvFrom {
    pub from: Id,
    pub prefix: String,
    pub optional: bool,
}

#[derive(Debug)]
pub(in crate::catalog) enum VariableSource {
    Text(String),
    Entry {
        from: Id,
        entry: String,
        optional: bool,
    },
    /// A `fieldRef` or the like, which only a kubelet can fill in.
    Pod,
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
        let mut env_from = Vec::new();
        let mut variables = Vec::new();
        for container in runtime_containers(key, &spec.get("runtime")?)? {
            for item in container.get("envFrom")?.items()? {
                env_from.push(parse_env_from(&item, key.namespace.as_str())?);
            }
            for item in container.get("env")?.items()? {
                variables.push((item.get("name")?.required_text()?, source(&item, key.namespace.as_str())?));
            }
        }
        Ok(Self {
            version,
            pool_size: if version < 3 { DEFAULT_POOL_SIZE } else { pool_size },
            image: spec.get("runtime.image")?.text()?,
            keep_archive: spec.get("keeparchive")?.flag()?,
            env_from,
            variables,
            workload: None,
        })
    }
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

fn parse_env_from(item: &Field, namespace: &str) -> Parsed<EnvFrom> {
    let (from, reference) = data_reference(item, "secretRef", "configMapRef", namespace)?
        .ok_or_else(|| item.error("needs a secretRef or a configMapRef"))?;
    Ok(EnvFrom { from, prefix: item.get("prefix")?.text()?, optional: reference.get("optional")?.flag()? })
}

fn source(item: &Field, namespace: &str) -> Parsed<VariableSource> {
    let value_from = item.get("valueFrom")?;
    Ok(match data_reference(&value_from, "secretKeyRef", "configMapKeyRef", namespace)? {
        Some((from, reference)) => VariableSource::Entry {
            from,
            entry: reference.get("key")?.required_text()?,
            optional: reference.get("optional")?.flag()?,
        },
        None if value_from.entries()?.iter().any(|(_, field)| field.is_set()) => VariableSource::Pod,
        None => VariableSource::Text(item.get("value")?.text()?),
    })
}

fn data_reference<'a>(
    parent: &Field<'a>,
    secret: &str,
    config_map: &str,
    namespace: &str,
) -> Parsed<Option<(Id, Field<'a>)>> {
    for (kind, name) in [(Kind::Secret, secret), (Kind::ConfigMap, config_map)] {
        let reference = parent.get(name)?;
        if reference.is_set() {
            return Ok(Some((Id { kind, key: reference.get("name")?.key_in(namespace)? }, reference)));
        }
    }
    Ok(None)
}
