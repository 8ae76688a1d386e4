//! Writes an alias into a spec folder, and leaves the rest of its file as it is.

use std::{
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::{documents::Declaration, yaml};
use crate::{
    catalog::objects::DEFAULT_NAMESPACE,
    contract::{AliasTarget, Key},
};

/// The `spec` of a FunctionAlias that has this target.
pub(crate) fn alias_spec(target: &AliasTarget) -> Value {
    let function = target.primary.unqualified();
    let mut spec = json!({"functionName": function.name.as_str(), "version": target.primary.qualifier()});
    if let Some(split) = &target.split {
        spec["weight"] = split.weight.into();
        spec["secondaryVersion"] = split.secondary.qualifier().into();
    }
    spec
}

/// Returns the path of the new file in the folder `specs`.
pub(super) fn create(specs: &Path, alias: &Key, target: &AliasTarget) -> anyhow::Result<PathBuf> {
    let mut stem = format!("alias-{}", alias.name);
    let mut text = format!("apiVersion: fission.io/v1\nkind: FunctionAlias\nmetadata:\n  name: \"{}\"\n", alias.name);
    // Without a namespace it follows its function to wherever the project is deployed.
    if alias.namespace.as_str() != DEFAULT_NAMESPACE {
        stem = format!("alias-{}-{}", alias.namespace, alias.name);
        text += &format!("  namespace: \"{}\"\n", alias.namespace);
    }
    let path = specs.join(format!("{stem}.yaml"));
    let written = File::create_new(&path).and_then(|mut file| file.write_all((text + &spec_block(target)).as_bytes()));
    written.with_context(|| format!("cannot create {}", path.display()))?;
    Ok(path)
}

pub(super) fn replace(declaration: &Declaration, target: &AliasTarget) -> anyhow::Result<PathBuf> {
    let path = &*declaration.file;
    let unreadable = |error: yaml::Unreadable| anyhow!("{}: {}", path.display(), error.reason);
    let text = yaml::read_text(path).map_err(unreadable)?;
    let documents = yaml::split(&text);
    let raw = documents.iter().find(|raw| raw.line == declaration.line);
    let raw = raw.with_context(|| format!("{} has changed meanwhile", path.display()))?;
    let document = match with_spec_block(raw.text, target) {
        Some(document) => document,
        None => {
            let mut document = raw.parse().map_err(unreadable)?;
            document.as_object_mut().into_iter().for_each(|it| it.retain(|name, _| !name.eq_ignore_ascii_case("spec")));
            document["spec"] = alias_spec(target);
            format!("{document:#}\n")
        }
    };
    let start = raw.text.as_ptr().addr() - text.as_ptr().addr();
    let text = [&text[..start], &document, &text[start + raw.text.len()..]].concat();
    overwrite(path, &text).with_context(|| format!("cannot write {}", path.display()))?;
    Ok(path.to_owned())
}

fn spec_block(target: &AliasTarget) -> String {
    let spec = alias_spec(target);
    let fields = ["functionName", "version", "weight", "secondaryVersion"].into_iter();
    // JSON's scalars are YAML's too, and a quoted name such as "no" stays text.
    let lines = fields.filter_map(|name| Some(format!("  {name}: {}\n", spec.get(name)?)));
    lines.fold("spec:\n".to_owned(), |block, line| block + &line)
}

/// Returns `None` unless the document is a mapping in block style. Comments outside its `spec` stay.
fn with_spec_block(document: &str, target: &AliasTarget) -> Option<String> {
    let lines: Vec<_> = document.split_inclusive('\n').collect();
    let first = lines.iter().position(|line| line.starts_with("spec:")).filter(|_| !document.starts_with('{'))?;
    let below = lines[first + 1..].iter().take_while(|line| line.starts_with([' ', '\n', '#', '}']));
    let last = below.enumerate().filter(|(_, line)| !line.starts_with(['\n', '#'])).last();
    let after = first + 1 + last.map_or(0, |(index, _)| index + 1);
    Some(lines[..first].concat() + &spec_block(target) + &lines[after..].concat())
}

/// Replaces the file in one step, so that a running Tapline never reads half of it. Windows line ends stay.
fn overwrite(path: &Path, text: &str) -> anyhow::Result<()> {
    let path = path.canonicalize()?;
    let has_returns = fs::read(&path)?.contains(&b'\r');
    let mut draft = NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    draft.write_all(text.replace('\n', if has_returns { "\r\n" } else { "\n" }).as_bytes())?;
    draft.as_file().set_permissions(path.metadata()?.permissions())?;
    draft.persist(&path)?;
    Ok(())
}
