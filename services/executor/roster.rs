//! Keeps the back end's list of routers, which tells the next executor whom to wait for.

use std::{collections::BTreeSet, convert::Infallible, time::Duration};

use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};
use tracing::warn;

use super::driver::Driver;
use crate::contract::RouterId;

/// How soon a router that has gone is struck off, and a failed write is repeated.
const INTERVAL: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Roster {
    /// Those that are stored, and that no write under way removes.
    safe: watch::Sender<BTreeSet<RouterId>>,
    router_came: Notify,
}

impl Roster {
    /// Resolves once the router may be granted a lease.
    pub fn admission(&self, router: RouterId) -> impl Future<Output = ()> + use<> {
        self.router_came.notify_one();
        let mut safe = self.safe.subscribe();
        async move { drop(safe.wait_for(|safe| safe.contains(&router)).await) }
    }
}

impl Driver {
    pub async fn keep_roster(&self, mut stored: BTreeSet<RouterId>) -> Infallible {
        self.roster.safe.send_replace(stored.clone());
        // A write that failed may have happened all the same.
        let mut is_in_doubt = false;
        loop {
            let wanted = self.routers_to_store(&stored);
            if wanted == stored && !is_in_doubt {
                let _ = timeout(INTERVAL, self.roster.router_came.notified()).await;
            } else if let Err(error) = self.backend.store_routers(wanted.clone()).await {
                if !std::mem::replace(&mut is_in_doubt, true) {
                    warn!("new routers must wait, since the list of routers cannot be stored: {error:#}");
                }
                sleep(INTERVAL).await;
            } else {
                self.roster.safe.send_replace(wanted.clone());
                (stored, is_in_doubt) = (wanted, false);
            }
        }
    }

    /// Under the ledger's lock, so that no hello comes between deciding to remove a router and barring it.
    fn routers_to_store(&self, stored: &BTreeSet<RouterId>) -> BTreeSet<RouterId> {
        let state = self.state.lock();
        let wanted = state.ledger.routers_to_store(stored);
        self.roster.safe.send_modify(|safe| safe.retain(|router| wanted.contains(router)));
        wanted
    }
}
