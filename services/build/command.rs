//! Runs a build's command as Fission's builder does: in the source's folder, with `SRC_PKG` and `DEPLOY_PKG` set.

use std::{collections::BTreeMap, env, path::Path, time::Duration};

use tokio::process::Command;

use super::{BuildError, recipe::Recipe};
use crate::subprocess::{self, Finished};

pub(super) const TIME_LIMIT: Duration = Duration::from_secs(30 * 60);

pub(super) struct Invocation<'a> {
    pub recipe: &'a Recipe,
    pub source: &'a Path,
    pub output: &'a Path,
    /// For temporary files, which a build that is cancelled leaves behind.
    pub temporary: &'a Path,
    pub variables: &'a BTreeMap<String, String>,
    /// The project's own Python, if it has one.
    pub python: Option<&'a Path>,
}

impl Invocation<'_> {
    /// Returns the log of a build that succeeded.
    pub async fn run(&self) -> Result<String, BuildError> {
        let command = self.command();
        let program = command.as_std().get_program().display().to_string();
        let finished = subprocess::run(command, TIME_LIMIT).await;
        let Finished { status, log } = finished.map_err(|error| BuildError::Start { program, error })?;
        match status {
            None => Err(BuildError::TimedOut { log }),
            Some(status) if !status.success() => Err(BuildError::Failed { status, log }),
            Some(_) if !self.output.exists() => Err(BuildError::NoOutput { log }),
            Some(_) => Ok(log),
        }
    }

    fn command(&self) -> Command {
        let folder = if self.source.is_dir() { self.source } else { self.source.parent().unwrap_or(self.source) };
        let mut command = match self.recipe {
            Recipe::Default(script) => {
                let mut command = Command::new("/bin/sh");
                command.args(["-c", script, "build"]);
                command
            }
            Recipe::Command(program, arguments) => {
                let mut command = Command::new(program);
                command.args(arguments);
                command
            }
        };
        subprocess::hide_own_variables(&mut command);
        // A builder's PATH describes its image, not this machine.
        command.current_dir(folder).envs(self.variables.iter().filter(|(name, _)| *name != "PATH"));
        if let Some(python) = self.python {
            let inherited = env::var_os("PATH").unwrap_or_default();
            let folders = python.parent().map(Path::to_owned).into_iter().chain(env::split_paths(&inherited));
            // The variable makes any pip install for that Python, since a virtual environment may have no pip.
            command.envs(env::join_paths(folders).map(|path| ("PATH", path))).env("PIP_PYTHON", python);
        }
        // pip refuses to install into a folder if the user's settings ask for either of these.
        command.envs([("PIP_USER", "0"), ("PIP_REQUIRE_VIRTUALENV", "0")]).env("TMPDIR", self.temporary);
        command.env("SRC_PKG", self.source).env("DEPLOY_PKG", self.output);
        command
    }
}
