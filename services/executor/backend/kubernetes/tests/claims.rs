//! A pod has one owner and is never orphaned, whatever happens to the calls.

use futures_util::future::join_all;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::*;
use crate::catalog::FunctionVariables;

const PATCH: &str = "PATCH /api/v1/namespaces/default/pods/";
const CREATE: &str = "POST /api/v1/namespaces/default/pods";
const DELETE: &str = "DELETE /api/v1/namespaces/default/pods/";

async fn assert_own_pods(fixture: &Fixture, functions: &[&str], pods: &[Result<StartedPod, StartError>]) {
    for (function, pod) in functions.iter().zip(pods) {
        let pod = pod.as_ref().unwrap();
        assert_eq!(call(pod).await.unwrap(), *function);
        assert_eq!(fixture.names(&format!("functionName={function}")).await, [pod.name.to_string()].into());
    }
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane"]
async fn a_pod_has_one_owner_and_none_is_orphaned() {
    let fixture = Fixture::new().await;
    let python = environment("python", 1);
    let executor = fixture.executor().await;
    executor.set(&python);

    // A conflict, then a claim whose reply is lost.
    let generic = fixture.until_ready(GENERIC, 1).await;
    executor.api.inject(PATCH, Fault::Refuse(409), 1);
    executor.api.inject(PATCH, Fault::LoseReply, 1);
    let pods = join_all(["a", "b"].map(|function| executor.start(function, &python))).await;
    assert_own_pods(&fixture, &["a", "b"], &pods).await;
    assert!(fixture.names(CLAIMED).await.is_superset(&generic));

    // Two executors, which both see the one generic pod.
    let rival = fixture.executor_with(config(), FaultyApi::default()).await;
    rival.set(&python);
    fixture.until_ready(GENERIC, 1).await;
    let raced = join_all([executor.start("c", &python), rival.start("d", &python)]).await;
    assert_own_pods(&fixture, &["c", "d"], &raced).await;
    drop(rival);

    // A start that is dropped while its claim is under way, with a first deletion that fails.
    fixture.until_ready(GENERIC, 1).await;
    executor.api.inject(DELETE, Fault::Refuse(500), 1);
    let direct = environment("direct", 0);
    for (call, environment) in
        [(CREATE, &direct), (&format!("{PATCH}{}", first(fixture.names(GENERIC).await)), &python)]
    {
        executor.api.inject(call, Fault::Hang, 1);
        tokio::select! {
            _ = executor.start("dropped", environment) => panic!("the start ended"),
            _ = fixture.until_ready("functionName=dropped", 1) => {}
        }
        fixture.until_ready("functionName=dropped", 0).await;
    }

    // A pod that cannot get its function's variables fails only that function, is not made again at once, and goes.
    let generic = fixture.until_ready(GENERIC, 1).await;
    let env_from = serde_json::from_value(json!([{"secretRef": {"name": "absent"}}])).unwrap();
    let variables = Some(Arc::new(FunctionVariables { env_from, ..Default::default() }));
    let code = Code { variables, ..contract::code(&python, &answering("unset")) };
    let function = testing::config("unset", 1, testing::limits(10, 1));
    let made = executor.api.count(CREATE);
    for _ in 0..2 {
        let reason = no_pod(executor.backend.start(function.clone(), code.clone(), StartHooks::default()).await);
        assert!(reason.contains(r#"secret "absent" not found"#), "{reason}");
    }
    assert_eq!(executor.api.count(CREATE), made + 1);
    assert_eq!(executor.start("plain", &python).await.unwrap().name.as_str(), first(generic));
    fixture.until_ready("functionName=unset", 0).await;

    executor.api.inject(CREATE, Fault::LoseReply, 1);
    assert_own_pods(&fixture, &["e"], &[executor.start("e", &direct).await]).await;

    // A node that stops reporting.
    let lost = pods.into_iter().next().unwrap().unwrap();
    let not_ready = Patch::Strategic(json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}}));
    fixture.pods.patch_status(lost.name.as_str(), &PatchParams::default(), &not_ready).await.unwrap();
    assert_eq!(timeout(TEST_TIMEOUT, lost.gone).await.unwrap(), "the pod's node is lost");
}

fn first(names: BTreeSet<String>) -> String {
    names.into_iter().next().unwrap()
}
