//! The route table: which functions exist, and which trigger a request matches. The executor sends its contents.

#[cfg(test)]
mod fuzz;
mod path;
mod route;
mod table;
#[cfg(test)]
pub(super) mod tests;
mod tree;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::RwLock;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

pub(crate) use self::{
    path::Path,
    route::{RegexCache, Route},
    table::{Match, Miss, RouteSummary, Table, internal_path},
};

#[derive(Default)]
pub(crate) struct Routes {
    pub table: RwLock<Table>,
    /// Says the same as `synced`, without the lock that reading a token takes. Every request reads it.
    is_synced: AtomicBool,
    synced: CancellationToken,
    changed: Notify,
}

impl Routes {
    /// Whether the executor has sent a complete list of routes at least once.
    pub fn is_synced(&self) -> bool {
        self.is_synced.load(Relaxed)
    }

    pub async fn synced(&self) {
        self.synced.cancelled().await;
    }

    pub fn mark_synced(&self) {
        self.is_synced.store(true, Relaxed);
        self.synced.cancel();
    }

    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    pub fn mark_changed(&self) {
        self.changed.notify_one();
    }
}
