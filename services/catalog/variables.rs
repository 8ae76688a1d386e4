//! Environment variables: how their values are computed, and how a Function's are combined with its Environment's.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::LazyLock,
};

use bytes::Bytes;
use k8s_openapi::api::core::v1::{Container, EnvFromSource, EnvVar};
use regex::{Captures, Regex};

/// Linux starts no process with a longer `NAME=value`.
const MAX_VARIABLE_BYTES: usize = 128 << 10;
const MAX_TOTAL_BYTES: usize = 1 << 20;
/// Goes before the name of a variable whose replacement refers to it.
const REPLACED_PREFIX: &str = "TAPLINE_REPLACED_";

/// `$(NAME)`, or the escape `$$`.
static REFERENCE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\$\$|\$\(([^)]+)\)").expect("the pattern is valid"));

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
        let base = imported.chain(&known).cloned().collect();
        let env = override_variables(base, self.env.clone(), |it| (&mut it.name, it.value.as_mut()));
        container.env = Some(env).filter(|env| !env.is_empty());
        if !self.env_from.is_empty() {
            container.env_from.get_or_insert_default().extend(self.env_from.clone());
        }
    }
}

/// Lets each of `own` replace the variable of its name. `parts` gives a variable's name, and its text if it has one.
///
/// A variable can refer only to earlier ones, and a container can have each name only once. So a replacement without
/// references takes the old one's place. Any other goes last, followed by those that refer to it. If it refers to the
/// old one, that stays under another name.
pub(super) fn override_variables<T>(
    base: Vec<T>,
    own: Vec<T>,
    parts: impl Fn(&mut T) -> (&mut String, Option<&mut String>),
) -> Vec<T> {
    let entry = |mut variable: T| {
        let (name, text) = parts(&mut variable);
        let found = text.iter().flat_map(|text| REFERENCE.captures_iter(text));
        let references = found.filter_map(|found| Some(found.get(1)?.as_str().to_owned())).collect();
        Entry { name: name.clone(), references, variable }
    };
    let mut all: Vec<_> = base.into_iter().map(entry).collect();
    for mut new in own.into_iter().map(entry) {
        let Some(place) = all.iter().rposition(|old| old.name == new.name) else {
            all.push(new);
            continue;
        };
        if new.references.is_empty() {
            all[place] = new;
            continue;
        }
        let mut old = all.remove(place);
        let mut moved = BTreeSet::from([new.name.clone()]);
        let is_dependent = |later: &mut Entry<T>| {
            let refers = !later.references.is_disjoint(&moved);
            moved.extend(refers.then(|| later.name.clone()));
            refers
        };
        let dependents: Vec<_> = all.extract_if(place.., is_dependent).collect();
        if new.references.remove(&new.name) {
            old.name = format!("{REPLACED_PREFIX}{}", new.name);
            parts(&mut old.variable).0.clone_from(&old.name);
            if let (_, Some(text)) = parts(&mut new.variable) {
                *text = rename_references(text, &new.name, &old.name);
            }
            new.references.insert(old.name.clone());
            all.insert(place, old);
        }
        all.push(new);
        all.extend(dependents);
    }
    all.into_iter().map(|entry| entry.variable).collect()
}

/// A variable, with the names that its text refers to.
struct Entry<T> {
    name: String,
    references: BTreeSet<String>,
    variable: T,
}

fn rename_references(text: &str, from: &str, to: &str) -> String {
    let rename = |found: &Captures| match found.get(1) {
        Some(name) if name.as_str() == from => format!("$({to})"),
        _ => found[0].to_owned(),
    };
    REFERENCE.replace_all(text, rename).into_owned()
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
