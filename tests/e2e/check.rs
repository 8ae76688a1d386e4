//! `tapline check` and its exit codes.

use std::path::Path;

use serde_json::json;

use crate::harness::{Finished, Function, SpecFolder, Trigger, finish, tapline};

async fn check(folder: &Path) -> Finished {
    finish(tapline().arg("check").arg(folder)).await
}

async fn assert_fails_naming(folder: &Path, culprit: &str) {
    let report = check(folder).await;
    assert!(report.code == Some(1) && report.mentions(culprit), "expected 1 and {culprit:?}: {report}");
}

fn sound_folder() -> (SpecFolder, Function) {
    let (folder, function) = (SpecFolder::new(), Function::new("f").environment("python").source("def main(): ..."));
    folder.apply(&function);
    folder.route(&[Trigger::url("/f", &function)]);
    (folder, function)
}

#[tokio::test]
async fn a_sound_folder_passes_by_either_path() {
    let (folder, _) = sound_folder();
    for path in [folder.project(), folder.specs()] {
        let report = check(&path).await;
        assert_eq!(report.code, Some(0), "{report}");
    }
}

#[tokio::test]
async fn a_kind_that_cannot_run_locally_is_mentioned_and_passes() {
    let (folder, _) = sound_folder();
    let timer = json!({"apiVersion": "fission.io/v1", "kind": "TimeTrigger", "metadata": {"name": "nightly"}});
    folder.write_objects("timer", &[timer]);
    let report = check(&folder.project()).await;
    assert!(report.code == Some(0) && report.mentions("TimeTrigger"), "{report}");
}

#[tokio::test]
async fn a_broken_file_fails_with_its_name_and_line() {
    let (folder, _) = sound_folder();
    folder.write("specs/broken.yaml", "kind: Function\nmetadata: {}\nspec: a: b\n");
    assert_fails_naming(&folder.project(), "broken.yaml:3").await;
}

#[tokio::test]
async fn a_trigger_without_its_function_fails() {
    let (folder, _) = sound_folder();
    folder.route(&[Trigger::url("/f", &Function::new("absentee"))]);
    assert_fails_naming(&folder.project(), "absentee").await;
}

#[tokio::test]
async fn a_missing_archive_fails_with_the_files_name() {
    let (folder, function) = sound_folder();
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
    let (folder, function) = sound_folder();
    let tool = json!({"description": "adds"});
    folder.apply(&function.clone().with("tool", tool).with("resources.limits.cpu", "1").with("retainPod", 1));
    folder.route(&[Trigger::url("/f", &function).with("routeConfig", json!({"provider": "gateway"}))]);
    let report = check(&folder.project()).await;
    assert_eq!(report.code, Some(0), "{report}");
    for field in ["spec.tool ", "spec.resources ", "spec.retainPod ", "spec.routeConfig"] {
        assert_eq!(report.stdout.matches(field).count(), 1, "{field}: {report}");
    }
}
