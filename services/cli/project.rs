//! Sets up a spec folder to be served by local processes, for `tapline run` and `tapline executor --specs`.

use std::{
    convert::Infallible,
    future::pending,
    path::{Path, PathBuf},
};

use anyhow::bail;
use tokio::sync::mpsc;
use tracing::warn;

use super::flags::{Runtimes, StateDir};
use crate::{
    catalog::{Change, SpecFolder, StateFolder},
    contract::Key,
    executor::{
        Executor,
        backend::process::{Libraries, ProcessBackend, Settings},
    },
    versions::{LocalStore, run_controller},
};

const MAX_LISTED: usize = 20;

pub(super) struct Project {
    folder: SpecFolder,
    state: Option<StateFolder>,
    /// The SQLite file for asynchronous calls. `None` if there can be no state folder.
    pub database: Option<PathBuf>,
    pub settings: Settings,
}

impl Project {
    pub fn open(dir: &Path, runtimes: &Runtimes, state: &StateDir) -> anyhow::Result<Self> {
        let mut folder = SpecFolder::open(dir, runtimes.environments())?;
        let own_state = folder.state_folder(state.state_dir.as_deref()).ok();
        let database = own_state.as_ref().map(StateFolder::database);
        let history = own_state.as_ref().map(StateFolder::history_file);
        let state = use_state(&mut folder, state);
        let project = Some(folder.project().to_owned());
        Ok(Self {
            folder,
            state,
            database,
            settings: Settings { runtimes: runtimes.commands(), project, history, ..Settings::default() },
        })
    }

    /// Returns the back end, the changes to the folder for the executor to serve, and where versions are kept.
    pub fn start(self) -> anyhow::Result<(ProcessBackend, mpsc::Receiver<Vec<Change>>, Option<LocalStore>)> {
        let backend = ProcessBackend::new(Settings { libraries: Libraries::in_cache(), ..self.settings })?;
        let catalog = backend.build_updates(self.folder.watch()?);
        let versions = self.state.map(|state| LocalStore { state, packages: backend.packages() });
        Ok((backend, catalog, versions))
    }
}

/// Functions without versions must run even if there can be no state folder, so that is only a warning.
pub(super) fn use_state(folder: &mut SpecFolder, state: &StateDir) -> Option<StateFolder> {
    let state = folder.use_state(state.state_dir.as_deref());
    state.inspect_err(|error| warn!("no version can be kept: {error:#}")).ok().flatten()
}

pub(super) async fn keep_versions(executor: &Executor, store: Option<&LocalStore>) -> Infallible {
    match store {
        Some(store) => run_controller(executor, store).await,
        None => pending().await,
    }
}

/// Finds the one function that `NAME` or `NAMESPACE/NAME` means.
pub(super) fn find_function(dir: &Path, runtimes: &Runtimes, name: &str) -> anyhow::Result<Key> {
    let functions = SpecFolder::open(dir, runtimes.environments())?.check().functions;
    let all: Vec<_> = functions.iter().map(|function| function.config.meta.key()).collect();
    let found: Vec<_> =
        all.iter().copied().filter(|key| key.name.as_str() == name || key.to_string() == name).collect();
    let list = |keys: &[&Key]| Vec::from_iter(keys.iter().take(MAX_LISTED).map(ToString::to_string)).join(", ");
    match found[..] {
        [only] => Ok(only.clone()),
        [] if all.is_empty() => bail!("the project has no function"),
        [] => bail!("there is no such function; there is {}", list(&all)),
        _ => bail!("name the namespace too: there is {}", list(&found)),
    }
}
