//! How many connections the router takes, and how they are kept from going to one function.

use std::{sync::Arc, time::Duration};

use rustix::process::{Resource, getrlimit};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, watch},
    time::timeout,
};
use tracing::warn;

/// Connections past the limit that are being told so. Further ones are closed unanswered.
const MAX_REFUSALS: usize = 128;
/// Containers are often allowed a million files, and far less memory than those would take.
const MOST_FILES_USED: u64 = 65_536;
/// How long a connection that has sent nothing is expected to do so at any moment.
pub(super) const NEW_FOR: Duration = Duration::from_secs(1);

pub(super) struct Capacity {
    connections: usize,
    places: Arc<Semaphore>,
    refusals: Arc<Semaphore>,
    /// Each [`NewConnection`] is one of its receivers.
    new_connections: watch::Sender<()>,
}

/// Held from a connection's admission until its first bytes have come, for [`NEW_FOR`] at most.
pub(super) struct NewConnection {
    _receiver: watch::Receiver<()>,
}

pub(super) enum Admission {
    Served(OwnedSemaphorePermit, NewConnection),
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
        Self { connections, places, refusals, new_connections: watch::Sender::new(()) }
    }

    /// A flood that reconnects fills the router with connections that are about to get 429 and close. So while any
    /// connection is new, this waits for a place, and later callers wait their turn in the listener's backlog.
    pub async fn admit(&self) -> Option<Admission> {
        let place = tokio::select! {
            biased;
            place = self.places.clone().acquire_owned() => place.ok(),
            _ = timeout(NEW_FOR, self.new_connections.closed()) => self.places.clone().try_acquire_owned().ok(),
        };
        match place {
            Some(place) => {
                Some(Admission::Served(place, NewConnection { _receiver: self.new_connections.subscribe() }))
            }
            None => self.refusals.clone().try_acquire_owned().ok().map(Admission::Refused),
        }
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
