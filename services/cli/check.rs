//! `tapline check`: reports the problems of a spec folder or a cluster.

use std::{
    collections::BTreeSet,
    io::{Write, stdout},
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::Context;
use clap::Args;

use super::{
    flags::{Runtimes, StateDir},
    pods::dns_label,
    process,
    project::use_state,
    scope::Scope,
};
use crate::{
    catalog::{Language, Report, Severity, SpecFolder, check_cluster},
    contract::Namespace,
    toolchain,
};

const CLUSTER_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Args)]
pub(super) struct Check {
    /// A folder of `fission spec` files, the project that has it as specs/, or one file of code
    #[arg(default_value = ".")]
    dir: PathBuf,
    #[command(flatten)]
    runtimes: Runtimes,
    #[command(flatten)]
    state: StateDir,
    /// In place of a folder, read the cluster of KUBECONFIG. Nothing is changed
    #[arg(long, env = "TAPLINE_CLUSTER", conflicts_with = "dir", help_heading = "A cluster")]
    cluster: bool,
    /// Where Fission's own components run
    #[arg(long, env = "TAPLINE_FISSION_NAMESPACE", value_name = "NAMESPACE", default_value = "fission")]
    #[arg(value_parser = dns_label, help_heading = "A cluster")]
    fission_namespace: String,
    #[command(flatten, next_help_heading = "A cluster")]
    scope: Scope,
}

impl Check {
    /// Fails if there is an error. A warning says what cannot run on this machine, or was inferred.
    pub fn execute(self) -> anyhow::Result<ExitCode> {
        if self.cluster {
            return process::block_on(self.check_cluster());
        }
        let mut folder = SpecFolder::open(&self.dir, self.runtimes.environments())?;
        use_state(&mut folder, &self.state);
        let project = folder.project().to_owned();
        let report = folder.check();
        let mut findings: Vec<_> = report.problems.iter().map(|it| (it.severity, it.to_string())).collect();
        findings.extend(self.missing_interpreters(&report, &project).into_iter().map(|text| (Severity::Warning, text)));
        Self::print(&findings, report.functions.len(), report.triggers)
    }

    async fn check_cluster(&self) -> anyhow::Result<ExitCode> {
        let fission = Namespace::new(&self.fission_namespace)?;
        let scope = self.scope.resolve()?.with_system_namespaces([fission.clone()]);
        let client = crate::kubernetes::connect().await.context("cannot find a cluster (set KUBECONFIG)")?;
        let found = tokio::time::timeout(CLUSTER_TIMEOUT, check_cluster(&client, &scope, &fission)).await;
        let found = found.context("the cluster was not read in five minutes; check fewer --namespaces at a time")??;
        Self::print(&found.findings, found.functions, found.triggers)
    }

    fn print(findings: &[(Severity, String)], functions: usize, triggers: usize) -> anyhow::Result<ExitCode> {
        let mut out = stdout().lock();
        for (severity, text) in findings {
            writeln!(out, "{}: {text}", if *severity == Severity::Error { "error" } else { "warning" })?;
        }
        let errors = findings.iter().filter(|(severity, _)| *severity == Severity::Error).count();
        let totals =
            [(functions, "function"), (triggers, "trigger"), (errors, "error"), (findings.len() - errors, "warning")];
        let totals = totals.map(|(count, noun)| format!("{count} {noun}{}", if count == 1 { "" } else { "s" }));
        writeln!(out, "{}", totals.join(", "))?;
        Ok(if errors == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    fn missing_interpreters(&self, report: &Report, project: &Path) -> BTreeSet<String> {
        let custom = self.runtimes.environments();
        let environments = report.functions.iter().filter_map(|it| Some(&it.code.as_ref().ok()?.environment));
        environments
            .filter(|it| !custom.contains(it.key.name.as_str()) && !custom.contains(&it.key.to_string()))
            .filter_map(|it| {
                Some(format!("Environment {}: {}", it.key, toolchain::find(Language::of(it)?, Some(project)).err()?))
            })
            .collect()
    }
}
