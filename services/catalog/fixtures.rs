//! Documents that the catalog's tests share. `spec` and `data` are YAML in flow style, without the outer braces.

use serde_json::Value;

use super::objects::{Id, Kind, Object, Parsed};

/// Four lines of YAML. `name` may be `namespace/name`.
pub fn document(kind: &str, name: &str, body: &str) -> String {
    let (namespace, name) = name.split_once('/').unwrap_or(("", name));
    format!("apiVersion: fission.io/v1\nkind: {kind}\nmetadata: {{name: '{name}', namespace: '{namespace}'}}\n{body}\n")
}

pub fn with_spec(kind: &str, name: &str, spec: &str) -> String {
    document(kind, name, &format!("spec: {{{spec}}}"))
}

pub fn environment(name: &str, spec: &str) -> String {
    with_spec("Environment", name, spec)
}

pub fn literal_package(name: &str, base64: &str) -> String {
    with_spec("Package", name, &format!("deployment: {{literal: {base64}}}"))
}

/// It uses the Environment `python` and the Package of its own name.
pub fn function(name: &str, spec: &str) -> String {
    let package = name.rsplit('/').next().unwrap();
    let references = format!("environment: {{name: python}}, package: {{packageref: {{name: {package}}}}}");
    with_spec("Function", name, &format!("{references}, {spec}"))
}

/// It calls the Function of its own name.
pub fn trigger(name: &str, path: &str) -> String {
    let function = name.rsplit('/').next().unwrap();
    with_spec("HTTPTrigger", name, &format!("relativeurl: '{path}', methods: [GET], functionref: {{name: {function}}}"))
}

pub fn secret(name: &str, data: &str) -> String {
    document("Secret", name, &format!("stringData: {{{data}}}"))
}

pub fn parse(yaml: &str) -> Parsed<(Id, Object)> {
    let document: Value = serde_saphyr::from_str(yaml).unwrap();
    let id = Id::read(Kind::named(document["kind"].as_str().unwrap()).unwrap(), &document)?;
    Object::parse(&id, &document).map(|object| (id, object))
}
