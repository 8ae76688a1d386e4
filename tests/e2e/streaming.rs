//! Bodies pass through as they come, in both directions.

use bytes::Bytes;
use tokio::sync::mpsc;

use crate::harness::{Function, Stage};

#[tokio::test]
async fn each_piece_comes_back_before_the_next_is_sent() {
    let stage = Stage::new();
    let path = stage.specs.apply(&Function::new("f"));
    let tapline = stage.run(&[]).await;
    let (upload, pieces) = mpsc::unbounded_channel();
    let mut echo = tapline.post(&format!("{path}?echo")).chunks(pieces).open().await;
    for line in ["one\n", "two\n", "three\n"] {
        upload.send(Bytes::from(line)).unwrap();
        assert_eq!(echo.line().await, line);
    }
    drop(upload);
    assert_eq!(echo.rest().await.unwrap().ok(), "");
}

#[tokio::test]
async fn a_large_body_arrives_intact_both_ways() {
    let stage = Stage::new();
    let path = stage.specs.apply(&Function::new("f"));
    let mut body = vec![0; 16 << 20];
    fastrand::Rng::with_seed(1).fill(&mut body);
    let reply = stage.run(&[]).await.post(&format!("{path}?echo")).body(body.clone()).await;
    assert_eq!((reply.status, reply.body.len()), (200, body.len()));
    assert!(reply.body == body, "the bytes differ");
}

#[tokio::test]
async fn the_slot_is_busy_until_the_response_has_ended() {
    let stage = Stage::new();
    let path = stage.specs.apply(&Function::new("f").with("concurrency", 1));
    let tapline = stage.run(&["--queue-timeout", "300ms"]).await;
    let mut response = tapline.get(&format!("{path}?stream=end")).open().await;
    assert_eq!(response.line().await, "first\n");
    assert_eq!(tapline.get(&path).await.status, 429);

    stage.probe.open("end");
    assert_eq!(response.rest().await.unwrap().ok(), "last\n");
    tapline.call(&path).await;
    assert_eq!(stage.probe.connections("f"), 1);
}

#[tokio::test]
async fn leaving_a_stream_cuts_it_and_frees_the_slot() {
    let stage = Stage::new();
    let path = stage.specs.apply(&Function::new("f").with("concurrency", 1));
    let tapline = stage.run(&[]).await;
    let mut endless = tapline.get(&format!("{path}?ticks")).open().await;
    endless.line().await;
    drop(endless);
    assert_eq!(vec![tapline.call(&path).await.pod], stage.probe.pods("f"));
}

#[tokio::test]
async fn function_timeout_cuts_a_response_so_that_the_caller_can_tell() {
    let stage = Stage::new();
    let path = stage.specs.apply(&Function::new("f").with("functionTimeout", 2));
    let tapline = stage.run(&[]).await;
    let mut response = tapline.get(&format!("{path}?stream=never")).open().await;
    assert_eq!(response.line().await, "first\n");
    assert!(response.rest().await.is_err());
}
