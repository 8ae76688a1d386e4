//! `tapline check` and its exit codes.

use std::path::Path;

use serde_json::{Value, json};

use crate::harness::{
    CommandOutput, Fixture, Function, Process, SpecFolder, Trigger, reserved_port, run_to_end, tapline,
};

async fn check(folder: &Path) -> CommandOutput {
    run_to_end(tapline().arg("check").arg(folder)).await
}

async fn assert_fails_naming(folder: &Path, culprit: &str) {
    let report = check(folder).await;
    assert!(report.code == Some(1) && report.mentions(culprit), "expected 1 and {culprit:?}: {report}");
}

fn valid_folder() -> (SpecFolder, Function) {
    let folder = SpecFolder::new();
    let function = Function::new("f").environment("python").source("def main(): ...");
    folder.apply(&function);
    folder.route(&[Trigger::url("/f", &function)]);
    (folder, function)
}

#[tokio::test]
async fn a_valid_folder_passes_by_either_path() {
    let (folder, _) = valid_folder();
    for path in [folder.project(), folder.specs()] {
        let report = check(&path).await;
        assert_eq!(report.code, Some(0), "{report}");
    }
}

#[tokio::test]
async fn a_kind_that_cannot_run_locally_is_mentioned_and_passes() {
    let (folder, _) = valid_folder();
    let canary = json!({"apiVersion": "fission.io/v1", "kind": "CanaryConfig", "metadata": {"name": "nightly"}});
    folder.write_objects("canary", &[canary]);
    let report = check(&folder.project()).await;
    assert!(report.code == Some(0) && report.mentions("CanaryConfig"), "{report}");
}

#[tokio::test]
async fn a_broken_file_fails_with_its_name_and_line() {
    let (folder, _) = valid_folder();
    folder.write("specs/broken.yaml", "kind: Function\nmetadata: {}\nspec: a: b\n");
    assert_fails_naming(&folder.project(), "broken.yaml:3").await;
}

#[tokio::test]
async fn a_trigger_without_its_function_fails() {
    let (folder, _) = valid_folder();
    folder.route(&[Trigger::url("/f", &Function::new("absentee"))]);
    assert_fails_naming(&folder.project(), "absentee").await;
}

#[tokio::test]
async fn a_missing_archive_fails_with_the_files_name() {
    let (folder, function) = valid_folder();
    let mut package = function.package_object();
    package["spec"]["deployment"] = json!({"type": "url", "url": "archive://built"});
    let upload = json!({"kind": "ArchiveUploadSpec", "name": "built", "include": ["built.zip"]});
    folder.delete(&function);
    folder.write_objects("f", &[upload, package, function.function_object()]);
    assert_fails_naming(&folder.project(), "built.zip").await;
}

#[tokio::test]
async fn a_missing_folder_fails() {
    assert_fails_naming(&SpecFolder::new().project().join("nowhere"), "nowhere").await;
}

#[tokio::test]
async fn each_field_that_is_not_honoured_is_named_once() {
    let (folder, function) = valid_folder();
    let tool = json!({"description": "adds"});
    folder.apply(&function.clone().with("tool", tool).with("resources.limits.cpu", "1").with("retainPod", 1));
    folder.route(&[Trigger::url("/f", &function).with("routeConfig", json!({"provider": "gateway", "path": "/"}))]);
    let report = check(&folder.project()).await;
    assert_eq!(report.code, Some(0), "{report}");
    for field in ["spec.tool ", "spec.resources ", "spec.retainPod ", "spec.routeConfig"] {
        assert_eq!(report.stdout.matches(field).count(), 1, "{field}: {report}");
    }
}

#[tokio::test]
async fn an_invalid_route_config_is_an_error_but_its_trigger_is_served() {
    let fixture = Fixture::new();
    let function = Function::new("f");
    fixture.specs.apply(&function);
    let config = json!({"provider": "gateway", "tls": "cert"});
    fixture.specs.route(&[Trigger::url("/f", &function).with("routeConfig", config)]);
    assert_fails_naming(&fixture.specs.project(), "spec.routeConfig.tls is only for the provider ingress").await;
    assert_eq!(fixture.run(&[]).await.call("/f").await.function, "f");
}

#[tokio::test]
async fn each_object_that_needs_another_part_of_fission_is_named() {
    let (folder, function) = valid_folder();
    let topic = json!({"topic": {"messageQueueType": "statestore", "topic": "done"}});
    folder.apply(&function.with("state", json!({})).with("invocation", json!({"onSuccess": topic})));
    let object =
        |kind, spec| json!({"apiVersion": "fission.io/v1", "kind": kind, "metadata": {"name": "a"}, "spec": spec});
    let objects = [
        object("Workflow", json!({})),
        object("WorkflowRun", json!({})),
        object("MessageQueueTrigger", json!({"messageQueueType": "statestore"})),
        object("Environment", json!({"runtime": {"image": "python-env"}, "allowAccessToExternalNetwork": true})),
        object("FissionTenant", json!({"namespace": "a"})),
    ];
    folder.write_objects("others", &objects);
    let report = check(&folder.project()).await;
    assert_eq!(report.code, Some(0), "{report}");
    for named in [
        "spec.state is ignored apart from sticky: Tapline has no state service",
        "spec.invocation.onSuccess.topic is ignored: Tapline has no topics",
        "Workflow default/a: skipped: Tapline runs no workflows",
        "WorkflowRun default/a: skipped: Tapline runs no workflows",
        "MessageQueueTrigger default/a: skipped: spec.messageQueueType is statestore",
        "Environment default/a: spec.allowAccessToExternalNetwork is ignored: Tapline has no Istio mode",
        "FissionTenant a: skipped: every namespace of a spec folder is served",
    ] {
        assert!(report.mentions(named), "expected {named:?}: {report}");
    }
}

#[tokio::test]
async fn the_zeros_that_the_fission_cli_writes_get_no_warning() {
    let (folder, function) = valid_folder();
    let strategy = json!({"ExecutorType": "poolmgr", "MinScale": 0, "MaxScale": 0, "TargetCPUPercent": 0});
    let function = function.with("InvokeStrategy.ExecutionStrategy", strategy).with("resources", json!({}));
    folder.apply(&function.with("retiredFlag", false));
    let report = check(&folder.project()).await;
    assert!(report.mentions("0 errors, 0 warnings"), "{report}");
}

#[tokio::test]
async fn a_name_that_kubernetes_refuses_fails() {
    let (folder, _) = valid_folder();
    folder.apply(&Function::new("My_Function").environment("python"));
    assert_fails_naming(&folder.project(), "Function default/My_Function: Kubernetes would refuse metadata.name").await;
}

#[tokio::test]
async fn what_is_not_implemented_is_named_and_refused() {
    let fixture = Fixture::new();
    let plain = Function::new("plain");
    let versioned = Function::new("versioned").with("versioning", json!({"mode": "auto"}));
    let write_file = |function_ref: Value, last: &Function| {
        let mut objects = Vec::new();
        for kind in ["Workflow", "WorkflowRun"] {
            objects.push(json!({"apiVersion": "fission.io/v1", "kind": kind, "metadata": {"name": "new"}}));
        }
        for function in [&plain, &versioned] {
            objects.extend([function.package_object(), function.function_object()]);
        }
        objects.push(plain.environment_object());
        objects.push(Trigger::url("/pinned", &plain).with("functionref", function_ref).object("pinned"));
        objects.push(Trigger::url("/later", &plain).with("invocationMode", "later").object("later"));
        objects.push(Trigger::url("/last", last).object("last"));
        fixture.specs.write_objects("all", &objects);
    };
    write_file(json!({"name": "plain"}), &plain);
    let tapline = fixture.run(&[]).await;
    tapline.call("/pinned").await;
    assert_eq!(tapline.get("/later").await.status, 404);

    // The file is not held back as broken, so both edits apply.
    write_file(json!({"name": "plain", "alias": "stable"}), &versioned);
    tapline.until_status("/pinned", 404).await;
    assert_eq!(tapline.call("/last").await.function, "versioned");

    let report =
        run_to_end(crate::harness::tapline().args(["check", "--runtime=probe=true"]).arg(fixture.specs.project()))
            .await;
    for named in [
        "Workflow default/new: skipped: Tapline runs no workflows",
        "HTTPTrigger default/pinned: is not served, since FunctionAlias default/stable does not exist",
        "HTTPTrigger default/later: spec.invocationMode must be async",
        "2 errors, 2 warnings",
    ] {
        assert!(report.mentions(named), "expected {named:?}: {report}");
    }
}

#[tokio::test]
async fn an_api_server_that_is_down_is_named_with_what_was_asked_of_it() {
    let (_reserved, address) = reserved_port();
    let config = serde_json::json!({
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test"}}],
        "clusters": [{"name": "test", "cluster": {"server": format!("http://{address}")}}],
    });
    let fixture = Fixture::new();
    fixture.specs.write("kubeconfig", &config.to_string());
    let mut command = tapline();
    command.args(["check", "--cluster"]).env("KUBECONFIG", fixture.specs.project().join("kubeconfig"));
    let mut check = Process::spawn(&mut command);
    assert_eq!(check.exit().await.code(), Some(1));
    let log = check.log();
    let expected =
        "error: cannot read Environments in all namespaces: the connection to the Kubernetes API server failed";
    assert!(log.starts_with(expected) && log.lines().count() == 1, "{log}");
}
