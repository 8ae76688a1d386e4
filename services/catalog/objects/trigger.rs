//! Parses an HTTPTrigger.

use http::Method;

use super::{Field, Parsed, alias, cors, version};
use crate::contract::{Key, Name, Template, Trigger, TriggerPath};

pub(crate) const MAX_PATH_BYTES: usize = 2_048;
const MAX_HOST_BYTES: usize = 253;
const MAX_WEIGHTED_FUNCTIONS: usize = 100;
/// Small enough that the sum of all weights fits in 32 bits.
const MAX_WEIGHT: u32 = 1_000_000;

pub(super) fn parse(key: &Key, root: &Field) -> Parsed<Trigger> {
    let spec = root.get("spec")?;
    refuse_unimplemented(&spec)?;
    let created = root.get("metadata.creationTimestamp")?.text()?.parse();
    let methods = methods(&spec)?;
    Ok(Trigger {
        key: key.clone(),
        created: created.map_or(0, jiff::Timestamp::as_second),
        host: spec.get("host")?.text_up_to(MAX_HOST_BYTES)?,
        path: path(&spec)?,
        cors: cors::parse(&spec.get("corsConfig")?, &methods)?.map(Box::new),
        methods: methods.into(),
        is_async: false,
        functions: functions(&spec.get("functionref")?, key.namespace.as_str())?.into(),
    })
}

/// The field cannot just be ignored: the trigger would keep its caller waiting.
fn refuse_unimplemented(spec: &Field) -> Parsed<()> {
    let mode = spec.get("invocationMode")?;
    if mode.is_set() {
        return Err(mode.unimplemented("every call is synchronous"));
    }
    Ok(())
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

fn functions(reference: &Field, namespace: &str) -> Parsed<Vec<(Name, u32)>> {
    let kind = reference.get("type")?;
    let name = reference.get("name")?;
    let weights = reference.get("functionweights")?;
    let is_weighted = match kind.text()?.to_ascii_lowercase().as_str() {
        "function-weights" => true,
        "" => !name.is_set() && weights.is_set(),
        "name" => false,
        _ => return Err(kind.error("must be name or function-weights")),
    };
    let alias = reference.get("alias")?;
    let version = reference.get("version")?;
    let key = match (alias.is_set(), version.is_set()) {
        (false, false) if is_weighted => return weighted(&weights),
        _ if is_weighted => return Err(kind.error("must be name if there is an alias or a version")),
        (false, false) => name.key_in(namespace)?,
        (true, false) => alias::qualify(&name.key_in(namespace)?, &alias)?,
        (false, true) => version::reference(&name.key_in(namespace)?, &version)?,
        (true, true) => return Err(version.error("cannot be set together with alias")),
    };
    Ok(vec![(key.name, 1)])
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
