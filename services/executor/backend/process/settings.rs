//! What the command line tells the process back end.

use std::{collections::BTreeMap, path::PathBuf};

use super::libraries::Libraries;
use crate::{catalog::Variables, contract::Key};

#[derive(Default)]
pub(crate) struct Settings {
    /// The `--runtime` commands, by an environment's `name` or `namespace/name`.
    pub runtimes: BTreeMap<String, String>,
    /// Whether the built-in hosts send the caller the traceback when a handler throws.
    pub shows_errors: bool,
    /// The registries of OCI packages that are reached by plain HTTP.
    pub insecure_registries: Vec<String>,
    /// The folder above the specs, which may have a `.venv` or `node_modules`.
    pub project: Option<PathBuf>,
    /// The file in which the history outlasts this process.
    pub history: Option<PathBuf>,
    pub libraries: Libraries,
    /// Every worker gets these, unless its Environment sets them.
    pub variables: Variables,
    pub debug: Option<DebugSettings>,
}

pub(crate) struct DebugSettings {
    pub function: Key,
    /// `None` for the debugger's usual port.
    pub port: Option<u16>,
}
