//! Limits how much of some work is under way at once, so that no namespace waits for all of another's.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Arc, Weak},
};

use tokio::sync::{Mutex, Semaphore, SemaphorePermit};

use crate::contract::Namespace;

/// Round robin between namespaces: each has one call in the semaphore's queue, and its others queue behind that one.
pub(crate) struct FairSemaphore {
    permits: Semaphore,
    size: usize,
    queues: parking_lot::Mutex<Queues<Namespace>>,
}

impl FairSemaphore {
    pub fn new(size: usize) -> Self {
        Self { permits: Semaphore::new(size), size, queues: Default::default() }
    }

    /// Runs the call once it is the namespace's turn, and fewer calls than the limit are in flight.
    pub async fn run<T>(&self, namespace: &Namespace, call: impl Future<Output = T>) -> T {
        let _permit = self.acquire(namespace).await;
        call.await
    }

    /// It is always `Some`, since the semaphore is never closed.
    pub async fn acquire(&self, namespace: &Namespace) -> Option<SemaphorePermit<'_>> {
        let queue = self.queues.lock().of(namespace);
        let _first_in_namespace = queue.lock_owned().await;
        self.permits.acquire().await.ok()
    }

    pub fn is_idle(&self) -> bool {
        self.permits.available_permits() == self.size
    }
}

/// A queue for each key that has waiters. Each is a mutex, which tokio hands on in order.
pub(crate) struct Queues<K>(HashMap<K, Weak<Mutex<()>>>);

impl<K> Default for Queues<K> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Clone + Eq + Hash> Queues<K> {
    pub fn of(&mut self, key: &K) -> Arc<Mutex<()>> {
        self.0.get(key).and_then(Weak::upgrade).unwrap_or_else(|| {
            // Dropping unused queues only when the map would grow keeps the cost for each waiter constant.
            if self.0.len() == self.0.capacity() {
                self.0.retain(|_, queue| queue.strong_count() > 0);
            }
            let queue = Arc::default();
            self.0.insert(key.clone(), Arc::downgrade(&queue));
            queue
        })
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;

    use super::*;

    #[tokio::test]
    async fn namespaces_take_turns() {
        let semaphore = FairSemaphore::new(1);
        let served = parking_lot::Mutex::new(String::new());
        let call = async |namespace| {
            let work = async {
                tokio::task::yield_now().await;
                served.lock().push_str(namespace);
            };
            semaphore.run(&Namespace::new(namespace).unwrap(), work).await;
        };
        join_all(["a", "a", "a", "a", "a", "b", "b", "c"].map(call)).await;
        assert_eq!(*served.lock(), "aabcabaa");
        assert!(semaphore.is_idle());
    }
}
