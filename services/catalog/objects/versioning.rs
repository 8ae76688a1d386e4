//! Parses the `versioning` of a Function.

use std::num::NonZeroU32;

use super::field::{Field, Parsed};
use crate::catalog::Versioning;

const DEFAULT_RETAIN: NonZeroU32 = NonZeroU32::new(10).expect("10 is not zero");

pub(super) fn parse(spec: &Field) -> Parsed<Option<Versioning>> {
    let versioning = spec.get("versioning")?;
    if !versioning.is_set() {
        return Ok(None);
    }
    let mode = versioning.get("mode")?;
    let is_automatic = match mode.text()?.as_str() {
        "" | "auto" => true,
        "manual" => false,
        _ => return Err(mode.error("must be auto or manual")),
    };
    let retain = versioning.get("retain")?;
    let retain = match retain.count()? {
        Some(count) => NonZeroU32::new(count).ok_or_else(|| retain.error("must be at least 1"))?,
        None => DEFAULT_RETAIN,
    };
    Ok(Some(Versioning { is_automatic, retain, spec: spec.value().to_string() }))
}
