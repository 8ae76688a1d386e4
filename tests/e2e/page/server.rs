//! Where the page is served, and to whom.

use std::net::SocketAddr;

use serde_json::json;

use crate::harness::{Call, Fixture, Function, Process, run_to_end, tapline};

#[tokio::test]
async fn tapline_run_prints_the_url_of_a_page_on_a_free_port() {
    let fixtures = [Fixture::new(), Fixture::new()];
    let mut pages = Vec::new();
    for fixture in &fixtures {
        let mut tapline = fixture.run(&[]).await;
        let address = tapline.process.listener("ui").await;
        tapline.process.until_logged(&format!("http://{address}")).await;
        assert!(address.ip().is_loopback() && Call::new(address, "GET", "/").await.ok().contains("<title>Tapline"));
        pages.push((address, tapline));
    }
    assert_ne!(pages[0].0, pages[1].0);
}

#[tokio::test]
async fn other_sites_can_neither_read_it_nor_send_its_form() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::new("f"));
    let mut tapline = fixture.run(&[]).await;
    let page = tapline.process.listener("ui").await;
    let send = |path: &str| {
        let request = json!({"method": "PUT", "path": path, "headers": "X-A: b\r\n", "body": "hello"});
        Call::new(page, "POST", "/api/send").body(request.to_string())
    };
    for (name, value) in [("host", "other.example"), ("origin", "http://other.example"), ("origin", "null")] {
        for call in [Call::new(page, "GET", "/"), Call::new(page, "GET", "/api/overview"), send(&path)] {
            assert_eq!(call.header(name, value).await.status, 403, "{name}: {value}");
        }
    }
    assert_eq!(send("@127.0.0.1:1/").await.status, 400);
    assert!(fixture.probe.calls("f").is_empty());

    assert_eq!(send(&path).header("origin", &format!("http://{page}")).await.json()["status"], 200);
    let seen = fixture.probe.until_request("f", 1).await;
    assert_eq!((&*seen.method, seen.header("x-a")), ("PUT", vec!["b"]));
}

#[tokio::test]
async fn an_executors_page_is_read_only_and_no_more_open_than_its_grpc_port() {
    let fixture = Fixture::new();
    fixture.specs.apply(&Function::new("f"));
    let mut executor = fixture.executor(&["--ui", "127.0.0.1:0"]).await;
    executor.client().await;
    let mut ui = Process::spawn(&mut executor.command(&["ui", "--ui", "127.0.0.1:0"]));
    let beside: SocketAddr = ui.until_logged(r"(?m)^  http://(\S+)/$").await.parse().unwrap();
    for page in [executor.process.listener("ui").await, beside] {
        assert_eq!(Call::new(page, "GET", "/api/overview").await.json()["rows"][0]["name"], "f");
        assert_eq!(Call::new(page, "POST", "/api/send").body("{}").await.status, 403);
    }

    let flags = ["executor", "--grpc=127.0.0.1:0", "--metrics=0", "--ui=0.0.0.0:0", "--specs"];
    let refused = run_to_end(tapline().args(flags).arg(fixture.specs.specs())).await;
    assert!(refused.code == Some(1) && refused.mentions("more open than --grpc"), "{refused}");
}
