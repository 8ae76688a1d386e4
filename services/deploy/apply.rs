//! Carries out a plan. It is no transaction, but a deployment that was cut short is finished by the next.

use std::collections::BTreeMap;

use anyhow::Context;
use serde_json::Value;

use super::{
    builds,
    fields::set,
    kind::{Id, Kind},
    plan::Plan,
    step::PACKAGE_VERSION,
};
use crate::kubernetes::api::{CONFLICT, NOT_FOUND};

impl Plan<'_> {
    /// Stores the archives first, so that a failed upload leaves the cluster as it was.
    pub async fn apply(&mut self) -> anyhow::Result<()> {
        for (id, step) in &mut self.steps {
            if let Some(upload) = self.uploads.remove(id) {
                let stored = upload.store(&mut step.manifest.object).await;
                stored.with_context(|| format!("cannot upload the archive of {id}"))?;
            }
        }
        let mut package_versions = BTreeMap::<Id, Value>::new();
        for (id, step) in &mut self.steps {
            if id.kind == Kind::Package {
                let is_new_code = step.changes_content();
                builds::write_package(self.cluster, step, self.settings.timeout).await?;
                if is_new_code {
                    package_versions.insert(id.clone(), step.stored()["metadata"]["resourceVersion"].clone());
                }
            } else if step.needs_write() {
                if let Some(version) = step.manifest.package().and_then(|package| package_versions.get(&package)) {
                    set(&mut step.manifest.object, &PACKAGE_VERSION, version.clone());
                }
                step.write(self.cluster).await?;
            }
        }
        Ok(())
    }

    /// With `--delete`, removes the project's objects that the specs no longer declare, triggers first.
    pub async fn delete_stale_objects(&self) -> anyhow::Result<()> {
        for (id, listed) in self.stale.iter().rev().filter(|_| self.settings.delete) {
            self.delete(id, listed.clone()).await.with_context(|| format!("cannot delete {id}"))?;
        }
        Ok(())
    }

    /// A controller may have written to the object since it was listed, but so may another project that adopted it.
    async fn delete(&self, id: &Id, mut stored: Value) -> anyhow::Result<()> {
        loop {
            match self.cluster.delete(id, &stored).await {
                Err(error) if error.code() == Some(NOT_FOUND) => return Ok(()),
                Err(error) if error.code() == Some(CONFLICT) => match self.cluster.get(id).await? {
                    Some(newer) if newer == stored => return Err(error.into()),
                    Some(newer) if self.owner.owns(&newer) => stored = newer,
                    _ => return Ok(()),
                },
                outcome => return Ok(outcome?),
            }
        }
    }
}
