//! The optional limits for each caller and each namespace, as the operator sets them.

use std::{collections::HashMap, num::NonZeroU32};

use governor::Quota;

use crate::contract::Namespace;

#[derive(Clone, Default)]
pub(crate) struct Limits {
    pub caller_rate: Option<Quota>,
    pub caller_in_flight: Option<NonZeroU32>,
    pub namespace_rate: PerNamespace<Quota>,
    pub namespace_in_flight: PerNamespace<NonZeroU32>,
}

/// A limit for each namespace, which some namespaces may have their own value of.
#[derive(Clone)]
pub(crate) struct PerNamespace<T> {
    pub default: Option<T>,
    pub named: HashMap<Namespace, T>,
}

impl<T> Default for PerNamespace<T> {
    fn default() -> Self {
        Self { default: None, named: HashMap::new() }
    }
}

impl<T: Copy> PerNamespace<T> {
    pub fn of(&self, namespace: &Namespace) -> Option<T> {
        self.named.get(namespace).copied().or(self.default)
    }
}
