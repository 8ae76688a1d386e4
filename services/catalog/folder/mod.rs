//! The catalog source that reads a `fission spec` folder, and reloads it when its files change.

mod alias_file;
mod diagnose;
mod diagnose_versions;
mod documents;
mod dotenv;
mod files;
mod imports;
mod inventory;
mod loader;
mod locate;
mod patterns;
mod project;
mod published;
mod reload;
mod single_file;
mod state;
#[cfg(test)]
mod tests;
mod upload;
mod verbatim;
mod versions;
mod watch_set;
mod watcher;
mod yaml;

pub(crate) use self::{
    alias_file::alias_spec,
    inventory::Inventory,
    loader::{Report, SpecFolder},
    locate::{DEPLOYMENT_CONFIG, SPECS},
    project::{Project, SpecDocument},
    state::{StateFolder, StateIndex, StoredVersion, archive_at},
};
