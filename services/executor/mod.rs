//! Lends slots on pods.

pub(crate) mod backend;
#[allow(dead_code, unused_imports)]
mod ledger;
