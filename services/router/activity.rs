//! What a caller's connection is doing. When the router is full, this decides whether it may be closed to make room.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Instant,
};

use parking_lot::Mutex;

/// Counts of all open connections.
#[derive(Default)]
pub(crate) struct ConnectionCounts {
    busy: AtomicUsize,
    in_use: AtomicUsize,
}

impl ConnectionCounts {
    /// Those with a request that waits for a function or runs in one.
    pub fn busy(&self) -> usize {
        self.busy.load(Relaxed)
    }

    /// Those that are busy or kept alive.
    pub fn in_use(&self) -> usize {
        self.in_use.load(Relaxed)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    /// No request has been both read to its end and answered.
    New,
    KeptAlive,
    /// The caller has been told to send no further request.
    Closing,
    Closed,
}

#[derive(Clone, Copy)]
pub(crate) struct State {
    pub phase: Phase,
    /// Those that wait for a function or run in one.
    pub requests: u32,
    /// Bytes alone do not move this, or a caller could keep a connection by sending a head or a body very slowly.
    pub idle_since: Instant,
    /// Whether its latest request was for a function that had a large part of the router's requests.
    pub calls_flooded_function: bool,
}

impl State {
    fn is_busy(&self) -> bool {
        self.phase != Phase::Closed && self.requests > 0
    }

    fn is_in_use(&self) -> bool {
        self.phase == Phase::KeptAlive || self.is_busy()
    }
}

pub(crate) struct Activity {
    counts: Arc<ConnectionCounts>,
    state: Mutex<State>,
}

/// Keeps a connection busy until it is dropped.
pub(crate) struct Busy {
    activity: Arc<Activity>,
    /// The request began after the caller was told to stop, which an HTTP/2 caller can ignore. It earns no more time.
    is_late: bool,
}

impl Activity {
    pub fn new(counts: Arc<ConnectionCounts>) -> Arc<Self> {
        let state = State { phase: Phase::New, requests: 0, idle_since: Instant::now(), calls_flooded_function: false };
        Arc::new(Self { counts, state: Mutex::new(state) })
    }

    pub fn state(&self) -> State {
        *self.state.lock()
    }

    pub fn begin_request(self: &Arc<Self>, is_function_flooded: bool) -> Busy {
        let state = self.update(|state| {
            state.requests += 1;
            state.calls_flooded_function = is_function_flooded;
        });
        Busy { activity: self.clone(), is_late: state.phase == Phase::Closing }
    }

    pub fn keep_alive(&self) -> State {
        self.update(|state| {
            if matches!(state.phase, Phase::New | Phase::KeptAlive) {
                state.phase = Phase::KeptAlive;
                state.idle_since = Instant::now();
            }
        })
    }

    pub fn begin_closing(&self) {
        self.update(|state| {
            if state.phase != Phase::Closed {
                state.phase = Phase::Closing;
            }
        });
    }

    pub fn close(&self) {
        self.update(|state| state.phase = Phase::Closed);
    }

    fn update(&self, change: impl FnOnce(&mut State)) -> State {
        let mut state = self.state.lock();
        let before = *state;
        change(&mut state);
        recount(&self.counts.busy, before.is_busy(), state.is_busy());
        recount(&self.counts.in_use, before.is_in_use(), state.is_in_use());
        *state
    }
}

fn recount(count: &AtomicUsize, was_counted: bool, is_counted: bool) {
    if is_counted && !was_counted {
        count.fetch_add(1, Relaxed);
    } else if was_counted && !is_counted {
        count.fetch_sub(1, Relaxed);
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.activity.update(|state| {
            state.requests -= 1;
            if !self.is_late {
                state.idle_since = Instant::now();
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_connection_counts_once_and_not_after_it_has_closed() {
        let counts = Arc::<ConnectionCounts>::default();
        let activity = Activity::new(counts.clone());
        let both = || (counts.busy(), counts.in_use());
        let requests = [activity.begin_request(false), activity.begin_request(false)];
        activity.keep_alive();
        assert_eq!(both(), (1, 1));
        drop(requests);
        assert_eq!(both(), (0, 1));

        let abandoned = activity.begin_request(false);
        activity.close();
        activity.keep_alive();
        assert_eq!(both(), (0, 0));
        drop(abandoned);
        assert_eq!(both(), (0, 0));
    }

    #[test]
    fn requests_that_ignore_the_closing_do_not_prolong_a_connection() {
        let activity = Activity::new(Arc::default());
        activity.begin_closing();
        let since = activity.state().idle_since;
        drop(activity.begin_request(false));
        activity.keep_alive();
        assert!(activity.state().phase == Phase::Closing && activity.state().idle_since == since);
    }
}
