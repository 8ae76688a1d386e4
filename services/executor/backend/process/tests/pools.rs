//! How generic workers are kept.

use std::collections::HashSet;

use super::*;

#[tokio::test]
async fn a_start_takes_a_warm_worker_and_the_pool_refills() {
    let fixture = Fixture::new(RUNTIME, 2);
    let warm = fixture.until_alive(2).await;
    let pod = fixture.start(ANSWERS_PID).await.unwrap();
    assert!(warm.contains(&call(&pod).await.parse().unwrap()));
    fixture.until_alive(3).await;
}

#[tokio::test]
async fn a_burst_beyond_the_pool_gets_a_worker_each() {
    let fixture = Fixture::new(RUNTIME, 1);
    let mut pids = HashSet::new();
    for pod in futures_util::future::join_all((0..10).map(|_| fixture.start(ANSWERS_PID))).await {
        pids.insert(call(&pod.unwrap()).await);
    }
    assert_eq!(pids.len(), 10);
    fixture.until_alive(11).await;
}

#[tokio::test]
async fn a_pool_is_capped_and_resized_in_place() {
    let mut fixture = Fixture::new(RUNTIME, 1000);
    fixture.until_alive(pool::MAX_POOL_SIZE).await;
    fixture.change(|environment| environment.pool_size = 1);
    fixture.until_alive(1).await;
    assert_eq!(fixture.spawned().len(), pool::MAX_POOL_SIZE);
}

#[tokio::test]
async fn a_new_revision_or_a_removal_ends_only_the_generic_workers() {
    let mut fixture = Fixture::new(RUNTIME, 1);
    let pod = fixture.start(ANSWERS_PID).await.unwrap();
    let specialized: i32 = call(&pod).await.parse().unwrap();
    let generic = fixture.until_alive(2).await.into_iter().find(|pid| *pid != specialized).unwrap();

    fixture.change(|environment| environment.revision = Revision::new("2").unwrap());
    until("the old generic worker is dead", || !is_alive(generic)).await;
    fixture.until_alive(2).await;

    fixture.backend.remove_environment(&fixture.environment.key);
    assert_eq!(fixture.until_alive(1).await, [specialized]);
}

#[tokio::test]
async fn a_start_outlives_the_pool_that_it_waited_on() {
    let hangs_once = r#"if mkdir "$NOTES/hung" 2>/dev/null; then exec sleep 600; fi"#;
    let fixture = Fixture::new(&format!("{hangs_once}; {RUNTIME}"), 0);
    let start = tokio::spawn(fixture.start(ANSWERS_PID));
    until("the first worker hangs", || fixture.note("hung").exists()).await;
    fixture.backend.remove_environment(&fixture.environment.key);
    assert_eq!(call(&start.await.unwrap().unwrap()).await, fixture.spawned()[0].to_string());
}

#[tokio::test]
async fn a_dead_generic_worker_is_replaced() {
    let fixture = Fixture::new(RUNTIME, 1);
    let first = fixture.until_alive(1).await[0];
    kill(first);
    until("another has started", || fixture.spawned().len() == 2).await;
    assert_ne!(fixture.until_alive(1).await, [first]);
}

#[tokio::test]
async fn a_runtime_that_keeps_dying_is_tried_ever_less_often_and_recovers() {
    let began = Instant::now();
    let fixture = Fixture::new(&format!(r#"[ -e "$NOTES/fixed" ] && {RUNTIME}; printf x >> "$NOTES/tries""#), 1);
    until("it was tried four times", || fs::read(fixture.note("tries")).is_ok_and(|tries| tries.len() >= 4)).await;
    assert!(began.elapsed() >= Duration::from_millis(250 + 500 + 1000));

    fs::write(fixture.note("fixed"), "").unwrap();
    let _pod = fixture.start(ANSWERS_PID).await.unwrap();
    fixture.until_alive(2).await;
}
