//! `examples/hello`, as a newcomer runs it.

use crate::harness::{Service, repository, tapline};

async fn run() -> Service {
    Service::start(tapline().current_dir(repository()).args(["run", "examples/hello"])).await
}

#[tokio::test]
async fn python_and_the_shell_answer() {
    let hello = run().await;
    assert_eq!(hello.get("/python").await.ok(), "Hello from Python!\n");
    assert_eq!(hello.get("/shell").await.ok(), "Hello from the shell!\n");
}

#[tokio::test]
#[ignore = "needs node"]
async fn node_answers() {
    let hello = run().await;
    assert_eq!(hello.get("/node").await.ok(), "Hello from Node.js!\n");
    assert_eq!(hello.get("/greet/Zo%C3%AB").await.ok(), "Hello, Zoë!\n");
}

#[tokio::test]
#[ignore = "needs php"]
async fn php_answers() {
    assert_eq!(run().await.get("/php").await.ok(), "Hello from PHP!\n");
}
