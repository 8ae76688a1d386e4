//! Keeps the most recent events about pods and routers, for the `Admin` service to list and stream.

use std::collections::VecDeque;

use futures_util::{StreamExt, TryStreamExt, future, stream::BoxStream};
use tokio::sync::broadcast;
use tokio_stream::wrappers::BroadcastStream;

use crate::contract::{Error, Event, Filter, Page, Query};

const MAX_EVENTS: usize = 10_000;
/// A watcher that falls more than this many events behind is disconnected.
const MAX_LAG: usize = 1024;
/// Only the end of a long error is kept, because a whole traceback in each event would take too much memory.
const MAX_ERROR_BYTES: usize = 2000;

pub(super) struct EventLog {
    recent: VecDeque<Event>,
    live: broadcast::Sender<Event>,
}

impl Default for EventLog {
    fn default() -> Self {
        Self { recent: VecDeque::new(), live: broadcast::Sender::new(MAX_LAG) }
    }
}

impl EventLog {
    /// Returns the event as it is kept.
    pub fn record(&mut self, mut event: Event) -> &Event {
        event.serial = self.recent.back().map_or(1, |last| last.serial + 1);
        let keep_end =
            |text: String| text[text.ceil_char_boundary(text.len().saturating_sub(MAX_ERROR_BYTES))..].into();
        event.error = event.error.map(keep_end);
        if self.recent.len() == MAX_EVENTS {
            self.recent.pop_front();
        }
        if self.live.receiver_count() > 0 {
            let _ = self.live.send(event.clone());
        }
        self.recent.push_back_mut(event)
    }

    /// Returns one page, newest first.
    pub fn page(&self, query: &Query<u64>) -> Page<Event, u64> {
        let older = self.recent.iter().rev().skip_while(|event| query.after.is_some_and(|last| event.serial >= last));
        query.page(older.filter(|event| query.filter.matches_event(event)).cloned(), |event| event.serial)
    }

    pub fn watch(&self, filter: Filter) -> BoxStream<'static, Result<Event, Error>> {
        let events = BroadcastStream::new(self.live.subscribe());
        let events = events.map_err(|_| Error::Unreachable(format!("the watcher fell {MAX_LAG} events behind")));
        events.try_filter(move |event| future::ready(filter.matches_event(event))).boxed()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        contract::{EventKind, Reason},
        testing::key,
    };

    fn event(function: &str) -> Event {
        Event::new(EventKind::Started, Reason::new("first_call", "first call")).of(&key(function), Some("pod"))
    }

    #[test]
    fn only_the_newest_are_kept_and_pages_go_back_in_time() {
        let mut events = EventLog::default();
        (0..MAX_EVENTS + 10).for_each(|number| _ = events.record(event(["f", "g"][number % 2])));
        let serials = |after| {
            let page = events.page(&Query { filter: Filter::function("default", "f"), size: 2, after });
            (page.rows.iter().map(|event| event.serial).collect::<Vec<_>>(), page.next)
        };
        assert_eq!(serials(None), (vec![10_009, 10_007], Some(10_007)));
        assert_eq!(serials(Some(15)), (vec![13, 11], None));
    }

    #[tokio::test]
    async fn a_slow_watcher_is_told_that_it_missed_some() {
        let mut events = EventLog::default();
        let mut watcher = events.watch(Filter::default());
        (0..=MAX_LAG).for_each(|_| _ = events.record(event("f")));
        assert!(watcher.next().await.unwrap().unwrap_err().to_string().contains("behind"));
    }
}
