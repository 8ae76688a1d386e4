//! A router that was told to stop still takes connections for a while.

use rustix::process::Signal;

use crate::harness::{Function, Stage, Wire, eventually};

#[tokio::test]
async fn during_the_delay_a_router_serves_and_ends_each_connection() {
    let stage = Stage::new();
    let function = Function::new("f");
    stage.specs.apply(&function);
    let tapline = stage.run(&[]).await;
    let mut router = tapline.add_router(&["--shutdown-delay", "1h"]).await;
    router.process.signal(Signal::TERM);
    let request = format!("GET {} HTTP/1.1\r\nHost: a\r\n\r\n", function.path());
    let mut last = eventually("an answer that ends its connection", async || {
        let mut wire = Wire::open(router.router_address(), &request).await;
        let head = wire.head().await;
        assert!(head.starts_with("http/1.1 200 "), "{head}");
        head.contains("connection: close").then_some(wire)
    })
    .await;
    assert!(!last.rest().await.is_empty());
    router.call(&function.path()).await;
}
