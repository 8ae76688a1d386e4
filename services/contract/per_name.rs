//! A limit that an operator sets for all namespaces or Environments, and for some by name.

use std::collections::BTreeMap;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PerName<Name, T> {
    /// For those that are not named. `None` means no limit.
    pub default: Option<T>,
    pub named: BTreeMap<Name, T>,
}

impl<Name, T> Default for PerName<Name, T> {
    fn default() -> Self {
        Self { default: None, named: BTreeMap::new() }
    }
}

impl<Name: Ord, T: Copy> PerName<Name, T> {
    pub fn of(&self, name: &Name) -> Option<T> {
        self.named.get(name).copied().or(self.default)
    }
}
