//! `tapline check`.

use std::{
    collections::BTreeSet,
    io::{Write, stdout},
    path::PathBuf,
    process::ExitCode,
};

use clap::Args;

use super::flags::Runtimes;
use crate::{
    catalog::{Language, Report, Severity, SpecFolder},
    executor::backend::process::missing_interpreter,
};

#[derive(Args)]
pub(super) struct Check {
    /// A folder of `fission spec` files, or the project that has it as specs/
    #[arg(default_value = ".")]
    dir: PathBuf,
    #[command(flatten)]
    runtimes: Runtimes,
}

impl Check {
    /// Fails if there is an error. A warning says what cannot run on this machine, or was inferred.
    pub fn execute(self) -> anyhow::Result<ExitCode> {
        let report = SpecFolder::open(&self.dir, self.runtimes.environments())?.check();
        let mut findings: Vec<_> = report.problems.iter().map(|it| (it.severity, it.to_string())).collect();
        findings.extend(self.missing_interpreters(&report).into_iter().map(|text| (Severity::Warning, text)));

        let mut out = stdout().lock();
        for (severity, text) in &findings {
            writeln!(out, "{}: {text}", if *severity == Severity::Error { "error" } else { "warning" })?;
        }
        let errors = findings.iter().filter(|(severity, _)| *severity == Severity::Error).count();
        let totals = [
            (report.functions.len(), "function"),
            (report.triggers, "trigger"),
            (errors, "error"),
            (findings.len() - errors, "warning"),
        ];
        let totals = totals.map(|(count, noun)| format!("{count} {noun}{}", if count == 1 { "" } else { "s" }));
        writeln!(out, "{}", totals.join(", "))?;
        Ok(if errors == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    fn missing_interpreters(&self, report: &Report) -> BTreeSet<String> {
        let custom = self.runtimes.environments();
        (report.functions.iter().filter_map(|function| Some(&function.code.as_ref().ok()?.environment)))
            .filter(|it| !custom.contains(it.key.name.as_str()) && !custom.contains(&it.key.to_string()))
            .filter_map(|it| Some(format!("Environment {}: {}", it.key, missing_interpreter(Language::of(it)?)?)))
            .collect()
    }
}
