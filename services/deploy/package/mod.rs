//! Gives each Package an archive that a cluster can load: it builds a source for the runtime's image, packs the files,
//! and decides where they are stored.

mod content;
mod destination;
mod native;
mod portable;
mod storage;
mod target;
mod targets;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use anyhow::{Context, anyhow, bail, ensure};
use serde_json::Value;
use tokio::task::block_in_place;
use tracing::warn;

pub(super) use self::destination::Upload;
pub(crate) use self::target::Target;
use self::{content::Content, destination::Destinations, targets::Targets};
use super::{
    Settings, builds,
    cluster::Cluster,
    fields::{remove, set, text},
    kind::Id,
    step::Step,
};
use crate::{
    build::{Builder, Request},
    catalog::{Archive, Project},
};

const UPLOAD_SCHEME: &str = "archive://";
const CLUSTER_BUILD_ADVICE: &str = "where Fission's builder runs, --cluster-build leaves the build to it";

#[derive(Default)]
pub(crate) struct PackageSettings {
    /// The prefix of the repositories for archives that are too large for a literal.
    pub registry: Option<String>,
    pub insecure_registries: Vec<String>,
    /// The Secrets with which the cluster pulls from `registry`.
    pub pull_secrets: Vec<String>,
    pub fission_namespace: String,
    /// Where storagesvc is reached, if not through the API server.
    pub storage_url: Option<http::Uri>,
    /// Whether sources are uploaded for Fission's builder, and not built here.
    pub cluster_build: bool,
    /// What the user says about the runtime images. It wins over all that is found out.
    pub target: Target,
}

pub(super) struct Packer<'a> {
    project: &'a Project,
    settings: &'a PackageSettings,
    environments: BTreeMap<Id, Value>,
    builder: Builder,
    targets: Targets<'a>,
    destinations: Destinations<'a>,
}

impl<'a> Packer<'a> {
    pub fn new(
        project: &'a Project,
        cluster: &'a Cluster,
        settings: &'a Settings,
        environments: BTreeMap<Id, Value>,
    ) -> Self {
        let settings = &settings.packages;
        Self {
            project,
            settings,
            environments,
            builder: Builder::new(Some(project.root.clone())),
            targets: Targets::new(&cluster.client, settings),
            destinations: Destinations::new(&cluster.client, settings),
        }
    }

    /// Rewrites the Package's archives, and returns what must be uploaded for them. `entry_points` are those of the
    /// project's functions that run from it.
    pub async fn pack(&mut self, step: &mut Step, entry_points: &[String]) -> anyhow::Result<Option<Upload>> {
        let is_used = !entry_points.is_empty();
        let environment = step.manifest.environment().and_then(|id| self.environments.get(&id));
        let environment = environment.cloned().unwrap_or_default();
        let is_deployment = builds::is_set(&step.manifest.spec()["deployment"]);
        let is_built_here = !is_deployment && is_used && !self.settings.cluster_build;
        let (field, content) = if is_built_here {
            ("deployment", Some(self.build(step, &environment).await?))
        } else if is_deployment {
            ("deployment", self.read_upload(step, "deployment")?)
        } else {
            let has_builder = environment.is_null() || !text(&environment["spec"]["builder"]["image"]).is_empty();
            ensure!(has_builder || !is_used, "Fission cannot build it, since its Environment has no builder.image");
            ("source", self.read_upload(step, "source")?)
        };
        if field == "deployment" {
            // Fission's builder manager would build a changed source, and replace the deployment with the result.
            remove(&mut step.manifest.object, &["spec", "source"]);
            remove(&mut step.manifest.object, &["spec", "buildcmd"]);
        } else if let Some(built) = step.stored()["spec"].get("deployment").cloned() {
            // The functions run from the last build until the next one has succeeded.
            set(&mut step.manifest.object, &["spec", "deployment"], built);
        }
        let Some(mut content) = content else { return Ok(None) };
        content.entry_points = entry_points.to_vec();
        let is_local = |name: &str| matches!(name, ".env" | ".venv") || name.starts_with(".env.");
        for name in content.names().filter(|name| name.to_str().is_some_and(is_local)) {
            let subject = step.manifest.subject();
            warn!("{subject}: ships {}, which is meant for this machine; leave it out of `include`", name.display());
        }
        let architecture = self.targets.architecture(&environment).await?;
        self.destinations.place(step, field, content, &environment, &architecture).await
    }

    /// Returns `None` for an archive that is already a literal, a URL or an image.
    fn read_upload(&self, step: &Step, field: &str) -> anyhow::Result<Option<Content>> {
        let archive = &step.manifest.spec()[field];
        match text(&archive["url"]).trim().strip_prefix(UPLOAD_SCHEME) {
            Some(name) if text(&archive["literal"]).is_empty() => {
                block_in_place(|| Content::new(self.project.archive(name)?)).map(Some)
            }
            _ => Ok(None),
        }
    }

    async fn build(&mut self, step: &Step, environment: &Value) -> anyhow::Result<Content> {
        let manifest = &step.manifest;
        let codes = self.project.report.functions.iter().filter_map(|function| function.code.as_ref().ok());
        let Some(mut request) = codes.filter_map(Request::of).find(|request| {
            request.package.namespace.as_str() == manifest.local_namespace
                && request.package.name.as_str() == manifest.id.name
        }) else {
            bail!(
                "has only a source, in a language that Tapline does not build; give it a deployment archive, or \
                 {CLUSTER_BUILD_ADVICE}"
            );
        };
        let target = self.targets.of(environment, request.language).await?;
        let for_target = target.variables(request.language);
        request.variables.extend(for_target.map_err(|cause| anyhow!("{cause}; {CLUSTER_BUILD_ADVICE}"))?);
        let built = self.builder.build(&request).await;
        let artifact = built.map_err(|error| anyhow!("{error}{}", target.advice(&request.variables)))?;
        let mut content = Content::new(artifact.archive().context("cannot read what was built")?)?;
        if let (Archive::File(source), true) =
            (&request.source, content.is_lone_file && artifact.has_source_unchanged())
        {
            // The builder's copy has lost the file's name.
            content = Content::new(Archive::File(source.clone()))?;
        }
        content.keep_alive(artifact);
        let is_from_source = |name: &_| matches!(&request.source, Archive::Tree(files) if files.contains_key(name));
        block_in_place(|| {
            portable::remove_local_details(&mut content, is_from_source)?;
            native::check(&content, &target).map_err(|cause| anyhow!("{cause:#}; {CLUSTER_BUILD_ADVICE}"))
        })?;
        Ok(content)
    }
}
