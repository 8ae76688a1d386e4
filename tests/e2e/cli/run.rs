//! `tapline run` as a process: what it prints, how it and a router shut down, and `examples/hello`.

use rustix::process::Signal;

use crate::harness::{
    Fixture, Function, Pid, RawConnection, Service, Trigger, eventually, repository, tapline, until,
    until_not_listening,
};

#[tokio::test]
async fn it_prints_the_urls_to_try() {
    let fixture = Fixture::new();
    let routed = Function::new("routed");
    fixture.specs.apply(&routed);
    fixture.specs.route(&[Trigger::url("/hello", &routed)]);
    let unrouted = fixture.specs.apply(&Function::new("unrouted").namespace("shop"));
    let mut tapline = fixture.run(&[]).await;
    for (path, function) in [("/hello", "routed"), (&unrouted, "unrouted")] {
        tapline.process.until_logged(&regex::escape(&format!("http://{}{path}", tapline.router_address()))).await;
        assert_eq!(tapline.call(path).await.function, function);
    }
}

#[tokio::test]
async fn it_prints_the_url_of_a_trigger_that_is_added_later() {
    let fixture = Fixture::new();
    let function = Function::new("f");
    fixture.specs.apply(&function);
    fixture.specs.route(&[Trigger::url("/first", &function)]);
    let mut tapline = fixture.run(&[]).await;
    tapline.process.until_logged("http://.*/first").await;
    fixture.specs.route(&[Trigger::url("/first", &function), Trigger::url("/second", &function)]);
    tapline.process.until_logged(&regex::escape(&format!("http://{}/second", tapline.router_address()))).await;
    tapline.call("/second").await;
    assert_eq!(tapline.process.log().matches("/first").count(), 1);
}

#[tokio::test]
async fn a_traceback_shows_in_a_log_of_warnings_and_only_the_author_is_sent_it() {
    let fixture = Fixture::new();
    let source = "def main():\n    print('chatter')\n    raise ValueError('boom')\n";
    let path = fixture.specs.apply(&Function::new("f").environment("python").source(source));
    // The harness needs the lines that name the ports.
    let mut tapline = fixture.run(&["--log=warn,tapline=info"]).await;
    let reply = tapline.get(&path).await;
    assert!(reply.status == 500 && reply.text().contains("ValueError: boom"), "{reply:?}");
    tapline.process.until_logged("WARN.*ValueError: boom").await;
    assert!(!tapline.process.log().contains("chatter"));

    let executor = fixture.executor(&[]).await;
    let reply = executor.add_router(&[]).await.get(&path).await;
    assert!(reply.status == 500 && !reply.text().contains("boom"), "{reply:?}");
}

#[tokio::test]
async fn a_functions_output_is_logged_under_its_name() {
    let source =
        "import sys\ndef main():\n    print('to stdout')\n    print('to stderr', file=sys.stderr)\n    return ''\n";
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::new("cart").namespace("shop").environment("python").source(source));
    let mut tapline = fixture.run(&[]).await;
    tapline.get(&path).await.ok();
    for text in ["to stdout", "to stderr"] {
        let line = tapline.process.until_logged(&format!(".*{text}.*")).await;
        assert!(line.contains("shop/cart"), "{line}");
    }
}

#[tokio::test]
async fn no_worker_outlives_a_sigkill() {
    let source = "import subprocess\ndef main():\n    return str(subprocess.Popen(['sleep', '600']).pid)\n";
    let fixture = Fixture::new();
    let parent = fixture.specs.apply(&Function::new("parent").environment("python").source(source));
    let idle = fixture.specs.apply(&Function::new("idle"));
    let busy = fixture.specs.apply(&Function::new("busy"));
    let mut tapline = fixture.run(&[]).await;
    let grandchild = Pid(tapline.get(&parent).await.ok().parse().unwrap());
    tapline.call(&idle).await;
    let _streaming = tapline.get(&format!("{busy}?stream=never")).open().await;
    until("a generic worker as well", async || fixture.probe.workers().iter().filter(|it| it.is_alive()).count() > 2)
        .await;
    assert!(grandchild.is_alive());

    tapline.process.kill().await;
    for worker in fixture.probe.workers().into_iter().chain([grandchild]) {
        worker.until_ended().await;
    }
}

#[tokio::test]
async fn sigterm_lets_a_request_finish_and_then_ends_everything() {
    let fixture = Fixture::new();
    let path = fixture.specs.apply(&Function::new("f"));
    let mut tapline = fixture.run(&[]).await;
    let under_way = tapline.get(&format!("{path}?hold=last")).start();
    fixture.probe.until_request("f", 1).await;

    tapline.process.signal(Signal::TERM);
    let address = tapline.router_address();
    until_not_listening(address).await;
    fixture.probe.open("last");
    under_way.reply().await.ok();
    assert_eq!(tapline.process.exit().await.code(), Some(0));
    for worker in fixture.probe.workers() {
        worker.until_ended().await;
    }
}

#[tokio::test]
async fn during_the_shutdown_delay_a_router_serves_and_ends_each_connection() {
    let fixture = Fixture::new();
    let function = Function::new("f");
    fixture.specs.apply(&function);
    let tapline = fixture.run(&[]).await;
    let mut router = tapline.add_router(&["--shutdown-delay", "1h"]).await;
    router.process.signal(Signal::TERM);
    let request = format!("GET {} HTTP/1.1\r\nHost: a\r\n\r\n", function.path());
    let mut last = eventually("an answer that ends its connection", async || {
        let mut connection = RawConnection::open(router.router_address(), &request).await;
        let head = connection.head().await;
        assert!(head.starts_with("http/1.1 200 "), "{head}");
        head.contains("connection: close").then_some(connection)
    })
    .await;
    assert!(!last.rest().await.is_empty());
    router.call(&function.path()).await;
}

async fn run_example() -> Service {
    Service::start(tapline().current_dir(repository()).args(["run", "examples/hello"])).await
}

#[tokio::test]
async fn the_example_answers_in_python_and_the_shell() {
    let hello = run_example().await;
    assert_eq!(hello.get("/python").await.ok(), "Hello from Python!\n");
    assert_eq!(hello.get("/shell").await.ok(), "Hello from the shell!\n");
}

#[tokio::test]
#[ignore = "needs node"]
async fn the_example_answers_in_node() {
    let hello = run_example().await;
    assert_eq!(hello.get("/node").await.ok(), "Hello from Node.js!\n");
    assert_eq!(hello.get("/greet/Zo%C3%AB").await.ok(), "Hello, Zoë!\n");
}

#[tokio::test]
#[ignore = "needs php"]
async fn the_example_answers_in_php() {
    assert_eq!(run_example().await.get("/php").await.ok(), "Hello from PHP!\n");
}
