//! Rules that need no cluster.

use std::collections::HashMap;

use futures_util::future::join_all;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::Instant;

use super::*;
use crate::executor::backend::kubernetes::{
    claim::Claim,
    state::{FairQueue, Observed, PodState, QuotaRefusal, WatchedKind},
};

fn template(environment: &Environment) -> Arc<PoolTemplate> {
    PoolTemplate::new(&config(), environment).unwrap()
}

fn claim() -> Claim {
    Claim::new("1".into(), &testing::config("hello", 1, testing::limits(1, 1)))
}

fn ready_pod(uid: &str, ip: &str) -> ObservedPod {
    let config = testing::config("hello", 1, testing::limits(1, 1));
    let mut pod = template(&environment("python", 0)).claimed_pod(&claim(), config.meta.uid());
    pod.metadata.uid = Some(uid.into());
    pod.metadata.resource_version = Some("1".into());
    let container = json!({"name": "python", "ready": true, "state": {"running": {}}});
    let conditions = json!([{"type": "Ready", "status": "True"}]);
    pod.status =
        serde_json::from_value(json!({"podIP": ip, "containerStatuses": [container], "conditions": conditions}))
            .unwrap();
    ObservedPod::new(pod).unwrap()
}

/// Each start is for a function whose name is one letter. Those in capitals are in a second namespace.
async fn order_at_a_pool(starts: &str) -> String {
    let mut turns = FairQueue::default();
    let served = Mutex::new(String::new());
    let starts = starts.chars().map(|function| {
        let namespace = if function.is_uppercase() { "second" } else { "first" };
        let turn = turns.wait(&Key::new(namespace, &function.to_string()).unwrap());
        let served = &served;
        async move {
            let _turn = turn.await;
            tokio::task::yield_now().await;
            served.lock().push(function);
        }
    });
    join_all(starts).await;
    served.into_inner()
}

#[tokio::test]
async fn namespaces_and_their_functions_take_turns_at_a_pool() {
    assert_eq!(order_at_a_pool("aaaabbc").await, "abcabaa");
    assert_eq!(order_at_a_pool("abcdXX").await, "aXbXcd");
}

#[test]
fn a_pod_that_exceeds_the_whole_quota_could_not_fit() {
    let refusal = |requested: &str| {
        let figures = format!("requested: {requested}, used: pods=4, limited: limits.cpu=1,limits.memory=1Gi,pods=4");
        QuotaRefusal::parse(&format!("pods \"a\" is forbidden: exceeded quota: small, {figures}")).unwrap()
    };
    assert_eq!(refusal("pods=1").quota, "small");
    assert!(refusal("limits.cpu=999m,limits.memory=1024Mi,pods=1").could_fit);
    assert!(!refusal("limits.cpu=1001m").could_fit && !refusal("limits.memory=2G,pods=1").could_fit);
    assert_eq!(QuotaRefusal::parse("pods \"a\" is forbidden: failed quota: small: must specify limits.cpu"), None);
}

#[test]
fn an_environment_cannot_spoil_names_or_attract_fission() {
    let mut long = environment(&format!("{}.b", "a".repeat(62)), 1);
    let own = [("executorType", "poolmgr"), ("executorInstanceId", "x"), ("functionName", "f"), ("team", "blue")];
    let workload = Arc::make_mut(long.workload.as_mut().unwrap());
    workload.labels = labels::from_pairs(own);
    workload.annotations = labels::from_pairs(own);
    let deployment: Deployment = serde_json::from_value(template(&long).deployment(1, None)).unwrap();
    assert!(deployment.name_any().len() + "-1234567890-12345".len() <= 63);
    let pod = deployment.spec.unwrap().template.metadata.unwrap();
    let label = |name| labels::label(&pod, name);
    assert_eq!([label("executorType"), label("team")], [Some("tapline"), Some("blue")]);
    assert_eq!([label("executorInstanceId"), label("functionName")], [None, None]);
    assert_eq!(labels::annotation(&pod, "executorInstanceId"), None);
    assert_eq!(label("environmentName"), Some(&*"a".repeat(62)));
}

#[tokio::test]
async fn a_pod_that_changes_its_address_is_lost() {
    let mut state = PodState::new(ready_pod("1", "fd00::1"), Instant::now());
    let pod = state.reserve("a", &claim()).unwrap().into_started();
    assert_eq!(pod.endpoint.address.to_string(), "[fd00::1]:8888");
    state.update(ready_pod("1", "fd00::2"), Instant::now());
    assert_eq!(pod.gone.await, "the pod's address changed");
}

#[tokio::test]
async fn a_new_list_ends_the_pods_that_it_lacks_in_its_own_namespace_only() {
    let unanswered = |_| std::future::pending::<Result<http::Response<kube::client::Body>, tower::BoxError>>();
    let ctx = Context::new(kube::Client::new(tower::service_fn(unanswered), "default"), config(), &[7; 32]).unwrap();
    let observed = |uid| Observed::Pod(ready_pod(uid, "10.0.0.1").into());
    let [here, there] = ["here", "there"].map(|name| Namespace::new(name).unwrap());
    let gone = [(&here, "kept"), (&here, "deleted"), (&here, "reborn"), (&there, "other")].map(|(within, name)| {
        ctx.update(within, |state| {
            state.observe(name.into(), observed(name));
            state.pods.get_mut(name).unwrap().reserve(name, &claim()).unwrap().lost()
        })
    });
    let listed = [("kept", "kept"), ("reborn", "new")];
    let listed = HashMap::from(listed.map(|(name, uid)| ((here.clone(), name.into()), observed(uid))));
    watch::replace(&ctx, &(WatchedKind::Pod, Some(here)), listed);
    let is_gone = gone.map(|gone| futures_util::FutureExt::now_or_never(gone).is_some());
    assert_eq!(is_gone, [false, true, true, false]);
}

#[tokio::test]
async fn a_pool_is_written_only_when_it_differs_rolls_or_may_refill() {
    let mut python = environment("python", 2);
    let now = Instant::now();
    let mut pool = Pool::default();
    pool.set_template(Some(template(&python)));
    pool.size = 2;
    let write = |pool: &mut Pool, deployed: Option<&ObservedDeployment>, epoch, may_roll| {
        let mut deployment: Deployment =
            serde_json::from_value(pool.next_write(deployed, epoch, |_| may_roll, now)?).unwrap();
        deployment.metadata.uid = Some("1".into());
        deployment.metadata.generation = Some(1);
        let deployed = ObservedDeployment::new(deployment);
        pool.finish_write(deployed.clone(), now);
        deployed
    };
    let deployed = write(&mut pool, None, 0, false).unwrap();
    assert!(write(&mut pool, Some(&deployed), 1, true).is_none());

    let refused = ObservedDeployment { is_refused: true, ..deployed.clone() };
    let refill = write(&mut pool, Some(&refused), 1, true).unwrap().refill;
    assert!(write(&mut pool, Some(&refused), 1, true).is_none());
    assert_ne!(write(&mut pool, Some(&refused), 2, true).unwrap().refill, refill);

    python.revision = Revision::new("2").unwrap();
    pool.set_template(Some(template(&python)));
    assert!(write(&mut pool, Some(&deployed), 2, false).is_none());
    assert_ne!(write(&mut pool, Some(&deployed), 2, true).unwrap().template_hash, deployed.template_hash);
}
