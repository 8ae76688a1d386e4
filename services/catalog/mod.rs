//! The `fission.io` objects, and the sources that they are read from.

mod language;
mod model;

pub(crate) use language::Language;
pub(crate) use model::*;
