//! The catalog source that reads a `fission spec` folder, and reloads it when its files change.

mod diagnose;
mod documents;
mod dotenv;
mod files;
mod imports;
mod inventory;
mod loader;
mod locate;
mod patterns;
mod project;
mod reload;
mod single_file;
#[cfg(test)]
mod tests;
mod upload;
mod verbatim;
mod versions;
mod watch_set;
mod watcher;
mod yaml;

pub(crate) use self::{
    inventory::Inventory,
    loader::{Report, SpecFolder},
    locate::{DEPLOYMENT_CONFIG, SPECS},
    project::{Project, SpecDocument},
};
