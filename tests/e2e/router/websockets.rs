//! A WebSocket holds its slot for as long as both ends are connected, and no longer.

use std::{
    process::Command,
    time::{Duration, Instant},
};

use rustix::process::Signal;
use tokio::time::sleep;

use crate::harness::{
    Fixture, Function, RawConnection, Service, python, repository, run_ok, until, until_not_listening,
};

const PATH: &str = "/fission-function/f";

async fn open_websocket(function: &Function, flags: &[&str], query: &str) -> (Fixture, Service, RawConnection) {
    let fixture = Fixture::new();
    fixture.specs.apply(function);
    let tapline = fixture.run(flags).await;
    let socket = RawConnection::tunnel(tapline.router_address(), &format!("{PATH}?tunnel{query}")).await;
    (fixture, tapline, socket)
}

#[tokio::test]
async fn it_holds_its_slot_past_every_timeout_and_the_pod_is_reaped_afterwards() {
    let function = Function::one_slot("f").with("idletimeout", 1).with("functionTimeout", 1);
    let (fixture, tapline, mut socket) = open_websocket(&function, &["--queue-timeout", "3s"], "").await;
    socket.assert_echoes().await;
    assert_eq!(tapline.get(PATH).await.status, 429);
    socket.assert_echoes().await;
    drop(socket);
    fixture.probe.pods("f")[0].until_ended().await;
}

#[tokio::test]
async fn it_ends_when_only_the_caller_has_closed() {
    let (fixture, tapline, mut socket) = open_websocket(&Function::one_slot("f"), &[], "&hold=never").await;
    socket.half_close().await;
    assert_eq!(socket.rest().await, "");
    assert_eq!(vec![tapline.call(PATH).await.pod], fixture.probe.pods("f"));
}

#[tokio::test]
async fn it_ends_when_only_the_function_has_closed() {
    let (fixture, tapline, mut socket) = open_websocket(&Function::one_slot("f"), &[], "").await;
    socket.send("last\nbye\n").await;
    assert_eq!(socket.rest().await, "last\n");
    assert_eq!(vec![tapline.call(PATH).await.pod], fixture.probe.pods("f"));
}

#[tokio::test]
async fn it_outlasts_an_update_but_not_a_deletion() {
    let function = Function::one_slot("f").with("functionTimeout", 1);
    let (fixture, tapline, mut socket) = open_websocket(&function, &[], "").await;
    fixture.specs.apply(&function.clone().code("version", 2));
    until("the new code", async || tapline.call(PATH).await.version == 2).await;
    // Wait longer than the socket would survive a deletion of its function.
    sleep(Duration::from_millis(2500)).await;
    socket.assert_echoes().await;

    fixture.specs.delete(&function);
    assert_eq!(socket.rest().await, "");
    fixture.probe.pods("f")[0].until_ended().await;
}

#[tokio::test]
async fn of_a_streams_limits_only_the_maximum_applies() {
    let function =
        Function::one_slot("f").with("streaming.idleTimeoutSeconds", 1).with("streaming.maxDurationSeconds", 3);
    let began = Instant::now();
    let (_fixture, _tapline, mut socket) = open_websocket(&function, &[], "").await;
    assert_eq!(socket.rest().await, "");
    assert!(began.elapsed() >= Duration::from_secs(3));
}

#[tokio::test]
async fn a_drain_waits_for_it_up_to_the_deadline() {
    let (_fixture, mut tapline, mut socket) =
        open_websocket(&Function::one_slot("f"), &["--drain-timeout", "3s"], "").await;
    let address = tapline.router_address();
    let began = Instant::now();
    tapline.process.signal(Signal::TERM);
    until_not_listening(address).await;
    socket.assert_echoes().await;
    assert_eq!(socket.rest().await, "");
    assert!(began.elapsed() >= Duration::from_secs(3));
    assert!(tapline.process.exit().await.success());
}

#[tokio::test]
async fn a_refused_upgrade_is_an_ordinary_answer_and_an_unasked_one_is_502() {
    let fixture = Fixture::new();
    fixture.specs.apply(&Function::one_slot("f"));
    let tapline = fixture.run(&[]).await;
    let upgrade = |to| tapline.get(PATH).header("connection", "upgrade").header("upgrade", to);
    assert_eq!(upgrade("websocket").await.seen().header("upgrade"), ["websocket"]);
    assert_eq!(upgrade("h2c").await.seen().header("upgrade"), [""; 0]);
    tapline.get(&format!("{PATH}?tunnel")).await.assert_router_error(502, "function_error");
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
    let fixture = Fixture::new();
    fixture.specs.apply(&Function::one_slot("f").environment("nodejs").source(source).with("requestsPerPod", 2));
    let tapline = fixture.run(&[]).await;
    let client = repository().join("tests/hosts/websocket_client.py");
    run_ok(Command::new(python()).arg("-B").arg(client).arg(format!("ws://{}{PATH}", tapline.router_address()))).await;
    tapline.until_function("f", "no busy lease", |listed| listed.busy_leases == 0).await;
}
