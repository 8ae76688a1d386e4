//! The generic workers of one revision of one environment.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use futures_util::{
    StreamExt,
    future::{self, BoxFuture},
    stream::FuturesUnordered,
};
use tokio::{
    runtime::Handle,
    sync::{mpsc, oneshot},
    time::{Instant, sleep_until},
};

use super::{
    launcher::{Launcher, Urgency},
    runtime::Recipe,
    waiters::Waiters,
    worker::Worker,
};
use crate::{
    contract::{Key, Revision},
    executor::backend::StartError,
    supervisor,
};

/// A pool sized for a cluster would swamp a laptop.
pub(super) const MAX_POOL_SIZE: usize = 8;
/// The most workers being started for waiting functions. Further waiters take their turn.
const MAX_AWAITED_LAUNCHES: usize = 32;
/// A spare that started at once would compete for a core with the cold start that it replaces.
const REFILL_DELAY: Duration = Duration::from_millis(50);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// Also the age at which a worker's death no longer suggests that the runtime is broken.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

type Launched = Result<Worker, StartError>;

enum Request {
    Take(Key, oneshot::Sender<Launched>),
    Resize(u32),
}

/// Dropping it kills the workers that are still generic, and closes its waiters' channels.
pub(super) struct Pool {
    revision: Revision,
    /// The ledger bounds these: it has at most `concurrency` starts of a function under way.
    requests: mpsc::UnboundedSender<Request>,
}

impl Pool {
    pub fn new(recipe: Recipe, size: u32, launcher: Arc<Launcher>, tokio: &Handle) -> Self {
        let (requests, inbox) = mpsc::unbounded_channel();
        let pool = Self { revision: recipe.environment.revision.clone(), requests };
        pool.resize(size);
        tokio.spawn(supervisor::critical("worker pool", Keeper::new(recipe, launcher).run(inbox)));
        pool
    }

    pub fn revision(&self) -> &Revision {
        &self.revision
    }

    pub fn resize(&self, size: u32) {
        let _ = self.requests.send(Request::Resize(size));
    }

    /// Functions are served in turn, each with whichever worker is ready first.
    pub fn take(&self, function: &Key) -> oneshot::Receiver<Launched> {
        let (reply, worker) = oneshot::channel();
        let _ = self.requests.send(Request::Take(function.clone(), reply));
        worker
    }
}

struct Keeper {
    recipe: Arc<Recipe>,
    launcher: Arc<Launcher>,
    size: usize,
    ready: VecDeque<Worker>,
    waiters: Waiters<Launched>,
    awaited: FuturesUnordered<BoxFuture<'static, Launched>>,
    spare: FuturesUnordered<BoxFuture<'static, Launched>>,
    /// The last pause after a failure; zero while the runtime is healthy.
    pause: Duration,
    /// No spare is started before then. A waiting function always gets a fresh try.
    paused_until: Option<Instant>,
}

impl Keeper {
    fn new(recipe: Recipe, launcher: Arc<Launcher>) -> Self {
        Self {
            recipe: Arc::new(recipe),
            launcher,
            size: 0,
            ready: VecDeque::new(),
            waiters: Waiters::new(),
            awaited: FuturesUnordered::new(),
            spare: FuturesUnordered::new(),
            pause: Duration::ZERO,
            paused_until: None,
        }
    }

    async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<Request>) {
        loop {
            tokio::select! {
                biased;
                request = inbox.recv() => match request {
                    Some(Request::Take(function, waiter)) => self.waiters.push(function, waiter),
                    Some(Request::Resize(size)) => self.size = MAX_POOL_SIZE.min(size as usize),
                    None => return,
                },
                Some(launched) = self.awaited.next() => self.receive(launched, Urgency::Awaited),
                Some(launched) = self.spare.next() => self.receive(launched, Urgency::Spare),
                (cause, index) = first_death(&self.ready) => self.bury(index, cause),
                () = sleep_until(self.paused_until.unwrap_or_else(Instant::now)), if self.paused_until.is_some() => {
                    self.paused_until = None;
                }
            }
            self.serve_waiters();
            self.replenish();
        }
    }

    fn receive(&mut self, launched: Launched, urgency: Urgency) {
        match launched {
            Ok(worker) => self.ready.push_back(worker),
            Err(error) => {
                self.back_off(&error.to_string());
                self.waiters.forget_departed();
                if urgency == Urgency::Awaited
                    && let Some(waiter) = self.waiters.pop()
                {
                    let _ = waiter.send(Err(error));
                }
            }
        }
    }

    fn bury(&mut self, index: usize, cause: String) {
        let Some(worker) = self.ready.remove(index) else { return };
        if worker.spawned.elapsed() > LONGEST_PAUSE {
            self.pause = Duration::ZERO;
        }
        self.back_off(&worker.output.explain(format!("{cause} while it was generic")));
    }

    fn back_off(&mut self, problem: &str) {
        // Workers that were started together fail together, and count once.
        if self.paused_until.is_some() {
            return;
        }
        let environment = &self.recipe.environment.key;
        if self.pause.is_zero() && self.size > 0 {
            tracing::warn!(%environment, "cannot keep the pool full: {problem}");
        } else {
            tracing::debug!(%environment, "a generic worker failed: {problem}");
        }
        self.pause = (2 * self.pause).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        self.paused_until = Some(Instant::now() + self.pause);
    }

    fn serve_waiters(&mut self) {
        self.waiters.forget_departed();
        while let Some(alive) = self.ready.iter().position(|worker| !worker.is_gone())
            && let Some(waiter) = self.waiters.pop()
            && let Some(worker) = self.ready.remove(alive)
        {
            let soon = Instant::now() + REFILL_DELAY;
            (self.pause, self.paused_until) = (Duration::ZERO, Some(self.paused_until.map_or(soon, |at| at.min(soon))));
            if let Err(Ok(unwanted)) = waiter.send(Ok(worker)) {
                self.ready.push_front(unwanted);
            }
        }
        self.ready.truncate(self.size);
    }

    fn replenish(&mut self) {
        while self.awaited.len() < self.waiters.len().min(MAX_AWAITED_LAUNCHES) {
            self.awaited.push(self.launch(Urgency::Awaited));
        }
        let unclaimed = self.awaited.len().saturating_sub(self.waiters.len());
        while self.paused_until.is_none() && self.ready.len() + self.spare.len() + unclaimed < self.size {
            self.spare.push(self.launch(Urgency::Spare));
        }
    }

    fn launch(&self, urgency: Urgency) -> BoxFuture<'static, Launched> {
        let launcher = self.launcher.clone();
        let recipe = self.recipe.clone();
        Box::pin(async move { launcher.launch(&recipe, urgency).await })
    }
}

/// The cause, and the worker's index.
async fn first_death(workers: &VecDeque<Worker>) -> (String, usize) {
    if workers.is_empty() {
        return future::pending().await;
    }
    let (cause, index, _) = future::select_all(workers.iter().map(|worker| Box::pin(worker.gone()))).await;
    (cause, index)
}
