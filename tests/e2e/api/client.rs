//! The public client, against a real executor.

use std::time::Duration;

use futures_util::{StreamExt, stream::FuturesUnordered};
use tapline::contract::{Client, Error, FunctionMeta, Lease, LeaseState, Name, ResourceVersion, Uid};

use crate::harness::{Call, Fixture, Function, Service, with_timeout, within};

#[allow(dead_code, reason = "its main is not called here")]
#[path = "../../../examples/lease.rs"]
mod example;

async fn serve(fixture: &Fixture, function: &Function) -> (Service, Client, FunctionMeta) {
    fixture.specs.apply(function);
    let executor = fixture.executor(&[]).await;
    let client = executor.client().await;
    let meta = client.function(&function.namespace, &function.name).await.unwrap();
    (executor, client, meta)
}

async fn lease(client: &Client, meta: &FunctionMeta) -> Result<Lease, Error> {
    with_timeout("a lease", client.lease(meta)).await
}

#[tokio::test]
async fn dropping_a_lease_hands_its_slot_to_the_next_in_line() {
    let fixture = Fixture::new();
    let (executor, client, meta) = serve(&fixture, &Function::one_slot("f")).await;
    let first = lease(&client, &meta).await.unwrap();
    let pod = Call::new(first.address(), "GET", "/").await.seen().pod;
    assert!(first.is_cold_start());

    let (second, ()) = tokio::join!(lease(&client, &meta), async {
        executor.until_function("f", "a waiter", |listed| listed.waiters == 1).await;
        drop(first);
    });
    let second = second.unwrap();
    assert!(!second.is_cold_start());
    assert_eq!(Call::new(second.address(), "GET", "/").await.seen().pod, pod);

    with_timeout("the release", second.release()).await;
    assert_eq!(client.leases().await.unwrap(), []);
}

#[tokio::test]
async fn a_holder_that_panics_gives_its_slot_back() {
    let fixture = Fixture::new();
    let (_executor, client, meta) = serve(&fixture, &Function::one_slot("f")).await;
    let held = lease(&client, &meta).await.unwrap();
    let pod = held.pod().to_owned();
    let holder = tokio::spawn(async move { panic!("while holding {}", held.id()) });
    assert!(holder.await.is_err_and(|error| error.is_panic()));
    assert_eq!(lease(&client, &meta).await.unwrap().pod(), pod);
}

#[tokio::test]
async fn giving_up_on_a_lease_leaves_the_queue() {
    let fixture = Fixture::new();
    let (executor, client, meta) = serve(&fixture, &Function::one_slot("f")).await;
    let held = lease(&client, &meta).await.unwrap();
    tokio::select! {
        second = client.lease(&meta) => panic!("the only slot was lent twice: {second:?}"),
        () = executor.until_function("f", "a waiter", |listed| listed.waiters == 1) => {}
    }
    executor.until_function("f", "no waiter", |listed| listed.waiters == 0).await;
    with_timeout("the release", held.release()).await;
    assert_eq!(client.leases().await.unwrap(), []);
}

#[tokio::test]
async fn the_queue_has_a_limit() {
    let fixture = Fixture::new();
    let (executor, client, meta) = serve(&fixture, &Function::one_slot("f")).await;
    let _held = lease(&client, &meta).await.unwrap();
    let mut crowd: FuturesUnordered<_> = (0..10_001).map(|_| client.lease(&meta)).collect();
    let refusal = within(Duration::from_mins(3), "a refusal", crowd.next()).await;
    assert_eq!(refusal.unwrap().unwrap_err(), Error::QueueFull);
    assert_eq!(executor.function("f").await.waiters, 10_000);
}

#[tokio::test]
async fn an_update_recalls_the_lease_and_makes_the_old_meta_stale() {
    let fixture = Fixture::new();
    let (_executor, client, old) = serve(&fixture, &Function::one_slot("f")).await;
    let mut held = lease(&client, &old).await.unwrap();
    fixture.specs.apply(&Function::one_slot("f").with("functionTimeout", 90));
    with_timeout("the recall", held.recalled()).await;

    let Err(Error::Stale(current)) = lease(&client, &old).await else { panic!("the old meta was not stale") };
    assert_eq!(current.generation().get(), old.generation().get() + 1);
    assert_ne!(lease(&client, &current).await.unwrap().pod(), held.pod());
}

#[tokio::test]
async fn name_and_uid_must_match_but_resource_version_need_not() {
    let fixture = Fixture::new();
    let (_executor, client, meta) = serve(&fixture, &Function::one_slot("f")).await;
    let lease_as = async |name: &str, uid: &str, version: &str| {
        let name = Name::new(name)?;
        let uid = Uid::new(uid)?;
        let version = ResourceVersion::new(version)?;
        lease(&client, &FunctionMeta::new(meta.namespace().clone(), name, uid, version, meta.generation())).await
    };
    let uid = meta.uid().as_str();
    let version = meta.resource_version().as_str();
    assert!(matches!(client.function("default", "nobody").await, Err(Error::NotFound(_))));
    assert!(matches!(lease_as("nobody", uid, version).await, Err(Error::NotFound(_))));
    assert_eq!(lease_as("f", "another", version).await.unwrap_err(), Error::Stale(Box::new(meta.clone())));
    assert_eq!(fixture.probe.pods("f"), []);
    assert_eq!(lease_as("f", uid, "outdated").await.unwrap().function(), &meta);
}

#[tokio::test]
async fn a_failed_load_is_refused_with_its_cause() {
    let fixture = Fixture::new();
    let (_executor, client, meta) =
        serve(&fixture, &Function::one_slot("f").code("load_error", "no such handler")).await;
    let error = lease(&client, &meta).await.unwrap_err();
    assert!(matches!(&error, Error::LoadFailed(cause) if cause.contains("no such handler")), "{error:?}");
}

#[tokio::test]
async fn the_listing_tells_busy_leases_from_kept_ones() {
    let fixture = Fixture::new();
    let kept = fixture.specs.apply(&Function::new("kept"));
    let (executor, client, meta) = serve(&fixture, &Function::one_slot("f")).await;
    let router = executor.add_router(&[]).await;
    for _ in 0..3 {
        router.call(&kept).await;
    }
    let held = lease(&client, &meta).await.unwrap();

    executor.until_function("kept", "three requests", |listed| listed.requests == 3).await;
    let leases = client.leases().await.unwrap();
    let [busy, idle] = &leases[..] else { panic!("{leases:#?}") };
    assert_eq!((busy.lease_id.as_str(), busy.pod.as_str(), busy.address), (held.id(), held.pod(), held.address()));
    assert_eq!((&busy.function, busy.state), (&meta, LeaseState::Busy));
    assert_eq!((idle.function.name().as_str(), idle.state, idle.requests), ("kept", LeaseState::Idle, 3));
}

#[tokio::test]
async fn a_listing_longer_than_a_page_is_complete_and_in_order() {
    let fixture = Fixture::new();
    let names: Vec<_> = (0..520).map(|number| format!("f{number:03}")).collect();
    let objects: Vec<_> = names.iter().rev().map(|name| Function::new(name).function_object()).collect();
    fixture.specs.write_objects("many", &objects);
    let executor = fixture.executor(&[]).await;
    let listed = executor.client().await.functions().await.unwrap();
    assert_eq!(listed.iter().map(|function| function.meta.name().as_str()).collect::<Vec<_>>(), names);
}

#[tokio::test]
async fn the_example_calls_a_function_and_leaves_no_lease() {
    let fixture = Fixture::new();
    let function = Function::one_slot("f").environment("python").source("def main():\n    return 'by lease'\n");
    let (executor, ..) = serve(&fixture, &function).await;
    let answer = with_timeout("the example", example::call(&executor.grpc_url(), "default", "f")).await;
    assert_eq!(answer.unwrap(), "by lease");
    executor.until_function("f", "its pod and no lease", |listed| (listed.pods, listed.leases) == (1, 0)).await;
}
