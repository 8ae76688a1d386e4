//! A write to an object, as the history records it.

use std::time::SystemTime;

use crate::contract::Key;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Edit {
    pub kind: &'static str,
    pub object: Key,
    pub action: Action,
    pub fields: Vec<String>,
    pub managers: Vec<String>,
    /// Those that use the object, or that it calls.
    pub functions: Vec<Key>,
    pub may_replace_pods: bool,
    /// Set for an object of a cluster that is seen for the first time. It may have been written long ago.
    pub written_at: Option<SystemTime>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Action {
    Created,
    Updated,
    Deleted,
}

impl Action {
    pub fn name(self) -> &'static str {
        match self {
            Self::Created => "created",
            Self::Updated => "updated",
            Self::Deleted => "deleted",
        }
    }
}
