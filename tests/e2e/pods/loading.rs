//! How a function is loaded. One that fails to load reports why, wastes few pods, and recovers once it is fixed.

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::harness::{Fixture, Function, until};

const CAUSE: &str = "NameError: nothing is called spam";

fn broken() -> Function {
    Function::new("f").code("load_error", CAUSE)
}

#[tokio::test]
async fn the_cause_reaches_the_caller_the_log_and_the_listing() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&broken());
    // Every timeout is longer than the harness waits, so the answer does not come from one.
    let mut tapline = fixture.run(&[]).await;
    let reply = tapline.get(&path).await;
    reply.assert_router_error(500, "specialization_failed");
    assert!(reply.json()["message"].as_str().unwrap().contains(CAUSE), "{reply:?}");
    assert!(tapline.function("f").await.last_error.unwrap().contains(CAUSE));
    tapline.process.until_logged(CAUSE).await;
}

#[tokio::test]
async fn repeated_calls_to_broken_code_do_not_use_up_the_pool() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&broken());
    let healthy = fixture.specs.apply(&Function::new("healthy"));
    let tapline = fixture.run(&[]).await;
    for _ in 0..5 {
        for reply in join_all((0..20).map(|_| tapline.get(&path).into_future())).await {
            reply.assert_router_error(500, "specialization_failed");
        }
    }

    // The first burst may start a pod for each caller before any has failed; the backoff spares the later ones.
    let spoiled = fixture.probe.pods("f");
    assert!((1..=25).contains(&spoiled.len()), "100 calls spoiled {} pods", spoiled.len());
    for pod in spoiled {
        pod.until_ended().await;
    }
    tapline.call(&healthy).await;
}

#[tokio::test]
async fn a_fix_takes_effect_without_a_restart() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&broken());
    let tapline = fixture.run(&[]).await;
    assert_eq!(tapline.get(&path).await.status, 500);
    fixture.specs.apply(&Function::new("f"));
    tapline.until_status(&path, 200).await;
    assert_eq!(tapline.function("f").await.last_error, None);
}

#[tokio::test]
async fn a_load_is_given_up_at_specialization_timeout_and_tried_again_later() {
    let function = Function::new("f").code("load_gate", "load");
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&function.with("InvokeStrategy.ExecutionStrategy.SpecializationTimeout", 2));
    let tapline = fixture.run(&[]).await;
    until("a generic worker", async || !fixture.probe.workers().is_empty()).await;
    let reply = tapline.get(&path).await;
    reply.assert_router_error(500, "specialization_failed");
    assert!(reply.text().contains("within 2s"), "{reply:?}");
    fixture.probe.pods("f")[0].until_ended().await;

    fixture.probe.open("load");
    tapline.until_status(&path, 200).await;
}

#[tokio::test]
async fn a_missing_python_module_is_named() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::new("f").environment("python").source("import no_such_module\n"));
    let reply = fixture.run(&[]).await.get(&path).await;
    reply.assert_router_error(500, "specialization_failed");
    assert!(reply.text().contains("no_such_module"), "{reply:?}");
}

#[tokio::test]
async fn a_function_without_an_executor_type_is_pooled() {
    let fixture = Fixture::new();
    let function = Function::new("f").with("InvokeStrategy", Value::Null);
    fixture.specs.apply(&function);
    let tapline = fixture.run(&[]).await;
    assert_eq!(tapline.get(&function.path()).await.seen().function, "f");
}

/// Two functions of one Environment with these fields, each called once. They must get a pod each.
async fn assert_a_pod_each(fields: Value) {
    let fixture = Fixture::new();
    let functions = ["f", "g"].map(Function::new);
    let mut environment = functions[0].environment_object();
    environment["spec"].as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    let objects = functions.iter().flat_map(|function| [function.package_object(), function.function_object()]);
    fixture.specs.write_objects("all", &objects.chain([environment]).collect::<Vec<_>>());
    let tapline = fixture.run(&[]).await;
    let f = tapline.get(&functions[0].path()).await.seen();
    let g = tapline.get(&functions[1].path()).await.seen();
    assert_eq!([f.function, g.function], ["f", "g"]);
    assert_ne!(f.pod, g.pod);
}

#[tokio::test]
async fn an_infinite_environment_gives_each_function_its_own_pod() {
    assert_a_pod_each(json!({"allowedFunctionsPerContainer": "infinite"})).await;
}

#[tokio::test]
async fn an_environment_without_a_pool_starts_pods_on_demand() {
    assert_a_pod_each(json!({"poolsize": 0})).await;
}

#[tokio::test]
async fn an_excluded_file_is_left_out_of_the_package() {
    let fixture = Fixture::new();
    let function = Function::new("f").environment("python");
    fixture.specs.write(
        "main.py",
        "import glob, os\ndef main(): return str(len(glob.glob(os.path.dirname(__file__) + '/*.txt')))",
    );
    for name in ["kept.txt", "left.txt"] {
        fixture.specs.write(name, "text");
    }
    let upload =
        json!({"kind": "ArchiveUploadSpec", "name": "code", "include": ["main.py", "*.txt"], "exclude": ["left.txt"]});
    let mut package = function.package_object();
    package["spec"]["deployment"] = json!({"type": "url", "url": "archive://code"});
    fixture.specs.write_objects("f", &[upload, package, function.environment_object(), function.function_object()]);
    assert_eq!(fixture.run(&[]).await.get(&function.path()).await.ok(), "1");
}
