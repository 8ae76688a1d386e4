//! Keeps a pool of generic workers ready for one revision of one environment.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures_util::{
    StreamExt,
    future::{self, BoxFuture},
    stream::FuturesUnordered,
};
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep_until},
};

use super::{
    launcher::{Launcher, Priority},
    runtime::WorkerSpec,
    worker::Worker,
};
use crate::{
    contract::{Key, Revision},
    executor::backend::StartError,
    supervisor,
};

/// Caps an Environment's `poolsize`, since a pool sized for a cluster would overload a laptop.
pub(super) const MAX_POOL_SIZE: usize = 8;
/// The most workers being started for waiting functions. Further waiters stay queued.
const MAX_AWAITED_LAUNCHES: usize = 32;
/// How long refilling waits after a worker is taken, so that it does not compete for a core with that cold start.
const REFILL_DELAY: Duration = Duration::from_millis(50);
/// The longest back-off. The death of a worker that has lived this long starts the back-off from the beginning.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(250))
    .with_max_delay(LONGEST_PAUSE)
    .without_max_times();

type Launched = Result<Worker, StartError>;

enum Request {
    Take(Key, oneshot::Sender<Launched>),
    Resize(u32),
}

/// The handle of a [`PoolTask`]. Dropping it kills the generic workers, and closes the waiters' channels.
pub(super) struct Pool {
    pub revision: Revision,
    /// The ledger bounds this queue, since it has at most `concurrency` starts of a function under way.
    requests: mpsc::UnboundedSender<Request>,
}

impl Pool {
    pub fn new(spec: WorkerSpec, size: u32, launcher: Arc<Launcher>) -> Self {
        let (requests, inbox) = mpsc::unbounded_channel();
        let pool = Self { revision: spec.environment.revision.clone(), requests };
        pool.resize(size);
        let task = PoolTask {
            spec: Arc::new(spec),
            launcher,
            size: 0,
            ready: VecDeque::new(),
            waiters: Waiters::default(),
            awaited: FuturesUnordered::new(),
            spare: FuturesUnordered::new(),
            backoff: None,
            paused_until: None,
        };
        supervisor::spawn("worker pool", task.run(inbox));
        pool
    }

    pub fn resize(&self, size: u32) {
        let _ = self.requests.send(Request::Resize(size));
    }

    /// Asks for a worker. Namespaces and their functions are served round-robin, each with whichever worker is ready
    /// first.
    pub fn take(&self, function: &Key) -> oneshot::Receiver<Launched> {
        let (reply, worker) = oneshot::channel();
        let _ = self.requests.send(Request::Take(function.clone(), reply));
        worker
    }
}

struct PoolTask {
    spec: Arc<WorkerSpec>,
    launcher: Arc<Launcher>,
    size: usize,
    ready: VecDeque<Worker>,
    waiters: Waiters,
    awaited: FuturesUnordered<BoxFuture<'static, Launched>>,
    spare: FuturesUnordered<BoxFuture<'static, Launched>>,
    /// `None` while the runtime is healthy.
    backoff: Option<ExponentialBackoff>,
    /// No spare worker is started before this time. A worker for a waiting function is always started at once.
    paused_until: Option<Instant>,
}

impl PoolTask {
    async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<Request>) {
        loop {
            tokio::select! {
                biased;
                request = inbox.recv() => match request {
                    Some(Request::Take(function, waiter)) => self.waiters.push(function, waiter),
                    Some(Request::Resize(size)) => self.size = MAX_POOL_SIZE.min(size as usize),
                    None => return,
                },
                Some(launched) = self.awaited.next() => self.receive(launched, Priority::Awaited),
                Some(launched) = self.spare.next() => self.receive(launched, Priority::Spare),
                (cause, index) = first_death(&self.ready) => self.remove_dead(index, cause),
                () = sleep_until(self.paused_until.unwrap_or_else(Instant::now)), if self.paused_until.is_some() => {
                    self.paused_until = None;
                }
            }
            self.serve_waiters();
            self.replenish();
        }
    }

    fn receive(&mut self, launched: Launched, priority: Priority) {
        match launched {
            Ok(worker) => self.ready.push_back(worker),
            Err(error) => {
                self.back_off(&error.to_string());
                self.waiters.remove_cancelled();
                if priority == Priority::Awaited
                    && let Some(waiter) = self.waiters.pop()
                {
                    let _ = waiter.send(Err(error));
                }
            }
        }
    }

    fn remove_dead(&mut self, index: usize, cause: String) {
        let Some(worker) = self.ready.remove(index) else { return };
        if worker.spawned.elapsed() > LONGEST_PAUSE {
            self.backoff = None;
        }
        self.back_off(&worker.output.explain(format!("{cause} while it was generic")));
    }

    fn back_off(&mut self, problem: &str) {
        // Workers that were started together fail together, and count once.
        if self.paused_until.is_some() {
            return;
        }
        let environment = &self.spec.environment.key;
        if self.backoff.is_none() && self.size > 0 {
            tracing::warn!(%environment, "cannot keep the pool full: {problem}");
        } else {
            tracing::debug!(%environment, "a generic worker failed: {problem}");
        }
        let pause = self.backoff.get_or_insert_with(|| BACKOFF.build()).next();
        self.paused_until = pause.map(|pause| Instant::now() + pause);
    }

    fn serve_waiters(&mut self) {
        self.waiters.remove_cancelled();
        while let Some(alive) = self.ready.iter().position(|worker| !worker.is_gone())
            && let Some(waiter) = self.waiters.pop()
            && let Some(worker) = self.ready.remove(alive)
        {
            let soon = Instant::now() + REFILL_DELAY;
            self.paused_until = Some(self.paused_until.map_or(soon, |at| at.min(soon)));
            self.backoff = None;
            if let Err(Ok(unwanted)) = waiter.send(Ok(worker)) {
                self.ready.push_front(unwanted);
            }
        }
        self.ready.truncate(self.size);
    }

    fn replenish(&mut self) {
        while self.awaited.len() < self.waiters.len().min(MAX_AWAITED_LAUNCHES) {
            self.awaited.push(self.launch(Priority::Awaited));
        }
        let unclaimed = self.awaited.len().saturating_sub(self.waiters.len());
        while self.paused_until.is_none() && self.ready.len() + self.spare.len() + unclaimed < self.size {
            self.spare.push(self.launch(Priority::Spare));
        }
    }

    fn launch(&self, priority: Priority) -> BoxFuture<'static, Launched> {
        let launcher = self.launcher.clone();
        let spec = self.spec.clone();
        Box::pin(async move { launcher.launch(&spec, priority).await })
    }
}

/// Waits until one of the workers dies, and returns the cause and the worker's index.
async fn first_death(workers: &VecDeque<Worker>) -> (String, usize) {
    if workers.is_empty() {
        return future::pending().await;
    }
    let (cause, index, _) = future::select_all(workers.iter().map(|worker| Box::pin(worker.gone()))).await;
    (cause, index)
}

/// The cold starts that wait for a worker, in one queue for each function. Namespaces are served round-robin, and
/// the functions within each, so that one's burst delays no other. The function to be served next comes first.
#[derive(Default)]
struct Waiters(VecDeque<(Key, VecDeque<oneshot::Sender<Launched>>)>);

impl Waiters {
    fn len(&self) -> usize {
        self.0.iter().map(|(_, queue)| queue.len()).sum()
    }

    fn push(&mut self, function: Key, waiter: oneshot::Sender<Launched>) {
        match self.0.iter_mut().find(|(other, _)| *other == function) {
            Some((_, queue)) => queue.push_back(waiter),
            None => self.0.push_back((function, [waiter].into())),
        }
    }

    fn pop(&mut self) -> Option<oneshot::Sender<Launched>> {
        let (function, mut queue) = self.0.pop_front()?;
        let waiter = queue.pop_front();
        let namespace = function.namespace.clone();
        if !queue.is_empty() {
            self.0.push_back((function, queue));
        }
        // The sort is stable, so it only moves this namespace's functions behind all others.
        self.0.make_contiguous().sort_by_key(|(function, _)| function.namespace == namespace);
        waiter
    }

    fn remove_cancelled(&mut self) {
        self.0.retain_mut(|(_, queue)| {
            queue.retain(|waiter| !waiter.is_closed());
            !queue.is_empty()
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_with_many_waiting_functions_gets_no_more_turns_than_another() {
        let mut waiters = Waiters::default();
        for (namespace, name) in [("a", "1"), ("a", "1"), ("a", "2"), ("a", "3"), ("b", "1"), ("b", "1")] {
            waiters.push(Key::new(namespace, name).unwrap(), oneshot::channel().0);
        }
        let mut served = Vec::new();
        while let Some((next, _)) = waiters.0.front() {
            served.push(next.to_string());
            waiters.pop();
        }
        assert_eq!(served, ["a/1", "b/1", "a/2", "b/1", "a/3", "a/1"]);
    }
}
