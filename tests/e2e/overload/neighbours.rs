//! One function is overloaded, and another must be served while that lasts. No test here measures time.

use std::fs;

use futures_util::{StreamExt, future::join_all, stream::FuturesUnordered};
use rustix::process::Resource;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    task::JoinSet,
};

use super::{allow_many_sockets, limit, serve};
use crate::harness::{Fixture, Function, RawConnection, Service, connect, python, repository, until};

#[tokio::test]
async fn a_flooded_function_leaves_connections_and_files_for_its_neighbour() {
    let fixture = Fixture::new();
    let flooded = fixture.specs.apply(&Function::new("flooded").with("concurrency", 1).with("requestsPerPod", 10));
    let neighbour = fixture.specs.apply(&Function::new("neighbour"));
    let (_executor, router) = serve(&fixture, &["--max-connections=96"]).await;
    limit(&router, Resource::Nofile, 256);

    // Each caller keeps its connection open after a refusal.
    let request = format!("GET {flooded}?hold=end HTTP/1.1\r\nHost: a\r\n\r\n");
    let mut flood = FuturesUnordered::new();
    let mut refused = Vec::new();
    for count in 1..=400 {
        let mut connection = RawConnection::open(router.router_address(), &request).await;
        flood.push(async move { (connection.head().await, connection) });
        if count > 48 {
            let (head, connection) = flood.next().await.unwrap();
            assert!(head.starts_with("http/1.1 429"), "{head}");
            refused.push(connection);
        }
    }
    for _ in 0..10 {
        router.call(&neighbour).await;
    }
    fixture.probe.open("end");
    while let Some((head, _)) = flood.next().await {
        assert!(head.starts_with("http/1.1 200"), "{head}");
    }
    router.call(&flooded).await;
}

#[tokio::test]
async fn a_flood_that_passes_the_connection_limit_and_reconnects_shuts_out_no_neighbour() {
    let fixture = Fixture::new();
    let flooded = fixture.specs.apply(&Function::one_slot("flooded"));
    let neighbour = fixture.specs.apply(&Function::new("neighbour"));
    let (_executor, router) = serve(&fixture, &["--max-connections=40"]).await;
    router.call(&neighbour).await;

    let address = router.router_address();
    let request = format!("GET {flooded}?hold=never HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n");
    let mut flood = JoinSet::new();
    for _ in 0..300 {
        let request = request.clone();
        flood.spawn(async move {
            loop {
                let mut socket = connect(address).await;
                let _ = socket.write_all(request.as_bytes()).await;
                let _ = socket.read_to_end(&mut Vec::new()).await;
            }
        });
    }
    fixture.probe.until_request("flooded", 1).await;
    for _ in 0..15 {
        router.call(&neighbour).await;
    }
}

#[tokio::test]
async fn functions_that_keep_crashing_do_not_starve_their_neighbour() {
    let fixture = Fixture::new();
    let crashing = fixture.specs.apply(&Function::new("crashing").with("concurrency", 3)) + "?crash";
    let broken = fixture.specs.apply(&Function::new("broken").code("load_error", "no"));
    let neighbour = fixture.specs.apply(&Function::new("neighbour"));
    let (_executor, router) = serve(&fixture, &[]).await;

    let hammer = async |target: &String| {
        loop {
            assert!(router.post(target).await.status >= 500);
        }
    };
    let visit = async {
        until("both to fail twice", async || ["crashing", "broken"].iter().all(|it| fixture.probe.pods(it).len() > 2))
            .await;
        for _ in 0..20 {
            router.call(&neighbour).await;
        }
    };
    tokio::select! {
        _ = join_all([&crashing, &broken].into_iter().cycle().take(8).map(hammer)) => {}
        () = visit => {}
    }
    assert_eq!(fixture.probe.pods("neighbour").len(), 1);
}

#[tokio::test]
async fn functions_take_turns_at_scarce_workers_in_a_burst_of_cold_starts() {
    const BURST: usize = 12;
    let fixture = Fixture::new();
    let [greedy, cold, warm] = ["greedy", "cold", "warm"].map(|name| fixture.specs.apply(&Function::new(name)));
    // A worker listens only once it has taken the permit.
    let permit = fixture.probe.folder().join("permit");
    let wait = format!("until rmdir '{}' 2>/dev/null; do sleep 0.1; done", permit.display());
    let runtime = format!("--runtime=probe={wait}; {}", fixture.probe.command());
    let tapline = Service::start(fixture.run_command().args([&runtime, "--start-policy=eager"])).await;
    let loaded = || ["greedy", "cold", "warm"].iter().map(|name| fixture.probe.pods(name).len()).sum::<usize>();
    let allow_one_worker = async || {
        let before = loaded();
        fs::create_dir(&permit).unwrap();
        until("a worker to be loaded", async || loaded() > before).await;
    };

    let held = format!("{greedy}?hold=never");
    let _first = [tapline.get(&warm).start(), tapline.get(&held).start()];
    allow_one_worker().await;
    allow_one_worker().await;
    let _burst: Vec<_> = (0..BURST).map(|_| tapline.get(&held).start()).collect();
    tapline.until_function("greedy", "its burst", |it| (it.pods, it.starting_pods as usize) == (1, BURST)).await;
    let late = tapline.get(&cold).start();
    tapline.until_function("cold", "a start", |it| it.starting_pods == 1).await;
    tapline.call(&warm).await;

    while fixture.probe.pods("cold").is_empty() {
        allow_one_worker().await;
    }
    late.reply().await.ok();
    // Only one start of the burst goes first, unless the late start was still fetching its package.
    let ahead = fixture.probe.pods("greedy").len() - 1;
    assert!(ahead < BURST / 2, "{ahead} starts of the burst went first");
}

#[tokio::test]
async fn five_hundred_callers_of_a_single_threaded_pod_with_a_tiny_backlog_start_no_more_pods() {
    allow_many_sockets();
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::new("f").with("concurrency", 50).with("requestsPerPod", 500));
    let script = repository().join("tests/e2e/overload/narrow_runtime.py");
    let runtime = format!("--runtime=probe=exec '{}' -I -S -B '{}'", python().display(), script.display());
    let tapline = Service::start(fixture.run_command().arg(runtime)).await;

    let pod = tapline.get(&path).await.ok();
    for reply in join_all((0..500).map(|_| tapline.get(&path).start().reply())).await {
        assert_eq!(reply.ok(), pod);
    }
    assert_eq!(tapline.function("f").await.cold_starts, 1);
}
