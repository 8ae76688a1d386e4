//! Computes a container's environment variables for a local process, as a kubelet would for a pod.

use std::collections::BTreeMap;

use crate::catalog::{
    DataSet, Variables,
    objects::{EnvFrom, Id, VariableSource, VariablesSpec},
};

/// Linux starts no process with a longer `NAME=value`.
const MAX_VARIABLE_BYTES: usize = 128 << 10;
const MAX_TOTAL_BYTES: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub(super) enum VariableError {
    #[error("envFrom names {0}, which does not exist")]
    MissingEnvFrom(Id),
    #[error("variable {0} needs {1}, which does not exist")]
    MissingSource(String, Id),
    #[error("variable {0} needs the key {1}, which {2} lacks")]
    MissingKey(String, String, Id),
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

pub(super) fn resolve<'a>(
    spec: &VariablesSpec,
    mut find: impl FnMut(&Id) -> Option<&'a DataSet>,
) -> Result<Variables, VariableError> {
    let mut variables = Builder::default();
    for EnvFrom { from, prefix, optional } in &spec.env_from {
        match find(from) {
            Some(set) => {
                set.entries.iter().try_for_each(|(name, value)| variables.set(&format!("{prefix}{name}"), value))?;
            }
            None if *optional => {}
            None => return Err(VariableError::MissingEnvFrom(from.clone())),
        }
    }
    for (name, source) in &spec.env {
        match source {
            VariableSource::Text(text) => variables.set(name, variables.expand(text).as_bytes())?,
            VariableSource::Entry { from, entry, optional } => match find(from).map(|set| set.entries.get(entry)) {
                Some(Some(value)) => variables.set(name, value)?,
                _ if *optional => {}
                Some(None) => return Err(VariableError::MissingKey(name.clone(), entry.clone(), from.clone())),
                None => return Err(VariableError::MissingSource(name.clone(), from.clone())),
            },
            VariableSource::Pod => {}
        }
    }
    Ok(Variables(variables.values))
}

#[derive(Default)]
struct Builder {
    values: BTreeMap<String, String>,
    bytes: usize,
}

impl Builder {
    fn set(&mut self, name: &str, value: &[u8]) -> Result<(), VariableError> {
        if name.contains(['=', '\0']) {
            return Err(VariableError::InvalidName);
        }
        let text = str::from_utf8(value).ok().filter(|text| !text.contains('\0'));
        let text = text.ok_or_else(|| VariableError::NotText(name.to_owned()))?;
        let bytes = name.len() + "=".len() + text.len();
        self.bytes += bytes;
        if bytes >= MAX_VARIABLE_BYTES {
            return Err(VariableError::TooLong(name.to_owned()));
        }
        if self.bytes > MAX_TOTAL_BYTES {
            return Err(VariableError::TotalTooLong);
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
