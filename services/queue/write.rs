//! What the writer is asked to do, and what it has done once a transaction commits.

use jiff::Timestamp;
use tokio::sync::oneshot;

use super::store::{
    calls::{NewCall, Summary},
    timers::TimerRow,
};
use crate::contract::{AsyncCall, AttemptId, AttemptResult, Error, InvocationId, Key};

/// Numbers the `Deliver` streams.
pub(super) type StreamId = u64;
pub(super) type Reply<T> = oneshot::Sender<Result<T, Error>>;

pub(super) enum Write {
    Enqueue {
        call: NewCall,
        reply: Reply<InvocationId>,
    },
    Take {
        stream: StreamId,
        function: Key,
    },
    End {
        attempt: AttemptId,
        ending: Ending,
        stream: Option<StreamId>,
    },
    DeadLetters {
        action: Action,
        ids: Vec<InvocationId>,
        reply: Reply<u64>,
    },
    /// Stores how far a TimeTrigger has come, in one transaction with its firing, so that neither can be without the
    /// other.
    Timer {
        trigger: Key,
        row: Option<TimerRow>,
        firing: Option<NewCall>,
    },
    Sweep(Sweep),
}

impl Write {
    /// The size of the new call that it holds for a caller.
    pub fn bytes(&self) -> u64 {
        if let Self::Enqueue { call, .. } = self { call.bytes() } else { 0 }
    }
}

/// How an attempt ended.
pub(super) enum Ending {
    Result(AttemptResult),
    /// It may have run, so it counts.
    HolderLost,
    /// Its stream had ended before the call could be sent.
    NotSent,
}

#[derive(Clone, Copy)]
pub(super) enum Action {
    Redrive,
    Purge,
}

/// The upkeep that is done every second, besides ending what has expired.
pub(super) struct Sweep {
    /// Their waiting calls become dead letters.
    pub deleted_functions: Vec<Key>,
    /// Their oldest calls are looked up.
    pub changed_functions: Vec<Key>,
    pub excess_result_bytes: u64,
}

/// The answer to one [`Write`].
pub(super) enum Outcome {
    Enqueued(Result<InvocationId, Error>),
    Taken(Option<(AttemptId, Box<AsyncCall>)>),
    Counted(u64),
    Swept { has_more: bool },
    Done,
}

/// A change to the database, to be repeated in memory.
pub(super) enum Effect {
    Call {
        before: Option<Summary>,
        after: Option<Summary>,
    },
    Timer(Key, Option<TimerRow>),
    Oldest(Key, Option<Timestamp>),
    /// The function has no waiting call, whatever its count says. Somebody may have deleted rows by hand.
    NoneWaiting(Key),
}
