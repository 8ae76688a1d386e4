//! Ten calls in a row must make one pod. In the Fission incident that led to Tapline, they made ten.

use std::collections::BTreeSet;

use crate::harness::{Fixture, Function, Service};

const TENANT: &str = "fission-0a1b2c3d4e5f6a7b";

/// The incident's calls were seconds apart. Instead of sleeping, each call waits until the last one's slot is idle.
async fn ten_calls(tapline: &Service, function: &Function) -> Vec<String> {
    let mut answers = Vec::new();
    for _ in 0..10 {
        answers.push(tapline.get(&function.path()).await.ok());
        tapline.until_function(&function.name, "no busy lease", |listed| listed.busy_leases == 0).await;
    }
    answers
}

async fn assert_ten_calls_make_one_pod(fixture: &Fixture, tapline: &Service, function: &Function) {
    assert_eq!(fixture.probe.pods(&function.name), []);
    ten_calls(tapline, function).await;
    assert_eq!(fixture.probe.calls(&function.name).len(), 10);
    assert_eq!(fixture.probe.pods(&function.name).len(), 1);
    let listed = tapline.function(&function.name).await;
    assert_eq!((listed.pods, listed.cold_starts, listed.requests, listed.waiters), (1, 1, 10, 0));
}

/// Returns once the router has the function, without having called it.
async fn add_at_run_time(fixture: &Fixture, tapline: &Service, function: &Function) {
    assert_eq!(tapline.get(&function.path()).await.status, 404);
    fixture.specs.apply(function);
    let marker = fixture.specs.apply(&Function::new("marker").namespace(&function.namespace));
    tapline.until_status(&marker, 200).await;
}

#[tokio::test]
async fn ten_calls_make_one_pod_with_a_kept_lease_or_a_lease_each() {
    for flags in [&[][..], &["--lease-keep", "0"]] {
        let fixture = Fixture::new();
        let function = Function::new("f");
        fixture.specs.apply(&function);
        assert_ten_calls_make_one_pod(&fixture, &fixture.run(flags).await, &function).await;
    }
}

#[tokio::test]
async fn ten_calls_make_one_pod_in_a_namespace_added_at_run_time() {
    let fixture = Fixture::new();
    let function = Function::new("f").namespace(TENANT);
    fixture.specs.apply(&Function::new("older"));
    let tapline = fixture.run(&[]).await;
    add_at_run_time(&fixture, &tapline, &function).await;
    assert_ten_calls_make_one_pod(&fixture, &tapline, &function).await;
}

#[tokio::test]
async fn ten_calls_make_one_python_process() {
    let function = Function::new("88").namespace(TENANT).environment("python");
    let function = function.source("import os\ndef main():\n    return str(os.getpid())\n");
    let fixture = Fixture::new();
    let tapline = fixture.run(&[]).await;
    add_at_run_time(&fixture, &tapline, &function).await;
    let processes = BTreeSet::from_iter(ten_calls(&tapline, &function).await);
    assert_eq!(processes.len(), 1, "{processes:?}");
}
