//! Finds out which fields of an object have changed, and which field manager wrote them. No value is passed on.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
    time::SystemTime,
};

use serde_json::{Map, Value, json};

use super::{Action, objects::Kind};

/// Annotations that only repeat the object, or that `tapline deploy` and the executor exchange.
const IGNORED_ANNOTATIONS: [&str; 3] =
    ["kubectl.kubernetes.io/last-applied-configuration", "tapline.io/load-request", "tapline.io/load-result"];
const MAX_TEXT_CHARACTERS: usize = 200;

/// What is kept of a document, to compare it with the next.
pub(super) struct Snapshot {
    /// JSON in which every value is a hash. As text it takes a fraction of the memory.
    fields: Box<str>,
    created_at: Option<SystemTime>,
    last_writer: Option<(SystemTime, Box<str>)>,
}

/// A document that has just been read.
pub(super) struct Written {
    pub snapshot: Arc<Snapshot>,
    /// The entries of `managedFields` that own some of those fields, oldest first.
    writers: Vec<Writer>,
}

struct Writer {
    manager: String,
    time: SystemTime,
    /// `fieldsV1`, as text.
    owned: String,
}

/// A changed field, as a list of keys and as people write it.
#[derive(Clone, Default)]
struct FieldPath {
    keys: Vec<String>,
    text: String,
}

fn time(value: &Value) -> Option<SystemTime> {
    value.as_str()?.parse::<jiff::Timestamp>().ok()?.try_into().ok()
}

fn shortened(text: &str) -> String {
    text.chars().take(MAX_TEXT_CHARACTERS).collect()
}

impl Snapshot {
    /// Says that an object has been created, or what the last write to it was.
    pub fn first_edit(&self) -> (Action, Option<SystemTime>, Vec<String>) {
        let (written_at, manager) = self.last_writer.as_ref().map(|(time, name)| (*time, name.to_string())).unzip();
        let action = if written_at > self.created_at { Action::Updated } else { Action::Created };
        (action, written_at.or(self.created_at), Vec::from_iter(manager))
    }
}

impl Written {
    pub fn of(kind: Kind, document: &Value) -> Self {
        let metadata = &document["metadata"];
        let mut annotations = Map::new();
        for (name, value) in metadata["annotations"].as_object().into_iter().flatten() {
            if !IGNORED_ANNOTATIONS.contains(&name.as_str()) {
                annotations.insert(name.clone(), hashed(value));
            }
        }
        let mut fields = json!({"metadata": {"labels": hashed(&metadata["labels"]), "annotations": annotations}});
        let content: &[&str] = match kind {
            Kind::Secret | Kind::ConfigMap => &["data", "stringData", "binaryData"],
            _ => &["spec"],
        };
        for name in content {
            fields[name] = hashed(&document[name]);
        }
        if kind == Kind::Package {
            fields["status"] = json!({"buildstatus": hashed(&document["status"]["buildstatus"])});
        }

        let writer = |entry: &Value| {
            let is_of_status = entry["subresource"] == "status";
            Some(Writer {
                manager: shortened(entry["manager"].as_str().filter(|_| !is_of_status || kind == Kind::Package)?),
                time: time(&entry["time"])?,
                owned: entry["fieldsV1"].to_string(),
            })
        };
        let mut writers = Vec::from_iter(metadata["managedFields"].as_array().into_iter().flatten().filter_map(writer));
        writers.sort_by_key(|writer| writer.time);
        let of_content =
            writers.iter().rfind(|it| content.iter().any(|name| it.owned.contains(&format!("\"f:{name}\""))));
        let snapshot = Snapshot {
            fields: fields.to_string().into(),
            created_at: time(&metadata["creationTimestamp"]),
            last_writer: of_content.map(|writer| (writer.time, writer.manager.as_str().into())),
        };
        Self { snapshot: Arc::new(snapshot), writers }
    }

    /// The fields that differ from `before`, and the managers that wrote them.
    pub fn changes_from(&self, before: &Snapshot) -> (Vec<String>, Vec<String>) {
        let mut paths = Vec::new();
        if before.fields != self.snapshot.fields {
            compare(&parse(&before.fields), &parse(&self.snapshot.fields), &FieldPath::default(), &mut paths);
        }
        let owned = Vec::from_iter(self.writers.iter().filter(|_| !paths.is_empty()).map(|it| (it, parse(&it.owned))));
        let owner = |path: &FieldPath| owned.iter().rfind(|(_, fields)| owns(fields, &path.keys)).map(|(it, _)| *it);
        let mut writers = Vec::from_iter(paths.iter().filter_map(owner));
        if writers.is_empty() {
            // Nobody owns a field that was removed. Its remover shows only if it owns another.
            let since = before.last_writer.as_ref().map(|(time, _)| *time);
            writers.extend(self.writers.last().filter(|newest| Some(newest.time) > since));
        }
        let managers = BTreeSet::from_iter(writers.into_iter().map(|writer| writer.manager.clone()));
        (paths.iter().map(|path| shortened(&path.text)).collect(), managers.into_iter().collect())
    }
}

fn parse(json: &str) -> Value {
    serde_json::from_str(json).unwrap_or_default()
}

/// A list whose items all have names becomes a map with keys such as `[MODE]`. Any other counts as one value.
fn hashed(value: &Value) -> Value {
    let named = |item: &Value| Some((format!("[{}]", item["name"].as_str()?), hashed(item)));
    let hash = || {
        let mut hasher = DefaultHasher::new();
        value.hash(&mut hasher);
        Value::from(hasher.finish() as u32)
    };
    match value {
        Value::Null => Value::Null,
        Value::Object(fields) => fields.iter().map(|(name, value)| (name.clone(), hashed(value))).collect(),
        Value::Array(items) => items.iter().map(named).collect::<Option<Map<_, _>>>().map_or_else(hash, Value::Object),
        _ => hash(),
    }
}

fn compare(before: &Value, after: &Value, path: &FieldPath, changed: &mut Vec<FieldPath>) {
    if before == after {
        return;
    }
    let is_map = |value: &Value| value.is_object() || value.is_null();
    // An item that came or went is named without its fields.
    let is_whole_item = path.text.ends_with(']') && (before.is_null() || after.is_null());
    if is_whole_item || !is_map(before) || !is_map(after) {
        return changed.push(path.clone());
    }
    let names = BTreeMap::from_iter([before, after].into_iter().filter_map(Value::as_object).flatten());
    for name in names.into_keys() {
        let mut inner = path.clone();
        inner.keys.push(name.clone());
        if !inner.text.is_empty() && !name.starts_with('[') {
            inner.text.push('.');
        }
        inner.text += name;
        compare(&before[name], &after[name], &inner, changed);
    }
}

/// Whoever owns a list, or a map as a whole, counts as the owner of all that is in it.
fn owns(fields: &Value, keys: &[String]) -> bool {
    let Some((key, rest)) = keys.split_first() else { return true };
    key.starts_with('[')
        || fields.as_object().is_some_and(Map::is_empty)
        || fields.get(format!("f:{key}")).is_some_and(|inner| owns(inner, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn changes(kind: Kind, before: &Value, after: &Value) -> (Vec<String>, Vec<String>) {
        Written::of(kind, after).changes_from(&Written::of(kind, before).snapshot)
    }

    #[test]
    fn fields_are_named_by_their_paths_and_list_items_by_their_names() {
        let before = json!({"spec": {"concurrency": 1, "methods": ["GET"], "gone": {"a": 1}, "env": [
            {"name": "SAME", "value": "1"}, {"name": "MODE", "value": "a"}]}});
        let after = json!({
            "metadata": {"labels": {"team": "a"}, "annotations": {"tapline.io/load-request": "x"}},
            "status": {"conditions": []},
            "spec": {"concurrency": 2, "methods": ["PUT"], "env": [
                {"name": "NEW", "value": "1"}, {"name": "SAME", "value": "1"}, {"name": "MODE", "value": "b"}]},
        });
        let expected =
            "metadata.labels.team spec.concurrency spec.env[MODE].value spec.env[NEW] spec.gone.a spec.methods";
        assert_eq!(changes(Kind::Function, &before, &after).0.join(" "), expected);
    }

    #[test]
    fn a_secrets_values_are_not_kept() {
        let secret = |password: &str| json!({"stringData": {"name": password, "same": "x"}});
        assert!(!Written::of(Kind::Secret, &secret("hunter2")).snapshot.fields.contains("hunter2"));
        assert_eq!(changes(Kind::Secret, &secret("hunter2"), &secret("hunter3")).0, ["stringData.name"]);
    }

    #[test]
    fn the_manager_is_the_fields_owner_even_if_another_wrote_in_the_same_second() {
        let function = |spec: Value, second: u8| {
            let entry = |manager: &str, field: &str| json!({"manager": manager, "time": format!("2026-01-01T00:00:0{second}Z"), "fieldsV1": {"f:spec": {field: {}}}});
            json!({"spec": spec, "metadata": {"managedFields": [entry("helm", "f:a"), entry("kubectl", "f:b")]}})
        };
        let before = function(json!({"a": 1, "b": 1, "c": 1}), 1);
        let managers = |after| changes(Kind::Function, &before, &after).1;
        assert_eq!(managers(function(json!({"a": 2, "b": 1, "c": 1}), 2)), ["helm"]);
        assert_eq!(managers(function(json!({"a": 1, "b": 1}), 2)), ["kubectl"]);
        assert_eq!(managers(function(json!({"a": 1, "b": 1}), 1)), [""; 0]);
    }
}
