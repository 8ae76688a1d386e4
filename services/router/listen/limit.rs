//! Limits the number of connections that the router serves.

use std::{sync::Arc, time::Duration};

use rustix::process::{Resource, getrlimit};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, watch},
    time::timeout,
};
use tracing::warn;

/// The most connections over the limit that are getting a 503 at one time. Further ones are closed unanswered.
const MAX_OVER_LIMIT: usize = 128;
/// Containers are often allowed a million open files, but far less memory than that many connections would take.
const MAX_FILES_USED: u64 = 65_536;
/// How long a connection that has sent nothing yet still counts as new.
pub(super) const FIRST_BYTES_GRACE: Duration = Duration::from_secs(1);

pub(crate) struct ConnectionLimit {
    max: usize,
    served: Arc<Semaphore>,
    over_limit: Arc<Semaphore>,
    /// Each [`NewConnection`] is one of its receivers, so it is closed when no connection is new.
    new_connections: watch::Sender<()>,
}

/// Held from a connection's admission until its first bytes have come, for [`FIRST_BYTES_GRACE`] at most.
pub(super) struct NewConnection {
    _receiver: watch::Receiver<()>,
}

pub(super) enum Admission {
    Served(OwnedSemaphorePermit, NewConnection),
    OverLimit(OwnedSemaphorePermit),
}

impl ConnectionLimit {
    pub fn new(max_connections: Option<u32>) -> Self {
        let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        // Each connection may need a second one to a pod, and a quarter of the files is left for everything else.
        let max = max_connections.map_or(files.min(MAX_FILES_USED) * 3 / 8, u64::from);
        if 2 * max > files {
            warn!("--max-connections {max} needs twice as many open files, and the limit is {files}");
        }
        Self {
            max: max as usize,
            served: Arc::new(Semaphore::new(max as usize)),
            over_limit: Arc::new(Semaphore::new(MAX_OVER_LIMIT)),
            new_connections: watch::Sender::new(()),
        }
    }

    pub fn max(&self) -> usize {
        self.max
    }

    /// Decides what to do with a connection that was just accepted. `None` means to close it.
    ///
    /// A flood that keeps reconnecting fills the router with connections that are about to get 429 and close. So while
    /// any connection is new, this waits for a permit instead of refusing, and later callers wait in the listen backlog.
    pub(super) async fn admit(&self) -> Option<Admission> {
        let permit = tokio::select! {
            biased;
            permit = self.served.clone().acquire_owned() => permit.ok(),
            _ = timeout(FIRST_BYTES_GRACE, self.new_connections.closed()) => self.served.clone().try_acquire_owned().ok(),
        };
        match permit {
            Some(permit) => {
                Some(Admission::Served(permit, NewConnection { _receiver: self.new_connections.subscribe() }))
            }
            None => self.over_limit.clone().try_acquire_owned().ok().map(Admission::OverLimit),
        }
    }

    /// Near the limit no connection is kept alive, so that those of a flood make way for other callers.
    pub fn is_nearly_reached(&self) -> bool {
        self.served.available_permits() < self.max / 4
    }
}
