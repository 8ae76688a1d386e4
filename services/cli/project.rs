//! Sets up a spec folder to be served by local processes, for `tapline run` and `tapline executor --specs`.

use std::path::Path;

use tokio::sync::mpsc;

use super::flags::Runtimes;
use crate::{
    catalog::{Change, SpecFolder},
    executor::backend::process::{Libraries, ProcessBackend, Settings},
};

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
