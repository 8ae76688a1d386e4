//! A Function's variables and mount paths, as its pods get them.

use k8s_openapi::api::core::v1::Container;

use super::*;

const PASSWORD: &str = "env: [{name: A, valueFrom: {secretKeyRef: {name: db, key: password}}}]";
const NEWDEPLOY: &str = "InvokeStrategy: {ExecutionStrategy: {ExecutorType: newdeploy}}";
const CONTAINER: &str = "InvokeStrategy: {ExecutionStrategy: {ExecutorType: container}}, \
    podspec: {containers: [{name: web, image: web, ports: [{containerPort: 80}]}]}";

fn with_function(spec: &str, more: &[String]) -> Fixture {
    Fixture::started(&[&tenant("a"), &[function("a/f", spec)][..], more].concat())
}

/// What decides whether the function's pods stay.
fn digest(fixture: &Fixture) -> Revision {
    let scaling = fixture.view.functions["a/f"].scaling.as_ref();
    scaling.map_or_else(|| fixture.view.revision("a/f"), |it| it.workload.as_ref().unwrap().content.clone())
}

#[test]
fn pods_are_replaced_for_other_data_and_their_digest_needs_the_secrets_uid() {
    for kind in ["concurrency: 1", NEWDEPLOY, CONTAINER] {
        for uses in [PASSWORD, "envFrom: [{secretRef: {name: db}}]", "secrets: [{name: db, mountPath: app}]"] {
            let spec = format!("{kind}, {uses}");
            let mut fixture = with_function(&spec, &[]);
            assert_eq!(digest(&fixture), digest(&with_function(&spec, &[])), "{spec}");
            for (path, replaces) in
                [("metadata.labels.a", false), ("stringData.password", true), ("metadata.uid", true)]
            {
                let before = digest(&fixture);
                fixture.set("Secret a/db", path, json!("two"));
                assert_eq!(fixture.view.functions["a/f"].fault(), None, "{spec}");
                assert_eq!(digest(&fixture) != before, replaces, "{spec}: {path}");
            }
        }
        for edited in ["env: [{name: A, value: VALUE}]", "secrets: [{name: db, mountPath: VALUE}]"] {
            let with = |value| digest(&with_function(&format!("{kind}, {}", edited.replace("VALUE", value)), &[]));
            assert_ne!(with("one"), with("two"), "{kind}, {edited}");
        }
    }
}

#[test]
fn a_container_gets_references_in_fissions_order_and_no_reserved_name() {
    let spec = "envFrom: [{secretRef: {name: mixed}}, {prefix: P, secretRef: {name: db, optional: true}}, \
        {secretRef: {name: absent, optional: true}}], env: [{name: HOST, value: own}, {name: LATE, value: '$(URL)'}, \
        {name: ABSENT, valueFrom: {secretKeyRef: {name: db, key: absent, optional: true}}}]";
    let mixed = secret("a/mixed", "FISSION_ROUTER_URL: hunter2, FREE: hunter2, URL: hunter2, Ppassword: hunter2");
    let fixture = with_function(spec, &[mixed]);
    let variables = fixture.view.functions["a/f"].code.as_ref().unwrap().variables.as_ref().unwrap();
    let text = |name, value| json!({"name": name, "value": value});
    let env = [text("LATE", "base"), text("HOST", "base"), text("URL", "$(HOST)")];
    let base = json!({"configMapRef": {"name": "base"}});
    let mut container: Container = serde_json::from_value(json!({"name": "", "env": env, "envFrom": [base]})).unwrap();
    variables.add_to(&mut container);
    let free = json!({"name": "FREE", "valueFrom": {"secretKeyRef": {"name": "mixed", "key": "FREE"}}});
    assert_eq!(
        json!(container.env),
        json!([free, text("HOST", "own"), text("URL", "$(HOST)"), text("LATE", "$(URL)")])
    );
    assert_eq!(json!(container.env_from), json!([base, {"prefix": "P", "secretRef": {"name": "db"}}]));
    assert!(variables.assignments.is_empty());
}

#[test]
fn a_kubelet_is_never_given_a_reference_in_another_namespace() {
    let fault = |scope: &Scope, spec: &str| {
        let shared = environment("shared/python", "runtime: {image: own/image}");
        let package = "package: {packageref: {name: f}}";
        let function = with_spec("Function", "default/f", &format!("{package}, {spec}"));
        let mut fixture = Fixture::new(scope.clone(), &[tenant("default"), vec![shared, function]].concat());
        fixture.list(|_| true);
        fixture.view.functions["default/f"].fault().map(str::to_owned)
    };
    let own = "environment: {name: python}";
    let shared = "environment: {name: python, namespace: shared}";
    let mounted = "secrets: [{name: db, mountPath: app}]";
    let sharing = Scope { shared: names(&["shared"]), ..Scope::default() };
    let moved = Scope { function_namespace: Namespace::new("elsewhere").ok(), ..Scope::default() };
    for (scope, parts, namespace) in [
        (&sharing, &[shared, PASSWORD][..], Some("shared")),
        (&sharing, &[shared, "envFrom: [{secretRef: {name: theirs, optional: true}}]"], Some("shared")),
        (&sharing, &[shared, PASSWORD, NEWDEPLOY], None),
        (&sharing, &[shared, mounted, "env: [{name: A, value: b}]"], None),
        (&moved, &[own, PASSWORD], Some("elsewhere")),
        (&moved, &[own, PASSWORD, NEWDEPLOY], Some("elsewhere")),
        (&moved, &[CONTAINER, mounted], Some("elsewhere")),
    ] {
        let fault = fault(scope, &parts.join(", "));
        let named = fault.as_deref().map(|fault| fault.split_once("another namespace, ").expect(fault).1);
        assert_eq!(named, namespace, "{parts:?}");
    }
}

#[test]
fn an_optional_secret_that_exists_is_waited_for() {
    let mut fixture = Fixture::started(&[tenant("a"), vec![secret("a/extra", "B: c")]].concat());
    fixture.can_fetch = false;
    let optional = json!([{"secretRef": {"name": "extra", "optional": true}}]);
    assert_eq!(fixture.set("Function a/f", "spec.envFrom", optional), []);
    fixture.can_fetch = true;
    fixture.publish();
    assert!(fixture.view.functions["a/f"].code.as_ref().unwrap().variables.as_ref().unwrap().names.contains("B"));
}
