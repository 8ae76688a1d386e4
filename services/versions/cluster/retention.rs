//! Deletes a function's old versions. Their Packages go with them, since the versions own those.

use std::{collections::BTreeSet, num::NonZeroU32};

use kube::api::ListParams;
use tracing::info;

use super::objects::{ALIAS, Objects, VERSION, items, name_of, text};
use crate::{
    contract::Key,
    kubernetes::{
        ApiError,
        api::{FORBIDDEN, NOT_FOUND},
    },
    versions::rules::expired,
};

/// The kinds besides HTTPTrigger whose `functionref` can name a version.
const TRIGGERS: [&str; 3] = ["TimeTrigger", "MessageQueueTrigger", "KubernetesWatchTrigger"];

impl Objects {
    /// `in_use` is what the executor knows of. What it has not seen yet, or never sees, is added here.
    pub(super) async fn delete_expired(
        &self,
        function: &Key,
        retain: NonZeroU32,
        mut in_use: BTreeSet<Key>,
    ) -> Result<(), ApiError> {
        let versions = self.versions_of(function.name.as_str()).await?;
        let keys: Vec<_> = versions.iter().filter_map(|version| function.qualified(name_of(version)).ok()).collect();
        if expired(keys.clone(), retain, &in_use).is_empty() {
            return Ok(());
        }
        in_use.extend(self.named_versions().await?.iter().filter_map(|name| function.qualified(name).ok()));
        for key in expired(keys, retain, &in_use) {
            if let Some(version) = versions.iter().find(|version| Some(name_of(version)) == key.qualifier()) {
                info!(version = %key, "deleting a version that is no longer retained");
                self.delete(VERSION, version).await?;
            }
        }
        Ok(())
    }

    /// The versions that the namespace's aliases and event triggers name, and those to which a rollback would lead.
    async fn named_versions(&self) -> Result<Vec<String>, ApiError> {
        let mut names = Vec::new();
        for alias in self.list(ALIAS, ListParams::default()).await? {
            let spec = &alias["spec"];
            let status = &alias["status"];
            let previous = items(&status["history"]).iter().rev().find(|it| it["version"] != status["resolvedVersion"]);
            let named = [&spec["version"], &spec["secondaryVersion"], &status["resolvedVersion"]].into_iter();
            names.extend(named.chain(previous.map(|it| &it["version"])).map(|name| text(name).to_owned()));
        }
        for kind in TRIGGERS {
            let triggers = match self.list(kind, ListParams::default()).await {
                Err(error) if matches!(error.code(), Some(NOT_FOUND | FORBIDDEN)) => continue,
                listed => listed?,
            };
            names.extend(triggers.iter().map(|trigger| text(&trigger["spec"]["functionref"]["version"]).to_owned()));
        }
        Ok(names)
    }
}
