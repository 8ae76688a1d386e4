//! The typed face of `proto/tapline/v1`.

mod meta;
mod routes;

pub use meta::{FunctionMeta, Generation, InvalidField, Name, Namespace, ResourceVersion, Uid};
pub(crate) use meta::{Key, PodName, Revision, RouterId};
pub(crate) use routes::*;
