//! Parses an HTTPTrigger.

use http::Method;

use super::{Field, Parsed, alias, cors, version_reference};
use crate::contract::{Key, Name, Template, Trigger, TriggerPath};

pub(crate) const MAX_PATH_BYTES: usize = 2_048;
const MAX_HOST_BYTES: usize = 253;
const MAX_WEIGHTED_FUNCTIONS: usize = 100;
/// Small enough that the sum of all weights fits in 32 bits.
const MAX_WEIGHT: u32 = 1_000_000;

pub(super) fn parse(key: &Key, root: &Field) -> Parsed<Trigger> {
    let spec = root.get("spec")?;
    let created = root.get("metadata.creationTimestamp")?.text()?.parse();
    let methods = methods(&spec)?;
    Ok(Trigger {
        key: key.clone(),
        created: created.map_or(0, jiff::Timestamp::as_second),
        host: spec.get("host")?.text_up_to(MAX_HOST_BYTES)?,
        path: path(&spec)?,
        cors: cors::parse(&spec.get("corsConfig")?, &methods)?.map(Box::new),
        methods: methods.into(),
        is_async: is_async(&spec.get("invocationMode")?)?,
        functions: functions(&spec.get("functionref")?, key.namespace.as_str())?.into(),
    })
}

fn is_async(mode: &Field) -> Parsed<bool> {
    match mode.text()?.as_str() {
        "" => Ok(false),
        "async" => Ok(true),
        _ => Err(mode.error("must be async, or be left out")),
    }
}

fn path(spec: &Field) -> Parsed<TriggerPath> {
    let prefix = spec.get("prefix")?;
    let whole = spec.get("relativeurl")?;
    if prefix.is_set() {
        Ok(TriggerPath::Prefix { prefix: template(&prefix)?, keep: spec.get("keepPrefix")?.flag()? })
    } else if whole.is_set() {
        Ok(TriggerPath::Whole(template(&whole)?))
    } else {
        Err(spec.error("needs a relativeurl or a prefix"))
    }
}

fn template(field: &Field) -> Parsed<String> {
    let typed = field.text_up_to(MAX_PATH_BYTES)?;
    // The Fission CLI adds the slash too.
    let path = if typed.starts_with('/') { typed } else { format!("/{typed}") };
    Template::parse(&path).map_err(|error| field.error(format!("is no valid path: {error}")))?;
    Ok(path)
}

fn methods(spec: &Field) -> Parsed<Vec<Method>> {
    let mut methods = Vec::new();
    for field in spec.get("methods")?.items()?.into_iter().chain([spec.get("method")?]).filter(Field::is_set) {
        let method = field.method()?;
        if !methods.contains(&method) {
            methods.push(method);
        }
    }
    Ok(methods)
}

pub(super) fn functions(reference: &Field, namespace: &str) -> Parsed<Vec<(Name, u32)>> {
    if !is_weighted(reference)? {
        Ok(vec![(named_function(reference, namespace)?.name, 1)])
    } else if reference.get("alias")?.is_set() || reference.get("version")?.is_set() {
        Err(reference.get("type")?.error("must be name if there is an alias or a version"))
    } else {
        weighted(&reference.get("functionweights")?)
    }
}

pub(super) fn is_weighted(reference: &Field) -> Parsed<bool> {
    let kind = reference.get("type")?;
    match kind.text()?.to_ascii_lowercase().as_str() {
        "function-weights" => Ok(true),
        "" => Ok(!reference.get("name")?.is_set() && reference.get("functionweights")?.is_set()),
        "name" => Ok(false),
        _ => Err(kind.error("must be name or function-weights")),
    }
}

/// The function, alias or version that a reference of the type `name` stands for.
pub(super) fn named_function(reference: &Field, namespace: &str) -> Parsed<Key> {
    let function = || reference.get("name")?.key_in(namespace);
    let alias = reference.get("alias")?;
    let version = reference.get("version")?;
    match (alias.is_set(), version.is_set()) {
        (false, false) => function(),
        (true, false) => alias::qualify(&function()?, &alias),
        (false, true) => version_reference::parse(&function()?, &version),
        (true, true) => Err(version.error("cannot be set together with alias")),
    }
}

fn weighted(weights: &Field) -> Parsed<Vec<(Name, u32)>> {
    let entries = weights.entries()?;
    if entries.len() > MAX_WEIGHTED_FUNCTIONS {
        return Err(weights.error(format!("has more than {MAX_WEIGHTED_FUNCTIONS} entries")));
    }
    let mut functions = Vec::new();
    for (name, field) in entries {
        let name = Name::new(name).map_err(|invalid| field.error(format!("is unusable: {invalid}")))?;
        match field.count()?.unwrap_or(0) {
            weight @ ..=MAX_WEIGHT => functions.push((name, weight)),
            _ => return Err(field.error(format!("must not exceed {MAX_WEIGHT}"))),
        }
    }
    if functions.iter().all(|(_, weight)| *weight == 0) {
        return Err(weights.error("needs a function with a weight above 0"));
    }
    Ok(functions)
}
