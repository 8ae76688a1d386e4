//! `requestsPerPod` and `concurrency` are exact over any number of routers, and an idle slot is used first.

use std::time::{Duration, Instant};

use futures_util::future::join_all;

use crate::harness::{Fixture, Function, Service};

/// How long the executor waits for a router to give an idle slot back, before it starts another pod.
const WAIT_FOR_ROUTER: Duration = Duration::from_millis(250);

async fn three_routers(executor: &Service) -> Vec<Service> {
    join_all((0..3).map(|_| executor.add_router(&[]))).await
}

#[tokio::test]
async fn a_cold_burst_over_three_routers_fills_every_slot_and_no_more() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::new("f").with("concurrency", 3).with("requestsPerPod", 2));
    let executor = fixture.executor(&[]).await;
    let routers = three_routers(&executor).await;

    let held = format!("{path}?hold=burst");
    let burst: Vec<_> = routers.iter().cycle().take(18).map(|router| router.get(&held).start()).collect();
    fixture.probe.until_request("f", 6).await;
    executor.until_function("f", "twelve waiters", |listed| listed.waiters == 12).await;
    assert_eq!(fixture.probe.calls("f").len(), 6);

    fixture.probe.open("burst");
    for call in burst {
        call.reply().await.ok();
    }
    assert_eq!((fixture.probe.pods("f").len(), fixture.probe.most_at_once("f")), (3, 2));
}

#[tokio::test]
async fn the_limits_hold_under_steady_load_on_three_routers() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::new("f").with("concurrency", 2));
    let executor = fixture.executor(&[]).await;
    let routers = three_routers(&executor).await;

    // Each request stays on its pod until its body has come and gone, which gives an overlap time to show.
    let caller = async |router: &Service| {
        for _ in 0..40 {
            router.post(&path).body(vec![0; 64 << 10]).await.ok();
        }
    };
    join_all(routers.iter().cycle().take(12).map(caller)).await;
    assert_eq!(fixture.probe.calls("f").len(), 480);
    assert_eq!(fixture.probe.most_at_once("f"), 1);
    assert!(fixture.probe.pods("f").len() <= 2, "{:?}", fixture.probe.pods("f"));
}

#[tokio::test]
async fn calls_in_turn_over_three_routers_share_one_pod() {
    let fixture = Fixture::new();
    let functions = ["f", "g", "h"].map(|name| (name, fixture.specs.apply(&Function::new(name))));
    let executor = fixture.executor(&[]).await;
    let routers = three_routers(&executor).await;
    // A busy machine can hold a router up for longer than the executor waits. The next function then starts afresh.
    for (name, path) in functions {
        routers[2].call(&path).await;
        let mut slowest = Duration::ZERO;
        for router in routers.iter().cycle().take(150) {
            let sent = Instant::now();
            router.call(&path).await;
            slowest = slowest.max(sent.elapsed());
        }
        if fixture.probe.pods(name).len() == 1 {
            return;
        }
        assert!(slowest >= WAIT_FOR_ROUTER, "a pod was started although a slot was idle");
    }
    panic!("every function got a second pod");
}

#[tokio::test]
async fn waiters_that_fit_on_a_starting_pod_start_no_other() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::new("f").with("requestsPerPod", 5).code("load_gate", "load"));
    let tapline = fixture.run(&[]).await;
    let calls: Vec<_> = (0..5).map(|_| tapline.get(&path).start()).collect();
    tapline.until_function("f", "five waiters", |listed| listed.waiters == 5).await;

    fixture.probe.open("load");
    for call in calls {
        call.reply().await.ok();
    }
    assert_eq!(fixture.probe.pods("f").len(), 1);
}

#[tokio::test]
async fn waiters_are_served_in_order() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::one_slot("f"));
    let tapline = fixture.run(&[]).await;
    let mut calls = vec![tapline.get(&format!("{path}/0?hold=first")).start()];
    fixture.probe.until_request("f", 1).await;
    for place in 1..=4 {
        calls.push(tapline.get(&format!("{path}/{place}")).start());
        tapline.until_function("f", "one more waiter", |listed| listed.waiters == place).await;
    }

    fixture.probe.open("first");
    for call in calls {
        call.reply().await.ok();
    }
    let order: Vec<_> = fixture.probe.calls("f").into_iter().map(|seen| seen.target).collect();
    assert_eq!(order, ["/0?hold=first", "/1", "/2", "/3", "/4"]);
}

#[tokio::test]
async fn a_full_function_and_a_stuck_load_hold_up_no_other() {
    let fixture = Fixture::new();
    let full = fixture.specs.apply(&Function::one_slot("full"));
    let stuck = fixture.specs.apply(&Function::new("stuck").code("load_gate", "never"));
    let other = fixture.specs.apply(&Function::new("other"));
    let tapline = fixture.run(&[]).await;
    let _crowd: Vec<_> = (0..21).map(|_| tapline.get(&format!("{full}?hold=never")).start()).collect();
    let _stuck = tapline.get(&stuck).start();
    tapline.until_function("full", "twenty waiters", |listed| listed.waiters == 20).await;
    tapline.until_function("stuck", "a starting pod", |listed| listed.starting_pods == 1).await;

    let cold = tapline.call(&other).await;
    assert_eq!(tapline.call(&other).await.pod, cold.pod);
}

#[tokio::test]
async fn as_many_callers_as_slots_never_wait() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::new("f").with("requestsPerPod", 4));
    fixture.probe.open("end");
    let tapline = fixture.run(&[]).await;
    // A slot that was freed after its response would look busy to the next request, and a second pod would start.
    let caller = async |query: &str| {
        for _ in 0..100 {
            tapline.get(&format!("{path}{query}")).await.ok();
        }
    };
    join_all(["", "", "?stream=end", "?stream=end"].map(caller)).await;
    assert_eq!(fixture.probe.pods("f").len(), 1);
}
