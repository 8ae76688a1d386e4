//! Reads fields from JSON as leniently as Fission does. An error names the field, but never quotes its value, which may
//! be a secret.

use base64::{
    Engine as _, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use bytes::Bytes;
use http::Method;
use serde_json::Value;

use crate::contract::Key;

pub(crate) const METHODS: [&str; 9] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "CONNECT", "OPTIONS", "TRACE"];
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field} {problem}")]
pub(crate) struct FieldError {
    /// Such as `spec.methods[1]`.
    pub field: String,
    problem: String,
}

impl FieldError {
    pub(super) fn new(field: &str, problem: impl ToString) -> Self {
        Self { field: field.to_owned(), problem: problem.to_string() }
    }
}

pub(in crate::catalog) type Parsed<T> = Result<T, FieldError>;

/// A value in a document, with its path. Absent, `null` and `""` all mean that it is not set.
#[derive(Clone)]
pub(in crate::catalog) struct Field<'a> {
    value: &'a Value,
    path: String,
}

impl<'a> Field<'a> {
    pub fn root(value: &'a Value) -> Self {
        Self { value, path: String::new() }
    }

    pub fn value(&self) -> &'a Value {
        self.value
    }

    pub fn is_set(&self) -> bool {
        !self.value.is_null() && self.value != ""
    }

    pub fn error(&self, problem: impl Into<String>) -> FieldError {
        let field = if self.path.is_empty() { "the document" } else { &self.path };
        FieldError { field: field.to_owned(), problem: problem.into() }
    }

    fn child(&self, name: &str, value: &'a Value) -> Self {
        let dot = if self.path.is_empty() { "" } else { "." };
        Self { value, path: format!("{}{dot}{name}", self.path) }
    }

    /// Follows a dotted path of struct fields, whatever their case.
    pub fn get(&self, path: &str) -> Parsed<Self> {
        path.split('.').try_fold(self.clone(), |parent, name| {
            let found = match parent.value {
                Value::Object(map) => map
                    .get(name)
                    .or_else(|| map.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)),
                _ if parent.is_set() => return Err(parent.error("must be a mapping")),
                _ => None,
            };
            Ok(parent.child(name, found.unwrap_or(&Value::Null)))
        })
    }

    /// The entries of a map whose keys are the user's own, and so keep their case.
    pub fn entries(&self) -> Parsed<Vec<(&'a str, Self)>> {
        match self.value {
            Value::Object(map) => Ok(map.iter().map(|(key, value)| (key.as_str(), self.child(key, value))).collect()),
            _ if self.is_set() => Err(self.error("must be a mapping")),
            _ => Ok(Vec::new()),
        }
    }

    /// The items of a list that are set.
    pub fn items(&self) -> Parsed<Vec<Self>> {
        match self.value {
            Value::Array(items) => {
                let item = |(index, value)| Self { value, path: format!("{}[{index}]", self.path) };
                Ok(items.iter().enumerate().map(item).filter(Self::is_set).collect())
            }
            _ if self.is_set() => Err(self.error("must be a list")),
            _ => Ok(Vec::new()),
        }
    }

    pub fn items_up_to(&self, max: usize) -> Parsed<Vec<Self>> {
        let items = self.items()?;
        if items.len() > max { Err(self.error(format!("has more than {max} entries"))) } else { Ok(items) }
    }

    /// Accepts any scalar, and returns an empty string if the field is not set.
    pub fn text(&self) -> Parsed<String> {
        match self.value {
            Value::Null => Ok(String::new()),
            Value::String(text) => Ok(text.clone()),
            Value::Bool(_) | Value::Number(_) => Ok(self.value.to_string()),
            Value::Array(_) | Value::Object(_) => Err(self.error("must be text")),
        }
    }

    pub fn text_up_to(&self, max_bytes: usize) -> Parsed<String> {
        let text = self.text()?;
        if text.len() > max_bytes { Err(self.error(format!("is longer than {max_bytes} bytes"))) } else { Ok(text) }
    }

    pub fn method(&self) -> Parsed<Method> {
        let name = self.text()?.trim().to_ascii_uppercase();
        let known = name.parse().ok().filter(|_| METHODS.contains(&name.as_str()));
        known.ok_or_else(|| self.error("must be one HTTP method, such as GET"))
    }

    pub fn required_text(&self) -> Parsed<String> {
        if self.is_set() { self.text() } else { Err(self.error("is required")) }
    }

    /// A number beyond 64 bits saturates.
    pub fn integer(&self) -> Parsed<Option<i64>> {
        if !self.is_set() {
            return Ok(None);
        }
        let whole = |number: f64| (number.fract() == 0.0).then_some(number as i64);
        let number = match self.value {
            Value::Number(number) => number.as_i64().or_else(|| whole(number.as_f64()?)),
            Value::String(text) => text.trim().parse().ok().or_else(|| whole(text.trim().parse().ok()?)),
            _ => None,
        };
        number.map(Some).ok_or_else(|| self.error("must be a whole number"))
    }

    /// A number that saturates at `u32::MAX`.
    pub fn count(&self) -> Parsed<Option<u32>> {
        match self.integer()? {
            Some(..0) => Err(self.error("must not be negative")),
            number => Ok(number.map(|number| u32::try_from(number).unwrap_or(u32::MAX))),
        }
    }

    /// False if not set. Fission reads YAML 1.1, where `yes` and `off` are booleans too.
    pub fn flag(&self) -> Parsed<bool> {
        match self.text().map(|text| text.to_ascii_lowercase()).as_deref() {
            Ok("true" | "yes" | "y" | "on") => Ok(true),
            Ok("false" | "no" | "n" | "off" | "") => Ok(false),
            _ => Err(self.error("must be true or false")),
        }
    }

    pub fn base64(&self) -> Parsed<Bytes> {
        // Most text has no white space to remove, and a literal is long enough for that to matter.
        if let Some(Ok(bytes)) = self.value.as_str().map(|text| BASE64.decode(text)) {
            return Ok(bytes.into());
        }
        let mut text = self.text()?;
        text.retain(|c| !c.is_ascii_whitespace());
        // The decoder's own error would quote a byte of the value.
        BASE64.decode(text).map(Bytes::from).map_err(|_| self.error("is not valid base64"))
    }

    /// The name of an object or a namespace. Names become parts of paths and URLs.
    pub fn name(&self) -> Parsed<String> {
        let name = self.required_text()?;
        if is_file_name(&name) && name.starts_with(|c: char| c.is_ascii_alphanumeric()) {
            Ok(name)
        } else {
            Err(self.error(format!("must be {FILE_NAME_RULE}, and begin with a letter or digit")))
        }
    }

    /// The `name` and `namespace` of metadata or of a reference.
    pub fn key(&self, default_namespace: &str) -> Parsed<Key> {
        let namespace = self.get("namespace")?;
        let namespace = if namespace.is_set() { namespace.name()? } else { default_namespace.to_owned() };
        self.get("name")?.key_in(&namespace)
    }

    /// This name in the given namespace.
    pub fn key_in(&self, namespace: &str) -> Parsed<Key> {
        Key::new(namespace, &self.name()?).map_err(|invalid| self.error(format!("is unusable: {invalid}")))
    }
}

pub(super) const FILE_NAME_RULE: &str = "1 to 253 ASCII letters, digits, '-', '_' or '.'";

/// Kubernetes' rule for the keys of Secrets and ConfigMaps.
pub(super) fn is_file_name(name: &str) -> bool {
    (1..=253).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
        && name != "."
        && !name.starts_with("..")
}

/// Go writes an unset field as its type's zero. In a spec folder every scalar is read as text.
pub(super) fn is_nonzero(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(flag) => *flag,
        Value::Number(number) => number.as_f64() != Some(0.0),
        Value::String(text) => !(text.is_empty() || text.eq_ignore_ascii_case("false") || text.parse() == Ok(0.0)),
        Value::Array(items) => !items.is_empty(),
        Value::Object(map) => map.values().any(is_nonzero),
    }
}
