//! What the queue needs to know of the catalog, and how it turns a request into a call to store.

use std::{num::NonZeroU32, sync::Arc};

use jiff::Timestamp;
use sha2::{Digest, Sha256};

use super::{retry::later, store::calls::NewCall};
use crate::{
    catalog::Function,
    contract::{AliasTarget, AsyncCall, Enqueue, Error, Key, Namespace},
};

/// The executor, as the queue sees it.
pub(crate) trait Functions: Send + Sync {
    /// A function or a version.
    fn function(&self, key: &Key) -> Option<Arc<Function>>;
    fn alias(&self, key: &Key) -> Option<Arc<AliasTarget>>;
    /// Whether an object that is missing from the namespace is known not to exist.
    fn is_listed(&self, namespace: &Namespace) -> bool;
    /// False while another executor may have become the leader.
    fn is_leading(&self) -> bool;
}

/// Where a function's calls run, and how many may at once.
pub(super) struct Capacity {
    pub target: Key,
    pub calls: u64,
}

impl dyn Functions {
    /// As in Fission, the calls of a version that has been deleted go to the live function.
    pub(super) fn target(&self, queue: &Key) -> Option<Arc<Function>> {
        self.function(queue).or_else(|| self.function(&queue.unqualified()))
    }

    /// It is never more than the function has slots, so that a caller never waits behind a queue of these calls.
    pub(super) fn capacity(&self, queue: &Key, default: NonZeroU32) -> Option<Capacity> {
        let config = self.target(queue)?.config.clone();
        let chosen = self.function(&queue.unqualified()).and_then(|live| live.async_settings.as_ref()?.concurrency);
        let slots = config.limits.kind.pool_limits().slots() as u64;
        Some(Capacity { target: config.meta.key().clone(), calls: slots.min(chosen.unwrap_or(default).get().into()) })
    }

    /// Chooses an alias's version, and copies the function's policy into the call.
    pub(super) fn prepare(&self, enqueue: Enqueue, depth: u32, time_trigger: Option<Key>) -> Result<NewCall, Error> {
        let Enqueue { id, function: key, request, dedup_key } = enqueue;
        let function = self.function(&key).or_else(|| self.function(self.alias(&key)?.choose(fastrand::u32(..100))));
        let function = function.ok_or_else(|| Error::no_function(&key))?;
        let policy = function.async_settings.as_ref().map(|settings| settings.policy.clone()).unwrap_or_default();
        // A name has no space, so no two pairs of a function and a key give the same text.
        let hash = |dedup_key| Sha256::new().chain_update(format!("{} ", key.unqualified())).chain_update(dedup_key);
        let accepted_at = Timestamp::now();
        Ok(NewCall {
            id,
            function: function.config.meta.key().clone(),
            dedup: dedup_key.map(|dedup_key| hex::encode(hash(dedup_key).finalize())),
            accepted_at,
            expires_at: later(accepted_at, policy.max_age),
            call: AsyncCall { request, policy, depth, time_trigger }.to_bytes(),
        })
    }
}
