//! Chooses the program that serves an environment, and builds the command that starts it.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use tokio::process::Command;

use super::{Settings, builtin, debug::Debugger, originals::Originals, scratch::WorkerFolder};
use crate::{
    catalog::{Environment, FunctionVariables, Language, Variables},
    executor::backend::StartError,
    subprocess,
};

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Runtime {
    BuiltIn(Language),
    Command(String),
}

impl Runtime {
    pub fn language(&self) -> Option<Language> {
        if let Self::BuiltIn(language) = self { Some(*language) } else { None }
    }

    pub fn of(environment: &Environment, commands: &BTreeMap<String, String>) -> Result<Self, StartError> {
        let Environment { key, image, .. } = environment;
        let command = commands.get(&key.to_string()).or_else(|| commands.get(key.name.as_str()));
        command.cloned().map(Self::Command).or_else(|| Language::of(environment).map(Self::BuiltIn)).ok_or_else(|| {
            let image = if image.is_empty() { String::new() } else { format!(" ({image})") };
            StartError::Load(format!(
                "environment {key}{image} cannot run locally: there are built-in hosts only for Python, FastAPI, \
                 Node.js, Go, PHP and binaries; give it a server of its own with --runtime {}=COMMAND",
                key.name
            ))
        })
    }
}

/// What a worker is started from.
pub(super) struct WorkerSpec {
    pub environment: Arc<Environment>,
    pub runtime: Runtime,
    pub settings: Arc<Settings>,
    /// Set only for a worker that is started for a function with variables.
    pub variables: Option<Arc<FunctionVariables>>,
    /// Set only for the one worker of a function that is debugged.
    pub debugger: Option<Debugger>,
}

impl WorkerSpec {
    /// Whether a worker of the environment's pool will do.
    pub fn is_generic(&self) -> bool {
        self.variables.is_none() && self.debugger.is_none()
    }

    /// `hosts` is the folder that the built-in hosts were written to.
    pub async fn command(&self, hosts: &Path, folder: &WorkerFolder, port: u16) -> Result<Command, StartError> {
        let variables = match &self.variables {
            Some(own) => {
                own.for_worker(&self.settings.variables).map_err(|error| StartError::Load(error.to_string()))?
            }
            None => self.environment.variables.clone(),
        };
        let mut command = match &self.runtime {
            Runtime::BuiltIn(language) => {
                let host = self.host(*language, hosts, &variables).await;
                let mut command = host.map_err(|error| StartError::Load(format!("{error:#}")))?;
                command.current_dir(&folder.path).env(builtin::ORIGINALS_VARIABLE, Originals::file(&folder.folders));
                command
            }
            // A `--runtime` command runs in Tapline's working directory, since it may contain relative paths.
            Runtime::Command(script) => {
                let mut command = Command::new("/bin/sh");
                command.arg("-c").arg(script);
                command
            }
        };
        subprocess::hide_own_variables(&mut command);
        command
            .envs(&self.settings.variables.0)
            .envs(&variables.0)
            .env_remove(builtin::ADDRESS_VARIABLE)
            .env("PORT", port.to_string())
            .env("RUNTIME_PORT", port.to_string())
            .env("USERFUNCVOL", &folder.folders.userfunc)
            .env(builtin::SECRETS_VARIABLE, &folder.folders.secrets)
            .env(builtin::CONFIGS_VARIABLE, &folder.folders.configs);
        if let Some(own) = self.variables.as_ref().filter(|_| self.runtime.language() == Some(Language::Binary)) {
            command.env(builtin::PASS_ON_VARIABLE, Vec::from_iter(own.names.iter().map(String::as_str)).join("\n"));
        }
        if self.settings.shows_errors {
            command.env(builtin::SHOW_ERRORS_VARIABLE, "1");
        }
        Ok(command)
    }

    async fn host(&self, language: Language, hosts: &Path, variables: &Variables) -> anyhow::Result<Command> {
        let host = builtin::command(language, hosts, &self.settings, variables).await?;
        match &self.debugger {
            Some(debugger) => debugger.wrap(host, hosts, &self.settings).await,
            None => Ok(host),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fetcher::testing::environment;

    #[test]
    fn the_most_specific_runtime_wins() {
        let python = environment("python");
        let mut commands = BTreeMap::new();
        commands.insert("other/python".to_owned(), "elsewhere".to_owned());
        assert_eq!(Runtime::of(&python, &commands), Ok(Runtime::BuiltIn(Language::Python)));
        for key in ["python", "default/python"] {
            commands.insert(key.to_owned(), format!("for {key}"));
            assert_eq!(Runtime::of(&python, &commands), Ok(Runtime::Command(format!("for {key}"))));
        }
    }
}
