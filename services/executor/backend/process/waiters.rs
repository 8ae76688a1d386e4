//! The cold starts that wait for a pool's workers. Functions are served round-robin, so one's burst delays no other.

use std::collections::VecDeque;

use tokio::sync::oneshot::Sender;

use super::worker::Worker;
use crate::{contract::Key, executor::backend::StartError};

pub(super) type Launched = Result<Worker, StartError>;

/// One queue for each function that has waiters. The function to be served next comes first.
#[derive(Default)]
pub(super) struct Waiters(VecDeque<(Key, VecDeque<Sender<Launched>>)>);

impl Waiters {
    pub fn len(&self) -> usize {
        self.0.iter().map(|(_, queue)| queue.len()).sum()
    }

    pub fn push(&mut self, function: Key, waiter: Sender<Launched>) {
        match self.0.iter_mut().find(|(other, _)| *other == function) {
            Some((_, queue)) => queue.push_back(waiter),
            None => self.0.push_back((function, [waiter].into())),
        }
    }

    pub fn pop(&mut self) -> Option<Sender<Launched>> {
        let (function, mut queue) = self.0.pop_front()?;
        let waiter = queue.pop_front();
        if !queue.is_empty() {
            self.0.push_back((function, queue));
        }
        waiter
    }

    pub fn remove_cancelled(&mut self) {
        self.0.retain_mut(|(_, queue)| {
            queue.retain(|waiter| !waiter.is_closed());
            !queue.is_empty()
        });
    }
}
