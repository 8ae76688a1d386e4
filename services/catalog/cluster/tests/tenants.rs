//! Which namespaces are served in Fission's tenancy modes.

use super::*;
use crate::catalog::{Tenancy, TenantState};

/// Each of these namespaces has a function. The suffix is the value of its label.
const NAMESPACES: [&str; 6] = ["listed", "plain", "on=true", "off=false", "kube-system", "home"];

fn started(is_cluster_mode: bool) -> Fixture {
    let labelled = NAMESPACES.map(|text| text.split_once('=').unwrap_or((text, "")));
    let namespaces = Namespaces::Tenants(Tenancy { is_cluster_mode, listed: names(&["listed"]), system: names(&[]) });
    let scope = Scope { namespaces, ..Scope::default() }.with_system_namespaces(names(&["home"]));
    let mut fixture = Fixture::new(scope, &labelled.map(|(name, _)| tenant(name)).concat());
    fixture.list(|_| true);
    let labels =
        labelled.map(|(name, value)| json!({"metadata": {"name": name, "labels": {"fission.io/enabled": value}}}));
    assert_eq!(list(&mut fixture, Source::NamespaceLabels, &labels), [], "the tenants have not been listed");
    list(&mut fixture, Source::Tenants, &[]);
    fixture
}

fn list(fixture: &mut Fixture, source: Source, documents: &[Value]) -> Vec<Change> {
    let observations = documents.iter().map(|it| Observation::of(&source, it, &fixture.scope).unwrap()).collect();
    fixture.update(Update::Listed(source, observations))
}

fn fission_tenant(name: &str, namespace: &str) -> Value {
    json!({"metadata": {"name": name, "uid": name, "resourceVersion": "1"}, "spec": {"namespace": namespace}})
}

fn states(fixture: &mut Fixture) -> Vec<Option<TenantState>> {
    let tenants = fixture.cache.take_stored_changes(&names(&[])).tenants;
    tenants.into_iter().map(|(_, stored)| Some(*stored?.served?)).collect()
}

#[test]
fn a_namespace_is_served_while_any_tenant_selects_it() {
    let mut fixture = started(false);
    assert_eq!(fixture.view.working(), ["listed/f", "on/f"]);
    list(&mut fixture, Source::Tenants, &[fission_tenant("first", "plain"), fission_tenant("early", "absent")]);
    assert_eq!(fixture.view.working(), ["listed/f", "on/f", "plain/f"]);
    assert_eq!(states(&mut fixture), [Some(TenantState::NamespaceNotFound), Some(TenantState::Onboarded)]);

    // One tenant has replaced the other while the watch was down.
    fixture.fetched.take();
    let mut second = fission_tenant("second", "plain");
    assert_eq!(list(&mut fixture, Source::Tenants, &[second.clone()]), []);
    assert_eq!(fixture.fetched.take(), [""; 0]);
    assert_eq!(states(&mut fixture), [None, None, Some(TenantState::Onboarded)]);

    second["metadata"]["deletionTimestamp"] = json!("2020-01-01T00:00:00Z");
    list(&mut fixture, Source::Tenants, &[second]);
    assert_eq!(fixture.view.working(), ["listed/f", "on/f"]);
}

#[test]
fn in_cluster_mode_only_a_tenant_that_someone_wrote_overrides_the_exceptions() {
    let mut fixture = started(true);
    assert_eq!(fixture.view.working(), ["listed/f", "on/f", "plain/f"]);
    let mut automatic = fission_tenant("off", "off");
    automatic["metadata"]["annotations"] = json!({"fission.io/managed-by": "label"});
    assert_eq!(list(&mut fixture, Source::Tenants, &[automatic]), []);
    assert_eq!(states(&mut fixture), [Some(TenantState::NamespaceDisabled)]);
    list(&mut fixture, Source::Tenants, &[fission_tenant("off", "off"), fission_tenant("home", "home")]);
    assert_eq!(fixture.view.working(), ["home/f", "listed/f", "off/f", "on/f", "plain/f"]);
}
