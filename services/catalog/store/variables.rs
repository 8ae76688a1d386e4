//! A container's variables, worked out as a kubelet would.

use std::collections::BTreeMap;

use crate::catalog::{
    DataSet, Variables,
    objects::{EnvironmentSpec, Id, Import, VariableSource},
};

/// Linux starts no process with a longer `NAME=value`.
const MAX_VARIABLE_BYTES: usize = 128 << 10;
const MAX_TOTAL_BYTES: usize = 1 << 20;

pub(super) fn resolve<'a>(
    spec: &EnvironmentSpec,
    mut find: impl FnMut(&Id) -> Option<&'a DataSet>,
) -> Result<Variables, String> {
    let mut variables = Builder::default();
    for Import { from, prefix, optional } in &spec.imports {
        match find(from) {
            Some(set) => {
                set.entries.iter().try_for_each(|(name, value)| variables.set(&format!("{prefix}{name}"), value))?;
            }
            None if *optional => {}
            None => return Err(format!("envFrom names {from}, which does not exist")),
        }
    }
    for (name, source) in &spec.variables {
        match source {
            VariableSource::Text(text) => variables.set(name, variables.expand(text).as_bytes())?,
            VariableSource::Entry { from, entry, optional } => match find(from).map(|set| set.entries.get(entry)) {
                Some(Some(value)) => variables.set(name, value)?,
                _ if *optional => {}
                Some(None) => return Err(format!("variable {name} needs the key {entry}, which {from} lacks")),
                None => return Err(format!("variable {name} needs {from}, which does not exist")),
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
    fn set(&mut self, name: &str, value: &[u8]) -> Result<(), String> {
        if name.contains(['=', '\0']) {
            // Not quoted, since what follows the `=` is probably the value.
            return Err("a variable's name holds '=' or a NUL".to_owned());
        }
        let text = str::from_utf8(value).ok().filter(|text| !text.contains('\0'));
        let text = text.ok_or_else(|| format!("variable {name} is not text"))?;
        let bytes = name.len() + "=".len() + text.len();
        self.bytes += bytes;
        if bytes >= MAX_VARIABLE_BYTES {
            return Err(format!("variable {name} reaches the limit of 128 KiB"));
        }
        if self.bytes > MAX_TOTAL_BYTES {
            return Err("the variables are longer than 1 MiB in all".to_owned());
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
