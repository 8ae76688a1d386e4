//! The incident that Tapline exists to end: ten calls in a row made ten pods.

use std::collections::BTreeSet;

use crate::harness::{Function, Service, Stage};

const TENANT: &str = "fission-0a1b2c3d4e5f6a7b";

/// The incident's calls were seconds apart. What that allows, each finding the last one settled, is waited for here.
async fn ten_calls(tapline: &Service, function: &Function) -> Vec<String> {
    let mut answers = Vec::new();
    for _ in 0..10 {
        answers.push(tapline.get(&function.path()).await.ok());
        tapline.until_function(&function.name, "no busy lease", |listed| listed.busy_leases == 0).await;
    }
    answers
}

async fn assert_ten_calls_make_one_pod(stage: &Stage, tapline: &Service, function: &Function) {
    assert_eq!(stage.probe.pods(&function.name), []);
    ten_calls(tapline, function).await;
    assert_eq!(stage.probe.calls(&function.name).len(), 10);
    assert_eq!(stage.probe.pods(&function.name).len(), 1);
    let listed = tapline.function(&function.name).await;
    assert_eq!((listed.pods, listed.cold_starts, listed.requests, listed.waiters), (1, 1, 10, 0));
}

/// Returns once the router has the function, without having called it.
async fn add_at_run_time(stage: &Stage, tapline: &Service, function: &Function) {
    assert_eq!(tapline.get(&function.path()).await.status, 404);
    stage.specs.apply(function);
    let witness = stage.specs.apply(&Function::new("witness").namespace(&function.namespace));
    tapline.until_status(&witness, 200).await;
}

#[tokio::test]
async fn ten_calls_make_one_pod() {
    let stage = Stage::new();
    let function = Function::new("f");
    stage.specs.apply(&function);
    assert_ten_calls_make_one_pod(&stage, &stage.run(&[]).await, &function).await;
}

#[tokio::test]
async fn ten_calls_make_one_pod_in_a_namespace_added_at_run_time() {
    let stage = Stage::new();
    let function = Function::new("f").namespace(TENANT);
    stage.specs.apply(&Function::new("older"));
    let tapline = stage.run(&[]).await;
    add_at_run_time(&stage, &tapline, &function).await;
    assert_ten_calls_make_one_pod(&stage, &tapline, &function).await;
}

#[tokio::test]
async fn ten_calls_make_one_pod_when_each_has_its_own_lease() {
    let stage = Stage::new();
    let function = Function::new("f");
    stage.specs.apply(&function);
    assert_ten_calls_make_one_pod(&stage, &stage.run(&["--lease-keep", "0"]).await, &function).await;
}

#[tokio::test]
async fn ten_calls_make_one_python_process() {
    let function = Function::new("88").namespace(TENANT).environment("python");
    let function = function.source("import os\ndef main():\n    return str(os.getpid())\n");
    let stage = Stage::new();
    let tapline = stage.run(&[]).await;
    add_at_run_time(&stage, &tapline, &function).await;
    let processes = BTreeSet::from_iter(ten_calls(&tapline, &function).await);
    assert_eq!(processes.len(), 1, "{processes:?}");
}
