//! The objects that a controller has yet to handle, each with the newest thing known about it.

use std::{collections::BTreeMap, convert::Infallible, time::Duration};

use backon::ExponentialBuilder;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};
use tracing::warn;

use crate::{
    contract::Key,
    kubernetes::{RetryTimer, backoff},
};

const AT_ONCE: usize = 4;
const BACKOFF: ExponentialBuilder = backoff::unlimited(Duration::from_millis(250), Duration::from_secs(30));
/// An object is often written by someone else in between, so its first failures are not worth a warning.
const FAILURES_BEFORE_WARNING: usize = 3;
/// An object that never stops changing is still handled after this long.
const MAX_DELAY: Duration = Duration::from_secs(10);

pub(super) struct Queue<T> {
    items: Mutex<BTreeMap<Key, Item<T>>>,
    pushed: Notify,
}

struct Item<T> {
    value: T,
    first_pushed: Instant,
    due: Instant,
    retry: RetryTimer,
}

impl<T: Clone> Queue<T> {
    pub fn new() -> Self {
        Self { items: Mutex::default(), pushed: Notify::new() }
    }

    /// An object that is already waiting gets the new value, and its delay starts again. A back-off is not cut short,
    /// since the failed attempt's own writes may be why it is pushed.
    pub fn push(&self, now: Instant, key: Key, value: T, delay: Duration) {
        let mut items = self.items.lock();
        let item = match items.remove(&key) {
            Some(waiting) => {
                let due = (now + delay).min(waiting.first_pushed + MAX_DELAY).max(waiting.due);
                Item { value, due, ..waiting }
            }
            None => Item { value, first_pushed: now, due: now + delay, retry: RetryTimer::default() },
        };
        items.insert(key, item);
        self.pushed.notify_one();
    }

    /// Handles each object when it is due, and again after a back-off if that fails. `task` is for the log.
    pub async fn run<F>(&self, task: &str, handle: impl Fn(Key, T) -> F) -> Infallible
    where
        F: Future<Output = anyhow::Result<()>>,
    {
        loop {
            let now = Instant::now();
            let due: Vec<_> = self.items.lock().extract_if(.., |_, item| item.due <= now).collect();
            let attempts: Vec<_> = due
                .into_iter()
                .map(|(key, item)| self.attempt(task, handle(key.clone(), item.value.clone()), key, item))
                .collect();
            stream::iter(attempts).buffer_unordered(AT_ONCE).count().await;
            let next = self.items.lock().values().map(|item| item.due).min();
            match next {
                Some(next) => drop(timeout_at(next, self.pushed.notified()).await),
                None => self.pushed.notified().await,
            }
        }
    }

    async fn attempt(&self, task: &str, work: impl Future<Output = anyhow::Result<()>>, key: Key, mut item: Item<T>) {
        let Err(error) = work.await else { return };
        item.due = Instant::now() + item.retry.fail(BACKOFF);
        if item.retry.failures == FAILURES_BEFORE_WARNING {
            warn!("cannot {task} {key}, and will keep trying: {error:#}");
        }
        let mut items = self.items.lock();
        if let Some(newer) = items.remove(&key) {
            item.value = newer.value;
            item.due = item.due.max(newer.due);
        }
        items.insert(key, item);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::key;

    #[test]
    fn the_delay_counts_from_the_last_change_up_to_a_limit() {
        let queue = Queue::new();
        let start = Instant::now();
        let due_after_push_at = |millis| {
            queue.push(start + Duration::from_millis(millis), key("f"), (), Duration::from_secs(1));
            (queue.items.lock()[&key("f")].due - start).as_millis()
        };
        assert_eq!([0, 900, 9_500].map(due_after_push_at), [1_000, 1_900, 10_000]);
    }
}
