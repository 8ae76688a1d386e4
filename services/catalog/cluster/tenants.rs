//! Decides which namespaces are served in Fission's `dynamic` and `cluster` modes, from the FissionTenants and the
//! namespaces' labels.

use std::{
    collections::{BTreeSet, HashMap},
    mem,
    sync::Arc,
};

use anyhow::anyhow;
use kube::Client;
use serde_json::Value;
use tracing::warn;

use super::{
    source::{self, Source},
    stored::{StoredMetadata, StoredObject, TenantState},
};
use crate::{
    catalog::{
        Tenancy,
        objects::{Field, Kind, Version},
    },
    contract::{Key, Namespace},
    kubernetes::api::NOT_FOUND,
};

const ENABLED_LABEL: &str = "fission.io/enabled";
/// It is `label` on a FissionTenant that Fission's controller made for a namespace by itself.
const MANAGED_BY: &str = "fission.io/managed-by";

/// What one document says about a FissionTenant or a namespace. It has `None` for one that is gone.
pub(super) enum TenancyObservation {
    Tenant(String, Option<Tenant>),
    Namespace(Namespace, Option<EnabledLabel>),
}

pub(super) struct Tenant {
    /// Its key has the tenant's name, and the namespace that it selects.
    record: Arc<StoredMetadata>,
    is_automatic: bool,
    warnings: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum EnabledLabel {
    True,
    False,
    Unset,
}

impl TenancyObservation {
    pub fn of(source: &Source, document: &Value, exists: bool) -> Option<Self> {
        let name = document["metadata"]["name"].as_str()?;
        if *source == Source::Tenants {
            return Some(Self::Tenant(name.to_owned(), Tenant::read(name, document).filter(|_| exists)));
        }
        let label = match document["metadata"]["labels"][ENABLED_LABEL].as_str() {
            Some("true") => EnabledLabel::True,
            Some("false") => EnabledLabel::False,
            _ => EnabledLabel::Unset,
        };
        Some(Self::Namespace(Namespace::new(name).ok()?, exists.then_some(label)))
    }
}

impl Tenant {
    /// Returns `None` without a `spec.namespace`, which both Fission's definition and the chart's require.
    fn read(name: &str, document: &Value) -> Option<Self> {
        let key = Key::new(document["spec"]["namespace"].as_str()?, name).ok()?;
        // Only a Function is read differently.
        let version = Version::read(Kind::Trigger, document).ok()?;
        Some(Self {
            record: StoredMetadata::of(key, &version, document).into(),
            is_automatic: document["metadata"]["annotations"][MANAGED_BY] == "label",
            warnings: ignored_fields(document),
        })
    }
}

/// One sentence for each field of a FissionTenant that has no effect.
pub(super) fn ignored_fields(tenant: &Value) -> Vec<String> {
    let fields = [("spec.functionNamespace", "functions"), ("spec.builderNamespace", "builders")];
    let set = fields.iter().filter(|(path, _)| Field::root(tenant).get(path).is_ok_and(|field| field.is_set()));
    set.map(|(path, pods)| format!("{path} is ignored, as in Fission: it does not move the tenant's {pods}")).collect()
}

#[derive(Default)]
pub(super) struct Tenants {
    tenancy: Tenancy,
    tenants: HashMap<String, Tenant>,
    /// The names of the tenants that select each namespace.
    by_namespace: HashMap<Namespace, BTreeSet<String>>,
    labels: HashMap<Namespace, EnabledLabel>,
    changed_namespaces: BTreeSet<Namespace>,
    changed_tenants: BTreeSet<Key>,
}

impl Tenants {
    pub fn new(tenancy: Tenancy) -> Self {
        Self { tenancy, ..Self::default() }
    }

    pub fn observe(&mut self, observation: TenancyObservation) {
        if let TenancyObservation::Tenant(name, Some(tenant)) = &observation
            && !tenant.warnings.is_empty()
            && self.tenants.get(name).is_none_or(|before| before.warnings != tenant.warnings)
        {
            warn!("FissionTenant {name}: {}", tenant.warnings.join("; "));
        }
        self.set(observation);
    }

    fn set(&mut self, observation: TenancyObservation) {
        match observation {
            TenancyObservation::Tenant(name, tenant) => {
                self.remove_tenant(&name);
                if let Some(tenant) = tenant {
                    self.by_namespace.entry(tenant.record.key.namespace.clone()).or_default().insert(name.clone());
                    self.mark_changed(&tenant.record.key);
                    self.tenants.insert(name, tenant);
                }
            }
            TenancyObservation::Namespace(name, label) => {
                let keys: Vec<_> = self.tenants_of(&name).map(|tenant| tenant.record.key.clone()).collect();
                self.changed_tenants.extend(keys);
                self.labels.remove(&name);
                self.labels.extend(label.map(|label| (name.clone(), label)));
                self.changed_namespaces.insert(name);
            }
        }
    }

    fn remove_tenant(&mut self, name: &str) {
        let Some(tenant) = self.tenants.remove(name) else { return };
        let key = &tenant.record.key;
        if let Some(names) = self.by_namespace.get_mut(&key.namespace)
            && names.remove(name)
            && names.is_empty()
        {
            self.by_namespace.remove(&key.namespace);
        }
        self.mark_changed(key);
    }

    fn mark_changed(&mut self, tenant: &Key) {
        self.changed_namespaces.insert(tenant.namespace.clone());
        self.changed_tenants.insert(tenant.clone());
    }

    /// That all the objects of one source are gone, which comes before a new list of them.
    pub fn deletions(&self, source: &Source) -> Vec<TenancyObservation> {
        if *source == Source::Tenants {
            self.tenants.keys().map(|name| TenancyObservation::Tenant(name.clone(), None)).collect()
        } else {
            self.labels.keys().map(|name| TenancyObservation::Namespace(name.clone(), None)).collect()
        }
    }

    /// The namespaces that have been observed since the last call, each with whether it is now selected.
    pub fn take_selection(&mut self) -> Vec<(Namespace, bool)> {
        let changed = mem::take(&mut self.changed_namespaces);
        changed.iter().map(|namespace| (namespace.clone(), self.selects(namespace))).collect()
    }

    pub fn take_stored_changes(&mut self) -> Vec<(Key, Option<StoredObject<TenantState>>)> {
        let changed = mem::take(&mut self.changed_tenants);
        changed.iter().map(|key| (key.clone(), self.stored(key))).collect()
    }

    fn stored(&self, key: &Key) -> Option<StoredObject<TenantState>> {
        let tenant = self.tenants.get(key.name.as_str()).filter(|tenant| tenant.record.key == *key)?;
        let state = if self.selects(&key.namespace) {
            TenantState::Onboarded
        } else if self.labels.contains_key(&key.namespace) {
            TenantState::NamespaceDisabled
        } else {
            TenantState::NamespaceNotFound
        };
        Some(StoredObject { record: tenant.record.clone(), served: Some(state.into()), problem: None })
    }

    fn selects(&self, namespace: &Namespace) -> bool {
        let Some(&label) = self.labels.get(namespace) else { return false };
        let Tenancy { is_cluster_mode, listed, system } = &self.tenancy;
        let has_opted_out = *is_cluster_mode && label == EnabledLabel::False;
        // A finalizer may keep a deleted tenant for ever.
        let counts = |tenant: &Tenant| tenant.record.deleted_at.is_none() && !(tenant.is_automatic && has_opted_out);
        let is_enabled =
            if *is_cluster_mode { !has_opted_out && !system.contains(namespace) } else { label == EnabledLabel::True };
        is_enabled || listed.contains(namespace) || self.tenants_of(namespace).any(counts)
    }

    fn tenants_of(&self, namespace: &Namespace) -> impl Iterator<Item = &Tenant> {
        self.by_namespace.get(namespace).into_iter().flatten().filter_map(|name| self.tenants.get(name))
    }
}

/// Reads the cluster once, and returns the namespaces that an executor would serve.
pub(crate) async fn tenant_namespaces(client: &Client, tenancy: &Tenancy) -> anyhow::Result<BTreeSet<Namespace>> {
    let mut tenants = Tenants::new(tenancy.clone());
    for source in [Source::Tenants, Source::NamespaceLabels] {
        let each = |it: Value| TenancyObservation::of(&source, &it, true).into_iter().for_each(|it| tenants.set(it));
        if let Err(error) = source::list(source.api::<false>(client), source.config(), each).await
            && error.code() != Some(NOT_FOUND)
        {
            return Err(anyhow!("cannot read {source}: {}", error.describe_list_failure()));
        }
    }
    Ok(tenants.take_selection().into_iter().filter_map(|(name, is_selected)| is_selected.then_some(name)).collect())
}
