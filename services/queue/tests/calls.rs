use std::{num::NonZeroU32, path::Path, time::Duration};

use futures_util::{FutureExt, StreamExt};
use http::StatusCode;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::{catalog, request};
use crate::{
    contract::{
        AttemptId, AttemptResult, DeadLetterFilter, Enqueue, Error, FromDeliverer, InvocationId, InvocationState, Name,
        OpenDelivery, RouterId, ToDeliverer,
        server::{Call, DeliveryGuard, QueueApi},
    },
    queue::{Location, Queue, Settings},
    testing::key,
};

const DAY: Duration = Duration::from_hours(24);

pub(super) fn settings(folder: &Path) -> Settings {
    Settings {
        location: Location::Sqlite(folder.join("a b?#%/queue.db")),
        max_bytes: 1 << 20,
        concurrency: NonZeroU32::MAX,
        result_ttl: DAY,
        dead_letter_ttl: DAY,
        has_failover: true,
    }
}

pub(super) fn start(settings: Settings) -> (Queue, AbortOnDropHandle<std::convert::Infallible>) {
    let queue = Queue::new(Some(settings), catalog());
    (queue.clone(), AbortOnDropHandle::new(tokio::spawn(queue.run())))
}

pub(super) async fn until(mut holds: impl AsyncFnMut() -> bool) {
    let polling = async {
        while !holds().await {
            sleep(Duration::from_millis(5)).await;
        }
    };
    timeout(Duration::from_secs(30), polling).await.unwrap();
}

fn call(function: &str, bytes: usize) -> Enqueue {
    let request = request(vec![0; bytes].into());
    Enqueue { id: InvocationId::generate(), function: key(function), request, dedup_key: None }
}

struct Stream(Call<dyn DeliveryGuard, Result<ToDeliverer, Error>>);

impl Stream {
    fn open(queue: &Queue) -> Self {
        Self(queue.deliver(OpenDelivery::New(RouterId::new("router").unwrap())).unwrap())
    }

    async fn next(&mut self) -> ToDeliverer {
        timeout(Duration::from_secs(30), self.0.messages.next()).await.unwrap().unwrap().unwrap()
    }

    /// An offer is made as the stream opens, if there is one to make.
    fn offer(&mut self) -> Option<String> {
        let ToDeliverer::Offer(function) = self.0.messages.next().now_or_never()??.unwrap() else { panic!("no offer") };
        Some(function.name.to_string())
    }

    async fn take(queue: &Queue) -> (Self, AttemptId) {
        let mut stream = Self::open(queue);
        assert!(matches!(stream.next().await, ToDeliverer::Offer(_)));
        stream.0.guard.on_message(FromDeliverer::Take);
        let ToDeliverer::Delivery(attempt, _) = stream.next().await else { panic!("no delivery") };
        (stream, attempt)
    }

    async fn answer(mut self, status: StatusCode, bytes: usize) {
        let result = AttemptResult { body: vec![0; bytes].into(), ..AttemptResult::without_body(status) };
        self.0.guard.on_message(FromDeliverer::Result(result));
        assert_eq!(self.next().await, ToDeliverer::Recorded);
    }
}

#[tokio::test]
async fn functions_take_turns_and_get_no_more_offers_than_they_have_calls_or_slots() {
    let folder = tempfile::tempdir().unwrap();
    let (queue, _writer) = start(settings(folder.path()));
    queue.enqueue(call("f", 0)).await.unwrap();
    let mut streams = [(); 2].map(|()| Stream::open(&queue));
    assert_eq!(streams.each_mut().map(Stream::offer), [Some("f".into()), None]);
    drop(streams);

    for function in ["f", "f", "f", "g", "g"] {
        queue.enqueue(call(function, 0)).await.unwrap();
    }
    let mut streams = [(); 4].map(|()| Stream::open(&queue));
    let offers = streams.each_mut().map(Stream::offer);
    assert_eq!(offers.each_ref().map(Option::as_deref), [Some("f"), Some("g"), Some("f"), None]);
}

#[tokio::test]
async fn a_call_is_back_when_its_stream_ends_and_dies_when_the_last_one_does() {
    let folder = tempfile::tempdir().unwrap();
    let (queue, _writer) = start(settings(folder.path()));
    let id = queue.enqueue(call("f", 0)).await.unwrap();

    // The router never got this one, so it is no attempt.
    let mut unsent = Stream::open(&queue);
    assert!(unsent.offer().is_some());
    unsent.0.guard.on_message(FromDeliverer::Take);
    drop(unsent);

    for number in 1..=3 {
        assert_eq!(Stream::take(&queue).await.1, AttemptId { id, number });
    }
    until(async || queue.invocation(id).await.unwrap().state == InvocationState::Dead).await;
    assert_eq!(queue.invocation(id).await.unwrap().reason.unwrap(), "retries exhausted (lease expired)");
}

#[tokio::test]
async fn the_next_leader_takes_the_result_of_an_attempt_that_it_did_not_hand_out() {
    let folder = tempfile::tempdir().unwrap();
    let (first, writer) = start(settings(folder.path()));
    let id = first.enqueue(call("f", 0)).await.unwrap();
    let (_stream, attempt) = Stream::take(&first).await;

    let (second, _writer) = start(settings(folder.path()));
    until(async || second.status().store.unwrap().error.is_some_and(|error| error.contains("another Tapline"))).await;
    drop(writer);
    until(async || second.status().queues.first().is_some_and(|queue| queue.running == 1)).await;
    assert_eq!(Stream::open(&second).offer(), None);
    Stream(second.deliver(OpenDelivery::Resume(attempt)).unwrap()).answer(StatusCode::OK, 0).await;
    let stored = second.invocation(id).await.unwrap();
    assert_eq!((stored.state, stored.attempts), (InvocationState::Succeeded, 1));
}

#[tokio::test]
async fn a_repeated_id_or_dedup_key_stores_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let (queue, _writer) = start(settings(folder.path()));
    let keyed = |function| Enqueue { dedup_key: Some(b"\0key".into()), ..call(function, 0) };
    let first = queue.enqueue(keyed("f")).await.unwrap();
    assert_eq!(queue.enqueue(keyed("f")).await, Ok(first));
    assert_eq!(queue.enqueue(Enqueue { id: first, ..call("f", 0) }).await, Ok(first));
    assert_eq!(queue.status().queues[0].waiting, 1);

    let (stream, _) = Stream::take(&queue).await;
    assert_eq!(queue.enqueue(keyed("f")).await, Ok(first));
    assert_ne!(queue.enqueue(keyed("g")).await.unwrap(), first);
    stream.answer(StatusCode::OK, 0).await;
    assert_ne!(queue.enqueue(keyed("f")).await.unwrap(), first);
}

#[tokio::test]
async fn one_function_fills_half_of_the_store_and_old_results_make_way() {
    let folder = tempfile::tempdir().unwrap();
    let (queue, _writer) = start(settings(folder.path()));
    let mut ids = Vec::new();
    while let Ok(id) = queue.enqueue(call("f", 100 << 10)).await {
        ids.push(id);
    }
    assert_eq!(ids.len(), 5);
    assert!(matches!(queue.enqueue(call("f", 100 << 10)).await, Err(Error::LimitReached(_))));

    for _ in &ids {
        Stream::take(&queue).await.0.answer(StatusCode::OK, 100 << 10).await;
    }
    assert_eq!(queue.status().store.unwrap().bytes, 0);
    until(async || queue.invocation(ids[2]).await.is_err()).await;
    assert_eq!(queue.invocation(ids[3]).await.unwrap().result.unwrap().body.len(), 100 << 10);
    while queue.enqueue(call("f", 100 << 10)).await.is_ok() {}
    queue.enqueue(call("g", 100 << 10)).await.unwrap();
}

#[tokio::test]
async fn calls_results_and_dead_letters_expire() {
    let folder = tempfile::tempdir().unwrap();
    let settings = settings(folder.path());
    let (queue, _writer) = start(Settings { result_ttl: Duration::ZERO, dead_letter_ttl: Duration::ZERO, ..settings });
    let succeeds = queue.enqueue(call("f", 0)).await.unwrap();
    Stream::take(&queue).await.0.answer(StatusCode::OK, 0).await;
    let expires = queue.enqueue(call("brief", 0)).await.unwrap();
    for id in [succeeds, expires] {
        until(async || matches!(queue.invocation(id).await, Err(Error::NotFound(_)))).await;
    }
    assert_eq!(queue.0.state.lock().backlogs.of[&key("brief")].totals.died, 1);
}

#[tokio::test]
async fn dead_letters_are_filtered_before_they_are_paged() {
    let folder = tempfile::tempdir().unwrap();
    let (queue, _writer) = start(settings(folder.path()));
    let mut of_g = Vec::new();
    for function in ["f", "g", "f", "g", "g"] {
        let id = queue.enqueue(call(function, 0)).await.unwrap();
        of_g.extend((function == "g").then_some(id));
        Stream::take(&queue).await.0.answer(StatusCode::GONE, 0).await;
    }
    of_g.sort();
    let filter = DeadLetterFilter { name: Some(Name::new("g").unwrap()), ..DeadLetterFilter::default() };
    let page =
        async |after| Vec::from_iter(queue.dead_letters(&filter, 2, after).await.unwrap().iter().map(|it| it.id));
    assert_eq!(page(None).await, of_g[..2]);
    assert_eq!(page(Some(of_g[1])).await, of_g[2..]);

    assert_eq!(queue.redrive(filter.clone()).await, Ok(3));
    assert_eq!(queue.purge(DeadLetterFilter::default()).await, Ok(2));
    let counts = Vec::from_iter(queue.status().queues.iter().map(|queue| (queue.waiting, queue.dead_letters)));
    assert_eq!(counts, [(0, 0), (3, 0)]);
}
