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
    Tenants(Tenancy),
}

/// Fission's `dynamic` or `cluster` mode, in which FissionTenants and a label on namespaces select them.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Tenancy {
    /// Whether a namespace is served unless it opts out.
    pub is_cluster_mode: bool,
    /// Those that are served whatever else is said of them.
    pub listed: BTreeSet<Namespace>,
    /// Those that cluster mode leaves out.
    pub system: BTreeSet<Namespace>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Scope {
    pub namespaces: Namespaces,
    /// Where the pods of the namespace `default` go.
    pub function_namespace: Option<Namespace>,
    /// The namespaces whose Environments any function may use.
    pub shared: BTreeSet<Namespace>,
}

impl Tenancy {
    /// Keeps Kubernetes' own namespaces out of cluster mode, and these, in which Tapline and Fission run.
    pub fn with_system_namespaces(self, own: impl IntoIterator<Item = Namespace>) -> Self {
        let kubernetes = ["kube-system", "kube-public", "kube-node-lease"].into_iter().flat_map(Namespace::new);
        // An executor that is run by hand has `default` as its own namespace, and that is where the functions are.
        Self { system: kubernetes.chain(own).filter(|namespace| namespace.as_str() != "default").collect(), ..self }
    }
}

impl Scope {
    /// See [`Tenancy::with_system_namespaces`]. The other ways to select namespaces leave none out.
    pub fn with_system_namespaces(self, own: impl IntoIterator<Item = Namespace>) -> Self {
        let Namespaces::Tenants(tenancy) = self.namespaces else { return self };
        Self { namespaces: Namespaces::Tenants(tenancy.with_system_namespaces(own)), ..self }
    }

    /// Where the pods of an object in `namespace` go. As in Fission, only those of `default` go elsewhere.
    pub fn workload_namespace(&self, namespace: &Namespace) -> Namespace {
        self.function_namespace.as_ref().filter(|_| namespace.as_str() == "default").unwrap_or(namespace).clone()
    }

    /// Every namespace that pods can be in, or `None` if they can be in any.
    pub fn workload_namespaces(&self) -> Option<BTreeSet<Namespace>> {
        match &self.namespaces {
            Namespaces::Listed(listed) => Some(listed.iter().map(|each| self.workload_namespace(each)).collect()),
            Namespaces::All | Namespaces::Matching(_) | Namespaces::Tenants(_) => None,
        }
    }
}
