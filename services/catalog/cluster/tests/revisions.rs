//! Which changes replace pods, and what becomes of objects that cannot be used.

use super::{super::document::Document, *};

fn replaces_pods(object: &str, path: &str, value: Value) -> bool {
    let mut fixture = Fixture::started(&tenant("a"));
    let before = fixture.view.revision("a/f");
    fixture.set(object, path, value);
    assert_eq!(fixture.view.working(), ["a/f"], "{object} {path}");
    fixture.view.revision("a/f") != before
}

#[test]
fn a_change_to_what_a_pod_holds_replaces_it() {
    for (object, path, value) in [
        ("Function a/f", "metadata.generation", json!(2)),
        ("Package a/f", "spec.deployment.literal", json!("Yg==")),
        ("Secret a/db", "stringData.password", json!("two")),
        ("Environment a/python", "metadata.uid", json!("another")),
        ("Environment a/python", "spec.version", json!(2)),
        ("Environment a/python", "spec.runtime.image", json!("own/other")),
        ("Environment a/python", "spec.runtime.container.env", json!([{"name": "A", "value": "1"}])),
        ("Environment a/python", "spec.runtime.podspec.nodeSelector.disk", json!("fast")),
        ("Environment a/python", "spec.resources.limits.cpu", json!(1)),
        ("Environment a/python", "spec.imagepullsecret", json!("registry")),
    ] {
        assert!(replaces_pods(object, path, value), "{object} {path}");
    }
}

#[test]
fn no_other_change_does() {
    for object in ["Function a/f", "Package a/f", "Secret a/db", "Environment a/python"] {
        for path in ["metadata.resourceVersion", "metadata.labels.team", "metadata.annotations.note", "status.note"] {
            assert!(!replaces_pods(object, path, json!("2")), "{object} {path}");
        }
    }
    for (path, value) in [
        ("metadata.generation", json!(2)),
        ("spec.poolsize", json!(5)),
        ("spec.builder.image", json!("own/builder")),
        ("spec.allowedFunctionsPerContainer", json!("infinite")),
        ("spec.runtime.container", json!({"name": "", "resources": {}})),
    ] {
        assert!(!replaces_pods("Environment a/python", path, value), "{path}");
    }
}

/// A different value here would replace every pod when Tapline is upgraded.
#[test]
fn a_revision_is_the_same_in_every_process() {
    assert_eq!(Fixture::started(&tenant("a")).view.revision("a/f").as_str(), "e64786a9c99bbea403c72acb");
}

#[test]
fn how_an_environment_was_applied_is_not_passed_on() {
    let mut fixture = Fixture::started(&tenant("a"));
    let applied = json!({"kubectl.kubernetes.io/last-applied-configuration": "{}", "meta.helm.sh/release-name": "x"});
    assert_eq!(fixture.set("Environment a/python", "metadata.annotations", applied), []);
    fixture.set("Environment a/python", "metadata.annotations.note", json!("kept"));
    let annotations = &fixture.view.environments["a/python"].workload.as_ref().unwrap().annotations;
    assert_eq!(annotations.keys().collect::<Vec<_>>(), ["note"]);
}

#[test]
fn a_function_keeps_its_pods_through_a_rebuild() {
    let mut fixture = Fixture::started(&tenant("a"));
    assert_eq!(fixture.set("Package a/f", "status.buildstatus", json!("pending")), []);
    assert_eq!(fixture.set("Package a/f", "spec", json!({"source": {"literal": "Yg=="}})), []);
    assert_eq!(fixture.set("Function a/f", "metadata.generation", json!(2)), []);
    assert_eq!(fixture.set("Package a/f", "status.buildstatus", json!("running")), []);
    assert_eq!(fixture.put(&secret("a/db", "password: two")).len(), 1);
    assert_eq!(fixture.view.working(), ["a/f"]);

    assert_eq!(fixture.set("Package a/f", "spec.deployment.literal", json!("Yw==")), []);
    fixture.set("Package a/f", "status.buildstatus", json!("succeeded"));
    let function = &fixture.view.functions["a/f"];
    assert_eq!(function.config.meta.generation().get(), 2);
    assert_eq!(function.code.as_ref().unwrap().archive, crate::catalog::Archive::Literal("c".into()));
}

fn running(fixture: &Fixture) -> (&crate::catalog::Archive, &str) {
    let code = fixture.view.functions["a/f"].code.as_ref().unwrap();
    (&code.archive, &code.entry_point)
}

fn literal(text: &'static str) -> crate::catalog::Archive {
    crate::catalog::Archive::Literal(text.into())
}

#[test]
fn a_failed_rebuild_leaves_the_last_good_archive_serving() {
    // `fission package update` leaves the old archive in the Package, and `fission spec apply` removes it.
    for deployment in [json!({"literal": "YQ=="}), Value::Null] {
        let mut fixture = Fixture::started(&tenant("a"));
        fixture.set("Package a/f", "status.buildstatus", json!("pending"));
        fixture.set("Package a/f", "spec", json!({"source": {"literal": "Yg=="}, "deployment": deployment}));
        fixture.set("Function a/f", "spec.package.functionName", json!("new.main"));
        assert_eq!(fixture.set("Package a/f", "status.buildstatus", json!("failed")), []);
        assert_eq!(running(&fixture), (&literal("a"), ""));

        fixture.set("Package a/f", "spec.deployment", json!({"literal": "Yw=="}));
        fixture.set("Package a/f", "status.buildstatus", json!("succeeded"));
        assert_eq!(running(&fixture), (&literal("c"), "new.main"));
    }
}

#[test]
fn a_function_whose_rebuild_failed_still_takes_new_limits() {
    let mut fixture = Fixture::started(&tenant("a"));
    fixture.set("Package a/f", "status.buildstatus", json!("failed"));
    fixture.set("Function a/f", "spec.concurrency", json!(7));
    assert_eq!(fixture.view.functions["a/f"].config.limits.kind.pool_limits().concurrency.get(), 7);
    assert_eq!(running(&fixture), (&literal("a"), ""));
}

#[test]
fn a_new_executor_serves_a_deployment_archive_whatever_the_build_status() {
    for status in ["", "pending", "running", "failed"] {
        let spec = "spec: {source: {literal: Yg==}, deployment: {literal: YQ==}}";
        let package = document("Package", "a/f", &format!("{spec}\nstatus: {{buildstatus: '{status}'}}"));
        assert_eq!(running(&Fixture::started(&[tenant("a"), vec![package]].concat())), (&literal("a"), ""), "{status}");
    }
}

#[test]
fn a_package_with_both_archives_and_no_status_follows_its_deployment_archive() {
    let mut fixture = Fixture::started(&tenant("a"));
    fixture.set("Package a/f", "spec", json!({"source": {"literal": "Yg=="}, "deployment": {"literal": "Yw=="}}));
    assert_eq!(running(&fixture), (&literal("c"), ""));
}

#[test]
fn a_trigger_becomes_asynchronous_and_stays_so_through_an_unknown_mode() {
    let mut fixture = Fixture::started(&[tenant("a"), vec![trigger("a/f", "/f")]].concat());
    let batch = fixture.set("HTTPTrigger a/f", "spec.invocationMode", json!("async"));
    assert!(matches!(&batch[..], [Change::Trigger(trigger)] if trigger.is_async), "{batch:?}");
    assert_eq!(fixture.set("HTTPTrigger a/f", "spec.invocationMode", json!("later")), []);
    let (_, stored) = fixture.cache.take_stored_changes(&names(&[])).triggers.remove(0);
    assert!(stored.unwrap().problem.as_ref().unwrap().starts_with("spec.invocationMode must be async"));
}

#[test]
fn a_package_that_cannot_run_says_why() {
    for (body, cause) in [
        ("spec: {source: {literal: YQ==}}", "has not been built yet"),
        ("spec: {source: {literal: YQ==}}\nstatus: {buildstatus: none}", "has no deployment archive"),
        ("spec: {source: {literal: YQ==}}\nstatus: {buildstatus: failed}", "failed to build"),
        ("spec: {source: {oci: {image: own/code}}}", "only a deployment can be an image"),
        ("spec: {deployment: {url: 'archive://code'}}", "fission spec apply"),
        ("spec: {deployment: {literal: '!'}}", "spec.deployment.literal is not valid base64"),
    ] {
        let fixture = Fixture::started(&[tenant("a"), vec![document("Package", "a/f", body)]].concat());
        let fault = fixture.view.fault("a/f");
        assert!(fault.starts_with("Package a/f") && fault.contains(cause), "{fault}");
    }
}

#[test]
fn an_undecodable_object_keeps_its_last_good_version_but_leaves_it_to_no_namesake() {
    for (object, path, cause) in [
        ("Function a/f", "spec.requestsPerPod", "Function a/f: spec.requestsPerPod must be a whole number"),
        (
            "Environment a/python",
            "spec.runtime.podspec.hostPID",
            "Environment a/python: spec.runtime.podspec has a value of the wrong type at hostPID",
        ),
    ] {
        let mut fixture = Fixture::started(&tenant("a"));
        assert_eq!(fixture.set(object, path, json!("private")), []);
        assert_eq!(fixture.list(|_| true), []);
        fixture.set(object, "metadata.uid", json!("another"));
        assert_eq!(fixture.view.fault("a/f"), cause);
        fixture.set(object, path, Value::Null);
        assert_eq!(fixture.view.working(), ["a/f"]);
    }
}

#[test]
fn a_function_that_a_finalizer_holds_is_gone() {
    let mut fixture = Fixture::started(&tenant("a"));
    fixture.set("Function a/f", "metadata.deletionTimestamp", json!("2020-01-01T00:00:00Z"));
    assert!(fixture.view.functions.is_empty());
}

#[test]
fn a_document_of_any_depth_decodes() {
    let text = format!(r#"{{"deep": {}{}, "kind": "Function"}}"#, "[".repeat(5_000), "]".repeat(5_000));
    assert_eq!(serde_json::from_str::<Document>(&text).unwrap().body["kind"], "Function");
}
