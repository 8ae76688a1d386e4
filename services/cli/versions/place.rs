//! The project or the cluster that a command on versions works on.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, bail};
use clap::Args;
use tracing::warn;

use crate::{
    catalog::{Report, Severity, SpecFolder, StateFolder},
    cli::{
        flags::{Runtimes, StateDir},
        pods::dns_label,
        registries::InsecureRegistries,
    },
    contract::{AliasTarget, Key, Namespace},
    deploy::Cluster,
    executor::backend::{
        Backend,
        process::{ProcessBackend, Settings},
    },
    versions::{AliasSummary, LocalStore, Objects, Publication, Publisher, VersionSummary},
};

#[derive(Args)]
pub(super) struct PlaceFlags {
    /// The namespace of the function [default: default, or with --cluster the context's]
    #[arg(short, long, env = "TAPLINE_NAMESPACE", value_name = "NAMESPACE", value_parser = dns_label)]
    namespace: Option<String>,
    /// A folder of `fission spec` files, or the project that has it as specs/
    #[arg(long, env = "TAPLINE_PROJECT", value_name = "DIR", default_value = ".")]
    project: PathBuf,
    #[command(flatten)]
    state: StateDir,
    #[command(flatten)]
    runtimes: Runtimes,
    #[command(flatten)]
    registries: InsecureRegistries,
    /// In place of a project, work on the cluster of KUBECONFIG
    #[arg(long, env = "TAPLINE_CLUSTER")]
    cluster: bool,
    /// The kubeconfig's context to use [default: its current one]
    #[arg(long, env = "TAPLINE_CONTEXT", value_name = "NAME", requires = "cluster")]
    context: Option<String>,
}

pub(super) enum Place {
    Project(Box<Project>),
    Cluster(Box<Cluster>, Objects),
}

pub(super) struct Project {
    namespace: Namespace,
    folder: SpecFolder,
    report: Report,
    state: StateFolder,
    insecure_registries: Vec<String>,
}

impl PlaceFlags {
    pub async fn open(&self) -> anyhow::Result<Place> {
        if self.cluster {
            let cluster = Cluster::connect(self.context.clone(), self.namespace.clone()).await?;
            let objects = Objects { client: cluster.client.clone(), namespace: Namespace::new(&cluster.namespace)? };
            return Ok(Place::Cluster(Box::new(cluster), objects));
        }
        let mut folder = SpecFolder::open(&self.project, self.runtimes.environments())?;
        let state = folder.use_state(self.state.state_dir.as_deref())?.context("a single file has no versions")?;
        let report = folder.check();
        // An error elsewhere must not stand in the way of a rollback.
        for problem in report.problems.iter().filter(|problem| problem.severity == Severity::Error) {
            warn!("{problem}");
        }
        let namespace = Namespace::new(self.namespace.as_deref().unwrap_or("default"))?;
        let insecure_registries = self.registries.get()?;
        Ok(Place::Project(Box::new(Project { namespace, folder, report, state, insecure_registries })))
    }
}

impl Place {
    pub fn namespace(&self) -> &Namespace {
        match self {
            Self::Project(project) => &project.namespace,
            Self::Cluster(_, objects) => &objects.namespace,
        }
    }

    pub async fn publish(&self, function: &str, description: &str) -> anyhow::Result<Publication> {
        match self {
            Self::Project(project) => project.publish(function, description).await,
            Self::Cluster(_, objects) => objects.publish(function, Publisher::User, description).await,
        }
    }

    pub async fn versions(&self) -> anyhow::Result<Vec<VersionSummary>> {
        match self {
            Self::Project(project) => project.versions(),
            Self::Cluster(_, objects) => objects.versions().await,
        }
    }

    pub async fn aliases(&self) -> anyhow::Result<Vec<AliasSummary>> {
        match self {
            Self::Project(project) => project.aliases(),
            Self::Cluster(_, objects) => objects.aliases().await,
        }
    }

    /// Returns a sentence about the outcome. On a cluster, it waits for the move if there is a `limit`.
    pub async fn set_alias(&self, name: &str, target: &AliasTarget, limit: Option<Duration>) -> anyhow::Result<String> {
        let (cluster, objects) = match self {
            Self::Cluster(cluster, objects) => (cluster, objects),
            Self::Project(project) => {
                let file = project.folder.write_alias(&Key::new(project.namespace.as_str(), name)?, target)?;
                return Ok(format!("{} now points {name} at {target}.", file.display()));
            }
        };
        if objects.set_alias(name, target).await? {
            warn!("{name} is declared in a project's specs: change it there too, or the next deployment moves it back");
        }
        let Some(limit) = limit else { return Ok(format!("{name} moves to {target} once that has pods.")) };
        cluster.until_alias_ready(objects.namespace.as_str(), name, limit).await?;
        Ok(format!("{name} now serves {target}."))
    }
}

impl Project {
    async fn publish(&self, name: &str, description: &str) -> anyhow::Result<Publication> {
        let key = Key::new(self.namespace.as_str(), name)?;
        let Some(function) = self.report.functions.iter().find(|function| *function.config.meta.key() == key) else {
            bail!("there is no function {key}");
        };
        let spec = self.folder.function_spec(&key)?;
        let versions = Vec::from_iter(self.report.versions.iter().filter(|it| it.unqualified() == key).cloned());
        let project = Some(self.folder.project().to_owned());
        let insecure_registries = self.insecure_registries.clone();
        // The back end builds the code just as `tapline run` would, and starts no worker.
        let backend = ProcessBackend::new(Settings { project, insecure_registries, ..Settings::default() })?;
        let store = LocalStore { state: self.state.clone(), packages: backend.packages() };
        let published = store.publish(function, &spec, Publisher::User, description, &versions).await;
        backend.shutdown().await;
        published
    }

    fn versions(&self) -> anyhow::Result<Vec<VersionSummary>> {
        let index = self.state.read()?;
        let summary = |key: &Key| {
            let function = key.unqualified();
            let stored = index.versions.iter().find(|it| it.is_of(&function) && Some(&*it.name()) == key.qualifier());
            VersionSummary {
                key: key.clone(),
                published_at: stored.map_or_else(|| "in the specs".to_owned(), |it| it.published_at.clone()),
                package_digest: stored.map(|it| it.package_digest.clone()).unwrap_or_default(),
                description: stored.map(|it| it.description.clone()).unwrap_or_default(),
            }
        };
        Ok(self.report.versions.iter().filter(|key| key.namespace == self.namespace).map(summary).collect())
    }

    fn aliases(&self) -> anyhow::Result<Vec<AliasSummary>> {
        let mut index = self.state.read()?;
        let declared = self.report.aliases.iter().filter(|alias| alias.key.namespace == self.namespace);
        let summaries = declared.map(|alias| {
            let serving = alias.last_served.clone().or(alias.wanted.clone().ok());
            let pending = match &alias.wanted {
                Ok(wanted) => (Some(wanted) != serving.as_ref()).then(|| format!("its spec names {wanted}")),
                Err(cause) => Some(cause.to_string()),
            };
            let history = index.aliases.remove(&alias.key.to_string()).unwrap_or_default().history;
            AliasSummary { key: alias.key.clone(), serving, pending, history }
        });
        Ok(summaries.collect())
    }
}
