//! `tapline deploy`: builds, packs and applies a project to a cluster.

use std::{env, path::PathBuf};

use anyhow::{Context, ensure};
use clap::Args;

use super::{pods::dns_label, process::print, registries::InsecureRegistries};
use crate::{
    catalog::{Project, Severity},
    deploy::{Cluster, PackageSettings, Plan, Settings, Target},
};

const LARGE_ARCHIVES: &str = "Archives of 256 KiB or more";
const BUILDS: &str = "Builds";
/// A warning of `tapline check` with one of these words is about running on this machine.
const LOCAL_WORDS: [&str; 3] = ["locally", ": skipped: this kind", "is inferred from its name"];

#[derive(Args)]
pub(super) struct Deploy {
    /// A folder of `fission spec` files, or the project that has it as specs/
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// The kubeconfig's context to use [default: its current one]
    #[arg(long, env = "TAPLINE_CONTEXT", value_name = "NAME")]
    context: Option<String>,
    /// The namespace for objects that name none [default: the context's]
    #[arg(short, long, env = "TAPLINE_NAMESPACE", value_name = "NAMESPACE", value_parser = dns_label)]
    namespace: Option<String>,
    /// Build, and print what would change, but upload and write nothing
    #[arg(long, env = "TAPLINE_DRY_RUN")]
    dry_run: bool,
    /// Also remove the project's objects that its specs no longer declare, in the namespaces that it is deployed to
    #[arg(long, env = "TAPLINE_DELETE")]
    delete: bool,
    /// Take over objects of the same name that belong to another project, or to none
    #[arg(long, alias = "allowconflicts", env = "TAPLINE_ADOPT")]
    adopt: bool,
    /// How long to wait for the functions to load
    #[arg(long, env = "TAPLINE_TIMEOUT", value_name = "DURATION", default_value = "3m")]
    timeout: humantime::Duration,
    /// Do not load the functions, and so do not find out whether they can be loaded
    #[arg(long, env = "TAPLINE_NO_WAIT")]
    no_wait: bool,
    /// The router's address, for the URLs that are printed [default: that of the router's Service]
    #[arg(long, env = "TAPLINE_ROUTER_URL", value_name = "URL")]
    router_url: Option<String>,
    /// What the runtime images can load, such as arch=arm64,libc=glibc,python=3.12; also node= and go= [default: the
    /// Environment's annotation tapline.io/target, or else what its image and the nodes show]
    #[arg(long, env = "TAPLINE_TARGET", value_name = "LIST", help_heading = BUILDS)]
    target: Option<Target>,
    /// Upload each source for Fission's builder, and build none on this machine
    #[arg(long, env = "TAPLINE_CLUSTER_BUILD", help_heading = BUILDS)]
    cluster_build: bool,
    /// Push them as OCI packages to PREFIX/NAMESPACE/PACKAGE, with Docker's stored credentials [default: upload them
    /// to storagesvc]
    #[arg(long, env = "TAPLINE_REGISTRY", value_name = "PREFIX", help_heading = LARGE_ARCHIVES)]
    registry: Option<String>,
    /// A Secret in the Package's namespace with which the cluster pulls from --registry; repeat it for more
    #[arg(long, env = "TAPLINE_PULL_SECRET", value_name = "NAME", value_delimiter = ',')]
    #[arg(help_heading = LARGE_ARCHIVES)]
    pull_secret: Vec<String>,
    /// Where Fission's storagesvc runs
    #[arg(long, env = "TAPLINE_FISSION_NAMESPACE", value_name = "NAMESPACE", default_value = "fission")]
    #[arg(value_parser = dns_label, help_heading = LARGE_ARCHIVES)]
    fission_namespace: String,
    /// Where to reach storagesvc [default: FISSION_STORAGESVC_URL, or else through the API server]
    #[arg(long, env = "TAPLINE_STORAGE_URL", value_name = "URL", help_heading = LARGE_ARCHIVES)]
    storage_url: Option<http::Uri>,
    #[command(flatten, next_help_heading = LARGE_ARCHIVES)]
    insecure_registries: InsecureRegistries,
}

impl Deploy {
    pub async fn execute(self) -> anyhow::Result<()> {
        let settings = self.settings()?;
        let project = Project::read(&self.dir)?;
        report_problems(&project)?;
        let cluster = Cluster::connect(self.context, self.namespace).await?;
        let mut plan = Plan::new(&project, &cluster, &settings).await.context("nothing was deployed")?;
        print(plan.to_string())?;
        if self.dry_run {
            return print("This was a dry run, so nothing was changed.\n").map(drop);
        }
        plan.apply().await?;
        if !self.no_wait {
            // Old objects are deleted only afterwards, since they may be all that still works.
            let kept = if self.delete { ", and nothing was deleted" } else { "" };
            plan.until_loaded().await.with_context(|| format!("the objects are in the cluster{kept}"))?;
        }
        plan.delete_stale_objects().await?;
        let outcome = if self.no_wait { "Applied" } else { "Deployed" };
        print(format!("{outcome}.\n{}", plan.urls().await)).map(drop)
    }

    fn settings(&self) -> anyhow::Result<Settings> {
        let fissions_url =
            || env::var("FISSION_STORAGESVC_URL").ok().filter(|url| !url.is_empty()).map(|it| it.parse());
        let storage_url = self.storage_url.clone().map(Ok).or_else(fissions_url);
        Ok(Settings {
            adopt: self.adopt,
            delete: self.delete,
            timeout: *self.timeout,
            router_url: self.router_url.clone(),
            packages: PackageSettings {
                registry: self.registry.clone().filter(|prefix| !prefix.is_empty()),
                insecure_registries: self.insecure_registries.get()?,
                pull_secrets: self.pull_secret.clone(),
                fission_namespace: self.fission_namespace.clone(),
                storage_url: storage_url.transpose().context("FISSION_STORAGESVC_URL is no URL")?,
                cluster_build: self.cluster_build,
                target: self.target.clone().unwrap_or_default(),
            },
        })
    }
}

fn report_problems(project: &Project) -> anyhow::Result<()> {
    let problems = &project.report.problems;
    for problem in problems {
        let text = problem.to_string();
        if problem.severity == Severity::Error {
            eprintln!("error: {text}");
        } else if !LOCAL_WORDS.iter().any(|words| text.contains(words)) {
            eprintln!("warning: {text}");
        }
    }
    let has_errors = problems.iter().any(|problem| problem.severity == Severity::Error);
    ensure!(!has_errors, "nothing was deployed, since the specs have errors");
    Ok(())
}
