//! Asynchronous calls and timers across fail-overs, with PostgreSQL and two executors.

use rustix::process::Signal;
use serde_json::json;

use super::harness::{SYSTEM, TestCluster};
use crate::{
    harness::{Call, Function, until},
    queue::{Postgres, scheduled_second, time_trigger},
};

#[tokio::test]
#[ignore = "needs a Kubernetes control plane, helm and PostgreSQL"]
async fn a_killed_and_a_frozen_leader_neither_double_nor_drop_a_call_or_a_firing() {
    let (cluster, postgres) = tokio::join!(TestCluster::start(), Postgres::new());
    cluster.api.namespace(SYSTEM, json!({})).await;
    let metadata = json!({"namespace": SYSTEM, "name": "store"});
    let data = json!({"url": postgres.url()});
    cluster.api.apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data})).await;
    let tapline = cluster.install_as_given(json!({"store": {"postgres": {"secretName": "store"}}})).await;
    let job = Function::new("job").with("functionTimeout", 300);
    tapline.deploy(&job).await;
    tapline.deploy(&Function::new("timed")).await;
    let submit = Call::new(tapline.service, "POST", &format!("{}?hold=end", job.path()));
    let accepted = submit.header("x-fission-invoke-mode", "async").await;
    cluster.probe.until_request("job", 1).await;
    tapline.call(&Function::new("timed")).await.ok();
    let mut timer = time_trigger("tick", "*/3 * * * * *", "timed", "");
    timer["metadata"]["namespace"] = "default".into();
    cluster.api.apply(&timer).await;
    let firings = || Vec::from_iter(cluster.probe.calls("timed").iter().skip(1).map(scheduled_second));
    let until_current = async || {
        let now = jiff::Timestamp::now().as_second();
        until("the timer to catch up", async || firings().last().is_some_and(|last| *last > now)).await;
    };
    until_current().await;

    let frozen = tapline.leader_after(None).await;
    frozen.signal("executor", Signal::STOP);
    let killed = tapline.leader_after(Some(&frozen)).await;
    until_current().await;
    frozen.signal("executor", Signal::CONT);
    until_current().await;
    killed.signal("executor", Signal::KILL);
    until_current().await;

    cluster.probe.open("end");
    until("the call to succeed", async || {
        let reply = Call::new(tapline.service, "GET", accepted.header("location").unwrap()).await;
        reply.status == 200 && reply.json()["state"] == "succeeded"
    })
    .await;
    assert_eq!(cluster.probe.calls("job").len(), 1);
    let firings = firings();
    assert!(firings.windows(2).all(|pair| pair[1] == pair[0] + 3), "{firings:?}");
}
