//! Parses the name of a version, in an alias or a `functionref`.

use super::field::{Field, Parsed};
use crate::{catalog::key_of_version, contract::Key};

/// The qualified key of the version that a field names.
pub(super) fn parse(function: &Key, field: &Field) -> Parsed<Key> {
    let key = key_of_version(&field.key_in(function.namespace.as_str())?);
    key.filter(|key| key.unqualified() == *function)
        .ok_or_else(|| field.error(format!("must be the full name of a version, such as {}-v1", function.name)))
}
