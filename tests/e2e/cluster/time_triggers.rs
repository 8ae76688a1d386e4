//! TimeTriggers get their conditions from Tapline only where Fission's timer does not run.

use serde_json::{Value, json};

use super::harness::{TestCluster, path_of};
use crate::harness::Function;

fn time_trigger(name: &str, cron: &str) -> Value {
    json!({
        "apiVersion": "fission.io/v1",
        "kind": "TimeTrigger",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"cron": cron, "functionref": {"type": "name", "name": "f"}},
    })
}

#[tokio::test]
#[ignore = "needs a Kubernetes control plane and helm"]
async fn timers_are_left_to_fissions_timer_until_it_goes() {
    let cluster = TestCluster::start_with(&["--no-crds"]).await;
    cluster.api.namespace("fission", json!({})).await;
    // There is no such scheduler, so the pod stays pending.
    let timer = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "timer", "namespace": "fission", "labels": {"svc": "timer"}},
        "spec": {"schedulerName": "none", "containers": [{"name": "timer", "image": "timer"}]},
    });
    cluster.api.apply(&timer).await;
    cluster.install(json!({"router": {"replicas": 1}, "store": {"sqlite": {"enabled": true}}})).await;
    let nightly = cluster.api.apply(&time_trigger("nightly", "@daily")).await;
    let never = cluster.api.apply(&time_trigger("never", "0 0 30 2 *")).await;
    // A later object's conditions show that the controllers have been at work since.
    let function = Function::new("f");
    cluster.apply(&function).await;
    cluster.until_condition(&function.function_object(), "Ready", "True", "Available").await;
    let report = cluster.tapline("check --cluster").await;
    for named in ["TimeTriggers: left to Fission's timer", "TimeTrigger default/never: spec.cron never fires"] {
        assert!(report.mentions(named), "expected {named:?}: {report}");
    }
    for trigger in [&nightly, &never] {
        assert_eq!(cluster.api.get(&path_of(trigger)).await["status"], Value::Null);
    }

    cluster.api.delete(&path_of(&timer)).await;
    cluster.until_condition(&never, "Scheduled", "False", "InvalidCron").await;
    cluster.until_condition(&nightly, "Ready", "True", "CronRegistered").await;
    cluster.assert_nothing_was_forbidden();
}
