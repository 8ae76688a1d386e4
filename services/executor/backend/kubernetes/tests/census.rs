//! A census believes the API server, whatever the watch has said.

use super::*;

#[tokio::test]
#[ignore = "needs a Kubernetes control plane"]
async fn a_census_finds_what_no_watch_has_shown_and_judges_nothing_unlisted() {
    let bench = Bench::new().await;
    let python = environment("python", 0);
    let namespaces = Some([Namespace::new("default").unwrap()].into());
    let executor = bench.executor_with(Config { namespaces, ..config() }, Wire::default()).await;
    executor.set(&python);
    let pod = executor.start("f", &python).await.unwrap();

    executor.wire.spoil("GET /api/v1/namespaces/default/pods", Fault::Refuse(500), usize::MAX);
    let census = executor.backend.census().await;
    assert_eq!((census.pods, census.undecided), (vec![], [pod.name.clone()].into()));
    executor.wire.mend();

    // It has not inherited, and so watches nothing.
    let blind = KubernetesBackend::connect(bench.client.clone(), config()).await.unwrap();
    let found: Vec<_> = blind.census().await.pods.into_iter().map(|pod| pod.name).collect();
    assert_eq!(found, std::slice::from_ref(&pod.name));
    blind.retire(&pod.name, AT_ONCE);
    assert_eq!(timeout(PATIENCE, pod.gone).await.unwrap(), "the pod was deleted");
    assert_eq!(blind.census().await.pods, []);
}
