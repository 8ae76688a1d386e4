//! What is served, and when.

use super::*;

fn two_tenants(namespaces: Namespaces, shared: &[&str]) -> Fixture {
    Fixture::new(Scope { namespaces, shared: names(shared), ..Scope::default() }, &[tenant("a"), tenant("b")].concat())
}

fn secrets_in(namespace: &str) -> Source {
    Source::Objects(Kind::Secret, Namespace::new(namespace).ok())
}

#[test]
fn the_first_batch_waits_for_every_kind_even_if_one_is_refused_cluster_wide() {
    let mut fixture = two_tenants(Namespaces::All, &[]);
    let secrets = Source::Objects(Kind::Secret, None);
    assert_eq!(fixture.list(|source| *source != secrets), []);
    assert_eq!(fixture.update(Update::Forbidden(secrets.clone())), []);
    assert_eq!(fixture.list(|source| *source == secrets).last(), Some(&Change::UnlistedNamespaces(names(&[]))));
    assert_eq!(fixture.view.working(), ["a/f", "b/f"]);
}

#[test]
fn an_empty_cluster_has_a_first_batch() {
    assert_eq!(Fixture::new(Scope::default(), &[]).list(|_| true), [Change::UnlistedNamespaces(names(&[]))]);
}

#[test]
fn a_forbidden_namespace_is_unread_until_it_is_listed() {
    let mut fixture = two_tenants(Namespaces::Listed(names(&["a", "b"])), &[]);
    assert_eq!(fixture.list(|source| *source != secrets_in("b")), []);
    fixture.update(Update::Forbidden(secrets_in("b")));
    assert_eq!((fixture.view.working(), fixture.view.functions.len()), (vec!["a/f"], 1));
    assert_eq!(fixture.view.unlisted, Some(names(&["b"])));

    fixture.list(|source| *source == secrets_in("b"));
    assert_eq!((fixture.view.working(), &fixture.view.unlisted), (vec!["a/f", "b/f"], &Some(names(&[]))));
    assert_eq!(fixture.update(Update::Forbidden(secrets_in("b"))), []);
}

#[test]
fn a_new_list_removes_what_it_lacks_and_nothing_else() {
    let mut fixture = two_tenants(Namespaces::Listed(names(&["a", "b"])), &[]);
    fixture.list(|_| true);
    assert_eq!(fixture.list(|_| true), []);
    fixture.stored.retain(|id, _| id.kind != Kind::Function);
    let batch = fixture.list(|source| *source == Source::Objects(Kind::Function, Namespace::new("a").ok()));
    assert_eq!((batch.len(), fixture.view.working()), (1, vec!["b/f"]));
}

#[test]
fn an_environment_of_another_namespace_must_be_shared_and_read() {
    let borrower = function("a/f", "").replace("{name: python}", "{name: python, namespace: b}");
    let mut private = two_tenants(Namespaces::All, &[]);
    private.store(&borrower);
    private.list(|_| true);
    assert!(private.view.fault("a/f").contains("--shared-namespaces"));

    let mut shared = two_tenants(Namespaces::Listed(names(&["a", "b"])), &["b"]);
    shared.store(&borrower);
    shared.list(|source| *source != secrets_in("b"));
    shared.update(Update::Forbidden(secrets_in("b")));
    assert_eq!((shared.view.functions.len(), &shared.view.unlisted), (0, &Some(names(&["a", "b"]))));
    shared.list(|_| true);
    assert_eq!((shared.view.working(), &shared.view.unlisted), (vec!["a/f", "b/f"], &Some(names(&[]))));

    shared.put(&function("a/f", "secrets: [{name: db, namespace: b}]"));
    assert_eq!(shared.view.fault("a/f"), "Secret b/db is outside the function's namespace, a");
}

#[test]
fn only_the_pods_of_default_move() {
    let scope = Scope { function_namespace: Namespace::new("pods").ok(), ..Scope::default() };
    let mut fixture = Fixture::new(scope, &[tenant("a"), tenant("default")].concat());
    fixture.list(|_| true);
    let places = fixture.view.environments.values().map(|it| it.workload.as_ref().unwrap().namespace.clone());
    assert_eq!(places.collect::<BTreeSet<_>>(), names(&["a", "pods"]));
}

#[test]
fn data_is_held_only_while_a_function_names_it() {
    let mut fixture = Fixture::started(&[tenant("a"), vec![secret("a/other", "key: value")]].concat());
    assert_eq!(fixture.fetched.take(), ["Secret a/db"]);
    fixture.put(&secret("a/other", "key: changed"));
    fixture.list(|_| true);
    assert_eq!(fixture.fetched.take(), [""; 0]);
    fixture.put(&function("a/f", ""));
    fixture.put(&function("a/f", "secrets: [{name: db}]"));
    assert_eq!(fixture.fetched.take(), ["Secret a/db"]);
    assert_eq!(fixture.view.functions["a/f"].code.as_ref().unwrap().secrets[0].set.entries["password"], "one");
}

#[test]
fn a_function_whose_data_cannot_be_fetched_is_neither_gone_nor_broken() {
    let mut fixture = Fixture::new(Scope::default(), &tenant("a"));
    fixture.can_fetch = false;
    fixture.list(|_| true);
    assert_eq!((fixture.view.functions.len(), &fixture.view.unlisted), (0, &Some(names(&["a"]))));
    fixture.can_fetch = true;
    fixture.publish();
    assert_eq!((fixture.view.working(), &fixture.view.unlisted), (vec!["a/f"], &Some(names(&[]))));

    fixture.can_fetch = false;
    assert_eq!(fixture.put(&secret("a/db", "password: two")), []);
    fixture.can_fetch = true;
    assert_eq!(fixture.publish().len(), 1);
}

#[test]
fn data_that_changes_while_it_is_read_is_used_and_then_read_again() {
    let password = |fixture: &Fixture| {
        fixture.view.functions["a/f"].code.as_ref().unwrap().secrets[0].set.entries["password"].clone()
    };
    let mut fixture = Fixture::started(&tenant("a"));
    fixture.can_fetch = false;
    fixture.put(&secret("a/db", "password: two"));
    let (id, asked) = fixture.cache.store.data_to_fetch().pop_first().unwrap();
    let (version, data) = read(&id, &fixture.stored[&id]);
    fixture.put(&secret("a/db", "password: three"));

    fixture.cache.store.set_data(id, &asked, version, data);
    fixture.publish();
    assert_eq!(password(&fixture), "two");
    fixture.can_fetch = true;
    fixture.publish();
    assert_eq!(password(&fixture), "three");
    assert!(fixture.cache.store.data_to_fetch().is_empty());
}
