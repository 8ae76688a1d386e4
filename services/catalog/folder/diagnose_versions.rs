//! Finds the aliases and triggers that name a version or an alias which cannot be served, and the timers and
//! destinations that have nothing to call.

use super::documents::Declarations;
use crate::{
    catalog::{
        Problem, Severity, Unresolved, object_key,
        objects::{Kind, Object},
        sequence_of,
        store::Store,
    },
    contract::Key,
};

type Finding = (Severity, String);

pub(super) fn objects(declared: &Declarations, store: &Store) -> Vec<Problem> {
    let mut problems = Vec::new();
    for (id, declaration) in declared {
        let findings: Vec<_> = match &declaration.object {
            Object::Alias(_) => of_alias(store, &id.key),
            Object::Trigger(trigger) => {
                let keys = trigger.functions.iter().map(|(name, _)| Key { name: name.clone(), ..id.key.clone() });
                keys.filter_map(|key| of_reference(store, &key)).collect()
            }
            object => {
                object.async_targets().into_iter().filter_map(|(field, key)| of_target(store, field, key)).collect()
            }
        };
        problems.extend(findings.into_iter().map(|(severity, message)| declaration.problem(severity, message)));
    }
    problems
}

fn of_alias(store: &Store, key: &Key) -> Vec<Finding> {
    match store.aliases.get(key).map(|alias| &alias.wanted) {
        Some(Ok(target)) => target.versions().filter_map(|version| of_version(store, version)).collect(),
        Some(Err(Unresolved::VersionNotFound(version))) => Vec::from_iter(of_version(store, version)),
        Some(Err(cause @ Unresolved::FunctionNotFound(_))) => vec![(Severity::Error, cause.to_string())],
        Some(Err(cause @ Unresolved::DigestUnmatched)) => vec![(Severity::Warning, format!("locally, {cause}"))],
        None => Vec::new(),
    }
}

/// A missing function is reported for every trigger alike, and so not here.
fn of_reference(store: &Store, key: &Key) -> Option<Finding> {
    let alias = object_key(key).filter(|_| store.functions.contains_key(&key.unqualified()))?;
    if sequence_of(key).is_some() {
        return of_version(store, key);
    }
    let problem = match store.aliases.get(&alias) {
        Some(found) if found.key == *key => return None,
        Some(_) => "belongs to another function",
        None => "does not exist",
    };
    Some((Severity::Error, format!("is not served, since {} {problem}", Kind::Alias.id(&alias))))
}

fn of_target(store: &Store, field: &str, key: &Key) -> Option<Finding> {
    let exists = if !store.functions.contains_key(&key.unqualified()) {
        false
    } else if sequence_of(key).is_some() {
        return of_version(store, key).map(|(severity, message)| (severity, format!("{field}: {message}")));
    } else {
        of_reference(store, key).is_none()
    };
    (!exists).then(|| (Severity::Warning, format!("{field} names Function {key}, which does not exist")))
}

/// These are only warnings, since a cluster to which the project is deployed has versions of its own.
fn of_version(store: &Store, key: &Key) -> Option<Finding> {
    let name = key.qualifier()?;
    if let Some(version) = store.functions.get(key) {
        return Some((Severity::Warning, format!("{name} cannot run locally: {}", version.fault()?)));
    }
    let function = key.unqualified();
    let is_automatic = store.functions.get(&function)?.versioning.as_ref().is_some_and(|it| it.is_automatic);
    // `tapline run` publishes the first version as it starts.
    if is_automatic && sequence_of(key) == Some(1) && !store.versions.contains_key(&function) {
        return None;
    }
    Some((Severity::Warning, format!("names {name}, which has not been published locally")))
}
