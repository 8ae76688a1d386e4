//! The reconciler over real worker processes.

use std::net::SocketAddr;

use futures_util::future::join_all;
use tokio::time::timeout;

use super::*;
use crate::{
    catalog::{Change, Function},
    contract::{Acquire, Filter, LeaseEvent, Limits, Query, server::ExecutorApi},
    executor::{
        Executor,
        backend::{
            Inheritance, InheritedPod, StartedPod,
            contract::{TEST_TIMEOUT, answering, code},
            process::ProcessBackend,
        },
    },
    fetcher::testing::environment,
    testing::{config, key, limits, meta},
};

fn function(generation: i64, limits: Limits) -> Function {
    Function {
        config: config("f", generation, limits),
        code: Ok(code(&environment("python"), &answering("f"))),
        scaling: None,
        pod_policy: Default::default(),
        versioning: None,
        async_settings: None,
    }
}

async fn executor(limits: Limits) -> Executor {
    let executor = Executor::new(Arc::new(ProcessBackend::new(Default::default()).unwrap()));
    executor.driver.apply(vec![Change::Function(Arc::new(function(1, limits)))]).await;
    executor
}

fn inherited(pod: StartedPod, function: Key) -> Inheritance {
    let revision = config("f", 1, limits(1, 1)).revision.clone();
    let pods = vec![InheritedPod { pod, function, revision, function_timeout: Duration::from_secs(1) }];
    Inheritance { pods, ..Inheritance::default() }
}

async fn start_untracked_pod(executor: &Executor) -> StartedPod {
    let Function { config, code, .. } = function(1, limits(1, 1));
    executor.driver.backend.start(config, code.unwrap(), Default::default()).await.unwrap()
}

fn repairs(executor: &Executor) -> [u64; 2] {
    ["missing", "untracked"].map(|kind| executor.driver.repairs.of(kind).get())
}

#[tokio::test]
async fn both_kinds_are_repaired_at_the_second_pass_and_counted_once() {
    let executor = executor(limits(1, 1)).await;
    let mut seen_once = BTreeSet::new();
    let endpoint = SocketAddr::from(([127, 0, 0, 1], 1)).into();
    let ghost = StartedPod { name: PodName::new("ghost").unwrap(), endpoint, gone: Box::pin(std::future::pending()) };
    executor.driver.adopt(inherited(ghost, key("f")));
    let stray = start_untracked_pod(&executor).await;

    for (expected, in_ledger) in [([0, 0], 1), ([1, 1], 0), ([1, 1], 0), ([1, 1], 0)] {
        executor.driver.reconcile_once(&mut seen_once).await;
        assert_eq!(
            (repairs(&executor), executor.driver.state.lock().ledger.pod_names().count()),
            (expected, in_ledger)
        );
    }
    assert_eq!(timeout(TEST_TIMEOUT, stray.gone).await.unwrap(), "the worker was retired");
    let filter = Filter { kinds: vec![EventKind::Repaired], ..Filter::default() };
    let events = executor.driver.state.lock().events.page(&Query { filter, size: 10, after: None }).rows;
    let events: Vec<_> = events.iter().map(|event| (&*event.reason.code, event.pod.as_deref().unwrap())).collect();
    assert_eq!(events, [("untracked", stray.name.as_str()), ("missing", "ghost")]);
    executor.shutdown().await;
}

#[tokio::test]
async fn a_pod_that_awaits_adoption_or_turns_up_in_the_ledger_is_left_alone() {
    let executor = executor(limits(1, 1)).await;
    let mut seen_once = BTreeSet::new();
    let unread = Key::new("unread", "f").unwrap();
    executor.driver.apply(vec![Change::UnlistedNamespaces([unread.namespace.clone()].into())]).await;
    executor.driver.adopt(inherited(start_untracked_pod(&executor).await, unread));
    let late = start_untracked_pod(&executor).await;
    executor.driver.reconcile_once(&mut seen_once).await;
    assert_eq!(seen_once.len(), 1);

    executor.driver.adopt(inherited(late, key("f")));
    executor.driver.reconcile_once(&mut seen_once).await;
    assert_eq!((repairs(&executor), seen_once.len()), ([0, 0], 0));
    assert_eq!(executor.driver.backend.running_pods().await.pods.len(), 2);
    executor.shutdown().await;
}

#[tokio::test]
async fn a_pod_that_could_not_be_looked_for_is_not_missing() {
    let executor = executor(limits(1, 1)).await;
    let name = PodName::new("far").unwrap();
    let endpoint = SocketAddr::from(([127, 0, 0, 1], 1)).into();
    let pod = StartedPod { name: name.clone(), endpoint, gone: Box::pin(std::future::pending()) };
    executor.driver.adopt(inherited(pod, key("f")));
    let state = executor.driver.state.lock();
    assert_eq!(differences(&state, RunningPods::default()), [Difference::Missing(key("f"), name.clone())]);
    assert_eq!(differences(&state, RunningPods { unverified: [name].into(), ..RunningPods::default() }), []);
}

#[tokio::test]
async fn churn_needs_no_repair() {
    let reaped_at_once = Limits { idle_timeout: Duration::ZERO, ..limits(3, 1) };
    let executor = executor(reaped_at_once).await;
    let take_a_slot = async |generation| {
        let acquire = Acquire::direct(meta("f", generation));
        let mut call = executor.acquire(acquire, None).unwrap();
        assert!(matches!(futures_util::StreamExt::next(&mut call.messages).await, Some(LeaseEvent::Granted(_))));
        call
    };
    let churn = async {
        for generation in 1..5 {
            executor.driver.apply(vec![Change::Function(Arc::new(function(generation, reaped_at_once)))]).await;
            let held = join_all([generation; 3].map(&take_a_slot)).await;
            assert_eq!(executor.driver.backend.running_pods().await.pods.len(), held.len());
        }
    };
    tokio::select! {
        ended = timeout(TEST_TIMEOUT, churn) => ended.unwrap(),
        never = executor.driver.audit(Duration::from_millis(5)) => match never {},
        never = executor.driver.run_timers() => match never {},
    }
    assert_eq!(repairs(&executor), [0, 0]);
    executor.shutdown().await;
}
