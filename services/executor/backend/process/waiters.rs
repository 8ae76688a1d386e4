//! The starts that wait at a pool. Functions take turns, so that a burst of one does not hold up another.

use std::collections::VecDeque;

use tokio::sync::oneshot::Sender;

use crate::contract::Key;

/// The function whose turn it is comes first. No function's queue is empty.
pub(super) struct Waiters<T>(VecDeque<(Key, VecDeque<Sender<T>>)>);

impl<T> Waiters<T> {
    pub fn new() -> Self {
        Self(VecDeque::new())
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|(_, queue)| queue.len()).sum()
    }

    pub fn push(&mut self, function: Key, waiter: Sender<T>) {
        match self.0.iter_mut().find(|(other, _)| *other == function) {
            Some((_, queue)) => queue.push_back(waiter),
            None => self.0.push_back((function, [waiter].into())),
        }
    }

    pub fn pop(&mut self) -> Option<Sender<T>> {
        let (function, mut queue) = self.0.pop_front()?;
        let waiter = queue.pop_front();
        if !queue.is_empty() {
            self.0.push_back((function, queue));
        }
        waiter
    }

    pub fn forget_departed(&mut self) {
        self.0.retain_mut(|(_, queue)| {
            queue.retain(|waiter| !waiter.is_closed());
            !queue.is_empty()
        });
    }
}
