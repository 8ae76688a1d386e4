//! Finds names that work locally but that a cluster would refuse.

use crate::catalog::{
    Severity,
    objects::{Id, Kind},
};

const MAX_LABEL_BYTES: usize = 63;

pub(super) fn refusals(id: &Id) -> Vec<(Severity, &'static str)> {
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
    use crate::contract::Key;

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
