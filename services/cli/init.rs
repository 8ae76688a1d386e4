//! `tapline init`: makes a project.

use std::{
    env,
    path::{Path, PathBuf},
};

use clap::Args;

use super::process;
use crate::scaffold;

#[derive(Args)]
pub(super) struct Init {
    /// The project's folder, which need not exist
    #[arg(default_value = ".")]
    dir: PathBuf,
}

impl Init {
    pub fn execute(self) -> anyhow::Result<()> {
        let created = scaffold::init(&self.dir)?;
        report(&created, "Add a function", &self.dir, "tapline new hello --language python")
    }
}

/// Lists the files that were created, and then the command to run next in the project.
pub(super) fn report(created: &[PathBuf], next_step: &str, dir: &Path, command: &str) -> anyhow::Result<()> {
    let here = env::current_dir().unwrap_or_default();
    let lines = created.iter().map(|path| format!("Created {}\n", path.strip_prefix(&here).unwrap_or(path).display()));
    let place = if dir == Path::new(".") { String::new() } else { format!(", in {},", dir.display()) };
    process::print(format!("{}{next_step}{place} with: {command}\n", lines.collect::<String>())).map(drop)
}
