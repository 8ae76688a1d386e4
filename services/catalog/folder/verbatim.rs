//! Reads every scalar as it was typed. YAML would make numbers of `1.10`, `+49` and `0x1F`, which may be passwords.

use std::fmt;

use serde::de::{Deserialize as _, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

/// Parses a document a second time. The parser gives a scalar's original text only when it is asked for a string, so
/// this holds the first parse to know where the scalars are.
pub(super) struct Verbatim<'a>(pub &'a Value);

impl<'de> DeserializeSeed<'de> for Verbatim<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        match self.0 {
            Value::Object(_) | Value::Array(_) => deserializer.deserialize_any(self),
            Value::Null => IgnoredAny::deserialize(deserializer).map(|_| Value::Null),
            // A tag such as `!!int` forbids reading it as text.
            _ => String::deserialize(deserializer).map(Value::String).or_else(|_| Ok(self.0.clone())),
        }
    }
}

impl<'de> Visitor<'de> for Verbatim<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a mapping or a list")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut map = Map::new();
        while let Some(key) = entries.next_key::<String>()? {
            let value = entries.next_value_seed(Verbatim(&self.0[&key]))?;
            map.insert(key, value);
        }
        Ok(Value::Object(map))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let mut list = Vec::new();
        while let Some(item) = items.next_element_seed(Verbatim(&self.0[list.len()]))? {
            list.push(item);
        }
        Ok(Value::Array(list))
    }
}
