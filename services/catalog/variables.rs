//! Environment variables: how their values are computed, and how a Function's are combined with its Environment's.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use bytes::Bytes;
use k8s_openapi::api::core::v1::{Container, EnvFromSource, EnvVar};

/// Linux starts no process with a longer `NAME=value`.
const MAX_VARIABLE_BYTES: usize = 128 << 10;
const MAX_TOTAL_BYTES: usize = 1 << 20;

/// A container's variables, which may come from Secrets.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Variables(pub BTreeMap<String, String>);

impl fmt::Debug for Variables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

/// A Function's `env` and `envFrom`. A function that has them needs pods that were started for it.
#[derive(Default, PartialEq)]
pub(crate) struct FunctionVariables {
    /// The variables that the Function sets.
    pub names: BTreeSet<String>,
    /// The reserved names that `envFrom` would have set.
    pub skipped: BTreeSet<String>,
    /// All that a local worker gets, its Environment's included, in order. It is empty on Kubernetes.
    pub assignments: Vec<(String, VariableValue)>,
    /// A pod's `env` and `envFrom`. They hold only references to what is in Secrets and ConfigMaps.
    pub env: Vec<EnvVar>,
    pub env_from: Vec<EnvFromSource>,
    /// The other keys of the `envFrom` entries that have a reserved one. A kubelet cannot leave a key out.
    pub imported_keys: Vec<EnvVar>,
}

impl fmt::Debug for FunctionVariables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.names.fmt(f)
    }
}

impl FunctionVariables {
    /// The variables of a local worker. `inherited` are those that every worker gets.
    pub fn for_worker(&self, inherited: &Variables) -> Result<Variables, InvalidVariable> {
        let mut builder = VariablesBuilder { values: inherited.0.clone(), bytes: 0 };
        self.assignments.iter().try_for_each(|(name, value)| builder.assign(name, value))?;
        Ok(builder.finish())
    }

    /// Adds the variables to a container whose specs have all been merged.
    pub fn add_to(&self, container: &mut Container) {
        let known = container.env.take().unwrap_or_default();
        let imported = self.imported_keys.iter().filter(|key| known.iter().all(|known| known.name != key.name));
        let mut env: Vec<_> = imported.chain(&known).cloned().collect();
        override_variables(&mut env, self.env.clone(), |variable| (variable.name.as_str(), variable.value.as_deref()));
        container.env = Some(env).filter(|env| !env.is_empty());
        if !self.env_from.is_empty() {
            container.env_from.get_or_insert_default().extend(self.env_from.clone());
        }
    }
}

/// Lets each of `own` replace the variable of its name. `parts` gives a variable's name, and its text if it has one.
///
/// A variable can refer only to earlier ones. So a replacement takes the old one's place, where the others can still
/// refer to it, unless it has references of its own.
pub(super) fn override_variables<T>(all: &mut Vec<T>, own: Vec<T>, parts: impl Fn(&T) -> (&str, Option<&str>)) {
    for variable in own {
        let (name, text) = parts(&variable);
        let has_references = text.is_some_and(|text| text.contains("$("));
        let place = all.iter().position(|known| parts(known).0 == name).filter(|_| !has_references);
        all.retain(|known| parts(known).0 != name);
        all.insert(place.unwrap_or(all.len()), variable);
    }
}

#[derive(Clone, PartialEq)]
pub(crate) enum VariableValue {
    /// A `value` of a spec, in which `$(NAME)` is expanded.
    Text(String),
    Exact(Bytes),
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum InvalidVariable {
    /// The name is not quoted, because what follows the `=` is probably a secret value.
    #[error("a variable's name holds '=' or a NUL")]
    InvalidName,
    #[error("variable {0} is not text")]
    NotText(String),
    #[error("variable {0} reaches the limit of 128 KiB")]
    TooLong(String),
    #[error("the variables are longer than 1 MiB in all")]
    TotalTooLong,
}

/// Computes variables one after another, as a kubelet does.
#[derive(Default)]
pub(super) struct VariablesBuilder {
    values: BTreeMap<String, String>,
    bytes: usize,
}

impl VariablesBuilder {
    pub fn assign(&mut self, name: &str, value: &VariableValue) -> Result<(), InvalidVariable> {
        match value {
            VariableValue::Text(text) => self.set(name, self.expand(text).as_bytes()),
            VariableValue::Exact(bytes) => self.set(name, bytes),
        }
    }

    pub fn finish(self) -> Variables {
        Variables(self.values)
    }

    fn set(&mut self, name: &str, value: &[u8]) -> Result<(), InvalidVariable> {
        if name.contains(['=', '\0']) {
            return Err(InvalidVariable::InvalidName);
        }
        let text = str::from_utf8(value).ok().filter(|text| !text.contains('\0'));
        let text = text.ok_or_else(|| InvalidVariable::NotText(name.to_owned()))?;
        let bytes = name.len() + "=".len() + text.len();
        self.bytes += bytes;
        if bytes >= MAX_VARIABLE_BYTES {
            return Err(InvalidVariable::TooLong(name.to_owned()));
        }
        if self.bytes > MAX_TOTAL_BYTES {
            return Err(InvalidVariable::TotalTooLong);
        }
        self.values.insert(name.to_owned(), text.to_owned());
        Ok(())
    }

    /// Replaces `$(NAME)` with an earlier variable and `$$` with `$`. It stops once the result is too long to be set.
    fn expand(&self, mut rest: &str) -> String {
        let mut expanded = String::new();
        while let Some((before, after)) =
            rest.split_once('$').filter(|_| expanded.len() + rest.len() < MAX_VARIABLE_BYTES)
        {
            let reference = after.strip_prefix('(').and_then(|inside| inside.split_once(')'));
            let known = reference.and_then(|(name, tail)| Some((self.values.get(name)?.as_str(), tail)));
            let (replacement, tail) = known.unwrap_or(("$", after.strip_prefix('$').unwrap_or(after)));
            expanded.extend([before, replacement]);
            rest = tail;
        }
        expanded + rest
    }
}
