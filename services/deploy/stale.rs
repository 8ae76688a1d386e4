//! Finds the project's objects in the cluster that its specs no longer declare, and that nothing else needs.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Context;
use serde_json::Value;
use tracing::warn;

use super::{
    fields::text,
    kind::{Id, Kind},
    plan::Plan,
};
use crate::kubernetes::api::FORBIDDEN;

/// The fields by which a spec names another object, at any depth. Each holds a name, a reference or a list of those.
const REFERENCES: [(Kind, &str); 5] = [
    (Kind::Secret, "secrets secret secretName secretRef secretKeyRef imagepullsecret imagePullSecrets tls"),
    (Kind::ConfigMap, "configmaps configMap configMapRef configMapKeyRef"),
    (Kind::Environment, "environment"),
    (Kind::Package, "packageref"),
    (Kind::Function, "functionref"),
];

impl Plan<'_> {
    /// Looks only in the namespaces that are deployed to. The same project may also be deployed to others.
    ///
    /// `local` are the objects that the specs declare for local runs only, so the cluster's own are to stay.
    pub(super) async fn find_stale_objects(&self, local: &BTreeSet<Id>) -> anyhow::Result<BTreeMap<Id, Value>> {
        let mut stale = self.list_undeclared().await?;
        let stays = |id: &Id, stored: &mut Value| !self.owner.owns(stored) || local.contains(id);
        let mut users: Vec<_> = stale.extract_if(.., stays).collect();
        users.extend(self.steps.iter().map(|(id, step)| (id.clone(), step.manifest.object.clone())));
        while let Some((user, object)) = users.pop() {
            let mut named = Vec::new();
            find_references(&object["spec"], &user.namespace, &mut named);
            for (id, stored) in named.iter().filter_map(|id| stale.remove_entry(id)) {
                if self.settings.delete {
                    warn!("{id} is not in the specs, but is kept, since {user} names it");
                }
                users.push((id, stored));
            }
        }
        Ok(stale)
    }

    async fn list_undeclared(&self) -> anyhow::Result<BTreeMap<Id, Value>> {
        let mut namespaces: BTreeSet<_> = self.steps.keys().map(|id| id.namespace.as_str()).collect();
        if namespaces.is_empty() {
            namespaces.insert(&self.cluster.namespace);
        }
        let mut undeclared = BTreeMap::new();
        for kind in Kind::ALL.into_iter().filter(|kind| self.cluster.has(*kind)) {
            for namespace in &namespaces {
                let listed = match self.cluster.list(kind, Some(namespace)).await {
                    Err(error) if error.code() == Some(FORBIDDEN) => {
                        if self.settings.delete {
                            warn!("no {} is deleted in {namespace}: {error}", kind.name());
                        }
                        continue;
                    }
                    listed => listed.with_context(|| format!("cannot list the {} of {namespace}", kind.plural()))?,
                };
                undeclared.extend(listed.into_iter().filter(|(id, stored)| {
                    !self.steps.contains_key(id) && stored["metadata"]["deletionTimestamp"].is_null()
                }));
            }
        }
        Ok(undeclared)
    }
}

fn find_references(value: &Value, namespace: &str, found: &mut Vec<Id>) {
    value.as_array().into_iter().flatten().for_each(|item| find_references(item, namespace, found));
    for (field, inner) in value.as_object().into_iter().flatten() {
        if let Some((kind, _)) = REFERENCES.iter().find(|(_, fields)| fields.split(' ').any(|name| name == field)) {
            for reference in inner.as_array().map_or(std::slice::from_ref(inner), Vec::as_slice) {
                let own = Some(text(&reference["namespace"])).filter(|own| !own.is_empty());
                found.push(Id::new(*kind, own.unwrap_or(namespace), text(reference.get("name").unwrap_or(reference))));
            }
        }
        find_references(inner, namespace, found);
    }
}
