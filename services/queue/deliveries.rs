//! The routers' `Deliver` streams. Each is offered one function, and then holds one of its calls.
//!
//! However a stream ends, [`Deliveries::ended`] hears of it, so no offer or call can be held by nobody.

use std::{
    collections::{BTreeMap, HashMap, HashSet, VecDeque},
    time::Instant,
};

use tokio::sync::mpsc;

use super::{
    backlogs::{Backlog, Backlogs},
    functions::Capacity,
    write::{Ending, StreamId, Write},
};
use crate::contract::{AsyncCall, AttemptId, Error, FromDeliverer, Key, OpenDelivery, RouterId, ToDeliverer};

type Messages = mpsc::UnboundedSender<Result<ToDeliverer, Error>>;

#[derive(Default)]
pub(super) struct Deliveries {
    streams: HashMap<StreamId, Stream>,
    last_id: StreamId,
    /// The streams that wait for an offer, oldest first. A router without any has no entry.
    idle: BTreeMap<RouterId, VecDeque<StreamId>>,
    /// Attempts that were running when the store was opened, with how long their routers have to resume them.
    inherited: HashMap<AttemptId, Instant>,
}

struct Stream {
    /// It needs no bound, since a stream gets at most three messages.
    messages: Messages,
    stage: Stage,
    is_half_closed: bool,
}

enum Stage {
    Idle(RouterId),
    Offered(Key),
    /// The write that takes a call has not been committed yet.
    Taking,
    Running(AttemptId),
    /// Nor has the one that records the result.
    Recording,
    /// It only waits for the half-close.
    Done,
}

impl Stream {
    /// If the stream has ended, its guard reports that.
    fn send(&self, message: ToDeliverer) {
        let _ = self.messages.send(Ok(message));
    }
}

impl Deliveries {
    pub fn open(&mut self, open: OpenDelivery, messages: Messages) -> StreamId {
        self.last_id += 1;
        let stage = match open {
            OpenDelivery::New(router) => {
                self.idle.entry(router.clone()).or_default().push_back(self.last_id);
                Stage::Idle(router)
            }
            OpenDelivery::Resume(attempt) => {
                self.inherited.remove(&attempt);
                Stage::Running(attempt)
            }
        };
        self.streams.insert(self.last_id, Stream { messages, stage, is_half_closed: false });
        self.last_id
    }

    /// Gives the idle streams to the functions in turn, one at a time, so that no backlog holds up another.
    pub fn make_offers(&mut self, backlogs: &mut Backlogs, capacity: impl Fn(&Key) -> Option<Capacity>) {
        let now = Instant::now();
        while !self.idle.is_empty()
            && let Some((function, backlog)) = backlogs.next_turn()
        {
            let capacity = backlog.can_offer(u64::MAX, now).then(|| capacity(&function)).flatten();
            let Some(capacity) = capacity.filter(|capacity| backlog.can_offer(capacity.calls, now)) else { continue };
            let Some((router, id)) = self.take_idle(backlog.last_router.as_ref()) else { return };
            let backlog = backlogs.edit(&function);
            backlog.offered += 1;
            backlog.last_router = Some(router);
            if let Some(stream) = self.streams.get_mut(&id) {
                stream.stage = Stage::Offered(function);
                stream.send(ToDeliverer::Offer(capacity.target));
            }
        }
    }

    /// The router that had the function's last call still has its lease. Failing that, the longest-waiting stream's.
    fn take_idle(&mut self, preferred: Option<&RouterId>) -> Option<(RouterId, StreamId)> {
        let longest_waiting = || self.idle.iter().min_by_key(|(_, ids)| ids.front()).map(|(router, _)| router);
        let router = preferred.filter(|router| self.idle.contains_key(router)).or_else(longest_waiting)?.clone();
        let id = *self.idle.get(&router)?.front()?;
        self.remove_idle(&router, id);
        Some((router, id))
    }

    fn remove_idle(&mut self, router: &RouterId, id: StreamId) {
        let Some(ids) = self.idle.get_mut(router) else { return };
        ids.retain(|idle| *idle != id);
        if ids.is_empty() {
            self.idle.remove(router);
        }
    }

    /// A message that does not fit the stream's stage is ignored.
    pub fn message(&mut self, id: StreamId, message: FromDeliverer, backlogs: &mut Backlogs) -> Option<Write> {
        let stream = self.streams.get_mut(&id)?;
        let (stage, write) = match (&stream.stage, message) {
            (Stage::Offered(function), FromDeliverer::Take) => {
                backlogs.edit(function).pause = None;
                (Stage::Taking, Some(Write::Take { stream: id, function: function.clone() }))
            }
            (Stage::Offered(function), FromDeliverer::Decline(cause)) => {
                let backlog = end_offer(backlogs, function);
                backlog.declined(cause, Instant::now());
                backlog.last_router = None;
                (Stage::Done, None)
            }
            (&Stage::Running(attempt), FromDeliverer::Result(result)) => {
                (Stage::Recording, Some(Write::End { attempt, ending: Ending::Result(result), stream: Some(id) }))
            }
            _ => return None,
        };
        stream.stage = stage;
        write
    }

    /// No further message will come from the router.
    pub fn ended(&mut self, id: StreamId, backlogs: &mut Backlogs) -> Option<Write> {
        let mut stream = self.streams.remove(&id)?;
        match &stream.stage {
            Stage::Idle(router) => self.remove_idle(router, id),
            Stage::Offered(function) => _ = end_offer(backlogs, function),
            &Stage::Running(attempt) => return Some(Write::End { attempt, ending: Ending::HolderLost, stream: None }),
            Stage::Recording => {
                stream.is_half_closed = true;
                self.streams.insert(id, stream);
            }
            Stage::Taking | Stage::Done => {}
        }
        None
    }

    /// A [`Write::Take`] is over, with a call or without.
    pub fn taken(
        &mut self,
        id: StreamId,
        function: &Key,
        taken: Option<(AttemptId, Box<AsyncCall>)>,
        backlogs: &mut Backlogs,
    ) -> Option<Write> {
        end_offer(backlogs, function);
        let Some(stream) = self.streams.get_mut(&id) else {
            return taken.map(|(attempt, _)| Write::End { attempt, ending: Ending::NotSent, stream: None });
        };
        stream.stage = taken.as_ref().map_or(Stage::Done, |(attempt, _)| Stage::Running(*attempt));
        stream.send(taken.map_or(ToDeliverer::NoCall, |(attempt, call)| ToDeliverer::Delivery(attempt, call)));
        None
    }

    /// A [`Write::End`] is committed.
    pub fn recorded(&mut self, attempt: AttemptId, id: Option<StreamId>) {
        self.inherited.remove(&attempt);
        let Some((id, mut stream)) = id.and_then(|id| self.streams.remove_entry(&id)) else { return };
        stream.send(ToDeliverer::Recorded);
        if !stream.is_half_closed {
            stream.stage = Stage::Done;
            self.streams.insert(id, stream);
        }
    }

    /// Of the attempts that the database shows as running, notes those that no stream holds.
    pub fn inherit(&mut self, running: Vec<AttemptId>, deadline: Instant) {
        let attempt = |stream: &Stream| if let Stage::Running(attempt) = stream.stage { Some(attempt) } else { None };
        let held: HashSet<_> = self.streams.values().filter_map(attempt).collect();
        self.inherited = running.into_iter().filter(|it| !held.contains(it)).map(|it| (it, deadline)).collect();
    }

    pub fn give_up_inherited(&mut self, now: Instant) -> impl Iterator<Item = Write> {
        let lost = self.inherited.extract_if(move |_, deadline| *deadline <= now);
        lost.map(|(attempt, _)| Write::End { attempt, ending: Ending::HolderLost, stream: None })
    }

    /// Ends every stream, so that its router turns to the executor that has the database now.
    pub fn refuse_all(&self, error: &Error) {
        self.streams.values().for_each(|stream| drop(stream.messages.send(Err(error.clone()))));
    }
}

fn end_offer<'a>(backlogs: &'a mut Backlogs, function: &Key) -> &'a mut Backlog {
    let backlog = backlogs.edit(function);
    backlog.offered = backlog.offered.saturating_sub(1);
    backlog
}
