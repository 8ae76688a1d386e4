//! Decides which routers the next executor must wait for, and tells it of them even if that list cannot be stored.
//!
//! A router gets no lease before the next executor is sure to learn of it. Normally it is stored for that. While the
//! API server is away, the other routers remember it instead: the next executor waits for those, and their hellos name
//! it.

use std::collections::{BTreeMap, BTreeSet};

use super::{Ledger, command::Command};
use crate::contract::{MAX_REMEMBERED_ROUTERS, RouterId, ToRouter};

/// The routers that may hold leases but may be missing from the stored list.
#[derive(Default)]
pub(super) struct UnstoredRouters {
    /// Each has the serial of the first `RememberRouters` that named it.
    since: BTreeMap<RouterId, u64>,
    serial: u64,
}

impl UnstoredRouters {
    /// Returns whether any was new.
    fn extend(&mut self, routers: impl IntoIterator<Item = RouterId>) -> bool {
        let before = self.since.len();
        for router in routers {
            if self.since.len() < MAX_REMEMBERED_ROUTERS {
                self.since.entry(router).or_insert(self.serial + 1);
            }
        }
        self.since.len() > before
    }

    fn message(&self) -> ToRouter {
        ToRouter::RememberRouters { serial: self.serial, routers: self.since.keys().cloned().collect() }
    }
}

impl Ledger {
    /// The routers that the next executor would have to wait for. `stored` is the list as it is stored now.
    pub fn routers_to_store(&self, stored: &BTreeSet<RouterId>) -> BTreeSet<RouterId> {
        let missing = self.recovery.iter().flat_map(|recovery| &recovery.missing_routers);
        let known = self.cx.routers.keys().chain(missing).chain(self.unstored_routers.since.keys());
        let mut routers: BTreeSet<_> = known.cloned().collect();
        // A lost router stays listed while a pod that it may be using still exists, or the next executor would adopt
        // that pod and grant its slots. The pods are searched only when a router is about to leave the list.
        if !stored.is_subset(&routers) {
            let pods = self.functions.values().flat_map(|function| function.state.pods.values());
            routers.extend(pods.flat_map(|pod| &pod.lost_routers).cloned());
        }
        routers
    }

    /// The stored list now has these routers, so nobody needs to remember them.
    pub fn routers_stored(&mut self, stored: &BTreeSet<RouterId>) {
        if self.unstored_routers.since.extract_if(.., |router, _| stored.contains(router)).count() > 0 {
            self.send_unstored_routers();
        }
    }

    /// The list could not be stored, so the routers are asked to remember those that are not `admitted` yet.
    pub fn storing_routers_failed(&mut self, admitted: &BTreeSet<RouterId>) {
        let waiting = self.routers_that(|router| router.is_connected);
        if self.unstored_routers.extend(waiting.into_iter().filter(|router| !admitted.contains(router))) {
            self.send_unstored_routers();
        }
    }

    /// Takes over the list in a hello, so that the router is not told to forget it before it has been stored.
    pub(super) fn merge_remembered_routers(&mut self, router: &RouterId, remembered: Vec<RouterId>) {
        if self.unstored_routers.extend(remembered) {
            self.send_unstored_routers();
        } else if !self.unstored_routers.since.is_empty() {
            self.cx.send_control(router, self.unstored_routers.message());
        }
    }

    /// A router has confirmed a list. It was admitted itself, or it would not have been sent anything yet.
    pub(super) fn admit_remembered_routers(&mut self, serial: u64) {
        let remembered = self.unstored_routers.since.iter().filter(|(_, since)| **since <= serial);
        self.cx.commands.extend(remembered.map(|(router, _)| Command::Admit(router.clone())));
    }

    fn send_unstored_routers(&mut self) {
        self.unstored_routers.serial += 1;
        self.cx.broadcast(&self.unstored_routers.message());
    }
}
