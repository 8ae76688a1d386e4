//! What is done for one edit, and what is kept in memory, must not depend on the rest of the cluster.

use std::{future::pending, io};

use http::{Request, Response};
use kube::client::Body;
use parking_lot::Mutex;

use super::*;
use crate::{
    catalog::{Archive, LiteralError, StoredChanges, literals::LiteralCache, read_literal},
    fair::FairSemaphore,
};

/// The objects that the controllers are told of, each with whether it still exists.
fn reported(fixture: &mut Fixture) -> BTreeSet<(String, bool)> {
    let StoredChanges { functions, triggers, .. } = fixture.cache.take_stored_changes(&names(&[]));
    let functions = functions.into_iter().map(|(key, it)| (format!("Function {key}"), it.is_some()));
    functions.chain(triggers.into_iter().map(|(key, it)| (format!("HTTPTrigger {key}"), it.is_some()))).collect()
}

fn only(object: &str, exists: bool) -> BTreeSet<(String, bool)> {
    [(object.to_owned(), exists)].into()
}

#[test]
fn the_controllers_hear_only_of_what_an_edit_has_changed() {
    let with_trigger = |number| [tenant(&format!("n{number}")), vec![trigger(&format!("n{number}/f"), "/f")]].concat();
    let mut fixture = Fixture::started(&(0..20).flat_map(with_trigger).collect::<Vec<_>>());
    assert_eq!(reported(&mut fixture).len(), 40);

    fixture.put(&secret("n1/unrelated", "key: value"));
    assert_eq!(reported(&mut fixture), [].into());
    fixture.set("HTTPTrigger n2/f", "status.note", json!("new"));
    assert_eq!(reported(&mut fixture), only("HTTPTrigger n2/f", true));
    fixture.set("Package n3/f", "spec.deployment.literal", json!("Yg=="));
    assert_eq!(reported(&mut fixture), only("Function n3/f", true));
    let id = Kind::Function.id(fixture.view.functions["n4/f"].config.meta.key());
    fixture.update(Update::Changed(Observation::deleted(id)));
    assert_eq!(reported(&mut fixture), only("Function n4/f", false));
}

#[test]
fn the_controllers_hear_of_a_function_that_is_being_deleted_when_its_namespace_comes_and_goes() {
    let scope = Scope { namespaces: Namespaces::Matching("tenant".into()), ..Scope::default() };
    let mut fixture = Fixture::new(scope, &[function("a/f", "")]);
    fixture.list(|_| true);
    fixture.set("Function a/f", "metadata.deletionTimestamp", json!("2020-01-01T00:00:00Z"));
    assert_eq!(reported(&mut fixture), only("Function a/f", false));
    for is_selected in [true, false] {
        fixture.update(Update::Changed(Observation::Namespace { name: Namespace::new("a").unwrap(), is_selected }));
        assert_eq!(reported(&mut fixture), only("Function a/f", is_selected));
    }
}

#[tokio::test]
async fn a_dropped_literal_is_read_once_for_many_pods_and_only_if_it_is_the_same() {
    let mut fixture = Fixture::new(Scope::default(), &[]);
    let cache = LiteralCache::new(3);
    let [(first, first_document), (second, second_document)] =
        [("a/f", "b25l"), ("a/g", "dHdv")].map(|(name, text)| {
            let id = fixture.store(&literal_package(name, text));
            let (version, mut object) = read(&id, &fixture.stored[&id]);
            super::super::literal::move_to_cache(&id, &version, &mut object, &cache);
            let Object::Package(crate::catalog::objects::Package::Ready(content)) = object else {
                panic!("{object:?}")
            };
            let Archive::Stored(literal) = content.archive else { panic!("{content:?}") };
            (literal, fixture.stored[&id].clone())
        });
    let mut answers =
        [json!([first_document]), json!([first_document]), json!([]), json!([second_document])].into_iter();
    let server = tower::service_fn(move |_: Request<Body>| {
        let list = json!({"metadata": {}, "items": answers.next().unwrap()});
        ready(io::Result::Ok(Response::new(Body::from(list.to_string().into_bytes()))))
    });
    let client = kube::Client::new(server, "default");
    let calls = FairSemaphore::new(8);
    let read = async |literal| read_literal(&client, &calls, literal).await;

    assert_eq!(read(&second).await.unwrap(), "two");
    for bytes in futures_util::future::join_all([read(&first), read(&first), read(&first)]).await {
        assert_eq!(bytes.unwrap(), "one");
    }
    for _ in ["other content", "deleted"] {
        assert!(matches!(read(&second).await, Err(LiteralError::Replaced(_))));
    }
    assert_eq!(read(&second).await.unwrap(), "two");
}

#[tokio::test]
async fn a_long_list_of_namespaces_is_listed_a_few_at_a_time() {
    let lists = Arc::new(Mutex::new((0, 0)));
    let counted = lists.clone();
    let server = tower::service_fn(move |request: Request<Body>| {
        let lists = counted.clone();
        async move {
            if request.uri().to_string().contains("watch=true") {
                pending::<()>().await;
            }
            lists.lock().0 += 1;
            tokio::task::yield_now().await;
            let (running, most) = &mut *lists.lock();
            *most = (*most).max(*running);
            *running -= 1;
            let list = json!({"metadata": {"resourceVersion": "1"}, "items": []});
            io::Result::Ok(Response::new(Body::from(list.to_string().into_bytes())))
        }
    });
    let listed = (0..50).map(|number| Namespace::new(format!("n{number}")).unwrap()).collect();
    let scope = Scope { namespaces: Namespaces::Listed(listed), ..Scope::default() };
    let (mut batches, _) =
        crate::catalog::watch_cluster(kube::Client::new(server, "default"), scope, Namespace::new("fission").unwrap());
    assert_eq!(batches.recv().await.unwrap(), [Change::UnlistedNamespaces(names(&[]))]);
    assert!((2..=8).contains(&lists.lock().1), "{lists:?}");
}
