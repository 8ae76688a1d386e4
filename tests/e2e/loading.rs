//! A function that does not load says why, costs little, and recovers.

use futures_util::future::join_all;

use crate::harness::{Function, Stage, until};

const CAUSE: &str = "NameError: nothing is called spam";

fn broken() -> Function {
    Function::new("f").code("load_error", CAUSE)
}

#[tokio::test]
async fn the_cause_reaches_the_caller_the_log_and_the_listing() {
    let stage = Stage::new();
    let path = stage.specs.apply(&broken());
    // Every timeout is longer than the harness waits, so the answer does not come from one.
    let mut tapline = stage.run(&[]).await;
    let reply = tapline.get(&path).await;
    reply.assert_refusal(500, "specialization_failed");
    assert!(reply.json()["message"].as_str().unwrap().contains(CAUSE), "{reply:?}");
    assert!(tapline.function("f").await.last_error.unwrap().contains(CAUSE));
    tapline.process.logged(CAUSE).await;
}

#[tokio::test]
async fn a_router_of_its_own_keeps_the_cause_from_the_caller() {
    let stage = Stage::new();
    let path = stage.specs.apply(&broken());
    let mut executor = stage.executor(&[]).await;
    let reply = executor.add_router(&[]).await.get(&path).await;
    reply.assert_refusal(500, "specialization_failed");
    assert!(!reply.text().contains(CAUSE), "{reply:?}");
    executor.process.logged(CAUSE).await;
}

#[tokio::test]
async fn repeated_calls_burn_no_pool() {
    let stage = Stage::new();
    let path = stage.specs.apply(&broken());
    let healthy = stage.specs.apply(&Function::new("healthy"));
    let tapline = stage.run(&[]).await;
    for _ in 0..5 {
        for reply in join_all((0..20).map(|_| tapline.get(&path).into_future())).await {
            reply.assert_refusal(500, "specialization_failed");
        }
    }

    // The first burst may start a pod for each caller before any has failed; the backoff spares the later ones.
    let spoiled = stage.probe.pods("f");
    assert!((1..=25).contains(&spoiled.len()), "100 calls spoiled {} pods", spoiled.len());
    for pod in spoiled {
        pod.ended().await;
    }
    tapline.call(&healthy).await;
}

#[tokio::test]
async fn a_fix_takes_effect_without_a_restart() {
    let stage = Stage::new();
    let path = stage.specs.apply(&broken());
    let tapline = stage.run(&[]).await;
    assert_eq!(tapline.get(&path).await.status, 500);
    stage.specs.apply(&Function::new("f"));
    tapline.until_status(&path, 200).await;
    assert_eq!(tapline.function("f").await.last_error, None);
}

#[tokio::test]
async fn a_load_is_given_up_at_specialization_timeout_and_tried_again_later() {
    let function = Function::new("f").code("load_gate", "load");
    let stage = Stage::new();
    let path = stage.specs.apply(&function.with("InvokeStrategy.ExecutionStrategy.SpecializationTimeout", 2));
    let tapline = stage.run(&[]).await;
    until("a generic worker", async || !stage.probe.workers().is_empty()).await;
    let reply = tapline.get(&path).await;
    reply.assert_refusal(500, "specialization_failed");
    assert!(reply.text().contains("within 2s"), "{reply:?}");
    stage.probe.pods("f")[0].ended().await;

    stage.probe.open("load");
    tapline.until_status(&path, 200).await;
}

#[tokio::test]
async fn a_missing_python_module_is_named() {
    let stage = Stage::new();
    let path = stage.specs.apply(&Function::new("f").environment("python").source("import no_such_module\n"));
    let reply = stage.run(&[]).await.get(&path).await;
    reply.assert_refusal(500, "specialization_failed");
    assert!(reply.text().contains("no_such_module"), "{reply:?}");
}
