//! Finds the fields in which two versions of an object differ in meaning.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::fields::Content;
use crate::kubernetes::parse_quantity;

/// The fields of Fission's types for which a zero or an empty map is not the same as leaving the field out.
const OPTIONAL_FIELDS: [&str; 14] = [
    "cooldownPeriod",
    "corsConfig",
    "idletimeout",
    "invocation",
    "jitter",
    "maxReplicaCount",
    "minReplicaCount",
    "pollingInterval",
    "state",
    "streaming",
    "terminationGracePeriod",
    "tool",
    "versioning",
    "weight",
];

/// The paths of the fields that differ. They never include a value, which could be a Secret's.
pub(crate) fn changed_fields(old: &Value, new: &Value) -> Vec<String> {
    let mut paths = Vec::new();
    walk(&meaning(old), &meaning(new), "", &mut |path, _, _| paths.push(path.to_owned()));
    paths
}

/// The paths of the fields that were sent to the API server, and that it did not keep.
pub(super) fn dropped_fields(sent: &Value, stored: &Value) -> Vec<String> {
    let mut paths = Vec::new();
    walk(&meaning(sent), &meaning(stored), "", &mut |path, _, stored| {
        if stored.is_null() {
            paths.push(path.to_owned());
        }
    });
    paths
}

fn walk(old: &Value, new: &Value, path: &str, found: &mut impl FnMut(&str, &Value, &Value)) {
    match (old, new) {
        _ if old == new => {}
        (Value::Object(old_fields), Value::Object(new_fields)) => {
            for name in old_fields.keys().chain(new_fields.keys()).collect::<BTreeSet<_>>() {
                let dot = if path.is_empty() { "" } else { "." };
                walk(&old[name], &new[name], &format!("{path}{dot}{name}"), found);
            }
        }
        (Value::Array(old_items), Value::Array(new_items)) if old_items.len() == new_items.len() => {
            for (at, (old, new)) in old_items.iter().zip(new_items).enumerate() {
                walk(old, new, &format!("{path}[{at}]"), found);
            }
        }
        _ => found(path, old, new),
    }
}

/// The parts of an object that its author decides, without the empty fields that Fission's CLI adds.
fn meaning(object: &Value) -> Value {
    let mut parts = object.as_object().cloned().unwrap_or_default();
    parts.remove("status");
    if let Some(Value::Object(metadata)) = parts.get_mut("metadata") {
        metadata.retain(|name, _| name == "labels" || name == "annotations");
    }
    simplify(Value::Object(parts), Content::FissionFields, 0)
}

fn simplify(value: Value, content: Content, depth: usize) -> Value {
    match value {
        Value::Object(fields) => {
            let mut kept = Map::new();
            for (name, value) in fields {
                let mut value = simplify(value, content.of_field(&name, depth), depth + 1);
                if content == Content::KubernetesFields && (name == "limits" || name == "requests") {
                    value.as_object_mut().into_iter().flat_map(Map::values_mut).for_each(quantity_as_number);
                }
                if !is_unset(&name, &value, content) {
                    kept.insert(name, value);
                }
            }
            Value::Object(kept)
        }
        Value::Array(items) => items.into_iter().map(|item| simplify(item, content, depth)).collect(),
        scalar => scalar,
    }
}

/// Fission's CLI rewrites `0.5` as `500m`.
fn quantity_as_number(quantity: &mut Value) {
    let number = quantity.as_f64().or_else(|| parse_quantity(quantity.as_str()?));
    if let Some(number) = number {
        *quantity = (number * 1e6).round().into();
    }
}

fn is_unset(name: &str, value: &Value, parent: Content) -> bool {
    let is_empty = match value {
        Value::Null => return true,
        Value::Bool(flag) => !flag,
        Value::Number(_) => *value == 0,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
    };
    match parent {
        Content::FissionFields => is_empty && !OPTIONAL_FIELDS.contains(&name),
        Content::KubernetesFields => is_empty && (name == "resources" || value.is_string() || value.is_array()),
        Content::Text | Content::Plain => false,
    }
}
