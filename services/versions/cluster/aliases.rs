//! Reads and moves a cluster's aliases, for the commands.

use anyhow::{Context, anyhow};
use kube::api::ListParams;
use serde_json::{Value, json};

use super::{
    objects::{ALIAS, FUNCTION_LABEL, Objects, VERSION, condition, items, name_of, text},
    publish::DESCRIPTION,
};
use crate::{
    catalog::{READY_CONDITION, SERVING_CONDITION, alias_spec, key_of_version},
    contract::{AliasTarget, Key},
    versions::rules::{AliasSummary, VersionSummary},
};

impl Objects {
    pub async fn versions(&self) -> anyhow::Result<Vec<VersionSummary>> {
        let summary = |version: &Value| {
            Some(VersionSummary {
                key: key_of_version(&Key::new(self.namespace.as_str(), name_of(version)).ok()?)?,
                published_at: text(&version["spec"]["publishedAt"]).to_owned(),
                package_digest: text(&version["spec"]["packageDigest"]).to_owned(),
                description: text(&version["metadata"]["annotations"][DESCRIPTION]).to_owned(),
            })
        };
        Ok(self.list_all(VERSION).await?.iter().filter_map(summary).collect())
    }

    pub async fn aliases(&self) -> anyhow::Result<Vec<AliasSummary>> {
        Ok(self.list_all(ALIAS).await?.iter().filter_map(|alias| self.summary_of(alias)).collect())
    }

    async fn list_all(&self, kind: &str) -> anyhow::Result<Vec<Value>> {
        let listed = self.list(kind, ListParams::default()).await;
        listed.map_err(|error| anyhow!("cannot list the kind {kind}: {}", error.describe_list_failure()))
    }

    fn summary_of(&self, alias: &Value) -> Option<AliasSummary> {
        let function = Key::new(self.namespace.as_str(), text(&alias["spec"]["functionName"])).ok()?;
        let serving = condition(alias, SERVING_CONDITION).filter(|it| it["status"] == "True").map(|it| &it["message"]);
        let serving = text(serving.unwrap_or(&alias["status"]["resolvedVersion"]));
        let pending = condition(alias, READY_CONDITION).and_then(|ready| {
            if ready["observedGeneration"] != alias["metadata"]["generation"] {
                return Some("the executor has not seen its spec yet".to_owned());
            }
            (ready["status"] != "True").then(|| text(&ready["message"]).to_owned())
        });
        Some(AliasSummary {
            key: function.qualified(name_of(alias)).ok()?,
            serving: AliasTarget::parse(&function, serving),
            pending,
            history: items(&alias["status"]["history"]).iter().map(|it| text(&it["version"]).to_owned()).collect(),
        })
    }

    /// Creates or changes the alias. Returns whether a spec folder was applied to make it, and so would change it back.
    pub async fn set_alias(&self, name: &str, target: &AliasTarget) -> anyhow::Result<bool> {
        let mut spec = alias_spec(target);
        let Some(stored) = self.get(ALIAS, name).await? else {
            let metadata = json!({"name": name, "labels": {FUNCTION_LABEL: spec["functionName"]}});
            self.create(ALIAS, json!({"metadata": metadata, "spec": spec})).await.context("cannot create the alias")?;
            return Ok(false);
        };
        // In a merge patch, null removes a field.
        for field in ["packageDigest", "weight", "secondaryVersion"] {
            spec[field] = spec.get(field).cloned().unwrap_or_default();
        }
        self.patch(ALIAS, name, json!({"spec": spec})).await.context("cannot write the alias")?;
        Ok(stored["metadata"]["annotations"]["fission-uid"].is_string())
    }
}
