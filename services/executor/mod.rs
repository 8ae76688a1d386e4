//! Lends slots on pods.

pub(crate) mod backend;
