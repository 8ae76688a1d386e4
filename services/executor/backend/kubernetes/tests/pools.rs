//! The Deployments.

use super::*;

#[tokio::test]
#[ignore = "needs a Kubernetes control plane"]
async fn a_pool_follows_its_environment() {
    let bench = Bench::new().await;
    let mut python = environment("python.3", 1);
    let executor = bench.executor_with(Config { lazy_pools: true, ..config() }, Wire::default()).await;
    executor.set(&environment("unused", 1));
    executor.set(&python);
    let pod = executor.start("hello", &python).await.unwrap();
    let first = bench.until_ready(GENERIC, 1).await;
    let [pool] = &bench.pools().await[..] else { panic!("only the pool that was used is made") };

    bench.deployments.delete(&pool.name_any(), &Default::default()).await.unwrap();
    until("the pool is back", async || bench.pools().await.iter().any(|other| other.uid() != pool.uid())).await;
    until("its old pod is gone", async || bench.names(GENERIC).await.is_disjoint(&first)).await;

    // The old pod is ready, and must not be claimed.
    let old = bench.until_ready(GENERIC, 1).await;
    (python.revision, python.image) = (Revision::new("2").unwrap(), "missing:1".into());
    executor.set(&python);
    let reason = no_pod(executor.start("hello", &python).await);
    assert!(reason.contains("image missing:1") && reason.contains("ErrImagePull"), "{reason}");
    until("the old pod is gone", async || bench.names(GENERIC).await.is_disjoint(&old)).await;

    // Retries make no more pods that can't start.
    let direct = Environment { image: "missing:2".into(), ..environment("direct", 0) };
    executor.set(&direct);
    let made = executor.wire.count("POST /api/v1/namespaces/default/pods");
    for _ in 0..3 {
        assert!(no_pod(executor.start("hello", &direct).await).contains("image missing:2"));
    }
    assert_eq!(executor.wire.count("POST /api/v1/namespaces/default/pods"), made + 1);

    executor.backend.remove_environment(&python.key);
    bench.until_ready(GENERIC, 0).await;
    assert!(bench.pools().await.is_empty());
    assert_eq!(bench.until_ready(CLAIMED, 1).await, [pod.name.to_string()].into());
    assert_eq!(call(&pod).await.unwrap(), "hello");
}
