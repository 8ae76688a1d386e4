//! Fission's rules for merging one container or pod spec into another.
//!
//! They work on JSON, so that no field is dropped for being newer than this code. Order is kept: what was there comes
//! first. `path` names the patch in errors.

use serde_json::{Map, Value};

use super::PodSpecError;

pub(super) fn pod(base: &mut Value, patch: Value, path: &str) -> Result<(), PodSpecError> {
    for (field, value) in set_fields(patch) {
        let target = &mut base[&field];
        let path = format!("{path}.{field}");
        match (field.as_str(), value) {
            ("containers" | "initContainers", Value::Array(items)) => containers(target, items, &path)?,
            ("volumes", Value::Array(items)) => append_distinct(target, items, "name", &path)?,
            // The API server refuses a new pod that has ephemeral containers.
            ("ephemeralContainers", _) => {}
            ("nodeSelector", Value::Object(labels)) => {
                for (key, value) in labels {
                    if target[&key].is_null() {
                        target[&key] = value;
                    }
                }
            }
            (_, Value::Array(items)) => edit_list(target, |list| {
                for item in items {
                    if !list.contains(&item) {
                        list.push(item);
                    }
                }
            }),
            (_, value) => *target = value,
        }
    }
    Ok(())
}

fn containers(target: &mut Value, patches: Vec<Value>, path: &str) -> Result<(), PodSpecError> {
    edit_list(target, |list| {
        for (index, patch) in patches.into_iter().enumerate() {
            let name = &patch["name"];
            let path = format!("{path}[{index}]");
            match list.iter_mut().find(|known| known["name"] == *name) {
                Some(known) => container(known, patch, &path)?,
                None if !is_set(name) => return Err(PodSpecError::invalid(format!("{path}.name"), "it is empty")),
                None if !is_set(&patch["image"]) => {
                    let problem = format!("it is empty, and the pod has no container {name} to add to");
                    return Err(PodSpecError::invalid(format!("{path}.image"), problem));
                }
                None => list.push(patch),
            }
        }
        Ok(())
    })
}

pub(super) fn container(base: &mut Value, patch: Value, path: &str) -> Result<(), PodSpecError> {
    for (field, value) in set_fields(patch) {
        let target = &mut base[&field];
        let path = format!("{path}.{field}");
        match (field.as_str(), value) {
            ("env" | "volumeDevices", Value::Array(items)) => append_distinct(target, items, "name", &path)?,
            // One volume may be mounted in several places.
            ("volumeMounts", Value::Array(items)) => append_distinct(target, items, "mountPath", &path)?,
            ("ports", Value::Array(items)) => {
                edit_list(target, |ports| ports.retain(|known| !items.iter().any(|port| is_same_port(known, port))));
                append_distinct(target, items, "name", &path)?;
            }
            // A hook or probe has exactly one action, so two cannot be blended.
            ("lifecycle", hooks) => set_fields(hooks).for_each(|(hook, action)| target[hook] = action),
            ("livenessProbe" | "readinessProbe" | "startupProbe", probe) => *target = probe,
            (_, value) => overlay(target, value),
        }
    }
    Ok(())
}

fn overlay(target: &mut Value, patch: Value) {
    match (target, patch) {
        (target @ Value::Object(_), patch @ Value::Object(_)) => {
            set_fields(patch).for_each(|(field, value)| overlay(&mut target[field], value));
        }
        (Value::Array(list), Value::Array(items)) => list.extend(items),
        (target, patch) => *target = patch,
    }
}

fn append_distinct(target: &mut Value, items: Vec<Value>, key: &str, path: &str) -> Result<(), PodSpecError> {
    edit_list(target, |list| {
        for (index, item) in items.into_iter().enumerate() {
            if is_set(&item[key]) && list.iter().any(|known| known[key] == item[key]) {
                let problem = format!("{} is there already", item[key]);
                return Err(PodSpecError::invalid(format!("{path}[{index}].{key}"), problem));
            }
            list.push(item);
        }
        Ok(())
    })
}

fn edit_list<T>(target: &mut Value, edit: impl FnOnce(&mut Vec<Value>) -> T) -> T {
    let mut list = if let Value::Array(list) = target.take() { list } else { Vec::new() };
    let result = edit(&mut list);
    *target = list.into();
    result
}

fn is_same_port(one: &Value, other: &Value) -> bool {
    let [one, other] = [one, other].map(|port| (&port["containerPort"], port["protocol"].as_str().unwrap_or("TCP")));
    one == other
}

fn set_fields(object: Value) -> impl Iterator<Item = (String, Value)> {
    let fields = if let Value::Object(fields) = object { fields } else { Map::new() };
    fields.into_iter().filter(|(_, value)| is_set(value))
}

/// Go writes an unset string or list as an empty one.
fn is_set(value: &Value) -> bool {
    !(value.is_null() || value == "" || value.as_array().is_some_and(Vec::is_empty))
}
