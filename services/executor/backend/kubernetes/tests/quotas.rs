//! Starts at a full ResourceQuota.

use k8s_openapi::api::core::v1::{Event, ResourceQuota};
use parking_lot::Mutex;

use super::*;

const CREATE: &str = "POST /api/v1/namespaces/default/pods";

async fn allow(fixture: &Fixture, pods: u32) {
    let head = "apiVersion: v1\nkind: ResourceQuota\nmetadata: {name: small}";
    fixture.cluster.apply(&format!("{head}\nspec: {{hard: {{pods: '{pods}'}}}}")).await;
    let quotas = Api::<ResourceQuota>::default_namespaced(fixture.client.clone());
    let limit = async || Some(quotas.get("small").await.unwrap().status?.hard?.get("pods")?.0.clone());
    until("the quota counts", async || limit().await == Some(pods.to_string())).await;
}

/// Gives up the pod of `victim`, as the ledger would, and notes each call.
fn evicting(executor: &Arc<Executor>, victim: &'static str, calls: &Arc<Mutex<usize>>) -> EvictPod {
    let executor = Arc::downgrade(executor);
    let calls = calls.clone();
    Box::new(move |pods| {
        *calls.lock() += 1;
        let found = pods.iter().find(|(function, _)| function.name.as_str() == victim);
        found.inspect(|(_, pod)| executor.upgrade().unwrap().backend.retire(pod, AT_ONCE)).is_some()
    })
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a Kubernetes control plane"]
async fn freed_quota_goes_to_the_start_that_asked_for_it() {
    let fixture = Fixture::new().await;
    let python = environment("python", 1);
    let other = environment("other", 2);
    allow(&fixture, 0).await;
    let executor = Arc::new(fixture.executor().await);
    executor.set(&python);

    // No pod could ever fit, so none is asked for.
    let calls = Arc::new(Mutex::new(0));
    let reason = no_pod(executor.start_with("a", &python, evicting(&executor, "none", &calls)).await);
    assert!(reason.contains("ResourceQuota default/small") && reason.contains("limited: pods=0"), "{reason}");
    assert_eq!(*calls.lock(), 0);
    let made = executor.api.count(CREATE);
    for _ in 0..50 {
        no_pod(executor.start("a", &python).await);
    }
    assert!(executor.api.count(CREATE) < made + 10, "a refusal is remembered");
    let events = Api::<Event>::default_namespaced(fixture.client.clone());
    let reports = async || events.list(&ListParams::default().fields("reason=QuotaExceeded")).await.unwrap().items;
    until("an Event is recorded", async || !reports().await.is_empty()).await;
    let [report] = &reports().await[..] else { panic!("one Event is enough") };
    assert!(report.message.as_ref().unwrap().contains("default/small"));

    allow(&fixture, 2).await;
    fixture.until_ready(GENERIC, 1).await;
    executor.start("a", &python).await.unwrap();
    fixture.until_ready(GENERIC, 1).await;

    // The generic pod of another environment gives way, but only to a function without a pod.
    executor.set(&other);
    let b = executor.start("b", &other).await.unwrap();
    assert_eq!(call(&b).await.unwrap(), "b");
    assert!(no_pod(executor.start("b", &other).await).contains("default/small"));
    assert!(no_pod(executor.start("c", &other).await).contains("default/small"));

    // Both pools are waiting to refill, and each start costs one pod.
    for (function, victim) in [("c", "a"), ("d", "c"), ("e", "d")] {
        let is_refused = |pool: Deployment| ObservedDeployment::new(pool).unwrap().is_refused;
        until("both pools want room", async || fixture.pools().await.into_iter().all(is_refused)).await;
        *calls.lock() = 0;
        let pod = executor.start_with(function, &python, evicting(&executor, victim, &calls)).await.unwrap();
        assert_eq!(*calls.lock(), 1);
        assert_eq!(fixture.names("executorType").await, [b.name.to_string(), pod.name.to_string()].into());
    }

    allow(&fixture, 5).await;
    fixture.until_ready(GENERIC, 3).await;

    // A function with variables cannot use its own environment's generic pod, so that one gives way too.
    executor.backend.remove_environment(&other.key);
    let generic = fixture.until_ready(GENERIC, 1).await;
    allow(&fixture, 3).await;
    let code = Code { variables: Some(Arc::default()), ..contract::code(&python, &answering("f")) };
    let pod = executor.backend.start(testing::config("f", 1, testing::limits(10, 1)), code, StartHooks::default());
    assert!(!generic.contains(pod.await.unwrap().name.as_str()));
}
