//! Sets up a spec folder to be served by local processes, for `tapline run` and `tapline executor --specs`.

use std::path::Path;

use anyhow::bail;
use tokio::sync::mpsc;

use super::flags::Runtimes;
use crate::{
    catalog::{Change, SpecFolder},
    contract::Key,
    executor::backend::process::{Libraries, ProcessBackend, Settings},
};

const MAX_LISTED: usize = 20;

pub(super) struct Project {
    folder: SpecFolder,
    pub settings: Settings,
}

impl Project {
    pub fn open(dir: &Path, runtimes: &Runtimes) -> anyhow::Result<Self> {
        let folder = SpecFolder::open(dir, runtimes.environments())?;
        let project = Some(folder.project().to_owned());
        Ok(Self { folder, settings: Settings { runtimes: runtimes.commands(), project, ..Settings::default() } })
    }

    /// Returns the back end, and the changes to the folder for the executor to serve.
    pub fn start(self) -> anyhow::Result<(ProcessBackend, mpsc::Receiver<Vec<Change>>)> {
        let backend = ProcessBackend::new(Settings { libraries: Libraries::in_cache(), ..self.settings })?;
        let catalog = backend.build_updates(self.folder.watch()?);
        Ok((backend, catalog))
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
