//! The list of running pods comes from the API server, unless that has already confirmed what the watch says.

use super::*;

#[tokio::test]
#[ignore = "needs a Kubernetes control plane"]
async fn a_fresh_list_finds_unwatched_pods_and_a_failed_one_decides_nothing() {
    let fixture = Fixture::new().await;
    let python = environment("python", 0);
    let namespaces = Some([Namespace::new("default").unwrap()].into());
    let executor = fixture.executor_with(Config { namespaces, ..config() }, FaultyApi::default()).await;
    executor.set(&python);
    let pod = executor.start("f", &python).await.unwrap();

    executor.api.inject("GET /api/v1/namespaces/default/pods", Fault::Refuse(500), usize::MAX);
    let running = executor.backend.running_pods().await;
    assert_eq!((running.pods, running.unverified), (vec![], [pod.name.clone()].into()));
    executor.api.clear();

    // Once a list has agreed with the watch, none follows until a claimed pod changes.
    let lists = || executor.api.count("GET /api/v1/namespaces/default/pods");
    let is_found_without_a_list = async || {
        let before = lists();
        assert_eq!(executor.backend.running_pods().await.pods[0].name, pod.name);
        lists() == before
    };
    assert!(!is_found_without_a_list().await);
    until("the watch stands in for the list", is_found_without_a_list).await;
    let note = kube::api::Patch::Merge(serde_json::json!({"metadata": {"annotations": {"note": "new"}}}));
    fixture.pods.patch(pod.name.as_str(), &Default::default(), &note).await.unwrap();
    until("the change is checked by a list", async || !is_found_without_a_list().await).await;

    // This back end has not started its watches.
    let blind = KubernetesBackend::connect(fixture.client.clone(), config()).await.unwrap();
    let found: Vec<_> = blind.running_pods().await.pods.into_iter().map(|pod| pod.name).collect();
    assert_eq!(found, std::slice::from_ref(&pod.name));
    blind.retire(&pod.name, AT_ONCE);
    assert_eq!(timeout(TEST_TIMEOUT, pod.gone).await.unwrap(), "the pod was deleted");
    assert_eq!(blind.running_pods().await.pods, []);
}
