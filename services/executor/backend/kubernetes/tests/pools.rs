//! The Deployments.

use super::*;

#[tokio::test]
#[ignore = "needs a Kubernetes control plane"]
async fn a_pool_follows_its_environment() {
    let fixture = Fixture::new().await;
    let mut python = environment("python.3", 1);
    let executor = fixture.executor_with(Config { lazy_pools: true, ..config() }, FaultyApi::default()).await;
    executor.set(&environment("unused", 1));
    executor.set(&python);
    let pod = executor.start("hello", &python).await.unwrap();
    let first = fixture.until_ready(GENERIC, 1).await;
    let [pool] = &fixture.pools().await[..] else { panic!("only the pool that was used is made") };

    fixture.deployments.delete(&pool.name_any(), &Default::default()).await.unwrap();
    until("the pool is back", async || fixture.pools().await.iter().any(|other| other.uid() != pool.uid())).await;
    until("its old pod is gone", async || fixture.names(GENERIC).await.is_disjoint(&first)).await;

    // The old pod is ready, and must not be claimed.
    let old = fixture.until_ready(GENERIC, 1).await;
    python.revision = Revision::new("2").unwrap();
    python.image = "missing:1".into();
    executor.set(&python);
    let reason = no_pod(executor.start("hello", &python).await);
    assert!(reason.contains("image missing:1") && reason.contains("ErrImagePull"), "{reason}");
    until("the old pod is gone", async || fixture.names(GENERIC).await.is_disjoint(&old)).await;

    // Retries make no more pods that can't start.
    let direct = Environment { image: "missing:2".into(), ..environment("direct", 0) };
    executor.set(&direct);
    let made = executor.api.count("POST /api/v1/namespaces/default/pods");
    for _ in 0..3 {
        assert!(no_pod(executor.start("hello", &direct).await).contains("image missing:2"));
    }
    assert_eq!(executor.api.count("POST /api/v1/namespaces/default/pods"), made + 1);

    executor.backend.remove_environment(&python.key);
    fixture.until_ready(GENERIC, 0).await;
    assert!(fixture.pools().await.is_empty());
    assert_eq!(fixture.until_ready(CLAIMED, 1).await, [pod.name.to_string()].into());
    assert_eq!(call(&pod).await.unwrap(), "hello");
}
