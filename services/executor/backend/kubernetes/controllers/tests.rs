//! The controllers against a server that records their writes.

use std::{future::ready, sync::Arc};

use http::{Method, Request, Response};
use http_body_util::BodyExt;
use kube::client::Body;
use parking_lot::Mutex;
use serde_json::Value;
use tower::BoxError;

use super::*;
use crate::{
    catalog::{Function, NoCode, StoredMetadata, StoredObject},
    contract::{Generation, Key, Name, ResourceVersion, Trigger, TriggerPath, Uid},
    testing,
};

fn key(text: &str) -> Key {
    let (namespace, name) = text.split_once('/').unwrap();
    Key::new(namespace, name).unwrap()
}

fn stored<T>(name: &str, served: T) -> (Key, Option<StoredObject<T>>) {
    let record = StoredMetadata {
        key: key(name),
        uid: Uid::new(name).unwrap(),
        resource_version: ResourceVersion::new("1").unwrap(),
        generation: Generation::new(1).unwrap(),
        deleted_at: None,
        finalizers: Vec::new(),
        conditions: Vec::new(),
        ingress: None,
        route_config: None,
        load_request: None,
    };
    (key(name), Some(StoredObject { record: record.into(), served: Some(served.into()), problem: None }))
}

fn function(name: &str) -> (Key, Option<StoredObject<Function>>) {
    let config = testing::config("f", 1, testing::limits(1, 1));
    stored(
        name,
        Function {
            config,
            code: Err(NoCode::Container),
            scaling: None,
            pod_policy: Default::default(),
            versioning: None,
            async_settings: None,
        },
    )
}

/// It calls the function of its own name.
fn trigger(name: &str, path: &str) -> (Key, Option<StoredObject<Trigger>>) {
    let trigger = Trigger {
        key: key(name),
        created: 0,
        host: String::new(),
        path: TriggerPath::Whole(path.into()),
        methods: [Method::GET].into(),
        functions: [(Name::new(key(name).name.as_str()).unwrap(), 1)].into(),
        cors: None,
        is_async: false,
    };
    stored(name, trigger)
}

fn functions(functions: impl IntoIterator<Item = (Key, Option<StoredObject<Function>>)>) -> StoredChanges {
    StoredChanges { functions: functions.into_iter().collect(), ..StoredChanges::default() }
}

fn triggers(triggers: impl IntoIterator<Item = (Key, Option<StoredObject<Trigger>>)>) -> StoredChanges {
    StoredChanges { triggers: triggers.into_iter().collect(), ..StoredChanges::default() }
}

/// Each write as `namespace/name reason`, or as `refused` while `is_away`.
#[derive(Default)]
struct Server {
    writes: Vec<String>,
    is_away: bool,
}

fn controllers() -> (Controllers, Arc<Mutex<Server>>) {
    let server = Arc::<Mutex<Server>>::default();
    let shared = server.clone();
    let service = tower::service_fn(move |request: Request<Body>| {
        let (head, body) = request.into_parts();
        let body = futures_util::FutureExt::now_or_never(body.collect()).unwrap().unwrap().to_bytes();
        let mut server = shared.lock();
        if server.is_away {
            server.writes.push("refused".into());
            return ready(Err(BoxError::from("the API server is away")));
        }
        let path: Vec<_> = head.uri.path().split('/').collect();
        let change: Value = serde_json::from_slice(&body).unwrap();
        let reason = change["status"]["conditions"][0]["reason"].as_str().unwrap();
        server.writes.push(format!("{}/{} {reason}", path[5], path[7]));
        ready(Ok(Response::new(Body::from(body))))
    });
    (Controllers::new(Client::new(service, "default"), None, true), server)
}

async fn settle(controllers: &mut Controllers, server: &Mutex<Server>, changes: StoredChanges) -> Vec<String> {
    controllers.apply(changes);
    while controllers.run_pass().await {}
    std::mem::take(&mut server.lock().writes)
}

#[test]
fn an_edit_affects_only_its_object_the_triggers_that_name_it_and_their_rivals() {
    let mut objects = Objects::default();
    let names: Vec<_> = (0..1_000).map(|number| format!("a/f{number}")).collect();
    objects.apply(functions(names.iter().map(|name| function(name))));
    objects.apply(triggers(names.iter().map(|name| trigger(name, name))));
    let mut affected = |changes| {
        let affected = objects.apply(changes);
        [affected.functions, affected.triggers]
            .map(|keys| keys.iter().map(Key::to_string).collect::<Vec<_>>().join(" "))
    };
    assert_eq!(affected(functions([function("a/f1")])), ["a/f1", ""]);
    assert_eq!(affected(triggers([trigger("a/f1", "a/f2")])), ["", "a/f1 a/f2"]);
    assert_eq!(affected(triggers([trigger("a/f1", "a/f2")])), ["", "a/f1"]);
    assert_eq!(affected(functions([(key("a/f1"), None)])), ["a/f1", "a/f1 a/f2"]);
    assert_eq!(affected(triggers([(key("a/f1"), None)])), ["", "a/f1"]);
    assert_eq!(affected(functions([function("a/f1")])), ["a/f1", ""]);
}

#[tokio::test]
async fn a_route_passes_to_the_rival_when_the_winners_function_goes() {
    let (mut controllers, server) = controllers();
    let mut settle = async |changes| settle(&mut controllers, &server, changes).await;
    settle(functions([function("a/f"), function("b/f")])).await;
    let both = triggers([trigger("b/f", "/{y}"), trigger("a/f", "/{x}")]);
    assert_eq!(settle(both).await, ["a/f RouteAdmitted", "b/f RouteConflict"]);
    assert_eq!(settle(functions([(key("a/f"), None)])).await, ["a/f FunctionNotFound", "b/f RouteAdmitted"]);
}

#[tokio::test]
async fn a_namespace_gets_its_conditions_once_it_is_listed() {
    let (mut controllers, server) = controllers();
    let unlisted = StoredChanges { unlisted: [key("a/f").namespace].into(), ..functions([function("a/f")]) };
    assert_eq!(settle(&mut controllers, &server, unlisted).await, [""; 0]);
    assert_eq!(settle(&mut controllers, &server, StoredChanges::default()).await, ["a/f Available"]);
}

#[tokio::test]
async fn an_outage_costs_one_call_a_pass_and_afterwards_namespaces_take_turns_with_no_delay() {
    let (mut controllers, server) = controllers();
    server.lock().is_away = true;
    let many = (0..30).map(|number| function(&format!("a/f{number}"))).chain([function("b/f")]);
    assert_eq!(settle(&mut controllers, &server, functions(many)).await, ["refused"]);
    for _ in 0..10 {
        assert_eq!(settle(&mut controllers, &server, StoredChanges::default()).await, ["refused"]);
    }
    server.lock().is_away = false;
    let writes = settle(&mut controllers, &server, StoredChanges::default()).await;
    assert_eq!(writes.len(), 31);
    assert!(writes[..2].contains(&"b/f Available".to_owned()), "{writes:?}");
}
