//! A tunnel has its slot for as long as both ends are there, and no longer.

use std::{
    process::Command,
    time::{Duration, Instant},
};

use rustix::process::Signal;
use tokio::{net::TcpStream, time::sleep};

use crate::harness::{Function, Service, Stage, Wire, python, repository, succeed, until};

const PATH: &str = "/fission-function/f";

async fn connect(function: &Function, flags: &[&str], query: &str) -> (Stage, Service, Wire) {
    let stage = Stage::new();
    stage.specs.apply(function);
    let tapline = stage.run(flags).await;
    let socket = Wire::tunnel(tapline.router_address(), &format!("{PATH}?tunnel{query}")).await;
    (stage, tapline, socket)
}

fn single() -> Function {
    Function::new("f").with("concurrency", 1)
}

#[tokio::test]
async fn it_holds_its_slot_past_every_timeout_and_the_pod_is_reaped_afterwards() {
    let function = single().with("idletimeout", 1).with("functionTimeout", 1);
    let (stage, tapline, mut socket) = connect(&function, &["--queue-timeout", "3s"], "").await;
    socket.assert_echoes().await;
    assert_eq!(tapline.get(PATH).await.status, 429);
    socket.assert_echoes().await;
    drop(socket);
    stage.probe.pods("f")[0].ended().await;
}

#[tokio::test]
async fn it_ends_when_only_the_caller_has_closed() {
    let (stage, tapline, mut socket) = connect(&single(), &[], "&hold=never").await;
    socket.half_close().await;
    assert_eq!(socket.rest().await, "");
    assert_eq!(vec![tapline.call(PATH).await.pod], stage.probe.pods("f"));
}

#[tokio::test]
async fn it_ends_when_only_the_function_has_closed() {
    let (stage, tapline, mut socket) = connect(&single(), &[], "").await;
    socket.send("last\nbye\n").await;
    assert_eq!(socket.rest().await, "last\n");
    assert_eq!(vec![tapline.call(PATH).await.pod], stage.probe.pods("f"));
}

#[tokio::test]
async fn it_outlasts_an_update_but_not_a_deletion() {
    let function = single().with("functionTimeout", 1);
    let (stage, tapline, mut socket) = connect(&function, &[], "").await;
    stage.specs.apply(&function.clone().code("version", 2));
    until("the new code", async || tapline.call(PATH).await.version == 2).await;
    // Longer than a deletion would leave it.
    sleep(Duration::from_millis(2500)).await;
    socket.assert_echoes().await;

    stage.specs.delete(&function);
    assert_eq!(socket.rest().await, "");
    stage.probe.pods("f")[0].ended().await;
}

#[tokio::test]
async fn of_a_streams_limits_only_the_maximum_applies() {
    let function = single().with("streaming.idleTimeoutSeconds", 1).with("streaming.maxDurationSeconds", 3);
    let began = Instant::now();
    let (_stage, _tapline, mut socket) = connect(&function, &[], "").await;
    assert_eq!(socket.rest().await, "");
    assert!(began.elapsed() >= Duration::from_secs(3));
}

#[tokio::test]
async fn a_drain_waits_for_it_up_to_the_deadline() {
    let (_stage, mut tapline, mut socket) = connect(&single(), &["--drain-timeout", "3s"], "").await;
    let address = tapline.router_address();
    let began = Instant::now();
    tapline.process.signal(Signal::TERM);
    until("the listener to close", async || TcpStream::connect(address).await.is_err()).await;
    socket.assert_echoes().await;
    assert_eq!(socket.rest().await, "");
    assert!(began.elapsed() >= Duration::from_secs(3));
    assert!(tapline.process.exit().await.success());
}

#[tokio::test]
async fn a_refused_upgrade_is_an_ordinary_answer_and_an_unasked_one_is_502() {
    let stage = Stage::new();
    stage.specs.apply(&single());
    let tapline = stage.run(&[]).await;
    let upgrade = |to| tapline.get(PATH).header("connection", "upgrade").header("upgrade", to);
    assert_eq!(upgrade("websocket").await.seen().header("upgrade"), ["websocket"]);
    assert_eq!(upgrade("h2c").await.seen().header("upgrade"), [""; 0]);
    tapline.get(&format!("{PATH}?tunnel")).await.assert_refusal(502, "function_error");
    tapline.call(PATH).await;
}

#[tokio::test]
#[ignore = "needs node, and Python's websockets"]
async fn a_client_library_talks_to_a_node_function() {
    let source = r#"module.exports = (ws, clients) => {
        ws.send(`${clients.size} here`);
        ws.on("message", (data, isBinary) => {
            if (String(data) === "leave") return ws.close(4001, "as asked");
            if (String(data) === "throw") throw new Error("as asked");
            for (const client of clients) if (client.readyState === ws.OPEN) client.send(data, { binary: isBinary });
        });
    };"#;
    let stage = Stage::new();
    stage.specs.apply(&single().environment("nodejs").source(source).with("requestsPerPod", 2));
    let tapline = stage.run(&[]).await;
    let client = repository().join("tests/hosts/websocket_client.py");
    succeed(Command::new(python()).arg("-B").arg(client).arg(format!("ws://{}{PATH}", tapline.router_address()))).await;
    tapline.until_function("f", "no busy lease", |listed| listed.busy_leases == 0).await;
}
