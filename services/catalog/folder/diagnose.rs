//! Finds the problems of objects that parsed correctly, such as references to objects that do not exist.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, HashMap},
};

use super::documents::{Declaration, Declarations};
use crate::{
    catalog::{
        Problem, Severity,
        objects::{EnvironmentSpec, Id, Kind, Object, VariableSource},
        store::ResolveError,
    },
    contract::{Key, Name, Trigger},
};

const MAX_LABEL_BYTES: usize = 63;

pub(super) fn objects(
    declared: &Declarations,
    inferred: &BTreeMap<Id, Id>,
    errors: &HashMap<Id, ResolveError>,
) -> Vec<Problem> {
    let name_index = NameIndex { declared, by_name: OnceCell::new() };
    let mut problems = Vec::new();
    for (id, declaration) in declared {
        problems.extend(refusals(id).into_iter().map(|(severity, why)| declaration.problem(severity, why)));
        if let Some(ResolveError { severity: Some(severity), message }) = errors.get(id) {
            problems.push(declaration.problem(*severity, message));
            continue;
        }
        match &declaration.object {
            Object::Environment(spec) => problems.extend(unset_variables(declaration, spec)),
            Object::Trigger(trigger) => {
                let reasons = unserved(trigger, declared, &name_index);
                problems.extend(reasons.iter().map(|reason| declaration.problem(Severity::Error, reason)));
            }
            _ => {}
        }
    }
    for (id, function) in inferred.iter().filter_map(|(id, user)| Some((id, declared.get(user)?))) {
        let outcome = errors.get(id).map_or("is inferred from its name", |fault| &fault.message);
        let message = format!("{id}: is not declared{}, and {outcome}", name_index.hint(id));
        problems.push(Problem::new(Severity::Warning, &*function.file, Some(function.line), message));
    }
    problems
}

/// Finds an object of the same name in another namespace. A forgotten `namespace` often explains a missing object.
struct NameIndex<'a> {
    declared: &'a Declarations,
    by_name: OnceCell<HashMap<(Kind, &'a Name), &'a Key>>,
}

impl NameIndex<'_> {
    fn hint(&self, missing: &Id) -> String {
        let index = || self.declared.keys().map(|id| ((id.kind, &id.key.name), &id.key)).collect();
        let other = self.by_name.get_or_init(index).get(&(missing.kind, &missing.key.name));
        other.map(|key| format!(" (there is one of that name in namespace {})", key.namespace)).unwrap_or_default()
    }
}

fn unset_variables(declaration: &Declaration, spec: &EnvironmentSpec) -> Option<Problem> {
    let from_pod = spec.variables.env.iter().filter(|(_, source)| matches!(source, VariableSource::Pod));
    let names = from_pod.map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", ");
    let message = format!("variables that come from a pod's fields are not set locally: {names}");
    (!names.is_empty()).then(|| declaration.problem(Severity::Warning, message))
}

fn unserved(trigger: &Trigger, declared: &Declarations, name_index: &NameIndex) -> Vec<String> {
    let mut reasons = Vec::new();
    for (name, _) in &trigger.functions {
        let id = Kind::Function.id(&Key { namespace: trigger.key.namespace.clone(), name: name.clone() }.unqualified());
        if !declared.contains_key(&id) {
            reasons.push(format!("is not served, since {id} does not exist{}", name_index.hint(&id)));
        }
    }
    if trigger.methods.is_empty() {
        reasons.push("matches no request, since spec.methods is empty".to_owned());
    }
    reasons
}

/// Says why a cluster would refuse a name that works locally.
fn refusals(id: &Id) -> Vec<(Severity, &'static str)> {
    let mut found = Vec::new();
    // An ArchiveUploadSpec never reaches a cluster, and the Fission CLI puts capitals in its name.
    if id.kind == Kind::Upload {
        return found;
    }
    let name = id.key.name.as_str();
    if !name.split('.').all(has_label_characters) {
        found.push((
            Severity::Error,
            "Kubernetes would refuse metadata.name: use lower-case letters, digits and '-', \
             and begin and end with a letter or digit",
        ));
    } else if !matches!(id.kind, Kind::Secret | Kind::ConfigMap) && !is_label(name) {
        found.push((Severity::Warning, "Fission would refuse metadata.name: use at most 63 characters, and no '.'"));
    }
    if !is_label(id.key.namespace.as_str()) {
        found.push((
            Severity::Error,
            "Kubernetes would refuse metadata.namespace: use at most 63 lower-case letters, digits and '-', \
             and begin and end with a letter or digit",
        ));
    }
    found
}

/// A DNS label, by RFC 1123.
fn is_label(text: &str) -> bool {
    text.len() <= MAX_LABEL_BYTES && has_label_characters(text)
}

fn has_label_characters(text: &str) -> bool {
    let is_alphanumeric = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.starts_with(is_alphanumeric)
        && text.ends_with(is_alphanumeric)
        && text.chars().all(|c| is_alphanumeric(c) || c == '-')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_judged_by_the_rule_of_their_kind() {
        let long = "a".repeat(64);
        for (kind, namespace, name, expected) in [
            (Kind::Function, "a-1", "0-b", None),
            (Kind::Function, "a", "Hello", Some(Severity::Error)),
            (Kind::Trigger, "a", "my_route", Some(Severity::Error)),
            (Kind::Package, "a", "b-", Some(Severity::Error)),
            (Kind::Secret, "a", "b..c", Some(Severity::Error)),
            (Kind::Secret, "a.b", "c", Some(Severity::Error)),
            (Kind::Secret, &long, "c", Some(Severity::Error)),
            (Kind::Secret, "a", "tls.example", None),
            (Kind::ConfigMap, "a", &long, None),
            (Kind::Environment, "a", "python3.12", Some(Severity::Warning)),
            (Kind::Function, "a", &long, Some(Severity::Warning)),
            (Kind::Upload, "default", "hello-py-DK4m", None),
        ] {
            let id = kind.id(&Key::new(namespace, name).unwrap());
            assert_eq!(refusals(&id).first().map(|(severity, _)| *severity), expected, "{id}");
        }
    }
}
