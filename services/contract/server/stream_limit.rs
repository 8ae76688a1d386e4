//! Limits the `Lease` streams of each client, over all of its connections, since each stream costs the executor memory.

use std::{
    collections::{HashMap, hash_map::Entry},
    net::IpAddr,
    sync::Arc,
};

use parking_lot::Mutex;

use crate::contract::Error;

pub(crate) const DEFAULT_MAX_CLIENT_LEASES: u32 = 100_000;

#[derive(Clone)]
pub(super) struct StreamLimit {
    max: u32,
    /// Has no entry for a client without streams.
    open: Arc<Mutex<HashMap<Option<IpAddr>, u32>>>,
}

/// Counts one stream against its client until it is dropped.
pub(super) struct StreamPermit {
    limit: StreamLimit,
    client: Option<IpAddr>,
}

impl StreamLimit {
    pub fn new(max: u32) -> Self {
        Self { max, open: Arc::default() }
    }

    pub fn try_acquire(&self, client: Option<IpAddr>) -> Result<StreamPermit, Error> {
        let mut open = self.open.lock();
        if open.get(&client).is_some_and(|count| *count >= self.max) {
            let max = self.max;
            return Err(Error::LimitReached(format!(
                "this client has {max} leases, all that --max-client-leases allows"
            )));
        }
        *open.entry(client).or_default() += 1;
        Ok(StreamPermit { limit: self.clone(), client })
    }
}

impl Drop for StreamPermit {
    fn drop(&mut self) {
        if let Entry::Occupied(mut count) = self.limit.open.lock().entry(self.client) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_at_its_limit_leaves_others_theirs_and_is_forgotten_afterwards() {
        let limit = StreamLimit::new(1);
        let [greedy, other] = [1, 2].map(|host| Some(IpAddr::from([10, 0, 0, host])));
        let held = limit.try_acquire(greedy).unwrap();
        assert!(matches!(limit.try_acquire(greedy), Err(Error::LimitReached(_))));
        assert!(limit.try_acquire(other).is_ok());
        drop(held);
        assert!(limit.try_acquire(greedy).is_ok());
        assert!(limit.open.lock().is_empty());
    }
}
