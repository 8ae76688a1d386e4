//! One object of a deployment: what the project declares, what the cluster has, and how to get from one to the other.

use std::fmt;

use anyhow::{Context, bail, ensure};
use serde_json::Value;
use tracing::warn;

use super::{
    cluster::Cluster,
    compare::{changed_fields, dropped_fields},
    fields::{set, text},
    kind::Kind,
    manifest::{Manifest, Owner},
};
use crate::{
    catalog::{LOAD_REQUEST, LOAD_RESULT},
    kubernetes::api::CONFLICT,
};

/// Where a Function records the version of its Package. Fission's executor notices new code only by this field.
pub(super) const PACKAGE_VERSION: [&str; 4] = ["spec", "package", "packageref", "resourceversion"];
const MAX_WRITE_ATTEMPTS: usize = 5;
const MAX_FIELDS_SHOWN: usize = 6;

pub(super) struct Step {
    pub manifest: Manifest,
    /// The object in the cluster, as it was last read or written.
    pub stored: Option<Value>,
    /// The paths of the fields that an update changes.
    pub changes: Vec<String>,
    /// Whether the stored object was not the project's when the plan was made.
    pub is_adopted: bool,
}

impl Step {
    pub async fn read(cluster: &Cluster, manifest: Manifest, owner: &Owner) -> anyhow::Result<Self> {
        let id = &manifest.id;
        let stored = cluster.get(id).await.with_context(|| format!("cannot read {id}"))?;
        let is_going = stored.as_ref().is_some_and(|it| it["metadata"]["deletionTimestamp"].is_string());
        ensure!(!is_going, "{id} is being deleted; deploy again once it is gone");
        let is_adopted = stored.as_ref().is_some_and(|stored| !owner.owns(stored));
        Ok(Self { manifest, stored, changes: Vec::new(), is_adopted })
    }

    /// The stored object, or `null` if there is none.
    pub fn stored(&self) -> &Value {
        self.stored.as_ref().unwrap_or(&Value::Null)
    }

    pub fn needs_write(&self) -> bool {
        self.stored.is_none() || !self.changes.is_empty()
    }

    /// Whether the write changes more than labels and annotations.
    pub fn changes_content(&self) -> bool {
        self.stored.is_none() || self.changes.iter().any(|path| path.starts_with("spec"))
    }

    /// Finds the changes. A dry run on the server applies the defaults of its CRDs and webhooks, and also finds an
    /// invalid object or a missing right before anything is written.
    pub async fn compare(&mut self, cluster: &Cluster) -> anyhow::Result<()> {
        for attempt in 1.. {
            let object = self.replacement();
            if self.stored.as_ref().is_some_and(|stored| changed_fields(stored, &object).is_empty()) {
                break;
            }
            let accepted = match cluster.write(&self.manifest.id, &object, true).await {
                Err(error) if error.code() == Some(CONFLICT) && attempt < MAX_WRITE_ATTEMPTS => {
                    self.read_again(cluster).await?;
                    continue;
                }
                answer => answer.with_context(|| self.manifest.subject())?,
            };
            self.report_dropped(&dropped_fields(&object, &accepted))?;
            self.changes = self.stored.as_ref().map(|stored| changed_fields(stored, &accepted)).unwrap_or_default();
            break;
        }
        Ok(())
    }

    fn report_dropped(&self, dropped: &[String]) -> anyhow::Result<()> {
        let subject = self.manifest.subject();
        if dropped.iter().any(|path| path == "spec.deployment.oci") {
            bail!("{subject}: the cluster's Package CRD has no field for an OCI image; upgrade it, or use storagesvc");
        } else if !dropped.is_empty() {
            warn!("{subject}: the cluster's CRD does not know {}, and leaves that out", dropped.join(", "));
        }
        Ok(())
    }

    /// Creates or replaces the object. It tries again if another writer, such as a controller, came in between.
    pub async fn write(&mut self, cluster: &Cluster) -> anyhow::Result<()> {
        for attempt in 1.. {
            match cluster.write(&self.manifest.id, &self.replacement(), false).await {
                Err(error) if error.code() == Some(CONFLICT) && attempt < MAX_WRITE_ATTEMPTS => {
                    self.read_again(cluster).await?;
                }
                answer => {
                    self.stored = Some(answer.with_context(|| format!("cannot write {}", self.manifest.id))?);
                    break;
                }
            }
        }
        Ok(())
    }

    /// Fails if the object has changed hands, so that a retry never overwrites what the plan did not show.
    pub async fn read_again(&mut self, cluster: &Cluster) -> anyhow::Result<()> {
        let id = &self.manifest.id;
        let stored = cluster.get(id).await.with_context(|| format!("cannot read {id}"))?;
        let identity = |object: &Value| (text(&object["metadata"]["uid"]).to_owned(), Owner::describe(object));
        ensure!(
            stored.as_ref().map(identity) == self.stored.as_ref().map(identity),
            "someone else created, deleted or took over {id} meanwhile; deploy again"
        );
        self.stored = stored;
        Ok(())
    }

    /// The declared object, with those parts of the stored one that belong to the cluster and its controllers.
    fn replacement(&self) -> Value {
        let mut object = self.manifest.object.clone();
        let stored = self.stored();
        let mut kept = vec![
            vec!["metadata", "resourceVersion"],
            vec!["metadata", "finalizers"],
            vec!["metadata", "ownerReferences"],
        ];
        if self.manifest.id.kind == Kind::Function {
            kept.extend([LOAD_REQUEST, LOAD_RESULT].map(|name| vec!["metadata", "annotations", name]));
        }
        if object["status"].is_null() {
            kept.push(vec!["status"]);
        }
        for path in kept {
            if let Some(value) = path.iter().try_fold(stored, |parent, name| parent.get(name)) {
                set(&mut object, &path, value.clone());
            }
        }
        object
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let id = &self.manifest.id;
        if self.stored.is_none() {
            return write!(f, "create  {id}");
        }
        let package_version = PACKAGE_VERSION.join(".");
        let shown = self.changes.iter().take(MAX_FIELDS_SHOWN);
        let shown: Vec<_> = shown.map(|path| if *path == package_version { "its package" } else { path }).collect();
        // The keys of labels and data are the user's text, which must not add lines or terminal escape codes.
        let shown = shown.join(", ").replace(char::is_control, " ");
        let more = if self.changes.len() > MAX_FIELDS_SHOWN { ", ..." } else { "" };
        write!(f, "{}  {id}: {shown}{more}", if self.is_adopted { "adopt " } else { "update" })
    }
}
