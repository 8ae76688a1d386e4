//! Follows the references in `env` and `envFrom`.

use std::collections::BTreeMap;

use bytes::Bytes;
use k8s_openapi::api::core::v1::{
    ConfigMapEnvSource, ConfigMapKeySelector, EnvFromSource, EnvVar, EnvVarSource, SecretEnvSource, SecretKeySelector,
};

use crate::catalog::{
    objects::{Data, EnvFrom, Id, Kind, MAX_FUNCTION_VARIABLES, VariableSource, VariablesSpec, is_reserved},
    variables::{FunctionVariables, InvalidVariable, VariableValue, Variables, VariablesBuilder, override_variables},
};

#[derive(Debug, thiserror::Error)]
pub(super) enum VariableError {
    #[error("envFrom names {0}, which does not exist")]
    MissingEnvFrom(Id),
    #[error("variable {0} needs {1}, which does not exist")]
    MissingSource(String, Id),
    #[error("variable {0} needs the key {1}, which {2} lacks")]
    MissingKey(String, String, Id),
    #[error("env and envFrom set more than {MAX_FUNCTION_VARIABLES} variables")]
    TooMany,
    #[error(transparent)]
    Invalid(#[from] InvalidVariable),
}

/// The Secrets and ConfigMaps that a spec names, as far as they exist.
pub(super) type Found<'a> = BTreeMap<&'a Id, &'a Data>;
type Assignment = (String, VariableValue);

/// Computes a container's variables for a local process, as a kubelet would for a pod.
pub(super) fn of_container(spec: &VariablesSpec, found: &Found) -> Result<Variables, VariableError> {
    let mut variables = VariablesBuilder::default();
    for source in &spec.env_from {
        imports(source, found)?.try_for_each(|(name, value)| variables.assign(&name, &value))?;
    }
    for (name, source) in &spec.env {
        if let Some(value) = value(name, source, found)? {
            variables.assign(name, &value)?;
        }
    }
    Ok(variables.finish())
}

/// What a local worker gets besides its Function's variables.
pub(super) struct LocalVariables<'a> {
    pub environment: &'a VariablesSpec,
    /// Those of the project's `.env`, which override all others.
    pub project: &'a Variables,
}

/// Resolves a Function's variables, for a pod if `local` is `None`. Their values are checked in either case, so that
/// one which no process can have is reported by name, and not by a container that fails to start.
pub(super) fn of_function(
    spec: &VariablesSpec,
    local: Option<LocalVariables>,
    found: &Found,
) -> Result<FunctionVariables, VariableError> {
    let mut variables = FunctionVariables::default();
    let imported = add_env_from(&mut variables, spec, found)?;
    let is_overridden = |name: &str| local.as_ref().is_some_and(|local| local.project.0.contains_key(name));
    let mut own = Vec::new();
    for (name, source) in &spec.env {
        // What `.env` sets needs no Secret, which may well be only in the cluster.
        if is_overridden(name) {
            variables.names.insert(name.clone());
        } else if let Some(value) = value(name, source, found)? {
            variables.names.insert(name.clone());
            variables.env.push(env_var(name, source));
            own.push((name.clone(), value));
        }
    }
    if variables.names.len() > MAX_FUNCTION_VARIABLES {
        return Err(VariableError::TooMany);
    }
    variables.assignments = match &local {
        Some(local) => local.combine(imported, own, found)?,
        None => [imported, own].concat(),
    };
    variables.for_worker(&Variables::default())?;
    if local.is_none() {
        variables.assignments = Vec::new();
    }
    Ok(variables)
}

/// Returns what `envFrom` sets, without the reserved names.
fn add_env_from(
    variables: &mut FunctionVariables,
    spec: &VariablesSpec,
    found: &Found,
) -> Result<Vec<Assignment>, VariableError> {
    let mut imported = BTreeMap::new();
    let mut single_keys = BTreeMap::new();
    for source in &spec.env_from {
        let (reserved, free): (Vec<_>, Vec<_>) = imports(source, found)?.partition(|(name, _)| is_reserved(name));
        for (name, value) in free {
            // In a pod a single key wins over every `envFrom`, so it has to go when a later entry sets its name.
            single_keys.remove(&name);
            if !reserved.is_empty() {
                single_keys.insert(name.clone(), key_reference(&name, &source.from, &name[source.prefix.len()..]));
            }
            imported.insert(name, value);
        }
        if reserved.is_empty() && found.contains_key(&source.from) {
            variables.env_from.push(env_from_source(source));
        }
        variables.skipped.extend(reserved.into_iter().map(|(name, _)| name));
        if imported.len() + variables.skipped.len() > MAX_FUNCTION_VARIABLES {
            return Err(VariableError::TooMany);
        }
    }
    variables.imported_keys = single_keys.into_values().collect();
    variables.names.extend(imported.keys().cloned());
    Ok(imported.into_iter().collect())
}

impl LocalVariables<'_> {
    /// Puts all of a worker's variables in the order that they have in a pod.
    fn combine(
        &self,
        imported: Vec<Assignment>,
        own: Vec<Assignment>,
        found: &Found,
    ) -> Result<Vec<Assignment>, VariableError> {
        let mut env = Vec::new();
        for (name, source) in &self.environment.env {
            env.extend(value(name, source, found)?.map(|value| (name.clone(), value)));
        }
        let env = override_variables(env, own, |(name, value)| match value {
            VariableValue::Text(text) => (name, Some(text)),
            VariableValue::Exact(_) => (name, None),
        });
        let mut all = Vec::new();
        for source in &self.environment.env_from {
            all.extend(imports(source, found)?);
        }
        let project = &self.project.0;
        let others = all.into_iter().chain(imported).chain(env).filter(|(name, _)| !project.contains_key(name));
        // These go first, so that the others can refer to them.
        let exact = |value: &String| VariableValue::Exact(Bytes::from(value.clone()));
        Ok(project.iter().map(|(name, value)| (name.clone(), exact(value))).chain(others).collect())
    }
}

fn imports(source: &EnvFrom, found: &Found) -> Result<impl Iterator<Item = Assignment>, VariableError> {
    let data = found.get(&source.from).copied();
    if data.is_none() && !source.optional {
        return Err(VariableError::MissingEnvFrom(source.from.clone()));
    }
    let entries = data.into_iter().flat_map(Data::variables);
    Ok(entries.map(|(key, value)| (format!("{}{key}", source.prefix), VariableValue::Exact(value.clone()))))
}

/// `None` if the variable stays unset.
fn value(name: &str, source: &VariableSource, found: &Found) -> Result<Option<VariableValue>, VariableError> {
    match source {
        VariableSource::Text(text) => Ok(Some(VariableValue::Text(text.clone()))),
        VariableSource::Entry { from, entry, optional } => match found.get(from).map(|data| data.variable(entry)) {
            Some(Some(value)) => Ok(Some(VariableValue::Exact(value.clone()))),
            _ if *optional => Ok(None),
            Some(None) => Err(VariableError::MissingKey(name.to_owned(), entry.clone(), from.clone())),
            None => Err(VariableError::MissingSource(name.to_owned(), from.clone())),
        },
        VariableSource::Pod => Ok(None),
    }
}

fn env_var(name: &str, source: &VariableSource) -> EnvVar {
    let value = match source {
        VariableSource::Entry { from, entry, .. } => return key_reference(name, from, entry),
        // The API server drops an empty value, and the object would then differ from what was written.
        VariableSource::Text(text) => Some(text.clone()).filter(|text| !text.is_empty()),
        VariableSource::Pod => None,
    };
    EnvVar { name: name.to_owned(), value, value_from: None }
}

/// No reference in a pod is optional. One that is absent is left out, and its arrival makes a new revision.
fn key_reference(variable: &str, from: &Id, key: &str) -> EnvVar {
    let name = from.key.name.to_string();
    let key = key.to_owned();
    let mut source = EnvVarSource::default();
    if from.kind == Kind::Secret {
        source.secret_key_ref = Some(SecretKeySelector { name, key, optional: None });
    } else {
        source.config_map_key_ref = Some(ConfigMapKeySelector { name, key, optional: None });
    }
    EnvVar { name: variable.to_owned(), value: None, value_from: Some(source) }
}

fn env_from_source(source: &EnvFrom) -> EnvFromSource {
    let name = source.from.key.name.to_string();
    let prefix = Some(source.prefix.clone()).filter(|prefix| !prefix.is_empty());
    if source.from.kind == Kind::Secret {
        EnvFromSource { prefix, secret_ref: Some(SecretEnvSource { name, optional: None }), config_map_ref: None }
    } else {
        EnvFromSource { prefix, secret_ref: None, config_map_ref: Some(ConfigMapEnvSource { name, optional: None }) }
    }
}
