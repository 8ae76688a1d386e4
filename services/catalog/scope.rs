//! Selects the namespaces of a cluster that are served, and those in which their pods run.

use std::collections::BTreeSet;

use crate::contract::Namespace;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Namespaces {
    #[default]
    All,
    /// Those whose labels match this selector.
    Matching(String),
    Listed(BTreeSet<Namespace>),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Scope {
    pub namespaces: Namespaces,
    /// Where the pods of the namespace `default` go.
    pub function_namespace: Option<Namespace>,
    /// The namespaces whose Environments any function may use.
    pub shared: BTreeSet<Namespace>,
}

impl Scope {
    /// Where the pods of an object in `namespace` go. As in Fission, only those of `default` go elsewhere.
    pub fn workload_namespace(&self, namespace: &Namespace) -> Namespace {
        self.function_namespace.as_ref().filter(|_| namespace.as_str() == "default").unwrap_or(namespace).clone()
    }

    /// Every namespace that pods can be in, or `None` if they can be in any.
    pub fn workload_namespaces(&self) -> Option<BTreeSet<Namespace>> {
        match &self.namespaces {
            Namespaces::Listed(listed) => Some(listed.iter().map(|each| self.workload_namespace(each)).collect()),
            Namespaces::All | Namespaces::Matching(_) => None,
        }
    }
}
