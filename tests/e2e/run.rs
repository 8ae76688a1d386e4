//! `tapline run` as a process: what it prints, and what it leaves behind.

use rustix::process::Signal;

use crate::harness::{Function, Pid, Stage, Trigger, until};

#[tokio::test]
async fn it_prints_the_urls_to_try() {
    let stage = Stage::new();
    let routed = Function::new("routed");
    stage.specs.apply(&routed);
    stage.specs.route(&[Trigger::url("/hello", &routed)]);
    let unrouted = stage.specs.apply(&Function::new("unrouted").namespace("shop"));
    let mut tapline = stage.run(&[]).await;
    for (path, function) in [("/hello", "routed"), (&unrouted, "unrouted")] {
        tapline.process.logged(&regex::escape(&format!("http://{}{path}", tapline.router_address()))).await;
        assert_eq!(tapline.call(path).await.function, function);
    }
}

#[tokio::test]
async fn it_prints_the_url_of_a_trigger_that_is_added_later() {
    let stage = Stage::new();
    let function = Function::new("f");
    stage.specs.apply(&function);
    stage.specs.route(&[Trigger::url("/first", &function)]);
    let mut tapline = stage.run(&[]).await;
    tapline.process.logged("http://.*/first").await;
    stage.specs.route(&[Trigger::url("/first", &function), Trigger::url("/second", &function)]);
    tapline.process.logged(&regex::escape(&format!("http://{}/second", tapline.router_address()))).await;
    tapline.call("/second").await;
    assert_eq!(tapline.process.log().matches("/first").count(), 1);
}

#[tokio::test]
async fn a_traceback_shows_in_a_log_of_warnings_and_only_the_author_is_sent_it() {
    let stage = Stage::new();
    let source = "def main():\n    print('chatter')\n    raise ValueError('boom')\n";
    let path = stage.specs.apply(&Function::new("f").environment("python").source(source));
    // The harness needs the lines that name the ports.
    let mut tapline = stage.run(&["--log=warn,tapline=info"]).await;
    let reply = tapline.get(&path).await;
    assert!(reply.status == 500 && reply.text().contains("ValueError: boom"), "{reply:?}");
    tapline.process.logged("WARN.*ValueError: boom").await;
    assert!(!tapline.process.log().contains("chatter"));

    let executor = stage.executor(&[]).await;
    let reply = executor.add_router(&[]).await.get(&path).await;
    assert!(reply.status == 500 && !reply.text().contains("boom"), "{reply:?}");
}

#[tokio::test]
async fn a_functions_output_is_logged_under_its_name() {
    let source =
        "import sys\ndef main():\n    print('to stdout')\n    print('to stderr', file=sys.stderr)\n    return ''\n";
    let stage = Stage::new();
    let path = stage.specs.apply(&Function::new("cart").namespace("shop").environment("python").source(source));
    let mut tapline = stage.run(&[]).await;
    tapline.get(&path).await.ok();
    for text in ["to stdout", "to stderr"] {
        let line = tapline.process.logged(&format!(".*{text}.*")).await;
        assert!(line.contains("shop/cart"), "{line}");
    }
}

#[tokio::test]
async fn no_worker_outlives_a_sigkill() {
    let source = "import subprocess\ndef main():\n    return str(subprocess.Popen(['sleep', '600']).pid)\n";
    let stage = Stage::new();
    let parent = stage.specs.apply(&Function::new("parent").environment("python").source(source));
    let idle = stage.specs.apply(&Function::new("idle"));
    let busy = stage.specs.apply(&Function::new("busy"));
    let mut tapline = stage.run(&[]).await;
    let grandchild = Pid(tapline.get(&parent).await.ok().parse().unwrap());
    tapline.call(&idle).await;
    let _streaming = tapline.get(&format!("{busy}?stream=never")).open().await;
    until("a generic worker as well", async || stage.probe.workers().iter().filter(|it| it.is_alive()).count() > 2)
        .await;
    assert!(grandchild.is_alive());

    tapline.process.kill().await;
    for worker in stage.probe.workers().into_iter().chain([grandchild]) {
        worker.ended().await;
    }
}

#[tokio::test]
async fn sigterm_lets_a_request_finish_and_then_ends_everything() {
    let stage = Stage::new();
    let path = stage.specs.apply(&Function::new("f"));
    let mut tapline = stage.run(&[]).await;
    let under_way = tapline.get(&format!("{path}?hold=last")).start();
    stage.probe.arrival("f", 1).await;

    tapline.process.signal(Signal::TERM);
    let address = tapline.router_address();
    until("the router to stop listening", async || tokio::net::TcpStream::connect(address).await.is_err()).await;
    stage.probe.open("last");
    under_way.reply().await.ok();
    assert_eq!(tapline.process.exit().await.code(), Some(0));
    for worker in stage.probe.workers() {
        worker.ended().await;
    }
}
