//! What has happened lately, for listings and for those who watch.

use std::collections::VecDeque;

use futures_util::{StreamExt, TryStreamExt, future, stream::BoxStream};
use tokio::sync::broadcast;
use tokio_stream::wrappers::BroadcastStream;

use crate::contract::{Error, Event, EventQuery, Filter};

const KEPT: usize = 10_000;
/// A watcher that falls further behind is cut off.
const MAX_LAG: usize = 1024;
/// A traceback in each kept event would add up.
const MAX_ERROR_BYTES: usize = 2000;

pub(super) struct Events {
    recent: VecDeque<Event>,
    live: broadcast::Sender<Event>,
}

impl Default for Events {
    fn default() -> Self {
        Self { recent: VecDeque::new(), live: broadcast::Sender::new(MAX_LAG) }
    }
}

impl Events {
    pub fn record(&mut self, mut event: Event) {
        event.serial = self.recent.back().map_or(1, |last| last.serial + 1);
        event.error = event
            .error
            .map(|error| error[error.ceil_char_boundary(error.len().saturating_sub(MAX_ERROR_BYTES))..].into());
        if self.recent.len() == KEPT {
            self.recent.pop_front();
        }
        if self.live.receiver_count() > 0 {
            let _ = self.live.send(event.clone());
        }
        self.recent.push_back(event);
    }

    /// Also says whether more follow.
    pub fn page(&self, EventQuery { filter, size, before }: &EventQuery) -> (Vec<Event>, bool) {
        let earlier = self.recent.iter().rev().skip_while(|event| before.is_some_and(|before| event.serial >= before));
        let mut matching = earlier.filter(|event| filter.admits_event(event));
        (matching.by_ref().take(*size).cloned().collect(), matching.next().is_some())
    }

    pub fn watch(&self, filter: Filter) -> BoxStream<'static, Result<Event, Error>> {
        let events = BroadcastStream::new(self.live.subscribe());
        let events = events.map_err(|_| Error::Unreachable(format!("the watcher fell {MAX_LAG} events behind")));
        events.try_filter(move |event| future::ready(filter.admits_event(event))).boxed()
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
        let mut events = Events::default();
        (0..KEPT + 10).for_each(|number| events.record(event(["f", "g"][number % 2])));
        let serials = |before| {
            let (page, has_more) =
                events.page(&EventQuery { filter: Filter::function("default", "f"), size: 2, before });
            (page.iter().map(|event| event.serial).collect::<Vec<_>>(), has_more)
        };
        assert_eq!(serials(None), (vec![10_009, 10_007], true));
        assert_eq!(serials(Some(15)), (vec![13, 11], false));
    }

    #[tokio::test]
    async fn a_slow_watcher_is_told_that_it_missed_some() {
        let mut events = Events::default();
        let mut watcher = events.watch(Filter::default());
        (0..=MAX_LAG).for_each(|_| events.record(event("f")));
        assert!(watcher.next().await.unwrap().unwrap_err().to_string().contains("behind"));
    }
}
