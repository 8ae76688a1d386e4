//! Parses `env` and `envFrom`, which Environments' containers and Functions have.

use std::collections::BTreeSet;

use super::{Field, Id, Kind, Parsed};

/// The most variables that a Function sets, with `env` and `envFrom` together.
pub(in crate::catalog) const MAX_FUNCTION_VARIABLES: usize = 1_000;
const MAX_IMPORTS: usize = 256;
const MAX_NAME_BYTES: usize = 253;
/// Besides these, Fission reserves every name that begins with `FISSION_`.
const RESERVED: [&str; 10] = [
    "RESOURCE_VERSION_COUNT",
    "LD_PRELOAD",
    "NODE_OPTIONS",
    "PYTHONPATH",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "http_proxy",
    "https_proxy",
    "no_proxy",
];

#[derive(Debug, Default)]
pub(in crate::catalog) struct VariablesSpec {
    /// In order. `env` overrides them.
    pub env_from: Vec<EnvFrom>,
    /// In order. Of two with one name the later wins.
    pub env: Vec<(String, VariableSource)>,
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

/// Whether only an Environment may set this variable, and not a Function.
pub(in crate::catalog) fn is_reserved(name: &str) -> bool {
    name.starts_with("FISSION_") || RESERVED.contains(&name)
}

impl VariablesSpec {
    pub(super) fn of_containers(containers: &[Field], namespace: &str) -> Parsed<Self> {
        let mut spec = Self::default();
        for container in containers {
            for item in container.get("envFrom")?.items()? {
                spec.env_from.push(env_from(&item, namespace)?);
            }
            for item in container.get("env")?.items()? {
                spec.env.push((item.get("name")?.required_text()?, source(&item, namespace)?));
            }
        }
        Ok(spec)
    }

    /// Takes a Function's `spec`, and refuses what Fission's webhook does.
    pub(super) fn of_function(spec: &Field, namespace: &str) -> Parsed<Self> {
        for item in spec.get("envFrom")?.items_up_to(MAX_IMPORTS)? {
            if item.get("secretRef")?.is_set() && item.get("configMapRef")?.is_set() {
                return Err(item.error("must have only one of secretRef and configMapRef"));
            }
            name(&item.get("prefix")?)?;
        }
        let mut names = BTreeSet::new();
        for item in spec.get("env")?.items_up_to(MAX_FUNCTION_VARIABLES)? {
            let field = item.get("name")?;
            field.required_text()?;
            let name = name(&field)?;
            if is_reserved(&name) {
                return Err(field.error(format!("is {name}, which is reserved: only an Environment can set it")));
            }
            if let Some(name) = names.replace(name) {
                return Err(field.error(format!("repeats {name}")));
            }
            check_value_from(&item)?;
        }
        Self::of_containers(std::slice::from_ref(spec), namespace)
    }

    pub fn is_empty(&self) -> bool {
        self.env.is_empty() && self.env_from.is_empty()
    }

    /// The Secrets and ConfigMaps that it names.
    pub fn references(&self) -> BTreeSet<&Id> {
        let of_keys = self.env.iter().filter_map(|(_, source)| match source {
            VariableSource::Entry { from, .. } => Some(from),
            VariableSource::Text(_) | VariableSource::Pod => None,
        });
        self.env_from.iter().map(|source| &source.from).chain(of_keys).collect()
    }
}

/// A variable's name or prefix, by Kubernetes' rule.
fn name(field: &Field) -> Parsed<String> {
    let name = field.text_up_to(MAX_NAME_BYTES)?;
    let is_valid = name.bytes().all(|byte| matches!(byte, b' '..=b'~') && byte != b'=');
    if is_valid { Ok(name) } else { Err(field.error("must be printable ASCII without '='")) }
}

fn check_value_from(item: &Field) -> Parsed<()> {
    let value_from = item.get("valueFrom")?;
    if !value_from.is_set() {
        return Ok(());
    }
    if item.get("value")?.is_set() {
        return Err(item.error("must have only one of value and valueFrom"));
    }
    let sources = value_from.entries()?.iter().filter(|(_, field)| field.is_set()).count();
    let names_key = value_from.get("secretKeyRef")?.is_set() || value_from.get("configMapKeyRef")?.is_set();
    if sources == 1 && names_key {
        Ok(())
    } else {
        Err(value_from.error("must have exactly one of secretKeyRef and configMapKeyRef, and nothing else"))
    }
}

fn env_from(item: &Field, namespace: &str) -> Parsed<EnvFrom> {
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
