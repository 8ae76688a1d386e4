//! How many connections the router takes, and how they are kept from going to one function.

use std::sync::Arc;

use rustix::process::{Resource, getrlimit};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tracing::warn;

/// Connections past the limit that are being told so. Further ones are closed unanswered.
const MAX_REFUSALS: usize = 128;
/// Containers are often allowed a million files, and far less memory than those would take.
const MOST_FILES_USED: u64 = 65_536;

pub(super) struct Capacity {
    connections: usize,
    places: Arc<Semaphore>,
    refusals: Arc<Semaphore>,
}

pub(super) enum Admission {
    Served(OwnedSemaphorePermit),
    Refused(OwnedSemaphorePermit),
}

impl Capacity {
    pub fn new(max_connections: Option<u32>) -> Self {
        let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        // Each connection may need another to a pod, and a quarter of the files is left for all else.
        let connections = max_connections.map_or(files.min(MOST_FILES_USED) * 3 / 8, u64::from);
        if 2 * connections > files {
            warn!("--max-connections {connections} needs twice as many open files, and the limit is {files}");
        }
        let connections = connections as usize;
        let [places, refusals] = [connections, MAX_REFUSALS].map(|count| Arc::new(Semaphore::new(count)));
        Self { connections, places, refusals }
    }

    pub fn admit(&self) -> Option<Admission> {
        let served = self.places.clone().try_acquire_owned().map(Admission::Served);
        served.or_else(|_| self.refusals.clone().try_acquire_owned().map(Admission::Refused)).ok()
    }

    /// The most requests of one function, waiting or in flight.
    pub fn share(&self) -> usize {
        self.connections / 2
    }

    /// Then connections are not kept alive, so that those of a flood make way for others.
    pub fn is_crowded(&self) -> bool {
        self.places.available_permits() < self.connections / 4
    }
}
