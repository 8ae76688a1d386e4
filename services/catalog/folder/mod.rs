//! The catalog source that reads a `fission spec` folder, and reloads it when its files change.

mod diagnose;
mod documents;
mod files;
mod loader;
mod locate;
mod names;
mod patterns;
mod position;
mod reload;
#[cfg(test)]
mod tests;
mod upload;
mod verbatim;
mod versions;
mod watch_set;
mod watcher;
mod yaml;

use std::{collections::BTreeSet, path::Path, sync::Arc};

use anyhow::Context as _;
use tokio::sync::mpsc;

use self::{loader::Loader, locate::Layout, watch_set::ChangedPaths};
use super::{Change, Function, Problem};
use crate::supervisor;

/// How many batches may wait for the receiver. While the queue is full, further edits merge into one batch.
const QUEUED_BATCHES: usize = 4;

pub(crate) struct SpecFolder {
    loader: Loader,
}

/// All that a folder holds, and all that is wrong with it.
#[derive(Debug)]
pub(crate) struct Report {
    pub functions: Vec<Arc<Function>>,
    pub triggers: usize,
    /// In the order of files and lines.
    pub problems: Vec<Problem>,
}

impl SpecFolder {
    /// Finds the specs in `dir` or in its `specs/`, without reading them yet.
    ///
    /// `custom_runtimes` are the Environments, as `name` or `namespace/name`, that run whatever their language.
    pub fn open(dir: &Path, custom_runtimes: BTreeSet<String>) -> anyhow::Result<Self> {
        Ok(Self { loader: Loader::new(Layout::find(dir)?, custom_runtimes) })
    }

    /// Sends all that the folder holds, even if that is nothing, and then each change, until the receiver is dropped.
    /// Each problem is logged when it first appears.
    pub fn watch(self) -> anyhow::Result<mpsc::Receiver<Vec<Change>>> {
        let (batches, receiver) = mpsc::channel(QUEUED_BATCHES);
        supervisor::spawn_thread("spec-folder", move || reload::run(self.loader, &batches))
            .context("cannot start watching the spec folder")?;
        Ok(receiver)
    }

    /// Reads the folder once.
    pub fn check(mut self) -> Report {
        self.loader.reload(&ChangedPaths::Everything);
        let mut functions = Vec::new();
        let mut triggers = 0;
        for change in self.loader.take_changes() {
            match change {
                Change::Function(function) => functions.push(function),
                Change::Trigger(_) => triggers += 1,
                _ => {}
            }
        }
        Report { functions, triggers, problems: self.loader.problems() }
    }
}
