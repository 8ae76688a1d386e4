//! Cancels many acquires on the connection of a lease, which must survive. h2 has several flood guards that close
//! a whole connection, and that would end every lease on it.

use std::time::Instant;

use bytes::{BufMut, Bytes};
use futures_util::FutureExt;
use h2::{
    Reason, SendStream,
    client::{ResponseFuture, SendRequest},
};
use prost::encoding::{bytes as bytes_field, int64, string};
use tapline::contract::FunctionMeta;
use tokio::{net::TcpStream, task::yield_now};

use super::{
    print_elapsed,
    resource_usage::{ResourceUsage, heap_kib},
};
use crate::harness::{Call, Fixture, Function, Service, until, with_timeout};

/// Far more than the 20 early resets that h2 allows, but few enough that a ping behind them is answered in time.
const BATCH: u64 = 200;
/// How much the heap may grow after the first batches. It is 84 bytes for each of 100,000 acquires.
const GROWTH_KIB: u64 = 8 << 10;

async fn serve() -> (Fixture, Service, FunctionMeta) {
    let fixture = Fixture::new();
    fixture.specs.apply(&Function::one_slot("f"));
    let executor = fixture.executor(&[]).await;
    let meta = executor.function("f").await.meta;
    (fixture, executor, meta)
}

async fn acquires(executor: &Service) -> u64 {
    executor.counter("tapline_lease_streams_total", "f").await
}

/// Runs the batches, which must leave nothing behind but the one lease.
async fn flood(executor: &Service, count: u64, mut batch: impl AsyncFnMut(u64)) {
    let held = executor.client().await.leases().await.unwrap().remove(0).lease_id;
    let usage = ResourceUsage::when_stable(executor).await;
    let began = Instant::now();
    let mut heap = 0;
    for number in 0..count / BATCH {
        batch(number).await;
        if number == 3 {
            heap = heap_kib(executor);
        }
    }
    executor.until_function("f", "no waiter", |listed| listed.waiters == 0).await;
    print_elapsed(&format!("{count} cancels, heap from {heap} to {} KiB", heap_kib(executor)), began);
    usage.until_restored(executor).await;
    assert!(heap_kib(executor) <= heap + GROWTH_KIB);
    let leases = executor.client().await.leases().await.unwrap();
    assert_eq!(leases.iter().map(|lease| &lease.lease_id).collect::<Vec<_>>(), [&held]);
}

async fn withdraw(count: u64) {
    let (fixture, executor, meta) = serve().await;
    let client = executor.client().await;
    let mut held = with_timeout("a lease", client.lease(&meta)).await.unwrap();
    flood(&executor, count, async |number| {
        let mut waiting: Vec<_> = (0..BATCH).map(|_| Box::pin(client.lease(&meta))).collect();
        assert!(waiting.iter_mut().all(|acquire| acquire.now_or_never().is_none()));
        // Half are dropped before they are sent, and half once they are in the queue.
        waiting.truncate(waiting.len() / 2);
        until("the batch to arrive", async || acquires(&executor).await > (number + 1) * BATCH).await;
    })
    .await;

    assert_eq!(held.recalled().now_or_never(), None);
    let pod = Call::new(held.address(), "GET", "/").await.seen().pod;
    drop(held);
    with_timeout("the next lease", client.lease(&meta)).await.unwrap().release().await;
    assert_eq!(fixture.probe.pods("f"), [pod]);
}

/// A `LeaseRequest` in its gRPC frame.
fn acquire_frame(meta: &FunctionMeta) -> Bytes {
    let mut message = Vec::new();
    let texts =
        [meta.namespace().as_str(), meta.name().as_str(), meta.uid().as_str(), meta.resource_version().as_str()];
    for (field, text) in (1..).zip(texts) {
        string::encode(field, &text.to_owned(), &mut message);
    }
    int64::encode(5, &meta.generation().get(), &mut message);
    for _wrapper in ["Acquire", "LeaseRequest"] {
        bytes_field::encode(1, &std::mem::take(&mut message), &mut message);
    }
    let mut frame = vec![0];
    frame.put_u32(message.len().try_into().unwrap());
    [frame, message].concat().into()
}

async fn open(connection: &SendRequest<Bytes>, frame: &Bytes) -> (ResponseFuture, SendStream<Bytes>) {
    let request = http::Request::post("http://executor/tapline.v1.Executor/Lease");
    let request = request.header("content-type", "application/grpc").header("te", "trailers").body(()).unwrap();
    let mut connection = connection.clone().ready().await.expect("the connection to live");
    let (response, mut requests) = connection.send_request(request, false).unwrap();
    requests.send_data(frame.clone(), false).unwrap();
    (response, requests)
}

async fn reset(count: u64) {
    let (fixture, executor, meta) = serve().await;
    let socket = TcpStream::connect(executor.grpc_address()).await.unwrap();
    socket.set_nodelay(true).unwrap();
    // The server's limit on resets is under test, so the client's is turned off.
    let handshake = h2::client::Builder::new().max_local_error_reset_streams(None).handshake(socket);
    let (connection, driver) = handshake.await.unwrap();
    let frame = acquire_frame(&meta);
    tokio::spawn(driver);
    let (response, mut held) = open(&connection, &frame).await;
    let mut grants = response.await.unwrap().into_body();
    with_timeout("a grant", grants.data()).await.unwrap().unwrap();

    flood(&executor, count, async |_| {
        let mut streams = Vec::new();
        for _ in 0..BATCH {
            streams.push(open(&connection, &frame).await);
        }
        yield_now().await;
        // Half are reset right after their acquire is sent, and half once they are in the queue.
        for (_, mut requests) in streams.split_off(streams.len() / 2) {
            requests.send_reset(Reason::CANCEL);
        }
        for (response, mut requests) in streams {
            let _response = with_timeout("a place in the queue", response).await.expect("the connection to live");
            requests.send_reset(Reason::CANCEL);
        }
    })
    .await;

    assert!(acquires(&executor).await > count / 2);
    assert!(grants.data().now_or_never().is_none(), "the held lease was recalled or ended");
    let (response, _next) = open(&connection, &frame).await;
    held.send_reset(Reason::CANCEL);
    with_timeout("the next grant", response.await.unwrap().into_body().data()).await.unwrap().unwrap();
    assert_eq!(fixture.probe.pods("f").len(), 1);
}

#[tokio::test]
async fn a_lease_outlives_4_000_withdrawn_acquires() {
    withdraw(4_000).await;
}

#[tokio::test]
async fn a_lease_outlives_4_000_reset_acquires() {
    reset(4_000).await;
}

#[tokio::test]
#[ignore = "takes about a minute"]
async fn a_lease_outlives_100_000_withdrawn_acquires() {
    withdraw(100_000).await;
}

#[tokio::test]
#[ignore = "takes about a minute"]
async fn a_lease_outlives_100_000_reset_acquires() {
    reset(100_000).await;
}
