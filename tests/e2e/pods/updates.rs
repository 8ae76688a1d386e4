//! Saving a spec changes what new requests run, and cuts no request that is under way.

use serde_json::json;

use crate::harness::{Fixture, Function, SeenRequest, Service, eventually, until};

async fn first_call_of_version(tapline: &Service, path: &str, version: u32) -> SeenRequest {
    eventually("the new code", async || Some(tapline.call(path).await).filter(|seen| seen.version == version)).await
}

#[tokio::test]
async fn a_new_resource_version_alone_keeps_the_pod_and_the_lease() {
    let fixture = Fixture::new();
    let function = Function::new("f");
    let path = fixture.specs.apply(&function);
    let tapline = fixture.run(&[]).await;
    let pod = tapline.call(&path).await.pod;
    let before = tapline.function("f").await.meta;

    fixture.specs.apply(&function.label("team", "blue"));
    tapline.until_function("f", "a new version", |listed| listed.meta != before).await;
    let after = tapline.function("f").await.meta;
    assert_eq!((after.uid(), after.generation()), (before.uid(), before.generation()));
    until("the router to have the new version", async || {
        tapline.call(&path).await.header("x-fission-function-resourceversion") == [after.resource_version().as_str()]
    })
    .await;
    assert_eq!(fixture.probe.pods("f"), [pod]);
    assert_eq!(tapline.counter("tapline_lease_streams_total", "f").await, 1);
}

#[tokio::test]
async fn an_update_drains_the_old_pod_without_cutting_its_request() {
    let fixture = Fixture::new();
    let function = Function::new("f").with("requestsPerPod", 2).with("concurrency", 1);
    let path = fixture.specs.apply(&function);
    let tapline = fixture.run(&[]).await;
    let under_way = tapline.get(&format!("{path}?hold=old")).start();
    let old = fixture.probe.until_request("f", 1).await.pod;

    fixture.specs.apply(&function.code("version", 2));
    let new = first_call_of_version(&tapline, &path, 2).await.pod;
    for _ in 0..10 {
        assert_eq!(tapline.call(&path).await.pod, new);
    }
    assert_eq!(tapline.function("f").await.draining_pods, 1);

    fixture.probe.open("old");
    assert_eq!(under_way.reply().await.seen().pod, old);
    old.until_ended().await;
}

#[tokio::test]
async fn a_waiter_keeps_its_place_across_an_update_and_runs_the_new_code() {
    let fixture = Fixture::new();
    let function = Function::one_slot("f");
    let path = fixture.specs.apply(&function);
    let tapline = fixture.run(&[]).await;
    let _under_way = tapline.get(&format!("{path}?hold=never")).start();
    fixture.probe.until_request("f", 1).await;
    let waiter = tapline.get(&path).start();
    tapline.until_function("f", "a waiter", |listed| listed.waiters == 1).await;

    fixture.specs.apply(&function.code("version", 2).with("functionTimeout", 90));
    assert_eq!(waiter.reply().await.seen().version, 2);
}

#[tokio::test]
async fn a_waiter_is_served_although_no_load_ends_before_the_next_change() {
    let fixture = Fixture::new();
    let version = |number: u32| Function::new("f").code("version", number).code("load_gate", format!("load-{number}"));
    let path = fixture.specs.apply(&version(1));
    let tapline = fixture.run(&[]).await;
    let loads = async |count| until("a load", async || fixture.probe.pods("f").len() >= count).await;
    let early = tapline.get(&path).start();
    for number in 2..=4 {
        loads(number as usize - 1).await;
        fixture.specs.apply(&version(number));
    }
    loads(4).await;
    let late = tapline.get(&path).start();
    tapline.until_function("f", "two waiters", |listed| listed.waiters == 2).await;

    fixture.probe.open("load-2");
    let served = early.reply().await.seen();
    assert_eq!(served.version, 2);
    served.pod.until_ended().await;
    fixture.probe.open("load-4");
    assert_eq!(late.reply().await.seen().version, 4);
}

#[tokio::test]
async fn an_update_retires_pods_that_are_idle_or_retained() {
    let fixture = Fixture::new();
    let function = Function::new("f").with("retainPods", 1);
    let path = fixture.specs.apply(&function);
    let tapline = fixture.run(&[]).await;
    let old = tapline.call(&path).await.pod;
    fixture.specs.apply(&function.code("version", 2));
    old.until_ended().await;
    assert_eq!(tapline.call(&path).await.version, 2);
}

#[tokio::test]
async fn a_delete_drains_the_pod_without_cutting_its_request() {
    let fixture = Fixture::new();
    let function = Function::new("f").with("requestsPerPod", 2);
    let path = fixture.specs.apply(&function);
    let tapline = fixture.run(&[]).await;
    let under_way = tapline.get(&format!("{path}?hold=last")).start();
    let pod = fixture.probe.until_request("f", 1).await.pod;

    fixture.specs.delete(&function);
    tapline.until_status(&path, 404).await;
    fixture.probe.open("last");
    assert_eq!(under_way.reply().await.seen().pod, pod);
    pod.until_ended().await;
    assert_eq!(fixture.probe.pods("f"), [pod]);
}

#[tokio::test]
async fn a_broken_file_is_named_and_its_last_good_version_serves_on() {
    let fixture = Fixture::new();
    let function = Function::new("f");
    let path = fixture.specs.apply(&function);
    let mut tapline = fixture.run(&[]).await;
    let pod = tapline.call(&path).await.pod;

    fixture.specs.write("specs/function-default-f.yaml", "kind: Function\nspec: a: b\n");
    tapline.process.until_logged(r"function-default-f\.yaml:2").await;
    assert_eq!(tapline.call(&path).await.pod, pod);

    fixture.specs.apply(&function.code("version", 2));
    assert_ne!(first_call_of_version(&tapline, &path, 2).await.pod, pod);
}

#[tokio::test]
async fn saving_a_source_file_reloads_its_function() {
    let fixture = Fixture::new();
    let function = Function::new("f");
    let mut package = function.package_object();
    package["spec"]["deployment"] = json!({"type": "url", "url": "archive://code"});
    let upload = json!({"kind": "ArchiveUploadSpec", "name": "code", "include": ["code.json"]});
    fixture.specs.write_objects("f", &[function.environment_object(), upload, package, function.function_object()]);
    let save =
        |version: u32| fixture.specs.write("code.json", &json!({"function": "f", "version": version}).to_string());
    save(1);
    let tapline = fixture.run(&[]).await;
    let old = tapline.call(&function.path()).await.pod;

    save(2);
    assert_ne!(first_call_of_version(&tapline, &function.path(), 2).await.pod, old);
    old.until_ended().await;
}
